"""Which kernels serve a call: the tensor's device decides, unless `backend` says otherwise."""

import functools
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from kernellab.runtime.loading import load

TRIED_TRITONS = ("3.6", "3.7", "3.8", "3.9")
"""Those whose kernels were run on a GPU. What is private or experimental is used only in these."""

interpreting: ContextVar[bool] = ContextVar("kernellab.interpreting", default=False)


def triton_release() -> str:
    """Such as "3.6"."""
    return ".".join(load("kernellab.runtime.any_triton").triton.__version__.split(".")[:2])


def is_tried_triton() -> bool:
    return triton_release() in TRIED_TRITONS


def has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def require_triton(purpose: str) -> None:
    if not has_triton():
        raise ModuleNotFoundError(
            f"{purpose} needs Triton, which is not installed. On Linux, run `pip install triton`, and on "
            "Windows `pip install triton-windows`. macOS has none. The CPU kernels work without it.",
            name="triton",
        )


@functools.cache
def load_with_triton(module: str, purpose: str) -> Any:
    if not interpreting.get():
        require_triton(purpose)
    return load(module)


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Choose the kernels for CPU tensors, in this thread, for the length of a `with` block.

    `"triton"` sends them through the GPU's plans and kernels, in Triton's interpreter: slow, and meant for
    small inputs. Where Triton is not installed, the NumPy executor interprets them. `"auto"` is the default,
    compiled CPU kernels. CUDA tensors always use Triton on the GPU.
    """
    if name not in ("auto", "triton"):
        raise ValueError(f"backend(): name must be 'auto' or 'triton', but got {name!r}")
    token = interpreting.set(name == "triton")
    try:
        yield
    finally:
        interpreting.reset(token)


def backend_name(device: torch.device) -> str:
    """`cpu`, `triton`, `triton interpreter` or `meta`."""
    if device.type == "cuda":
        return "triton"
    return "triton interpreter" if device.type == "cpu" and interpreting.get() else device.type
