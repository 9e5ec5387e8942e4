"""CUDA's mathematical library on NumPy arrays, under the names of `triton.language.extra.libdevice`.

Callers cast a result to the type that the function has on a GPU.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch


def _from_torch(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Any], Any]:
    return lambda x: function(torch.tensor(x, dtype=torch.float64)).numpy()


def _bits(x: Any) -> Any:
    """Each integer's bits along a new last axis, the lowest first."""
    return x[..., None] >> np.arange(8 * x.itemsize, dtype=x.dtype) & 1


def _leading_zeros(x: Any) -> Any:
    return np.cumprod(_bits(x)[..., ::-1] == 0, -1).sum(-1)


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except OverflowError:
        return math.inf
    except ValueError:
        return math.copysign(math.inf, x) if x == 0 else math.nan


def _round_half_away(x: Any) -> Any:
    return np.trunc(x) + np.copysign(np.abs(x - np.trunc(x)) >= 0.5, x)


def _fused(x: Any, y: Any, z: Any) -> Any:
    return x.astype(np.float64) * y + z


_AS_IN_NUMPY = (
    "abs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh "
    "hypot isnan isinf signbit copysign nextafter fmod ldexp"
)
_AS_IN_TORCH = "erf erfc erfcx erfinv"
_FAST = "sin cos tan tanh exp exp10 log log2 log10 pow divide"

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
    **{name: _from_torch(getattr(torch.special, name)) for name in _AS_IN_TORCH.split()},
    "pow": np.power,
    "scalbn": np.ldexp,
    "exp10": lambda x: np.power(10.0, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "rhypot": lambda x, y: 1 / np.hypot(x, y),
    "sinpi": lambda x: np.sin(np.pi * x.astype(np.float64)),
    "cospi": lambda x: np.cos(np.pi * x.astype(np.float64)),
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "remainder": lambda x, y: x - y * np.rint(x.astype(np.float64) / y),
    "saturatef": lambda x: np.fmin(np.fmax(x, 0), 1),
    "logb": lambda x: np.floor(np.log2(np.abs(x.astype(np.float64)))),
    "ilogb": lambda x: np.frexp(x)[1] - 1,
    "lgamma": _from_torch(torch.lgamma),
    "tgamma": np.vectorize(_gamma, otypes=[np.float64]),
    "normcdf": _from_torch(torch.special.ndtr),
    "normcdfinv": _from_torch(torch.special.ndtri),
    "erfcinv": _from_torch(lambda x: -torch.special.ndtri(x / 2) / math.sqrt(2)),
    "cyl_bessel_i0": _from_torch(torch.special.i0),
    "cyl_bessel_i1": _from_torch(torch.special.i1),
    **{name: _from_torch(getattr(torch.special, f"bessel_{name}")) for name in ("j0", "j1", "y0", "y1")},
    **dict.fromkeys(("finitef", "isfinited"), np.isfinite),
    **dict.fromkeys(("nearbyint", "llrint", "float2int_rn"), np.rint),
    **dict.fromkeys(("round", "llround"), _round_half_away),
    **dict.fromkeys(("fma", "fma_rn"), _fused),
    "add_rn": np.add,
    "sub_rn": np.subtract,
    "mul_rn": np.multiply,
    "div_rn": np.divide,
    "rcp_rn": np.reciprocal,
    "sqrt_rn": np.sqrt,
    "rsqrt_rn": lambda x: 1 / np.sqrt(x.astype(np.float64)),
    "float2int_rz": np.trunc,
    "float2int_rd": np.floor,
    "float2int_ru": np.ceil,
    "int2float_rn": np.asarray,
    "float_as_int": lambda x: x.view(np.int32),
    "float_as_uint": lambda x: x.view(np.uint32),
    **dict.fromkeys(("int_as_float", "uint_as_float"), lambda x: x.view(np.float32)),
    "popc": lambda x: _bits(x).sum(-1),
    "clz": _leading_zeros,
    "ffs": lambda x: np.where(x == 0, 0, _bits(x).argmax(-1) + 1),
}
FUNCTIONS |= {f"fast_{name}f": FUNCTIONS.get(name, np.divide) for name in _FAST.split()}
