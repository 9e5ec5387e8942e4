"""Catching launches, to run their programs one by one under watch or to compile them for any card.

A launch may be the package's own, or a plain `kernel[grid](...)`. This touches private parts of Triton:
the interpreter's memory accesses, and how a kernel is specialised on its arguments.
"""

import inspect
import operator
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol
from unittest import mock

import numpy as np
import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime import interpreter, jit
from triton.runtime.autotuner import Autotuner

from kernellab.runtime.gpu.interpreter import diversion, interpreting, rewritten, triton_lock
from kernellab.runtime.gpu.variant import Variant, compile_for

_BUILDER = interpreter.interpreter_builder


class Watcher(Protocol):
    poisons: bool
    """Whether the masked lanes of a load with no `other` give NaN. The interpreter's zeros hide mistakes."""

    def admit(self, kind: str, addresses: Any, mask: Any, width: int) -> Any:
        """Called before each `read`, `volatile read`, `write` or `atomic`. Gives the lanes to carry out."""

    def done(self, changed: bool) -> None: ...

    def hint(self, value: int, multiple: int) -> None:
        """Called for `tl.multiple_of`, with the first value."""


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    arguments: Mapping[str, Any]
    """By name, with options such as `num_warps` among them."""
    variant: Variant | None = None
    """Only the package's own launches have one."""

    def values(self) -> Iterator[tuple[str, Any]]:
        """The arguments as tensors and Python's numbers, with tuples flattened."""
        for name, argument in self.arguments.items():
            for value in argument if isinstance(argument, tuple) else (argument,):
                yield name, value.handle.data.item() if isinstance(value, tl.tensor) else value

    def compile(self, capability: int) -> Any:
        """What a GPU would run for these arguments. It needs no GPU."""
        if self.variant is not None:
            return compile_for(self.variant, capability)
        with triton_lock:
            source, backend, options = self._specialised(capability)
            return triton.compile(source, target=backend.target, options=options.__dict__)

    def check_compiles(self) -> None:
        """Run the compiler's front end alone, which refuses much that the interpreter takes."""
        if self.variant is not None or not isinstance(self.kernel, triton.JITFunction):
            return
        with triton_lock:
            source, backend, options = self._specialised(90)
            context = ir.context()
            ir.load_dialects(context)
            backend.load_dialects(context)
            functions = backend.get_codegen_implementation(options)
            source.make_ir(backend.target, options, functions, backend.get_module_map(), context)

    def _specialised(self, capability: int) -> tuple[Any, Any, Any]:
        if not isinstance(self.kernel, triton.JITFunction):
            raise RuntimeError("TRITON_INTERPRET=1 keeps Triton from compiling for a GPU. Unset it.")
        backend = make_backend(GPUTarget("cuda", capability, 32))
        keywords = {"enable_fp_fusion": True, **self.arguments}
        binder = jit.create_function_from_signature(self.kernel.signature, self.kernel.params, backend)
        options, *specialisation = self.kernel._pack_args(backend, keywords, *binder(**keywords))
        return ASTSource(self.kernel, *specialisation), backend, options


@contextmanager
def catching(receive: Callable[[Launch], None]) -> Iterator[None]:
    """This thread's launches go to `receive`, and do not run. An autotuned kernel takes its first choice."""

    def plain(kernel: Any, *arguments: Any, grid: Any, warmup: bool, **keywords: Any) -> None:
        own = {name: keywords.pop(name) for name in kernel.arg_names if name in keywords}
        bound = inspect.signature(kernel.fn).bind(*arguments, **own)
        bound.apply_defaults()
        named = {**bound.arguments, **keywords}
        receive(Launch(kernel, _three_axes(grid(named) if callable(grid) else grid), named))

    def tuned(tuner: Any, *arguments: Any, **keywords: Any) -> None:
        tuner.fn.run(*arguments, **keywords, **tuner.configs[0].all_kwargs())

    def own(*parts: Any) -> None:
        receive(Launch(*parts))

    def divert(owner: type, replacement: Callable[..., None]) -> Any:
        original = vars(owner)["run"]

        def run(*arguments: Any, **keywords: Any) -> Any:
            return (replacement if diversion.get() is own else original)(*arguments, **keywords)

        return mock.patch.object(owner, "run", run)

    with triton_lock, ExitStack() as undo:
        undo.callback(diversion.reset, diversion.set(own))
        undo.enter_context(divert(jit.JITFunction, plain))
        undo.enter_context(divert(interpreter.InterpretedFunction, plain))
        undo.enter_context(divert(Autotuner, tuned))
        yield


def disassembly(compiled: Any) -> str:
    """What NVIDIA's `cuobjdump`, which comes with Triton, says of the resources and the machine code."""
    tool = Path(triton.knobs.nvidia.cuobjdump.path)
    with TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(compiled.asm["cubin"])
        command = [str(tool), "--dump-resource-usage", "--dump-sass", str(cubin)]
        return subprocess.run(command, capture_output=True, check=True, text=True).stdout


def _three_axes(grid: Any) -> tuple[int, ...]:
    if not isinstance(grid, tuple | list) or not 1 <= len(grid) <= 3:
        raise TypeError(f"a grid is a tuple of one to three integers, such as (4,), but got {grid!r}")
    return (*map(operator.index, grid), 1, 1)[:3]


def select_program(place: tuple[int, ...]) -> None:
    """Set what `tl.program_id` gives."""
    _BUILDER.set_grid_idx(*place)


@contextmanager
def watched(launch: Launch, watcher: Watcher) -> Iterator[Callable[[], None]]:
    """Gives a function that runs the selected program. Any thread may call it, but only one at a time."""
    with interpreting() as patches:
        function, names = rewritten(launch.kernel.fn), launch.kernel.arg_names
        constants = interpreter.GridExecutor(function, names, launch.grid).constexprs
        arguments = {
            name: value if name in constants else interpreter._implicit_cvt(value)
            for name, value in launch.arguments.items()
            if name in names
        }
        _watch_memory(patches, watcher)
        _watch_hints(patches, watcher)
        _BUILDER.set_grid_dim(*launch.grid)
        yield lambda: function(**arguments)


def _watch_memory(patches: Any, watcher: Watcher) -> None:
    load, store = _BUILDER.create_masked_load, _BUILDER.create_masked_store
    modify, swap = _BUILDER.create_atomic_rmw, _BUILDER.create_atomic_cas

    def access(kind: str, pointers: Any, mask: Any, act: Callable[[Any], Any]) -> Any:
        storage = np.dtype(interpreter._get_np_dtype(pointers.get_element_ty()))
        wanted = np.broadcast_to(True if mask is None else mask.data.astype(bool), pointers.data.shape)
        lanes = watcher.admit(kind, pointers.data, wanted, storage.itemsize)

        def contents() -> bytes:
            zeros = np.zeros(lanes.shape, storage)
            return interpreter._interpreter.load(pointers.data, lanes, zeros, storage).tobytes()

        writes = not kind.endswith("read")
        before = writes and contents()
        result = act(interpreter.TensorHandle(lanes, tl.int1))
        watcher.done(writes and contents() != before)
        return result

    def on_load(_: Any, pointers: Any, mask: Any, other: Any, *rest: Any, **named: Any) -> Any:
        rest = (*rest, *named.values())
        element = pointers.get_element_ty()
        if other is None and watcher.poisons and element in (tl.float16, tl.float32, tl.float64):
            poison = np.full(pointers.data.shape, np.nan, interpreter._get_np_dtype(element))
            other = interpreter.TensorHandle(poison, element)
        kind = "volatile read" if rest[-1] else "read"
        return access(kind, pointers, mask, lambda lanes: load(pointers, lanes, other, *rest))

    def on_store(_: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        return access("write", pointers, mask, lambda lanes: store(pointers, value, lanes, *rest))

    def on_modify(_: Any, rule: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        return access("atomic", pointers, mask, lambda lanes: modify(rule, pointers, value, lanes, *rest))

    def on_swap(_: Any, pointers: Any, expected: Any, *rest: Any) -> Any:
        # It takes no mask, so one refused lane stops them all.
        return access(
            "atomic",
            pointers,
            None,
            lambda lanes: swap(pointers, expected, *rest) if lanes.data.all() else expected,
        )

    hooks = {"masked_load": on_load, "masked_store": on_store, "atomic_rmw": on_modify, "atomic_cas": on_swap}
    for name, hook in hooks.items():
        patches.set_attr(interpreter.InterpreterBuilder, f"create_{name}", hook)


def _watch_hints(patches: Any, watcher: Watcher) -> None:
    multiple_of = tl.multiple_of

    def on_hint(input: Any, values: Any) -> Any:
        multiple = getattr(values, "value", values)
        if isinstance(input, tl.tensor) and isinstance(multiple, int):
            watcher.hint(int(input.handle.data.flat[0]), multiple)
        return multiple_of(input, values)

    patches.set_attr(tl, "multiple_of", on_hint)
