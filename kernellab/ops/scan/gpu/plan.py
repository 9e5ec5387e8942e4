"""Which elements each program takes in a large call on a GPU. `paths.py` chooses the kernel and its tile.

The tiled kernel sees a matrix and scans down its columns. Where few lines run side by side, the lines of all
outer dims follow one another down that matrix as *segments*. The rows are cut into *batches* of whole lines,
which owe each other nothing. A batch is cut into *chunks*, one for each program, and a chunk into *tiles*.

The serial kernel sees the same matrix with every line as a column. `Split` says how it is cut.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kernellab.ops.scan.gpu import paths
from kernellab.ops.scan.gpu.paths import COLUMNS, FEW_COLUMNS, ROWS, SERIAL, SPLIT, TRANSPOSED, Tile
from kernellab.ops.scan.lines import GENERAL, Dim, Element, Lines, Operands, size_of
from kernellab.ops.scan.rules import Rule, segmented
from kernellab.runtime.boxes import BANKS, Block, cut_into_boxes, one_box
from kernellab.runtime.division import Steps, reciprocal, steps_of
from kernellab.runtime.explanation import Step
from kernellab.runtime.guards import Path
from kernellab.runtime.layout import Layout, merge_dims

PATHS, is_small = paths.PATHS, paths.is_small

TICKET_WORDS = 4
"""Scratch memory is 64-bit words. The ticket has the first sector, and the trees follow."""
WAITS = 4
"""How many totals a lane of the serial kernel waits for."""

_FEW_TILES = 4
_MANY_PROGRAMS = 1024
_LEAST_FILL = 0.7
_AHEAD = 4 << 20
_OVERRUN = 1 << 24


class Line(NamedTuple):
    length: Any
    direction: Any


class Grid(NamedTuple):
    """How the tiled kernel's programs share the matrix."""

    rows: int
    columns: int
    batch_rows: int
    batches: int
    column_blocks: int
    chunks: int
    """In a batch. If there are several, their programs pass totals on through scratch memory."""
    tiles: int
    """In a chunk."""
    nodes: int
    """In a tree of totals."""
    magic: int
    shift: int
    """For dividing by the length of a line."""
    heads: int
    """If a line starts at row 0, a bit for each of 32 rows at which one starts."""
    ahead: int
    """Rows from a tile to the one that it prefetches, so that a later program holds up its followers less."""


class Axes(NamedTuple):
    """How one tensor's rows and columns are counted: as merged dims, or as `steps_of` those."""

    rows: Any
    columns: Any


class Divisor(NamedTuple):
    size: int
    magic: int
    shift: int


class Split(NamedTuple):
    """How the serial kernel's programs share the lines.

    Lines are cut into *strips* of `width`, and a strip into *chunks*, one for each program. A program's lanes
    form `groups` of `width`, and each group takes the next `run` rows of the chunk.
    """

    lines: int
    """In all strips together; or in one, if they are boxes."""
    width: int
    advance: int
    """The lines from one strip to the next, or 0 if each is a box."""
    overlap: int
    """The lines that a strip shares with the next: 0, or one less than the elements of a sector.

    A sector that two programs write costs as much as four. So a strip of 64 floats advances by 57, and in
    each row writes the sectors that open in its first 57 columns. The last of those ends by its 64th.
    """
    row: Divisor
    """How many lines lie side by side in the target."""
    strips: Divisor
    groups: int
    run: int
    chunks: int
    fan_in: int
    nodes: int


class Boxes(NamedTuple):
    grid: Any
    shuffle: Steps


class Side(NamedTuple):
    """What is compiled into a kernel about one of its tensors."""

    element: Element
    by_rows: bool = False
    """Whether neighbouring threads take neighbouring rows, or else neighbouring columns."""
    lanes: int = 1
    """Elements in one load or store."""
    same_rows: bool = False
    same_columns: bool = False
    """Whether it is broadcast, so that the rows of a tile are all alike, or its columns."""


class Kernel(NamedTuple):
    """All that decides the machine code."""

    rule: Rule
    tile: Tile
    sides: Operands
    bits: int
    ranks: Any
    """How many dims its arguments have room for."""
    serial: bool = False
    segmented: bool = False
    """Whether a tile may hold the end of one line and the start of the next."""
    flipped: bool = False
    """Whether rows come in vectors, and the scan runs against their order."""


@dataclass(frozen=True)
class Launch:
    lines: Lines
    kernel: Kernel
    programs: int
    arguments: tuple[Any, ...]
    """The kernel's, after the addresses."""
    tiles: int
    chunks: int = 1
    scratch_words: int = 0


def general_step(lines: Lines) -> Step:
    programs = -(-lines.length * lines.count // paths.general_share(lines.length))
    detail = "sizes and strides as they are, with no plan; a program takes whole lines, and none waits"
    return Step(GENERAL, lines.inputs, programs, lines.bytes, detail)


def steps(path: Path[Lines], launch: Launch) -> tuple[Step, ...]:
    lines, tile, tiles = launch.lines, launch.kernel.tile, launch.tiles
    detail = f"{paths.DETAILS[path.name]}; {launch.kernel.bits}-bit indices; "
    share, fan_in = f"{tiles} tile{'s' * (tiles > 1)} of {tile.rows} × {tile.columns}", tile.fan_in
    moved = lines.bytes + lines.bytes_read * (tiles - 1) // tiles * (launch.chunks > 1)
    if path is SPLIT:
        split: Split = launch.arguments[2]
        share, fan_in = f"{split.groups} runs of {split.run} in each of {split.width} lines", split.fan_in
        moved = lines.bytes + lines.bytes_read
    detail += f"a program takes {share}"
    if launch.chunks == 1:
        return (Step(path.name, lines.inputs, launch.programs, moved, f"{detail}, and none waits"),)
    depth = len(levels(launch.chunks, fan_in))
    detail += f", and {launch.chunks:,} programs share a tree of {depth} level{'s' * (depth > 1)}"
    return (
        Step("clear scratch", 0, 1, 8 * launch.scratch_words, "no ticket is taken and no total published"),
        Step(path.name, lines.inputs, launch.programs, moved, detail),
    )


def plan_work(path: Path[Lines], lines: Lines) -> Launch:
    line = Line(lines.length, -1 if lines.reverse else 1)
    return (_plan_serial if path in (SERIAL, SPLIT) else _plan_tiled)(path, lines, line)


def _plan_tiled(path: Path[Lines], lines: Lines, line: Line) -> Launch:
    row_dims, column_dims, by_rows = paths.arrange(path, lines)
    rows, columns = size_of(row_dims), size_of(column_dims)
    axes = Operands(*(Axes(_axis(row_dims, name), _axis(column_dims, name)) for name in Operands._fields))
    kernel = _tiled_kernel(path, lines, axes, by_rows, rows)
    tile, bits = kernel.tile, kernel.bits

    batch_rows = _batch_rows(lines, rows, paths.lanes_for(path, lines), tile)
    column_blocks = -(-columns // tile.columns)
    batches = -(-rows // batch_rows)
    trees = column_blocks * batches
    in_batch = -(-batch_rows // tile.rows)
    words = paths.total_words(kernel.rule, lines.target.dtype, bits)
    tiles = tiles_in_chunk(lines, kernel, in_batch, trees, words)
    chunks = -(-in_batch // tiles)
    nodes = sum(levels(chunks, tile.fan_in))

    heads = sum(1 << row for row in range(0, 32, line.length))
    # Interpreters cannot prefetch.
    prefetches = chunks > 1 and lines.target.device.type == "cuda" and lines.bytes_read > 4 * _AHEAD
    grid = Grid(
        *(rows, columns, batch_rows, batches, column_blocks, chunks, tiles, nodes),
        *reciprocal(line.length, bits),
        heads - (heads >> 31 << 32),
        line.direction * (batch_rows * _AHEAD // lines.bytes_read) if prefetches else 0,
    )
    counted = Operands._make(
        Axes(steps_of(own.rows, ranks.rows - 1, bits), steps_of(own.columns, ranks.columns - 1, bits))
        for own, ranks in zip(axes, kernel.ranks, strict=True)
    )
    scratch_words = nodes and TICKET_WORDS + trees * nodes * words * tile.columns
    return Launch(lines, kernel, trees * chunks, (line, grid, counted), tiles, chunks, scratch_words)


def _tiled_kernel(
    path: Path[Lines], lines: Lines, axes: Operands, by_rows: tuple[bool, bool], rows: int
) -> Kernel:
    """Rare kinds of call share the kernel that can do more, so that few are ever compiled."""
    lanes, elements = paths.lanes_for(path, lines), lines.elements
    pairs = zip(lines.layouts, axes, strict=True)
    vectors = Operands(*(bool(one) and _takes_vectors(one, own, lanes, path is ROWS) for one, own in pairs))
    both = vectors.input and vectors.target
    flipped = lines.reverse and path is ROWS and any(vectors)
    is_segmented = path in (ROWS, FEW_COLUMNS)
    if path is ROWS and both and not (flipped and rows % lanes):
        is_segmented = (
            _batch_rows(lines, rows, lanes, paths.choose_tile(path, lines, lanes, False)) > lines.length
        )
    elif rows == lines.length and len(axes.input.columns) == 1 and not (flipped and rows % lanes):
        is_segmented = False
    widths = Operands(*(lanes if vector else 1 for vector in vectors))
    tile = paths.choose_tile(path, lines, widths.input, is_segmented)

    def broadcast_side(name: str) -> Side | None:
        element, own = getattr(elements, name), getattr(axes, name)
        (_, down), (width, across) = own.rows[0], own.columns[0]
        if not getattr(lines.along, name) and (not is_segmented or own.rows == [(rows, 0)]):
            return element and Side(element, same_rows=True)
        if tile.columns > 1 and not across and (width % tile.columns == 0 or len(own.columns) == 1):
            return element and Side(element, by_rows=True, same_columns=True)
        own_order = path is ROWS or (path in (COLUMNS, TRANSPOSED) and 0 < down < across)
        return element and Side(element, own_order, getattr(widths, name))

    sides = Operands(
        Side(elements.input, by_rows[0], widths.input),
        Side(elements.target, by_rows[1], widths.target),
        broadcast_side("gate"),
        broadcast_side("initial"),
    )
    # Axes that have several dims in many calls of this kind get room for them in all.
    roomy = {
        ROWS: (Axes(is_segmented and not vectors.input, False), Axes(False, False)),
        FEW_COLUMNS: (Axes(is_segmented, is_segmented), Axes(False, False)),
    }.get(path, (Axes(False, True), Axes(False, True)))
    rank = 1 << max(len(lines.input.shape) - 1, 1).bit_length()
    ranks = Operands._make(
        Axes(
            *(
                rank if side and (len(axis) > 1 or anyway) else 1
                for axis, anyway in zip(own, usual, strict=True)
            )
        )
        for side, own, usual in zip(sides, axes, (*roomy, roomy[0], roomy[0]), strict=True)
    )
    rule = segmented(lines.rule) if is_segmented else lines.rule
    return Kernel(rule, tile, sides, _index_bits(lines), ranks, segmented=is_segmented, flipped=flipped)


def _axis(dims: Sequence[Dim], operand: str) -> list[tuple[int, ...]]:
    """The merged dims, as size and stride, through which rows or columns are counted, fastest first."""
    return merge_dims([(dim.size, getattr(dim, operand)) for dim in dims]) or [(1, 0)]


def _takes_vectors(layout: Layout, axes: Axes, lanes: int, by_rows: bool) -> bool:
    """Whether every `lanes` rows, or columns, are one aligned vector. The last of the rows may be partial."""
    if layout.dtype.is_complex or layout.misalignment:
        return False
    (size, stride), *others = axes.rows if by_rows else (*axes.columns, *axes.rows)
    return stride == 1 and (not others or math.gcd(size, *(other for _, other in others)) % lanes == 0)


def _batch_rows(lines: Lines, rows: int, lanes: int, tile: Tile) -> int:
    """The rows of the fewest lines that nearly fill their tiles, and end between vectors and sectors."""
    unit = max(lanes, paths.SECTOR // lines.target.dtype.itemsize) if tile.columns == 1 else 1
    batch = step = math.lcm(lines.length, unit)
    while batch < rows:
        room = -(-batch // tile.rows) * tile.rows
        batch = room // step * step
        if batch >= _LEAST_FILL * room:
            break
        batch += step
    return min(batch, rows)


def levels(chunks: int, fan_in: int) -> list[int]:
    """How many nodes each level of the tree has, from the leaves up. The root is never needed."""
    return [chunks, *levels(-(-chunks // fan_in), fan_in)] if chunks > 1 else []


def tiles_in_chunk(lines: Lines, kernel: Kernel, in_batch: int, trees: int, words: int) -> int:
    """A program takes a whole batch if that is short, or if there are enough to fill the GPU."""
    tile = kernel.tile
    if in_batch <= _FEW_TILES or tile.whole_lines:
        return in_batch
    tile_bytes, vectors = lines.bytes_read // (trees * in_batch), kernel.sides.input.lanes > 1
    nodes = _most_nodes(lines, words * tile.columns * trees)
    tiles = max(in_batch // max(nodes, 1), paths.tiles_worth_a_wait(lines, tile, tile_bytes, vectors))
    while sum(levels(-(-in_batch // tiles), tile.fan_in)) > nodes:
        tiles += 1
    # A chunk of several tiles reads most of them twice, so then fewer batches are enough.
    alone = (
        in_batch <= paths.MOST_TILES and trees * (min(tile.warps, 4) if tiles > 1 else 1) >= _MANY_PROGRAMS
    )
    return in_batch if alone else tiles


def _most_nodes(lines: Lines, node_words: int) -> int:
    """Scratch memory is a hundredth of the input and a mebibyte at most."""
    return ((lines.bytes_read // 100 + (1 << 20)) // 8 - TICKET_WORDS) // node_words


def _index_bits(lines: Lines) -> int:
    reach = max(layout.span // layout.dtype.to_real().itemsize for layout in lines.layouts if layout)
    return 32 if max(reach, lines.length * lines.count) + _OVERRUN < 2**31 else 64


def _plan_serial(path: Path[Lines], lines: Lines, line: Line) -> Launch:
    tile, bits = paths.choose_tile(path, lines, 1, False), _index_bits(lines)
    rank = 1 << max(len(lines.input.shape) - 2, 0).bit_length()
    sides = Operands(*(one and Side(one) for one in lines.elements))
    width, overlap = paths.strip_for(path, lines, tile)
    # Boxes overlap, which would be wrong where the result replaces the input. But then nothing is crossed.
    if lines.crossed:
        cut = cut_into_boxes(lines.others, lines.target.dtype.itemsize, Block(width, tile.warps))
        strips, advance, grid = cut.programs, 0, cut.grid(rank, bits)
        width = -(-cut.volume // BANKS) * BANKS if grid.swizzle else cut.volume
    else:
        cut, advance = one_box(lines.others), width - overlap
        strips, grid = -(-lines.count // advance), cut.grid(rank, bits)._replace(swizzle=0)

    groups, run, words = 1, lines.length, paths.total_words(lines.rule, lines.target.dtype, bits)
    if path is SPLIT:
        groups = tile.columns // width
        run = _run_for(lines, tile, groups, _most_nodes(lines, words * width * strips))
    chunks, fan_in = -(-lines.length // (groups * run)), groups * WAITS
    nodes = sum(levels(chunks, fan_in))

    row, across = (Divisor(size, *reciprocal(size, bits)) for size in (lines.width, strips))
    in_all = lines.count if advance else width
    split = Split(in_all, width, advance, overlap, row, across, groups, run, chunks, fan_in, nodes)
    placed = Operands(*(cut.side(Dim._fields.index(name), rank, bits) for name in Operands._fields))
    arguments = (line, Operands(*lines.along[1:]), split, Boxes(grid, cut.shuffle(rank, bits)), placed)
    kernel = Kernel(lines.rule, tile, sides, bits, rank, serial=True)
    scratch_words = nodes and TICKET_WORDS + strips * nodes * words * width
    return Launch(lines, kernel, strips * chunks, arguments, -(-run // tile.items), chunks, scratch_words)


def _run_for(lines: Lines, tile: Tile, groups: int, most_nodes: int) -> int:
    """Short runs are still in the cache when they are read again. A chunk of twice as much spares a wait."""
    chunks = -(-lines.length // (groups * paths.run_for(lines)))
    chunks = 1 if chunks <= 2 else chunks
    while sum(levels(chunks, groups * WAITS)) > most_nodes:
        chunks = chunks * 15 // 16
    return -(-lines.length // (groups * chunks * tile.items)) * tile.items
