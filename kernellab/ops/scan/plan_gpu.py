"""How the one Triton kernel covers a scan: its tile, and which rows each program takes.

The kernel sees a matrix and scans down its columns. Where few lines run side by side, the lines of all outer
dims follow one another down that matrix as *segments*. The rows are cut into *stretches* of whole segments,
which owe each other nothing. A stretch is cut into *chunks*, one for each program, and a chunk into *tiles*.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch

from kernellab.ops.scan.gpu_sides import Side, axis_of, steps_of, takes_vectors
from kernellab.ops.scan.lines import Dim, Lines, size_of
from kernellab.ops.scan.rules import Rule
from kernellab.runtime.division import reciprocal
from kernellab.runtime.explanation import Step
from kernellab.runtime.guards import Guard, Path
from kernellab.runtime.layout import ALIGNMENT

TICKET_WORDS = 4
"""Scratch memory is 64-bit words. The ticket has the first sector, and the trees follow."""

_SECTOR = 32
_MOST_NARROW = 8
_LEAST_TO_TURN = 32
_MANY_COLUMNS = 1 << 17
_SHORT_WALK = 4
_LONG_WALK = 64
_MANY_PROGRAMS = 4096
_LEAST_FILL = 0.7


class Tile(NamedTuple):
    """A thread scans `run` rows by itself. Then the `groups` runs of each column are scanned together."""

    run: int
    groups: int
    columns: int
    warps: int
    registers: int | None = None

    @property
    def rows(self) -> int:
        return self.run * self.groups

    @property
    def fan(self) -> int:
        """Children of a node in the tree of totals. Each thread must wait for a total of its own."""
        return max(32 * self.warps // self.columns, 4)


class Kernel(NamedTuple):
    """All that decides the machine code."""

    rule: Rule
    tile: Tile
    source: Side
    target: Side
    segmented: bool
    flipped: bool
    """Whether rows come in vectors, and the scan runs against their order."""
    bits: int
    rooms: tuple[int, ...]
    """Dims beyond the first in the source's rows and columns, and the target's."""


@dataclass(frozen=True)
class Launch:
    lines: Lines
    kernel: Kernel
    programs: int
    chunks: int
    """In a stretch. If there are several, their programs pass totals on through scratch memory."""
    tiles: int
    """In a chunk."""
    scratch_words: int
    arguments: tuple[int, ...]

    def steps(self, path: Path[Lines]) -> tuple[Step, ...]:
        tile = self.kernel.tile
        detail = f"{DETAILS[path.name]}; {self.tiles} of {tile.rows} × {tile.columns} a program"
        if self.chunks == 1:
            return (Step(path.name, 1, self.programs, self.lines.bytes, f"{detail}, and none waits"),)
        detail += f", and {self.chunks:,} programs share a tree of {len(levels(self.chunks, tile.fan))} levels"
        reread = self.lines.source_bytes * (self.tiles - 1) // self.tiles
        return (
            Step("clear scratch", 0, 1, 8 * self.scratch_words, "no ticket is taken and no total published"),
            Step(path.name, 1, self.programs, self.lines.bytes + reread, detail),
        )


_SIDE_BY_SIDE = Guard[Lines](
    "lines side by side", lambda lines: lines.width > 1, lambda lines: "the result is contiguous along the scan"
)
_WIDE = Guard[Lines](
    "many lines side by side",
    lambda lines: lines.width > _MOST_NARROW,
    lambda lines: f"the result has {lines.width} side by side, and this path needs {_MOST_NARROW + 1}",
)
_LONG = Guard[Lines](
    "long lines",
    lambda lines: lines.length >= _LEAST_TO_TURN,
    lambda lines: f"a line has {lines.length} elements, and this path needs {_LEAST_TO_TURN}",
)
_CROSSED = Guard[Lines](
    "transposed input",
    lambda lines: (
        lines.width > _MOST_NARROW
        if lines.source_fastest is lines.along
        else lines.width == 1 and lines.source_fastest.size > _MOST_NARROW and lines.source_fastest.source > 0
    ),
    lambda lines: "the input does not run across the result, or too few lines do",
)

TURNED = Path("turned tiles", (_CROSSED, _LONG))
COLUMNS = Path("columns", (_WIDE,))
FEW_COLUMNS = Path("few columns", (_SIDE_BY_SIDE,))
ROWS = Path[Lines]("rows")
PATHS = (TURNED, COLUMNS, FEW_COLUMNS, ROWS)

DETAILS = {
    TURNED.name: "tiles transposed on the chip",
    COLUMNS.name: "tiles of many lines side by side",
    FEW_COLUMNS.name: "tiles of a few lines side by side, running on through the outer dims",
    ROWS.name: "tiles that run on from one line into the next",
}


def accumulator_of(result: torch.dtype) -> torch.dtype:
    real = result.to_real()
    if real.itemsize == 8:
        return real
    return torch.float32 if real.is_floating_point else torch.int32


def field_dtypes(rule: Rule, result: torch.dtype, bits: int, segmented: bool) -> tuple[torch.dtype, ...]:
    """Of a state in the kernel. A segmented one ends in a flag: whether a line starts within it."""
    fields = [accumulator_of(result)] * len(rule.identity)
    if rule.indexed:
        fields[-1] = torch.int32 if bits == 32 else torch.int64
    return (*fields, *[torch.bool] * segmented)


def words_in(fields: tuple[torch.dtype, ...]) -> int:
    """A published word holds 32 bits of a state."""
    return sum(-(-dtype.itemsize // 4) for dtype in fields)


def levels(chunks: int, fan: int) -> list[int]:
    """How many nodes each level of the tree has, from the leaves up. The root is never needed."""
    return [chunks, *levels(-(-chunks // fan), fan)] if chunks > 1 else []


def _lanes(lines: Lines) -> int:
    return min(ALIGNMENT // min(lines.source.dtype.itemsize, lines.target.dtype.itemsize), 8)


def choose_tile(path: Path[Lines], lines: Lines) -> Tile:
    """A thread holds some 32 registers of states."""
    words = words_in(field_dtypes(lines.rule, lines.target.dtype, 32, False))
    held = max(32 // words, 4)
    if path is ROWS:
        return Tile(1, 128 * held, 1, 4)
    if path is FEW_COLUMNS:
        columns = 4 if lines.width <= 4 else _MOST_NARROW
        return Tile(1, 64 * held // columns, columns, 4)
    run = max(held // 4, 2)
    if path is TURNED:
        return Tile(1, 4 * held, 32, 4)
    if lines.length < 64 or (lines.count >= _MANY_COLUMNS and lines.length <= run * _LONG_WALK):
        return Tile(run, 1, 512, 4)
    return Tile(run, 64, 16, 8) if lines.count <= 16 else Tile(run, 32, 32, 8)


def _arrange(path: Path[Lines], lines: Lines) -> tuple[tuple[Dim, ...], tuple[Dim, ...], tuple[bool, bool]]:
    """The dims of the rows, those of the columns, and whether source and target are taken by rows."""
    if path in (ROWS, FEW_COLUMNS):
        return (lines.along, *lines.outer), lines.inner, (path is ROWS, path is ROWS)
    if path is COLUMNS or lines.width > 1:
        return (lines.along,), lines.others, (path is TURNED, False)
    by_source = sorted(lines.others, key=lambda dim: dim.source or math.inf)
    return (lines.along,), tuple(by_source), (False, True)


def _segments_in_stretch(length: int, segments: int, unit: int, tile: Tile) -> int:
    """The fewest that nearly fill their tiles, and end on a multiple of `unit` rows."""
    step = unit // math.gcd(length, unit)
    count = step
    while count < segments:
        room = -(-count * length // tile.rows) * tile.rows
        count = room // (step * length) * step
        if count * length >= _LEAST_FILL * room:
            break
        count += step
    return min(count, segments)


def tiles_in_chunk(lines: Lines, tile: Tile, in_stretch: int, strips: int, words: int) -> int:
    """A program walks a whole stretch if that is short, or there are many. Else scratch memory sets it."""
    if in_stretch <= _SHORT_WALK or (strips >= _MANY_PROGRAMS and in_stretch <= _LONG_WALK):
        return in_stretch
    allowed = (lines.source_bytes // 100 + (1 << 20)) // (8 * words * tile.columns * strips)
    tiles = max(in_stretch // max(allowed, 1), 1)
    while sum(levels(-(-in_stretch // tiles), tile.fan)) > allowed:
        tiles += 1
    return tiles


def plan_launch(path: Path[Lines], lines: Lines) -> Launch:
    tile = choose_tile(path, lines)
    row_dims, column_dims, by_rows = _arrange(path, lines)
    rows, columns, length = size_of(row_dims), size_of(column_dims), lines.length
    layouts = (lines.source, lines.target)
    axes = [(axis_of(row_dims, side), axis_of(column_dims, side)) for side in (1, 2)]

    reach = max(layout.span // layout.dtype.to_real().itemsize for layout in layouts)
    bits = 32 if max(reach, rows * columns) + (1 << 24) < 2**31 else 64
    lanes = min(_lanes(lines), tile.groups * tile.columns // (32 * tile.warps))
    lanes = 1 if path is FEW_COLUMNS else lanes
    vectors = [
        len(down) == 1 and takes_vectors(layout, *((down, across) if turned else (across, down)), lanes, turned)
        for layout, (down, across), turned in zip(layouts, axes, by_rows, strict=True)
    ]
    if path is not ROWS:
        vectors = [all(vectors) and not (lines.reverse and path is TURNED and rows % lanes)] * 2
    sides = [
        Side(layout.dtype, layout.negated, layout.conjugated, turned, lanes if vector else 1)
        for layout, turned, vector in zip(layouts, by_rows, vectors, strict=True)
    ]

    unit = max(lanes, _SECTOR // lines.target.dtype.itemsize) if path is ROWS else 1
    stretch = length * _segments_in_stretch(length, rows // length, unit, tile)
    flipped = lines.reverse and any(side.by_rows and side.lanes > 1 for side in sides)
    # Rare kinds of call share the kernel that can do more, so that fewer are compiled.
    plain = path is ROWS and all(vectors) and stretch == length and not (flipped and rows % lanes)
    segmented = path in (ROWS, FEW_COLUMNS) and not plain
    room = (1 << max(len(lines.source.shape) - 1, 1).bit_length()) - 1
    rooms = [room * (len(axis) > 1) for side in axes for axis in side]
    if path is not ROWS:
        rooms[0 if segmented else 1] = rooms[1] = room
        rooms[3] = 0 if segmented and not rooms[3] else room
    elif not vectors[0]:
        rooms[0] = room

    blocks = -(-columns // tile.columns)
    strips = blocks * -(-rows // stretch)
    in_stretch = -(-stretch // tile.rows)
    words = words_in(field_dtypes(lines.rule, lines.target.dtype, bits, segmented))
    tiles = tiles_in_chunk(lines, tile, in_stretch, strips, words)
    chunks = -(-in_stretch // tiles)
    nodes = sum(levels(chunks, tile.fan))
    flat_axes = [axis for side in axes for axis in side]
    steps = [step for axis, size in zip(flat_axes, rooms, strict=True) for step in steps_of(axis, size, bits)]
    scalars = (rows, columns, stretch, blocks, chunks, tiles, nodes, -1 if lines.reverse else 1)
    return Launch(
        lines,
        Kernel(lines.rule, tile, sides[0], sides[1], segmented, flipped, bits, tuple(rooms)),
        strips * chunks,
        chunks,
        tiles,
        nodes and TICKET_WORDS + strips * nodes * words * tile.columns,
        (*scalars, length, *reciprocal(length, bits), *steps),
    )
