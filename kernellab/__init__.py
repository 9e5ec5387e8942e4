"""Triton and CPU tensor kernels that stand in for torch's."""

import gc as _gc

# Otherwise one full collection over all of torch's objects would more than double the time of this import.
_was_collecting = _gc.isenabled()
_gc.disable()
try:
    from kernellab.interop.api import patch, record, unpad
    from kernellab.ops import explain
    from kernellab.ops.attention.api import scaled_dot_product_attention, varlen_attention
    from kernellab.ops.cat.api import cat
    from kernellab.ops.scan.api import cummax, cummin, cumprod, cumsum, linear_recurrence, logcumsumexp
    from kernellab.ops.triangular.api import tril, tril_, triu, triu_
    from kernellab.runtime.backends import backend
finally:
    if _was_collecting:
        _gc.enable()

__all__ = [
    "backend",
    "cat",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "explain",
    "linear_recurrence",
    "logcumsumexp",
    "patch",
    "record",
    "scaled_dot_product_attention",
    "tril",
    "tril_",
    "triu",
    "triu_",
    "unpad",
    "varlen_attention",
]
__version__ = "0.1.0"
