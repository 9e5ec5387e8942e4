"""Activation checkpointing runs a function again in the backward pass, when the block may be long closed.

Both runs must save the same tensors and drop the same weights, so both must get the same kernels.
"""

import inspect
from types import CodeType, FrameType
from typing import Any

import torch

from kernellab.interop.forms import argument
from kernellab.ops.attention.problem import SDPA

RECOMPUTED = "checkpointing may repeat it outside the block: patch inside the checkpointed function"

_SAVE_NOTHING = frozenset(("cat", "triu", "tril", "triu_", "tril_", "cumsum"))
_TORCHS = ("torch.utils.checkpoint",)
_FUNCTIONS = "torch.autograd.function"
# Other libraries checkpoint with an autograd function, which repeats the random numbers and nothing else.
_ANYONES = (*_TORCHS, _FUNCTIONS)


def checkpointers(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, ...]:
    """The modules that would go wrong if they ran this call once with each kernel."""
    if name in _SAVE_NOTHING:
        return ()
    if name == SDPA and argument(args, kwargs, 4, "dropout_p"):
        return _ANYONES
    if torch.is_grad_enabled():
        for value in (*args, *kwargs.values()):
            if getattr(value, "requires_grad", False):
                return _TORCHS
    return ()


def is_checkpointed(since: FrameType | None) -> bool:
    """Whether the caller runs inside a function that will be, or is being, run again."""
    return called_through(_ANYONES, since)


def stops_recomputing(error: Exception) -> bool:
    """A second run is ended by an exception, once it has made all that the first one saved."""
    return type(error).__module__ in _TORCHS


def called_through(modules: tuple[str, ...], since: FrameType | None) -> bool:
    frame = inspect.currentframe()
    while frame is not None and frame is not since:
        if frame.f_globals.get("__name__") in modules:
            return True
        if _FUNCTIONS in modules and _is_static_forward(frame.f_code):
            return True
        frame = frame.f_back
    return False


def _is_static_forward(code: CodeType) -> bool:
    """A newer torch calls an autograd function's `forward` from C++, which leaves no frame of its own."""
    owner, _, name = code.co_qualname.rpartition(".")
    in_class = bool(owner) and not owner.endswith("<locals>")
    return name == "forward" and in_class and code.co_varnames[:1] != ("self",)
