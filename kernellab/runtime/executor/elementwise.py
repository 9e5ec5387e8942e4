"""The functions of `tl` and of libdevice that work on each element by itself."""

import enum
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernellab.runtime.executor import dtypes
from kernellab.runtime.executor.dtypes import float32, float64, int1, int32, uint32, uint64
from kernellab.runtime.executor.errors import CompilationError
from kernellab.runtime.executor.tensors import (
    broadcast_shape,
    cast,
    computed,
    divide,
    tensor,
    to_tensor,
    unified,
)
from kernellab.runtime.gpu.libdevice import FUNCTIONS


class PropagateNan(enum.Enum):
    NONE = 0
    ALL = 1


def _on_floats(name: str, function: Callable[..., Any]) -> Callable[..., tensor]:
    """Computed in float64 and rounded once, so that every machine gives the same."""

    def apply(x: Any) -> tensor:
        value = to_tensor(x)
        if value.dtype not in (float32, float64):
            cure = "is a tl.load missing?" if value.dtype.is_ptr() else "convert with .to(tl.float32)"
            raise CompilationError(f"tl.{name} takes fp32 or fp64, but got {value.dtype}: {cure}")
        return tensor(dtypes.converted(function(value.data.astype(np.float64)), value.dtype), value.dtype)

    return apply


_IN_TL = "exp exp2 log log2 cos sin sqrt sqrt_rn rsqrt erf floor ceil"
# The functions of libdevice whose result has another type than their first argument, by a part of the name.
_RESULTS = (
    *((part, int1) for part in ("isnan", "isinf", "finite")),
    *((part, int32) for part in ("2int", "as_int", "popc", "clz", "ffs", "ilogb", "signbit")),
    *((part, float32) for part in ("2float", "as_float")),
    ("as_uint", uint32),
    ("llr", dtypes.int64),
)


def _from_libdevice(name: str, function: Callable[..., Any]) -> Callable[..., tensor]:
    def apply(*operands: Any) -> tensor:
        values = [to_tensor(operand) for operand in operands]
        if any(value.dtype.itemsize < 4 or value.dtype.is_ptr() for value in values):
            types = ", ".join(value.dtype.name for value in values)
            raise CompilationError(f"libdevice.{name} takes numbers of 32 or 64 bits, but got {types}")
        broadcast_shape(*values)
        result = np.asarray(function(*(value.data for value in values)))
        element = next((one for part, one in _RESULTS if part in name), values[0].dtype)
        return tensor(dtypes.converted(result, element), element)

    return apply


def absolute(x: Any) -> tensor:
    value = to_tensor(x)
    return tensor(np.abs(value.data), value.dtype)


def maximum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    return computed(np.maximum if propagate_nan is PropagateNan.ALL else np.fmax, x, y)


def minimum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    return computed(np.minimum if propagate_nan is PropagateNan.ALL else np.fmin, x, y)


def clamp(x: Any, min: Any, max: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    return minimum(maximum(x, min, propagate_nan), max, propagate_nan)


def where(condition: Any, x: Any, y: Any) -> tensor:
    chosen, first, second = cast(condition, int1), to_tensor(x), to_tensor(y)
    broadcast_shape(chosen, first, second)
    if first.dtype.is_ptr() and first.dtype == second.dtype:
        return tensor(np.where(chosen.data, first.data, second.data), first.dtype)
    *options, common = unified(x, y)
    return tensor(np.where(chosen.data, *options), common)


def fma(x: Any, y: Any, z: Any) -> tensor:
    element = (to_tensor(x) * y + z).dtype
    first, second, third = (cast(cast(value, element), float64) for value in (x, y, z))
    return cast(first * second + third, element)


def umulhi(x: Any, y: Any) -> tensor:
    """The upper half of the product of the two bit patterns."""
    *operands, common = unified(x, y)
    first, second = (dtypes.to_bits(operand, common).astype(object) for operand in operands)
    upper = np.asarray(first * second >> common.primitive_bitwidth, np.uint64)
    return tensor(dtypes.converted(upper, common), common)


def randint4x(seed: Any, offset: Any, n_rounds: int = 10) -> tuple[tensor, ...]:
    """Philox 4x32 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"), keyed as Triton keys it."""
    wide_seed, counter = cast(seed, uint64), to_tensor(offset)
    keys: Any = [cast(wide_seed, uint32), cast(wide_seed >> 32, uint32)]
    low = cast(counter, uint32)
    high = cast(counter >> 32, uint32) if counter.dtype.primitive_bitwidth > 32 else low * 0
    words: Any = (low, high, low * 0, low * 0)
    for _ in range(n_rounds):
        first, second = cast(words[0], uint64) * 0xD2511F53, cast(words[2], uint64) * 0xCD9E8D57
        mixed = ((second >> 32) ^ words[1] ^ keys[0], second, (first >> 32) ^ words[3] ^ keys[1], first)
        words = tuple(cast(word, uint32) for word in mixed)
        keys = [keys[0] + 0x9E3779B9, keys[1] + 0xBB67AE85]
    return words


def rand4x(seed: Any, offset: Any, n_rounds: int = 10) -> tuple[tensor, ...]:
    signed: Any = (cast(word, int32) for word in randint4x(seed, offset, n_rounds))
    # The largest factor that keeps the result below 1.
    return tuple(where(word < 0, ~word, word) * 4.6566127342e-10 for word in signed)  # type: ignore[misc]


def randn(seed: Any, offset: Any, n_rounds: int = 10) -> tensor:
    """By the Box-Muller transform."""
    radius, turn, *_ = rand4x(seed, offset, n_rounds)
    return MATH["sqrt"](-2.0 * MATH["log"](maximum(radius, 1e-7))) * MATH["cos"](math.tau * turn)


MATH: dict[str, Callable[..., Any]] = {name: _on_floats(name, FUNCTIONS[name]) for name in _IN_TL.split()}
MATH |= {"abs": absolute, "fma": fma, "umulhi": umulhi, "fdiv": divide, "div_rn": divide}
MATH["sigmoid"] = lambda x: 1 / (1 + MATH["exp"](-to_tensor(x)))
LIBDEVICE = {name: _from_libdevice(name, function) for name, function in FUNCTIONS.items()}
