"""How a Triton program turns a position in the walk into offsets and a margin.

`dims` is one flat tuple of kernel arguments, laid out as `plan_gpu` says. Its type, 32 or 64 bits, is the
type of all index arithmetic.
"""

from kernellab.ops.triangular import plan_gpu
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.gpu.division import divide

SIZE = tl.constexpr(plan_gpu.SIZE)
SOURCE = tl.constexpr(plan_gpu.SOURCE)
TARGET = tl.constexpr(plan_gpu.TARGET)
SLOPE = tl.constexpr(plan_gpu.SLOPE)
FIELDS = tl.constexpr(plan_gpu.FIELDS)
_MAGIC = tl.constexpr(plan_gpu.MAGIC)
_SHIFT = tl.constexpr(plan_gpu.SHIFT)
_USUAL_RANK = tl.constexpr(plan_gpu.USUAL_RANK)


@triton.jit
def program(dims: tl.tuple) -> tl.tensor:
    """Widened before anything multiplies it."""
    return tl.program_id(0).to(dims[SIZE].dtype)


@triton.jit
def steps_of(dims: tl.tuple, DIM: tl.constexpr) -> tl.tuple:
    """What one step along a dim adds to the source offset, the target offset and the margin."""
    return dims[DIM * FIELDS + SOURCE], dims[DIM * FIELDS + TARGET], dims[DIM * FIELDS + SLOPE]


@triton.jit
def split(index: tl.tensor, dims: tl.tuple, DIM: tl.constexpr) -> tl.tuple:
    """Quotient and remainder by the size of a dim."""
    quotient = divide(index, dims[DIM * FIELDS + _MAGIC], dims[DIM * FIELDS + _SHIFT])
    return quotient, index - quotient * dims[DIM * FIELDS + SIZE]


@triton.jit
def locate(index: tl.tensor, dims: tl.tuple, margin: tl.tensor, FROM: tl.constexpr) -> tl.tuple:
    """Source offset, target offset and margin of a position counted through the dims from `FROM` on."""
    rank: tl.constexpr = len(dims) // FIELDS
    source_at, target_at, margin = index * 0, index * 0, margin + index * 0
    for dim in tl.static_range(FROM, rank):
        # Further dims are mostly padding, and are worth a branch.
        if dim < _USUAL_RANK or dims[dim * FIELDS + SIZE] > 1:
            position = index
            if dim < rank - 1:
                index, position = split(index, dims, dim)
            source_step, target_step, slope = steps_of(dims, dim)
            source_at += position * source_step
            target_at += position * target_step
            margin += position * slope
    return source_at, target_at, margin
