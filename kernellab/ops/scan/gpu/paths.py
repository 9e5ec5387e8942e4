"""Which Triton kernel takes a scan, which way its tile lies, and how large that is."""

import math
from typing import NamedTuple

import torch

from kernellab.ops.scan import formulas
from kernellab.ops.scan.lines import GENERAL, Dim, Lines
from kernellab.ops.scan.rules import Rule, inclusive_of
from kernellab.runtime.guards import Guard, Path
from kernellab.runtime.layout import ALIGNMENT

SECTOR = 32
GENERAL_BLOCK, GENERAL_WARPS = 2048, 8
MOST_TILES = 64
"""For one program. Its carry is added up serially, so a sum's error grows with their number."""

MOST_SMALL, _LONGEST_SMALL = 1 << 19, 1 << 14
_MOST_NARROW, _MOST_NARROW_INDEXED = 8, 16
_LEAST_TO_TRANSPOSE, _LEAST_SIDE_BY_SIDE = 32, 9
_MANY_LINES = 1 << 17
_LONGEST_SERIAL = 2048
_LONGEST_SEEDED = 64
_FEWEST_PROGRAMS = 100
_WORTH_A_WAIT = 16 << 10
_LOGARITHMS = (formulas.add_exponentials, formulas.add_complex_exponentials)
_PRODUCTS = (formulas.multiply, formulas.compose, formulas.chain)


def is_small(size: int, length: int) -> bool:
    """Whether the general kernel, in which one program takes a whole line, ends before planning would."""
    return size <= MOST_SMALL and length <= _LONGEST_SMALL


def _splits_sectors(lines: Lines) -> bool:
    """Whether the result's rows start inside sectors. One that is written in two parts is slow."""
    return lines.width * lines.target.dtype.itemsize % SECTOR != 0


def _interleaved(lines: Lines) -> int:
    """How many lines lie between two steps of one in the input. Along the rows, each would read them all."""
    return math.prod(dim.size for dim in lines.others if 0 < dim.input < (lines.along.input or math.inf))


_SMALL = Guard[Lines](
    "small call",
    lambda lines: is_small(lines.length * lines.count, lines.length),
    lambda lines: f"it takes {MOST_SMALL:,} elements at most, in lines of up to {_LONGEST_SMALL:,}",
)
_SIDE_BY_SIDE = Guard[Lines](
    "lines side by side",
    lambda lines: lines.width > 1,
    lambda lines: "the result is contiguous along the scan",
)
_WIDE = Guard[Lines](
    "many lines side by side",
    lambda lines: (
        lines.width
        > (_MOST_NARROW_INDEXED if lines.rule.indexed and _splits_sectors(lines) else _MOST_NARROW)
    ),
    lambda lines: f"the result has only {lines.width} side by side",
)
_LONG = Guard[Lines](
    "long lines",
    lambda lines: lines.length >= (_LEAST_TO_TRANSPOSE if lines.width == 1 else _LEAST_SIDE_BY_SIDE),
    lambda lines: f"a line has only {lines.length} elements",
)
_CROSSED = Guard[Lines](
    "transposed input",
    lambda lines: (
        lines.width > _MOST_NARROW
        if lines.input_fastest is lines.along
        else lines.width == 1 and _interleaved(lines) > (1 if lines.along.input else _MOST_NARROW)
    ),
    lambda lines: "the input does not run across the result, or too few lines do",
)


def _suits_a_thread_each(lines: Lines) -> bool:
    """Few threads cannot keep memory busy, but the alternatives are dearer for indices and crossed lines."""
    if lines.length < 64:
        return True
    if lines.rule.indexed and (lines.crossed or lines.input.dtype.itemsize < 4):
        return lines.count >= _MANY_LINES // (8 if lines.crossed else 5)
    if lines.rule.indexed:
        return lines.count >= _MANY_LINES * 5 // 4
    # A sum's error grows with the length of a serial scan.
    return lines.count >= _MANY_LINES * (2 if lines.crossed else 3) // 8 and lines.length <= _LONGEST_SERIAL


_SHORT_OR_MANY = Guard[Lines](
    "short lines, or very many",
    _suits_a_thread_each,
    lambda lines: f"{lines.count:,} lines of {lines.length:,} would leave too few threads with too much each",
)


def _moves_vectors(lines: Lines) -> bool:
    lanes, (first, *others) = lanes_for(COLUMNS, lines), lines.others
    strides = (stride for dim in (lines.along, *others) for stride in (dim.input, dim.target))
    return (
        first.input == first.target == 1
        and math.gcd(first.size, *strides) % lanes == 0
        and not any(one.dtype.is_complex or one.misalignment for one in (lines.input, lines.target))
    )


def _has_light_tiles(lines: Lines) -> bool:
    """Whether a tile of states is no larger than its elements, or as a gate's is loaded ahead."""
    size = lines.input.dtype.itemsize
    if lines.layouts.gate:
        return lines.count > 16 and all(one.dtype.itemsize <= 4 for one in lines.layouts if one)
    return size == lines.target.dtype.itemsize and 4 * total_words(lines.rule, lines.target.dtype) <= max(
        size, 4
    )


_VECTORS = Guard[Lines](
    "whole vectors", _moves_vectors, lambda lines: "rows have gaps, or start or end between vectors"
)
_LIGHT = Guard[Lines](
    "small states", _has_light_tiles, lambda lines: "a tile of its states would take too many registers"
)
_FILLS_WARPS = Guard[Lines](
    "lines side by side that fill a warp",
    lambda lines: _WIDE.holds(lines) or (lines.width >= _MOST_NARROW and _fills_warps(lines)),
    lambda lines: f"{lines.width} side by side are too few, for lines of {lines.length:,}",
)


def _fills_warps(lines: Lines) -> bool:
    """Whether narrow rows suit runs: a warp then takes rows from far apart, so none should be tiny."""
    in_order = lines.along.input >= lines.width and not lines.crossed
    return (
        lines.length > _LONGEST_SERIAL
        and in_order
        and (lines.width > _MOST_NARROW or not _splits_sectors(lines))
    )


TRANSPOSED = Path("transposed tiles", (_CROSSED, _LONG))
SERIAL = Path("thread per line", (_WIDE, _SHORT_OR_MANY))
COLUMNS = Path("columns", (_WIDE, _VECTORS, _LIGHT))
SPLIT = Path("thread per run", (_FILLS_WARPS,))
FEW_COLUMNS = Path("few columns", (_SIDE_BY_SIDE,))
ROWS = Path[Lines]("rows")
PATHS = (Path(GENERAL, (_SMALL,)), TRANSPOSED, SERIAL, COLUMNS, SPLIT, FEW_COLUMNS, ROWS)

DETAILS = {
    TRANSPOSED.name: "tiles transposed on the chip",
    SERIAL.name: "each thread scans whole lines serially",
    COLUMNS.name: "tiles of many lines side by side",
    SPLIT.name: "each thread adds up a run of a line, and then scans it serially",
    FEW_COLUMNS.name: "tiles of a few lines side by side, running on through the outer dims",
    ROWS.name: "tiles along the lines, running on from one into the next",
}


class Arrangement(NamedTuple):
    rows: tuple[Dim, ...]
    columns: tuple[Dim, ...]
    by_rows: tuple[bool, bool]
    """For the input and the target: whether neighbouring threads take neighbouring rows."""


class Tile(NamedTuple):
    """A thread scans `items` rows by itself. Then the totals of a column's `threads` are scanned together."""

    items: int
    threads: int
    columns: int
    warps: int
    registers: int | None = None
    waits: int = 1
    """How many totals a thread waits for. No two threads share one, as they could disagree about it."""
    stages: int = 1
    """Above 1, the next tiles are loaded into shared memory while this one is scanned."""
    whole_lines: bool = False
    """Whether a program takes whole lines, however long, and so waits for nobody."""
    seeded: bool = False
    """Whether a thread goes on from the total of all that precedes its items, or adds that to each."""
    split: bool = False
    """Whether the serial kernel can split lines into runs, and let its strips overlap."""
    crossable: bool = False
    """Whether it can take boxes of lines."""
    guides_cache: bool = False
    """Whether it tells the caches which elements it will read again."""
    narrow: bool = False
    """Whether a warp would touch parts of sectors if each thread loaded its own items."""

    @property
    def rows(self) -> int:
        return self.items * self.threads

    @property
    def fan_in(self) -> int:
        """Children of a node in the tree of totals."""
        return max(32 * self.warps * self.waits // self.columns, 4)


def general_share(length: int) -> int:
    """The elements that a program of the general kernel takes: the whole lines that fit a block, or one."""
    return GENERAL_BLOCK // length * length or length


def arrange(path: Path[Lines], lines: Lines) -> Arrangement:
    if path in (ROWS, FEW_COLUMNS):
        return Arrangement((lines.along, *lines.outer), lines.inner, (path is ROWS, path is ROWS))
    if lines.width > 1:
        return Arrangement((lines.along,), lines.others, (path is TRANSPOSED, False))
    by_input = sorted(lines.others, key=lambda dim: dim.input or math.inf)
    return Arrangement((lines.along,), tuple(by_input), (False, True))


def field_dtypes(rule: Rule, result: torch.dtype, bits: int = 32) -> tuple[torch.dtype, ...]:
    """Of a state in the kernels."""
    real = torch.float64 if rule.drifts and result.to_real() == torch.float32 else result.to_real()
    narrow = torch.float32 if real.is_floating_point else torch.int32
    return rule.fields(real if real.itemsize == 8 else narrow, torch.int32 if bits == 32 else torch.int64)


def words_in(fields: tuple[torch.dtype, ...]) -> int:
    """Of 32 bits: a register, or what a published word carries."""
    return sum(-(-dtype.itemsize // 4) for dtype in fields)


def total_words(rule: Rule, result: torch.dtype, bits: int = 32) -> int:
    """Of a total, as it passes between threads and programs."""
    return words_in(field_dtypes(inclusive_of(rule), result, bits))


def lanes_for(path: Path[Lines], lines: Lines) -> int:
    """Elements in a vector, if the tensors allow vectors."""
    if path is ROWS:
        return min(ALIGNMENT // min(lines.input.dtype.itemsize, lines.target.dtype.itemsize), 8)
    return 1 if path is not COLUMNS else 2 if lines.target.dtype.itemsize >= 8 else 4


def _scalar_items(words: int) -> int:
    return min(max(32 // words, 2), 16)


def choose_tile(path: Path[Lines], lines: Lines, lanes: int, segmented: bool) -> Tile:
    tile = _sized_tile(path, lines, lanes, segmented)
    return tile._replace(
        seeded=_can_be_seeded(path, lines), narrow=tile.narrow or path in (ROWS, FEW_COLUMNS)
    )


def _can_be_seeded(path: Path[Lines], lines: Lines) -> bool:
    """Not a sum: terms that are added one by one to a large total are each rounded as coarsely as it is."""
    rule = lines.rule
    while rule.inner:
        rule = rule.inner
    if rule.combine in _LOGARITHMS:
        return path is not SERIAL or lines.length <= _LONGEST_SEEDED or lines.target.dtype.itemsize == 2
    # A tile of indices has no registers to gain.
    return rule.combine in _PRODUCTS or (rule.indexed and path in (SERIAL, SPLIT))


def _sized_tile(path: Path[Lines], lines: Lines, lanes: int, segmented: bool) -> Tile:
    """A program spends most of its life waiting, so its threads hold as much as leaves room for others."""
    fields = field_dtypes(inclusive_of(lines.rule), lines.target.dtype)
    words = 1 << (words_in(fields) - 1).bit_length()
    if path is ROWS and lanes > 1 and words == 1 and not segmented and lines.input.dtype.itemsize == 4:
        # Each real thread plays two: added up serially, 64 equal floats can be off by over a millionth.
        return Tile(32, 256, 1, 4, registers=128, waits=2)
    if path is ROWS and lanes == 1:
        items = _scalar_items(words)
        return Tile(2 * items, 128, 1, 4) if lines.count == 1 else Tile(items, 64, 1, 2)
    if path is ROWS:
        return Tile(min(64 // words, 32), 128, 1, 4, registers=80 if words == 1 and not segmented else None)
    if path is FEW_COLUMNS:
        columns = 1 << (lines.width - 1).bit_length()
        return Tile(_scalar_items(words), 128 // columns, columns, 4, registers=128)
    if path in (SERIAL, SPLIT):
        return _serial_tile(path, lines)
    if path is TRANSPOSED:
        return _transposing_tile(lines, max(32 // words, 2))
    if lines.layouts.gate:
        return _prefetching_tile(lines)
    columns = 16 if lines.count <= 16 or lanes == 2 else 32
    return Tile(64 // (lanes * words), 128 * lanes // columns, columns, 4, registers=128)


def _serial_tile(path: Path[Lines], lines: Lines) -> Tile:
    """Long turns keep few threads' loads under way, and complete more of a narrow row's sectors."""
    few = lines.count < _MANY_LINES or (lines.width < 128 and not lines.crossed)
    ragged, halves = _splits_sectors(lines), lines.target.dtype.itemsize == 2 and not lines.rule.indexed
    if path is SERIAL and (lines.length <= 8 or not (few or ((ragged or halves) and not lines.crossed))):
        return Tile(4, 1, 512, 4, crossable=True)
    size, loaded = (
        lines.input.dtype.itemsize,
        sum(one.dtype.itemsize for one in (lines.input, lines.layouts.gate) if one),
    )
    # A plain sum has registers to spare, so one kernel serves all its layouts.
    is_sum = lines.rule.combine is formulas.add
    warps = 16 if size >= 4 and loaded <= 8 and (is_sum or path is SPLIT) else 8
    # With 64 registers, two programs of 16 warps fit a multiprocessor.
    tile = Tile(16 if loaded <= 16 else 8, 1, 32 * warps, warps, 64 if (warps, loaded) == (16, 4) else None)
    crossable = is_sum or lines.crossed
    return tile._replace(split=True, crossable=crossable, guides_cache=size >= 4 and not crossable)


def strip_for(path: Path[Lines], lines: Lines, tile: Tile) -> tuple[int, int]:
    """How many lines a program of the serial kernel takes, and how many of them the next one takes too."""
    size, lanes = lines.target.dtype.itemsize, tile.columns
    in_sector, is_ragged = SECTOR // size, _splits_sectors(lines)
    # In place, a strip would read lines that its neighbour has already overwritten.
    overlap = in_sector - 1 if is_ragged and tile.split and not (lines.crossed or lines.in_place) else 0
    if path is SERIAL:
        return lanes, overlap
    width = lanes // 16 if size == 8 and lines.input.dtype.itemsize == 8 else 64 if size == 1 else lanes // 8
    if lines.crossed:
        return lanes // 4, 0
    if lines.width <= (lanes // 4 if is_ragged else width):
        return min(max(min(width, 32) // lines.width, 1) * lines.width, lines.count), 0
    if is_ragged:
        # Sixteen halves fill a sector, and repeating so many only pays where indices gain too.
        return width, overlap * (size != 2 or lines.rule.indexed)
    strips = -(-lines.width // width)
    return -(-lines.width // (strips * in_sector)) * in_sector, 0


def tiles_worth_a_wait(lines: Lines, tile: Tile, tile_bytes: int, vectors: bool) -> int:
    """Where a state is much wider than an element, a waiting program holds few bytes, and should do more."""
    size, indexed = lines.input.dtype.itemsize, lines.rule.indexed
    words = total_words(lines.rule, lines.target.dtype) if size < 4 or lines.rule.drifts else 1
    if tile.columns > 1:
        least, most = 1 if vectors else 2, 3
    else:
        is_heavy = (indexed and not vectors) or (size == 8 and bool(lines.layouts.gate))
        least, most = 2 if is_heavy else 1, 3 if indexed and size == 1 else 2
    return min(max(round(_WORTH_A_WAIT * words / max(tile_bytes, 1)), least), most)


def run_for(lines: Lines) -> int:
    return 64 if lines.target.dtype.itemsize == 2 and not lines.rule.indexed else 32


def _transposing_tile(lines: Lines, items: int) -> Tile:
    """Wider tiles write fewer sectors in part, but need many lines, or their programs would wait."""
    many, interleaved = lines.count >= _MANY_LINES // 2, _interleaved(lines)
    if lines.width == 1 and interleaved <= _MOST_NARROW:
        columns = 1 << (interleaved - 1).bit_length()
        return Tile(min(items, 8 if lines.rule.indexed else 16), 128 // columns, columns, 4, narrow=True)
    if lines.width > 1 and (lines.length <= 64 or (many and lines.length <= 256)):
        return Tile(16, 1, 128, 4)
    if lines.width > 1 and _splits_sectors(lines) and (many or lines.rule.indexed):
        return Tile(items, 4, 32, 4) if lines.rule.indexed else Tile(items, 4, 64, 8)
    return Tile(items, 8, 16, 4)


def _prefetching_tile(lines: Lines) -> Tile:
    """A gate leaves registers for few programs. Each loads ahead, so one to a multiprocessor is enough."""
    is_sum = lines.layouts.gate.dtype == torch.bool
    for columns in (64, 32, 16):
        tile = Tile(8, 512 // columns, columns, 4, stages=3, whole_lines=True)
        if lines.count >= _FEWEST_PROGRAMS * columns and not (
            is_sum and lines.length > MOST_TILES * tile.rows
        ):
            return tile
    return Tile(16, 16, 32, 4, stages=2)
