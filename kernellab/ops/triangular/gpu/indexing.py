"""How a Triton program turns a position in the loop nest into offsets and a distance.

`dims` is a tuple of `plan.KernelDim`. Their type, 32 or 64 bits, is the type of all index arithmetic.
"""

from kernellab.ops.triangular.gpu import plan
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.division import divide

_USUAL_RANK = tl.constexpr(plan.USUAL_RANK)


@triton.jit
def program(like: tl.tensor) -> tl.tensor:
    """Widened before anything multiplies it."""
    return tl.program_id(0).to(like.dtype)


@triton.jit
def split(index: tl.tensor, dim: tl.tuple) -> tl.tuple:
    """Quotient and remainder by the size of a dim."""
    quotient = divide(index, dim.magic, dim.shift)
    return quotient, index - quotient * dim.size


@triton.jit
def locate(index: tl.tensor, dims: tl.tuple, distance: tl.tensor, FROM: tl.constexpr) -> tl.tuple:
    """Source offset, target offset and distance of a position counted through the dims from `FROM` on."""
    source_at, target_at, distance = index * 0, index * 0, distance + index * 0
    for dim in tl.static_range(FROM, len(dims)):
        # Further dims are mostly padding, and are worth a branch.
        if dim < _USUAL_RANK or dims[dim].size > 1:
            position = index
            if dim < len(dims) - 1:
                index, position = split(index, dims[dim])
            source_at += position * dims[dim].source
            target_at += position * dims[dim].target
            distance += position * dims[dim].slope
    return source_at, target_at, distance
