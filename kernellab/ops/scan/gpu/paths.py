"""Which way the Triton kernel's tile lies over a scan, and how large it is."""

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

_MOST_SMALL, _LONGEST_SMALL = 1 << 19, 1 << 14
_MOST_NARROW, _MOST_NARROW_INDEXED = 8, 16
_LEAST_TO_TRANSPOSE, _LEAST_SIDE_BY_SIDE = 32, 9
_MANY_LINES = 1 << 17
_LONGEST_SERIAL = 2048
_LONGEST_SEEDED = 64
_FEWEST_PROGRAMS = 100
_LOGARITHMS = (formulas.add_exponentials, formulas.add_complex_exponentials)
_PRODUCTS = (formulas.multiply, formulas.compose, formulas.chain)


def is_small(size: int, length: int) -> bool:
    """Whether the general kernel, in which one program takes a whole line, ends before planning would."""
    return size <= _MOST_SMALL and length <= _LONGEST_SMALL


def _splits_sectors(lines: Lines) -> bool:
    """Whether the result's rows start inside sectors. One that is written in two parts is slow."""
    return lines.width * lines.target.dtype.itemsize % SECTOR != 0


def _interleaved(lines: Lines) -> int:
    """How many lines lie between two steps of one in the input. Along the rows, each would read them all."""
    return math.prod(dim.size for dim in lines.others if 0 < dim.input < (lines.along.input or math.inf))


_SMALL = Guard[Lines](
    "small call",
    lambda lines: is_small(lines.length * lines.count, lines.length),
    lambda lines: f"it takes {_MOST_SMALL:,} elements at most, in lines of up to {_LONGEST_SMALL:,}",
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
        else lines.width == 1 and _interleaved(lines) > _MOST_NARROW
    ),
    lambda lines: "the input does not run across the result, or too few lines do",
)


def _suits_a_thread_each(lines: Lines) -> bool:
    """Few threads cannot keep memory busy, but the alternatives are dearer for indices and crossed lines."""
    if lines.length < 64:
        return True
    if lines.rule.indexed:
        return lines.count >= _MANY_LINES // 8
    # A sum's error grows with the length of a serial scan.
    return lines.count >= _MANY_LINES // (4 if lines.crossed else 1) and lines.length <= _LONGEST_SERIAL


_SHORT_OR_MANY = Guard[Lines](
    "short lines, or very many",
    _suits_a_thread_each,
    lambda lines: f"{lines.count:,} lines of {lines.length:,} would leave too few threads with too much each",
)

TRANSPOSED = Path("transposed tiles", (_CROSSED, _LONG))
SERIAL = Path("thread per line", (_WIDE, _SHORT_OR_MANY))
COLUMNS = Path("columns", (_WIDE,))
FEW_COLUMNS = Path("few columns", (_SIDE_BY_SIDE,))
ROWS = Path[Lines]("rows")
PATHS = (Path(GENERAL, (_SMALL,)), TRANSPOSED, SERIAL, COLUMNS, FEW_COLUMNS, ROWS)

DETAILS = {
    TRANSPOSED.name: "tiles transposed on the chip",
    SERIAL.name: "each thread scans whole lines serially",
    COLUMNS.name: "tiles of many lines side by side",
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
    return tile._replace(seeded=_can_be_seeded(path, lines), narrow=path in (ROWS, FEW_COLUMNS))


def _can_be_seeded(path: Path[Lines], lines: Lines) -> bool:
    """Not a sum: terms that are added one by one to a large total are each rounded as coarsely as it is."""
    rule = lines.rule
    while rule.inner:
        rule = rule.inner
    if rule.combine in _LOGARITHMS:
        return path is not SERIAL or lines.length <= _LONGEST_SEEDED
    # A tile of indices has no registers to gain.
    return rule.combine in _PRODUCTS or (rule.indexed and path is SERIAL)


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
    if path is ROWS and segmented and lines.input.dtype.itemsize == 2:
        return Tile(min(64 // words, 32), 64, 1, 2)
    if path is ROWS:
        return Tile(min(64 // words, 32), 128, 1, 4, registers=80 if words == 1 and not segmented else None)
    if path is FEW_COLUMNS:
        columns = max(4, 1 << (lines.width - 1).bit_length())
        warps = 2 if segmented and not lines.rule.indexed else 4
        return Tile(_scalar_items(words) * 4 // warps, 32 * warps // columns, columns, warps)
    if path is SERIAL:
        return _serial_tile(lines)
    if path is TRANSPOSED:
        return _transposing_tile(lines, max(32 // words, 2))
    if lanes == 1 and fields == (torch.float32,):
        return Tile(32, 4, 32, 4)
    if lanes == 1:
        return Tile(max(16 // words, 4), 8, 32, 8)
    if (
        lines.layouts.gate
        and all(one.dtype.itemsize <= 4 for one in lines.layouts if one)
        and lines.count > 16
    ):
        return _prefetching_tile(lines)
    warps = 4 if len(fields) == 1 else 8
    columns = 16 if lines.count <= 16 or lanes == 2 else 32
    return Tile(max(64 // (lanes * words), 2), 32 * warps * lanes // columns, columns, warps, registers=128)


def _serial_tile(lines: Lines) -> Tile:
    """Long turns keep few threads' loads under way, and complete more of a narrow row's sectors."""
    few = lines.count < _MANY_LINES or (lines.width < 128 and not lines.crossed)
    ragged, halves = _splits_sectors(lines), lines.target.dtype.itemsize == 2 and not lines.rule.indexed
    if lines.length <= 8 or not (few or ((ragged or halves) and not lines.crossed)):
        return Tile(4, 1, 512, 4)
    if lines.rule.indexed and not few:
        # Warps drift apart, and each would write its part of a sector that they share at another time.
        return Tile(8, 1, 128, 1)
    return Tile(32 if lines.rule.indexed else 16, 1, 128, 4)


def _transposing_tile(lines: Lines, items: int) -> Tile:
    """Wider tiles write fewer sectors in part, but need many lines, or their programs would wait."""
    many = lines.count >= _MANY_LINES // 2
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
