"""`kl.patch(only_faster=True)`: torch's functions get stand-ins, which pass on all calls but those we win.

A `TorchFunctionMode` would tax every call of torch and turn off its fused encoder, and an override in the
dispatcher would add a half to a small `cat`. A stand-in costs a few microseconds, and only its own function
pays. It is process-wide while any block is open, so each thread has its own switch.
"""

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from types import FrameType, MethodType
from typing import Any, NamedTuple, Self

import torch
from torch.overrides import has_torch_function

from kernellab.interop.forms import NAMESPACES, Form, find_forms, with_our_names
from kernellab.interop.interception import REFUSALS, inside_block, left_to_torch, redirect
from kernellab.interop.patching import Patch
from kernellab.interop.wins import JUDGES
from kernellab.runtime.compat.torch_state import register_with_torchscript

_OTHER_BLOCK = "a block of kl.record() or of plain kl.patch() is open, and gets the call"
_UNREAD = "its arguments are not those that kernellab takes"
_MISREAD = (*REFUSALS, AttributeError)
_is_compiling = torch.compiler.is_dynamo_compiling
_lock = threading.RLock()


class _Block(NamedTuple):
    patch: "SelectivePatch"
    opened_in: FrameType | None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.blocks: list[_Block] = []
        self.audiences: dict[str, list[SelectivePatch]] = {}
        """The open patches, by the operation that they want."""


_thread = _Thread()


class SelectivePatch(Patch):
    """What went where, and why. `torch_calls` counts only the chosen operations: no other is seen."""

    def __enter__(self) -> Self:
        frame = inspect.currentframe()
        _thread.blocks.append(_Block(self, frame and frame.f_back))
        del frame  # It would hold itself, and with it the caller's tensors.
        self._count_block(1)
        return self

    def __exit__(self, *exception: object) -> None:
        _thread.blocks.pop(max(at for at, block in enumerate(_thread.blocks) if block.patch is self))
        self._count_block(-1)
        self.torch_calls = sum(self._calls.values())

    def _count_block(self, change: int) -> None:
        audiences: dict[str, list[SelectivePatch]] = {}
        for patch in dict.fromkeys(block.patch for block in _thread.blocks):
            for name in patch._names:
                audiences.setdefault(name, []).append(patch)
        _thread.audiences = audiences
        with _lock:
            for stand_in in _stand_ins():
                if stand_in.operation in self._names:
                    stand_in.count(change, 0)


@functools.cache
def _stand_ins() -> list["_StandIn"]:
    forms = find_forms()
    return [
        (_MethodStandIn if isinstance(owner, type) else _StandIn)(owner, name, form)
        for form in {form.name: form for form in forms.values()}.values()
        if form.operation.name in JUDGES
        for name in ([form.name] if form.missing else form.operation.torch_names)
        for owner in NAMESPACES
        if hasattr(owner, name)
    ]


class _StandIn:
    """It equals the function that it replaces, so that tables of torch's functions still find it."""

    def __init__(self, owner: Any, name: str, form: Form) -> None:
        self.owner, self.name, self.form, self.operation = owner, name, form, form.operation.name
        self.original = self.own = getattr(owner, name)
        self._judge = JUDGES[self.operation]
        self._takes_list = self.operation == "cat"
        self._blocks = self._absences = 0
        self._is_inherited = name not in vars(owner)
        functools.update_wrapper(self, self.own)
        if register_with_torchscript:
            register_with_torchscript(self, f"aten::{name}")

    def count(self, blocks: int, absences: int) -> None:
        """Stand in while a block is open and no call needs torch's own function. The caller holds `_lock`."""
        was_in = self._blocks and not self._absences
        self._blocks += blocks
        self._absences += absences
        present = getattr(self.owner, self.name)
        if self._blocks and not self._absences:
            if not was_in and present is not self:
                self.own = present
                setattr(self.owner, self.name, self)
        elif present is self:
            if self._is_inherited and self.own is self.original:
                delattr(self.owner, self.name)
            else:
                setattr(self.owner, self.name, self.own)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return self.own(*args, **kwargs)
        operands = (*args, *kwargs.values()) if kwargs else args
        if self._takes_list and operands and isinstance(operands[0], (list, tuple)):
            operands = operands[0]  # type: ignore[assignment]
        if has_torch_function(operands):
            return self._call_watched(operands, args, kwargs)
        patches = _thread.audiences.get(self.operation)
        if not patches:
            return self.own(*args, **kwargs)
        # The usual call, which stays for a reason that is already in the report, takes no further step.
        try:
            key = self.form.name, self._judge(*args, **kwargs)
        except _MISREAD:
            return self._choose(patches, (), args, kwargs)
        calls = patches[0]._calls
        if not key[1] or key not in calls or len(patches) > 1:
            return self._choose(patches, (), args, kwargs)
        calls[key] += 1
        return self.own(*args, **kwargs)

    def _call_watched(self, operands: Sequence[Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """A subclass or a mode may ask whether what it is handed `is torch.cat`."""
        with _lock:
            self.count(0, 1)
        try:
            if not (patches := _thread.audiences.get(self.operation)):
                return self.own(*args, **kwargs)
            types = [type(one) for one in operands if hasattr(one, "__torch_function__")]
            return self._choose(patches, types, args, kwargs)
        finally:
            with _lock:
                self.count(0, -1)

    def _choose(
        self, patches: list[SelectivePatch], types: Sequence[type], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        form = self.form
        refusal = _OTHER_BLOCK if inside_block() else form.missing or left_to_torch(form.name, types)
        try:
            refusal = refusal or self._judge(*args, **with_our_names(kwargs))
        except _MISREAD:
            refusal = _UNREAD
        if not refusal:
            result, refusal = self._run_ours(patches, args, kwargs)
        if refusal:
            result = self.own(*args, **kwargs)  # If the call is simply wrong, the error is torch's own.
        for patch in patches:
            patch._after(form.name, None, refusal)
        return result

    def _run_ours(self, patches: list[SelectivePatch], args: Any, kwargs: dict[str, Any]) -> tuple[Any, str]:
        innermost = next(block for block in reversed(_thread.blocks) if block.patch in patches)
        audiences, _thread.audiences = _thread.audiences, {}  # What our function calls is not the program's.
        try:
            return redirect(self.form, args, kwargs, patches, innermost.opened_in)
        finally:
            _thread.audiences = audiences

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.original

    def __hash__(self) -> int:
        return hash(self.original)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return self.original.__reduce__()


class _MethodStandIn(_StandIn):
    def __get__(self, tensor: Any, kind: type | None = None) -> Any:
        return self if tensor is None else MethodType(self, tensor)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The compiler lists the tensor's methods once, by their type, and may do so while we stand in."""
        return type(self.original)
