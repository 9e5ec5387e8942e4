"""Which Triton kernel suits each copy of a concatenation, and why the others do not."""

import numpy as np

from kernellab.ops.cat.moves import Ints, Mask, Moves
from kernellab.ops.cat.routing import CONTIGUOUS, PLAIN, TRANSPOSED, UNTRANSPOSED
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


def lanes_in(moves: Moves, width: int) -> int:
    return max(1, width // max(moves.conversion.source.itemsize, moves.conversion.target.itemsize))


def _aligned(moves: Moves, width: int) -> Mask:
    """Whether every run starts and ends on a boundary of `width` bytes, on the side with larger elements."""
    lanes = lanes_in(moves, width)
    fastest = int(moves.transposed)
    source = moves.misalignments | np.bitwise_or.reduce(moves.source_strides[:, 1 + fastest :], axis=1)
    target = moves.offsets | np.bitwise_or.reduce(moves.target_strides[:, 1:], axis=1)
    target |= moves.target_misalignment
    sizes = moves.sizes[:, 0]
    if moves.transposed:
        source, sizes = source | moves.source_strides[:, 0], sizes | moves.sizes[:, 1]
    source &= lanes * moves.conversion.source.itemsize - 1
    target &= lanes * moves.conversion.target.itemsize - 1
    return (source | target | (sizes & (lanes - 1))) == 0


def _aligned_to(width: int) -> Guard[Moves]:
    def reason(moves: Moves) -> str:
        index = moves.inputs[np.argmin(_aligned(moves, width))]
        return f"runs of input {index} start or end between {width}-byte boundaries, in it or in the result"

    return Guard(f"{width}-byte alignment", lambda moves: _aligned(moves, width), reason)


def is_matrices(moves: Moves) -> bool:
    return moves.dims.shape[2] == 2 and not moves.transposed


def _splits_sectors(moves: Moves) -> bool:
    """Sectors that two programs each write a part of are slow, and short runs have little else."""
    if is_matrices(moves):
        runs, longest = moves.run_bytes, LONGEST_GATHERED_RUN * moves.conversion.target.itemsize
    else:
        # Lanes that each load from another line are as slow for bytes as for words, so this counts elements.
        itemsize = min(moves.conversion.target.itemsize, 4) if moves.transposed else 4
        runs, longest = widths_of(moves) * moves.conversion.target.itemsize, _LONGEST_DEEP_RUN * itemsize
        if (moves.target_strides[:, 1:] == runs[:, None]).any():
            return False  # The run goes on along another dim.
    if int(runs.sum()) >= longest * len(moves):
        return False
    return bool(((moves.offsets | runs | moves.target_strides[:, 1]) & (SECTOR - 1)).any())


def widths_of(moves: Moves) -> Ints:
    """Where the target has gaps along the first dim too, each element is a row."""
    return np.where(moves.target_strides[:, 0] == moves.conversion.target.itemsize, moves.sizes[:, 0], 1)


def _share_rows(moves: Moves) -> bool:
    rows = moves.elements // widths_of(moves)
    return len(moves) > 1 and rows[0] >= FEWEST_GATHERED_ROWS and bool((rows == rows[0]).all())


_NARROW = Guard[Moves](
    "split sectors",
    _splits_sectors,
    lambda moves: (
        f"runs average {moves.run_bytes.mean():,.0f} bytes, and seldom share a {SECTOR}-byte sector"
    ),
)
_SHARED_ROWS = Guard[Moves](
    "shared rows",
    _share_rows,
    lambda moves: f"it takes several inputs with the same {FEWEST_GATHERED_ROWS} or more rows",
)
_SMALL_ELEMENTS = Guard[Moves](
    "small elements",
    lambda moves: moves.conversion.source.itemsize < 4,
    lambda moves: f"elements of {moves.conversion.source.itemsize} bytes are whole words already",
)
_LONG_RUNS = Guard[Moves](
    "long runs",
    lambda moves: moves.run_bytes >= _SHORTEST_SHIFTED_RUN,
    lambda moves: f"a run of {moves.run_bytes.min()} bytes is mostly its two ends",
)
_SQUARE = Guard[Moves](
    "room for a tile",
    lambda moves: moves.sizes[:, :2].min(axis=1) > _FLATTEST_VECTOR_TILE,
    lambda moves: f"one side's fastest dim has only {moves.sizes[:, :2].min()} elements",
)
_LARGE_PLANES = Guard[Moves](
    "room for a wide tile",
    lambda moves: (moves.sizes[:, :2] >= _SMALLEST_TILED_PLANE).all(axis=1),
    lambda moves: "the fastest dims of the result and of an input have as few as {} and {} elements".format(
        *moves.sizes[:, :2].min(axis=0)
    ),
)
_MANY_ELEMENTS = Guard[Moves](
    "worth a table",
    lambda moves: int(moves.elements.sum()) >= _FEWEST_BOXED,
    lambda moves: f"{moves.elements.sum():,} elements are moved sooner than a table of boxes is uploaded",
)

VECTOR_TILES = Path("vector tiles", (TRANSPOSED, CONTIGUOUS, _SQUARE, _aligned_to(ALIGNMENT)))
TILES = Path("tiles", (TRANSPOSED, _LARGE_PLANES))
COLUMNS = Path("columns", (_NARROW, _SHARED_ROWS))
VECTOR_RUNS = Path("vector runs", (UNTRANSPOSED, CONTIGUOUS, _aligned_to(ALIGNMENT)))
WORD_RUNS = Path("word runs", (UNTRANSPOSED, PLAIN, _SMALL_ELEMENTS, CONTIGUOUS, _aligned_to(4)))
SHIFTED_RUNS = Path("shifted runs", (UNTRANSPOSED, PLAIN, _SMALL_ELEMENTS, CONTIGUOUS, _LONG_RUNS))
BOXES = Path("boxes", (TRANSPOSED, _MANY_ELEMENTS))
ELEMENTS = Path[Moves]("elements")
PATHS = (COLUMNS, VECTOR_TILES, TILES, BOXES, VECTOR_RUNS, WORD_RUNS, SHIFTED_RUNS, ELEMENTS)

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
