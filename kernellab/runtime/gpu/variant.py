"""A kernel with everything that decides its machine code.

Argument types are spelled out, so Triton never specialises on a value and a new shape compiles nothing.
"""

import dis
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from kernellab.runtime.any_triton import tl, triton, triton_lock
from kernellab.runtime.backends import require_triton
from kernellab.runtime.compat.triton_cache import checked_cache
from kernellab.runtime.loading import load, undisturbed

Kind = str | tuple[Any, ...]
"""`i32`, `i64`, `fp32`, a pointer such as `*fp32` (passed as an integer address), or a tuple of kinds.
The kernel reads a `NamedTuple` of kinds by its field names."""


@dataclass(frozen=True, eq=False)
class Variant:
    """Make each one once, in a cached function: compiled code is looked up by the variant's identity."""

    kernel: Any
    kinds: Mapping[str, Kind]
    """The run-time arguments. They come first in the kernel's signature, in this order."""
    constants: Mapping[str, Any]
    warps: int = 4
    stages: int = 3
    """How many turns of a loop its loads are started ahead, plus one."""
    registers: int | None = None
    """The most that a thread may use, so that more programs fit a multiprocessor at once."""
    starts_early: bool = False
    """Whether it may start before the stream's last kernel has ended: CUDA's programmatic dependent launch.
    It must then call `gdc_wait` before it touches that kernel's memory."""

    @property
    def options(self) -> dict[str, Any]:
        return {
            "num_warps": self.warps,
            "num_stages": self.stages,
            "maxnreg": self.registers,
            "enable_fp_fusion": True,
        }


class Constants:
    """Several constants as one argument, which a kernel reads as attributes. They may be Triton functions."""

    def __init__(self, **values: Any) -> None:
        for name, value in values.items():
            value = _Nested(value) if isinstance(value, Constants) else value
            setattr(self, name, tl.constexpr(value) if isinstance(value, int) else value)
        # Interrupted, Triton would keep a placeholder as the key, and mix up functions of one name.
        with undisturbed():
            text = repr([(name, getattr(value, "cache_key", value)) for name, value in values.items()])
        # Triton finds compiled code by this attribute, and names a helper's copies by the repr.
        self.cache_key = hashlib.sha256(text.encode()).hexdigest()[:24]

    def __repr__(self) -> str:
        return self.cache_key


class _Nested(tl.constexpr):
    """`Constants` within others. Triton hands a helper only what is marked as a constant."""

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "value"), name)


def source_key(kernel: Any) -> str:
    """Triton's hash of a kernel and its helpers. In 3.6 that varies, unless the helpers were hashed first."""
    if not isinstance(kernel, triton.JITFunction):
        raise RuntimeError(
            "TRITON_INTERPRET=1 keeps Triton from compiling for a GPU. Unset it; "
            "`with kernellab.backend('triton')` interprets single calls on CPU tensors."
        )
    if kernel.hash is None:
        names = (step.argval for step in dis.get_instructions(kernel.fn) if step.opname == "LOAD_GLOBAL")
        for helper in map(kernel.fn.__globals__.get, names):
            if isinstance(helper, triton.JITFunction) and helper is not kernel:
                source_key(helper)
    with triton_lock, undisturbed():
        return str(kernel.cache_key)


def compile_for(variant: Variant, capability: int) -> Any:
    """Compile for a compute capability, such as 90 for an H100. It needs no GPU."""
    require_triton("Compiling a kernel for a GPU")
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    source_key(variant.kernel)
    signature = {**variant.kinds, **dict.fromkeys(variant.constants, "constexpr")}
    with triton_lock, checked_cache():
        kind = load("kernellab.runtime.compat.gluon").Source if variant.kernel.is_gluon() else ASTSource
        source = kind(variant.kernel, signature, dict(variant.constants))
        return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=variant.options)


def triton_dtype(dtype: torch.dtype) -> Any:
    """Triton's name for a real dtype. A bool is a byte, as it is in memory."""
    return tl.uint8 if dtype == torch.bool else getattr(tl, str(dtype).removeprefix("torch."))
