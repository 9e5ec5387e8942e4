"""Which rows each program of the tiled Triton kernel takes.

The kernel sees a matrix and scans down its columns. Where few lines run side by side, the lines of all outer
dims follow one another down that matrix as *segments*. The rows are cut into *stretches* of whole segments,
which owe each other nothing. A stretch is cut into *chunks*, one for each program, and a chunk into *tiles*.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from kernellab.ops.scan.gpu import plan_paths as paths
from kernellab.ops.scan.gpu.plan_paths import COLUMNS, FEW_COLUMNS, ROWS, TURNED, WALKS, Tile
from kernellab.ops.scan.gpu.plan_sides import Axis, Side, axis_of, takes_vectors
from kernellab.ops.scan.gpu.plan_walk import plan_walk
from kernellab.ops.scan.lines import Lines, size_of
from kernellab.ops.scan.rules import Rule
from kernellab.runtime.division import reciprocal, steps_of
from kernellab.runtime.explanation import Step
from kernellab.runtime.guards import Path

TICKET_WORDS = 4
"""Scratch memory is 64-bit words. The ticket has the first sector, and the trees follow."""

_SECTOR = 32
_SHORT_WALK = 4
# The carry of a walk is added up serially, so its error grows with the length.
_LONG_WALK = 64
_MANY_PROGRAMS = 1024
_LEAST_FILL = 0.7
_WORTH_A_WAIT = 16 << 10
_OVERRUN = 1 << 24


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
    """Dims beyond the first in the source's rows and columns, and in the target's."""
    walks: bool = False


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
        detail = f"{paths.DETAILS[path.name]}; {self.kernel.bits}-bit indices; "
        detail += f"a program takes {self.tiles} tile{'s' * (self.tiles > 1)} of {tile.rows} × {tile.columns}"
        if self.chunks == 1:
            return (Step(path.name, 1, self.programs, self.lines.bytes, f"{detail}, and none waits"),)
        depth = len(levels(self.chunks, tile.fan))
        detail += f", and {self.chunks:,} programs share a tree of {depth} level{'s' * (depth > 1)}"
        reread = self.lines.source_bytes * (self.tiles - 1) // self.tiles
        return (
            Step("clear scratch", 0, 1, 8 * self.scratch_words, "no ticket is taken and no total published"),
            Step(path.name, 1, self.programs, self.lines.bytes + reread, detail),
        )


def levels(chunks: int, fan: int) -> list[int]:
    """How many nodes each level of the tree has, from the leaves up. The root is never needed."""
    return [chunks, *levels(-(-chunks // fan), fan)] if chunks > 1 else []


def _stretch(lines: Lines, rows: int, lanes: int, tile: Tile) -> int:
    """The rows of the fewest segments that nearly fill their tiles, and end between vectors and sectors."""
    unit = max(lanes, _SECTOR // lines.target.dtype.itemsize) if tile.columns == 1 else 1
    stretch = step = math.lcm(lines.length, unit)
    while stretch < rows:
        room = -(-stretch // tile.rows) * tile.rows
        stretch = room // step * step
        if stretch >= _LEAST_FILL * room:
            break
        stretch += step
    return min(stretch, rows)


def tiles_in_chunk(lines: Lines, tile: Tile, in_stretch: int, strips: int, words: int) -> int:
    """A program walks a whole stretch if that is short, or if there are enough to fill the GPU."""
    if in_stretch <= _SHORT_WALK:
        return in_stretch
    tile_bytes = lines.source_bytes // (strips * in_stretch)
    nodes = max((lines.source_bytes // 100 + (1 << 20)) // (8 * words * tile.columns * strips) - 1, 0)
    # The wider a state, the fewer bytes a waiting program holds, so the more it should do for each wait.
    worth = _WORTH_A_WAIT * paths.words_in(paths.field_dtypes(lines.rule, lines.target.dtype))
    tiles = max(in_stretch // max(nodes, 1), min(round(worth / max(tile_bytes, 1)), 3), 1)
    while sum(levels(-(-in_stretch // tiles), tile.fan)) > nodes:
        tiles += 1
    # A chunk of several tiles reads most of them twice, so then fewer walkers are enough.
    walks = in_stretch <= _LONG_WALK and strips * (4 if tiles > 1 else 1) >= _MANY_PROGRAMS
    return in_stretch if walks else tiles


def _bits(lines: Lines) -> int:
    reach = max(layout.span // layout.dtype.to_real().itemsize for layout in (lines.source, lines.target))
    return 32 if max(reach, lines.length * lines.count) + _OVERRUN < 2**31 else 64


def _walk(lines: Lines) -> Launch:
    source, target = (
        Side(layout.dtype, layout.negated, layout.conjugated, False, 1)
        for layout in (lines.source, lines.target)
    )
    tile, bits = paths.choose_tile(WALKS, lines, 1, False), _bits(lines)
    rank = 1 << max(len(lines.source.shape) - 2, 0).bit_length()
    kernel = Kernel(lines.rule, tile, source, target, False, False, bits, (rank,), walks=True)
    programs, arguments = plan_walk(lines, tile, rank, bits)
    return Launch(lines, kernel, programs, 1, -(-lines.length // tile.rows), 0, arguments)


def _kernel(
    path: Path[Lines], lines: Lines, axes: list[Axis], by_rows: tuple[bool, bool], rows: int
) -> Kernel:
    """Rare kinds of call share the kernel that can do more, so that few are ever compiled."""
    layouts, lanes = (lines.source, lines.target), paths.lanes_for(path, lines)
    vectors = [
        takes_vectors(layout, down, across, lanes, path is ROWS)
        for layout, down, across in zip(layouts, axes[::2], axes[1::2], strict=True)
    ]
    if path is COLUMNS:
        vectors = [all(vectors)] * 2
    source, target = (
        Side(layout.dtype, layout.negated, layout.conjugated, turned, lanes if vector else 1)
        for layout, turned, vector in zip(layouts, by_rows, vectors, strict=True)
    )
    flipped = lines.reverse and path is ROWS and any(vectors)
    segmented = path in (ROWS, FEW_COLUMNS)
    if path is ROWS and all(vectors) and not (flipped and rows % lanes):
        segmented = _stretch(lines, rows, lanes, paths.choose_tile(path, lines, lanes, False)) > lines.length
    elif rows == lines.length and len(axes[1]) == 1 and not (flipped and rows % lanes):
        segmented = False
    bits = _bits(lines)
    room = (1 << max(len(lines.source.shape) - 1, 1).bit_length()) - 1
    always = {
        ROWS: (segmented and not vectors[0], 0, 0, 0),
        FEW_COLUMNS: (segmented, segmented, 0, 0),
        TURNED: (0, 1, 0, 1),
    }
    wanted = zip(axes, always.get(path, always[TURNED]), strict=True)
    rooms = tuple(room if len(axis) > 1 or anyway else 0 for axis, anyway in wanted)
    tile = paths.choose_tile(path, lines, source.lanes, segmented)
    return Kernel(lines.rule, tile, source, target, segmented, flipped, bits, rooms)


def plan_launch(path: Path[Lines], lines: Lines) -> Launch:
    if path is WALKS:
        return _walk(lines)
    row_dims, column_dims, by_rows = paths.arrange(path, lines)
    rows, columns = size_of(row_dims), size_of(column_dims)
    axes = [axis_of(dims, side) for side in (1, 2) for dims in (row_dims, column_dims)]
    kernel = _kernel(path, lines, axes, by_rows, rows)
    tile, bits = kernel.tile, kernel.bits

    stretch = _stretch(lines, rows, paths.lanes_for(path, lines), tile)
    blocks = -(-columns // tile.columns)
    strips = blocks * -(-rows // stretch)
    in_stretch = -(-stretch // tile.rows)
    words = paths.words_in(paths.field_dtypes(lines.rule, lines.target.dtype, bits, kernel.segmented))
    tiles = tiles_in_chunk(lines, tile, in_stretch, strips, words)
    chunks = -(-in_stretch // tiles)
    nodes = sum(levels(chunks, tile.fan))

    scalars = (rows, columns, stretch, blocks, chunks, tiles, nodes, -1 if lines.reverse else 1)
    line = (lines.length, *reciprocal(lines.length, bits))
    steps = [
        step for axis, room in zip(axes, kernel.rooms, strict=True) for step in steps_of(axis, room, bits)
    ]
    scratch_words = nodes and TICKET_WORDS + strips * nodes * words * tile.columns
    return Launch(lines, kernel, strips * chunks, chunks, tiles, scratch_words, (*scalars, *line, *steps))
