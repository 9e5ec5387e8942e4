"""Two of `logcumsumexp`'s formulas in fewer instructions. On a GPU those bound it, and memory does not."""

from typing import Any

import torch

from kernellab.ops.scan import formulas
from kernellab.runtime.any_triton import tl, triton


@triton.jit
def _add_exponentials(left: tl.tuple, right: tl.tuple) -> tl.tuple:
    """Choices run at half the rate of arithmetic, so there is only one.

    Equal infinities differ by NaN, which `minimum` drops. A NaN element is kept by `maximum` instead.
    """
    shrinkage = tl.exp2(tl.minimum(tl.abs(left[0] - right[0]) * -1.4426950408889634, 0.0))
    rest = tl.where(
        right[0] > left[0], right[1] + shrinkage * (left[1] + 1.0), left[1] + shrinkage * (right[1] + 1.0)
    )
    return tl.maximum(left[0], right[0], propagate_nan=tl.PropagateNan.ALL), rest


@triton.jit
def _finish_logarithm(state: tl.tuple) -> tl.tuple:
    """The hardware's logarithm is off by up to 4e-7 near 1, so a tiny rest stands for log(1 + rest)."""
    maximum, rest = state
    logarithm = tl.extra.cuda.libdevice.fast_logf(rest + 1.0)
    return (maximum + tl.where(rest < 1 / 2048, rest, logarithm),)


def compile_formula(result: torch.dtype, formula: Any) -> Any:
    """As a Triton function, or one of the above where that is accurate enough for the result's dtype."""
    if formula.__name__ == formulas.add_exponentials.__name__ and result.itemsize <= 4:
        return _add_exponentials
    if formula.__name__ == formulas.finish_logarithm.__name__ and result.itemsize == 2:
        return _finish_logarithm
    return triton.jit(formula)
