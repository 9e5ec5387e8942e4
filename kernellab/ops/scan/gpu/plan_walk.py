"""Which lines each program of the walking kernel takes."""

from kernellab.ops.scan.gpu.plan_paths import Tile
from kernellab.ops.scan.lines import Lines
from kernellab.runtime.boxes import SOURCE, TARGET, Block, cut_into_boxes, one_box

RUN = 32
"""A thread adds up so many elements by themselves, and then the runs, which keeps the error small."""


def plan_walk(lines: Lines, tile: Tile, rank: int, bits: int) -> tuple[int, tuple[int, ...]]:
    """The number of programs, and their arguments."""
    if lines.crossed:
        boxes = cut_into_boxes(lines.others, lines.target.dtype.itemsize, Block(tile.columns, tile.warps))
        programs, advance = boxes.programs, 0
    else:
        # Boxes overlap, which would be wrong where the result replaces the input.
        boxes = one_box(lines.others)
        programs, advance = -(-lines.count // tile.columns), tile.columns
    scalars = (lines.length, -1 if lines.reverse else 1, lines.along.source, lines.along.target, advance)
    sides = (*boxes.side(SOURCE, rank, bits), *boxes.side(TARGET, rank, bits))
    return programs, (*scalars, *boxes.grid(rank, bits), *boxes.shuffle(rank, bits), *sides)
