"""A program's hooks inside the layers were written for padded tokens. They may look, but change nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from kernellab.interop.unpadding.attempts import current, fail
from kernellab.interop.unpadding.packed import storage_of, tensors_of
from kernellab.interop.unpadding.packing import CannotPackError

# Their hooks move weights about, or collect results that we unpack.
_TRUSTED = ("torch", "transformers", "accelerate", "deepspeed")
_FORWARD, _BACKWARD = ("_forward_hooks", "_forward_pre_hooks"), ("_backward_hooks", "_backward_pre_hooks")


class _EveryModule:
    """Holds torch's global hooks under the names that a module's own have."""

    def __getattr__(self, name: str) -> dict[int, Any]:
        return getattr(nn.modules.module, f"_global{name}", {})


_EVERY_MODULE: Any = _EveryModule()


def has_global_hooks() -> bool:
    return bool(_foreign(_EVERY_MODULE, _FORWARD + _BACKWARD))


def hooked(modules: list[nn.Module]) -> list[nn.Module]:
    return [
        module
        for module in modules
        if module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    ]


def watch_hooks(modules: list[nn.Module]) -> None:
    for module in hooked([*modules, _EVERY_MODULE]):
        if any(_foreign(module, _BACKWARD)):
            owner = "every module" if module is _EVERY_MODULE else f"its {type(module).__name__}"
            raise CannotPackError(f"{owner} has a backward hook, which expects padded tokens")
        for table, key, hook in _foreign(module, _FORWARD):
            if not isinstance(hook, _Watched):
                table[key] = _Watched(hook)


@contextmanager
def muted(model: nn.Module) -> Iterator[None]:
    """The probe's batches are none of a program's business."""
    found = [entry for module in (*model.modules(), _EVERY_MODULE) for entry in _foreign(module, _FORWARD)]
    try:
        for table, key, _ in found:
            table[key] = lambda *arguments: None
        yield
    finally:
        for table, key, hook in found:
            table[key] = hook


def _foreign(module: nn.Module, tables: tuple[str, ...]) -> list[tuple[dict[int, Any], int, Any]]:
    return [
        (table, key, hook)
        for table in (getattr(module, name) for name in tables)
        for key, hook in table.items()
        if str(getattr(getattr(hook, "func", hook), "__module__", "")).partition(".")[0] not in _TRUSTED
    ]


class _Watched:
    def __init__(self, hook: Callable[..., Any]) -> None:
        self.hook = hook

    def __call__(self, module: nn.Module, *arguments: Any) -> Any:
        if current.attempt is None or not current.attempt.in_layer:
            return self.hook(module, *arguments)
        with _WriteWatch(arguments) as watch:
            result = self.hook(module, *arguments)
        if watch.has_written or not (result is None or result is arguments[-1]):
            fail(f"a hook changes what its {type(module).__name__} takes or gives, and expects padded tokens")
        return result


class _WriteWatch(TorchFunctionMode):
    """Version counters would do, but tensors have none in inference mode."""

    def __init__(self, guarded: Any) -> None:
        super().__init__()
        self.has_written = False
        self._storages = set(map(storage_of, tensors_of(guarded)))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        in_place = name.startswith(("__set", "__i")) if name.endswith("__") else name.endswith("_")
        targets = args[:1] if in_place or kwargs.get("inplace") else kwargs.get("out")
        self.has_written |= any(storage_of(target) in self._storages for target in tensors_of(targets))
        return func(*args, **kwargs)
