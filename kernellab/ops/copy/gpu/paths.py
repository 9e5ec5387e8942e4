"""Which Triton kernel suits each copy of a concatenation, and why the others do not."""

import numpy as np

from kernellab.ops.copy.copies import Copies, Ints, Mask
from kernellab.ops.copy.routing import CONTIGUOUS, PLAIN, TRANSPOSED, UNTRANSPOSED
from kernellab.runtime.guards import Guard, Path
from kernellab.runtime.layout import ALIGNMENT

SECTOR = 32
_SHORTEST_SHIFTED_RUN = 96
LONGEST_GATHERED_RUN = 128
_LONGEST_DEEP_RUN = 24
FEWEST_GATHERED_ROWS = 32
_FLATTEST_VECTOR_TILE = 8
_SMALLEST_TILED_PLANE = (128, 24)
_FEWEST_BOXED = 1 << 20
_SHORTEST_BOXED_RUN = 512


def lanes_in(copies: Copies, width: int) -> int:
    return max(1, width // max(copies.conversion.source.itemsize, copies.conversion.target.itemsize))


def aligned(copies: Copies, width: int) -> Mask:
    """Whether every run starts and ends on a boundary of `width` bytes, on the side with larger elements."""
    lanes = lanes_in(copies, width)
    fastest = int(copies.transposed)
    source = copies.misalignments | np.bitwise_or.reduce(copies.source_strides[:, 1 + fastest :], axis=1)
    target = copies.offsets | np.bitwise_or.reduce(copies.target_strides[:, 1:], axis=1)
    target |= copies.target_misalignment
    sizes = copies.sizes[:, 0]
    if copies.transposed:
        source, sizes = source | copies.source_strides[:, 0], sizes | copies.sizes[:, 1]
    source &= lanes * copies.conversion.source.itemsize - 1
    target &= lanes * copies.conversion.target.itemsize - 1
    return (source | target | (sizes & (lanes - 1))) == 0


def _aligned_to(width: int) -> Guard[Copies]:
    def reason(copies: Copies) -> str:
        index = copies.inputs[np.argmin(aligned(copies, width))]
        return f"runs of input {index} start or end between {width}-byte boundaries, in it or in the result"

    return Guard(f"{width}-byte alignment", lambda copies: aligned(copies, width), reason)


def is_matrices(copies: Copies) -> bool:
    return copies.dims.shape[2] == 2 and not copies.transposed


def _splits_sectors(copies: Copies) -> bool:
    """Sectors that two programs each write a part of are slow, and short runs have little else."""
    if is_matrices(copies):
        runs, longest = copies.run_bytes, LONGEST_GATHERED_RUN * copies.conversion.target.itemsize
    else:
        # Lanes that each load from another line are as slow for bytes as for words, so this counts elements.
        itemsize = min(copies.conversion.target.itemsize, 4) if copies.transposed else 4
        runs, longest = widths_of(copies) * copies.conversion.target.itemsize, _LONGEST_DEEP_RUN * itemsize
        if (copies.target_strides[:, 1:] == runs[:, None]).any():
            return False  # The run goes on along another dim.
    if int(runs.sum()) >= longest * len(copies):
        return False
    return bool(((copies.offsets | runs | copies.target_strides[:, 1]) & (SECTOR - 1)).any())


def widths_of(copies: Copies) -> Ints:
    """Where the target has gaps along the first dim too, each element is a row."""
    return np.where(copies.target_strides[:, 0] == copies.conversion.target.itemsize, copies.sizes[:, 0], 1)


def _share_rows(copies: Copies) -> bool:
    rows = copies.elements // widths_of(copies)
    return len(copies) > 1 and rows[0] >= FEWEST_GATHERED_ROWS and bool((rows == rows[0]).all())


def _are_worth_boxes(copies: Copies) -> bool:
    """Whether large inputs have narrow elements in several dims, and each fills long runs of the target."""
    if copies.conversion.target.itemsize >= 4 or copies.elements.mean() < _FEWEST_BOXED:
        return False
    dense = copies.sizes.cumprod(axis=1) * copies.conversion.target.itemsize
    gaps = (copies.target_strides[:, 1:] > dense[:, :-1]) & (dense[:, :-1] < _SHORTEST_BOXED_RUN)
    return bool((copies.sizes[:, 1] > 1).all() and not gaps.any())


_NARROW = Guard[Copies](
    "split sectors",
    _splits_sectors,
    lambda copies: (
        f"runs average {copies.run_bytes.mean():,.0f} bytes, and seldom share a {SECTOR}-byte sector"
    ),
)
_SHARED_ROWS = Guard[Copies](
    "shared rows",
    _share_rows,
    lambda copies: f"it takes several inputs with the same {FEWEST_GATHERED_ROWS} or more rows",
)
_SMALL_ELEMENTS = Guard[Copies](
    "small elements",
    lambda copies: copies.conversion.source.itemsize < 4,
    lambda copies: f"elements of {copies.conversion.source.itemsize} bytes are whole words already",
)
_LONG_RUNS = Guard[Copies](
    "long runs",
    lambda copies: copies.run_bytes >= _SHORTEST_SHIFTED_RUN,
    lambda copies: f"a run of {copies.run_bytes.min()} bytes is mostly its two ends",
)
_SQUARE = Guard[Copies](
    "room for a tile",
    lambda copies: copies.sizes[:, :2].min(axis=1) > _FLATTEST_VECTOR_TILE,
    lambda copies: f"one side's fastest dim has only {copies.sizes[:, :2].min()} elements",
)
_LARGE_PLANES = Guard[Copies](
    "room for a wide tile",
    lambda copies: (copies.sizes[:, :2] >= _SMALLEST_TILED_PLANE).all(axis=1),
    lambda copies: "the fastest dims of the result and of an input have as few as {} and {} elements".format(
        *copies.sizes[:, :2].min(axis=0)
    ),
)
_COSTLY_ELEMENTS = Guard[Copies](
    "orders differ, or small elements",
    lambda copies: copies.transposed or _are_worth_boxes(copies),
    lambda copies: "the elements are read in order, and can afford to find their own offsets",
)
_MANY_ELEMENTS = Guard[Copies](
    "worth a table",
    lambda copies: int(copies.elements.sum()) >= _FEWEST_BOXED,
    lambda copies: f"{copies.elements.sum():,} elements are moved sooner than a table of boxes is uploaded",
)

VECTOR_TILES = Path("vector tiles", (TRANSPOSED, CONTIGUOUS, _SQUARE, _aligned_to(ALIGNMENT)))
TILES = Path("tiles", (TRANSPOSED, _LARGE_PLANES))
COLUMNS = Path("columns", (_NARROW, _SHARED_ROWS))
VECTOR_RUNS = Path("vector runs", (UNTRANSPOSED, CONTIGUOUS, _aligned_to(ALIGNMENT)))
WORD_RUNS = Path("word runs", (UNTRANSPOSED, PLAIN, _SMALL_ELEMENTS, CONTIGUOUS, _aligned_to(4)))
SHIFTED_RUNS = Path("shifted runs", (UNTRANSPOSED, PLAIN, _SMALL_ELEMENTS, CONTIGUOUS, _LONG_RUNS))
BOXES = Path("boxes", (_COSTLY_ELEMENTS, _MANY_ELEMENTS))
ELEMENTS = Path[Copies]("elements")
PATHS = (COLUMNS, VECTOR_TILES, TILES, VECTOR_RUNS, WORD_RUNS, SHIFTED_RUNS, BOXES, ELEMENTS)

DETAILS = {
    VECTOR_TILES.name: "tiles transposed on the chip, with 16-byte loads and stores",
    TILES.name: "tiles transposed on the chip, with coalesced loads and stores of single elements",
    COLUMNS.name: "each program gathers whole rows from all inputs, so that its stores are coalesced",
    VECTOR_RUNS.name: "16-byte loads and stores",
    WORD_RUNS.name: "4-byte loads and stores",
    SHIFTED_RUNS.name: "aligned 8-byte loads, shifted into aligned 8-byte stores",
    BOXES.name: "boxes over several short dims, shuffled on the chip, with coalesced loads and stores",
    ELEMENTS.name: "loads and stores of single elements, in the result's order",
}
