"""Sorting copies onto paths, and the guards that the CPU and the GPU share."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kernellab.ops.cat.moves import Moves
from kernellab.runtime.explanation import Refusal
from kernellab.runtime.guards import Guard, Path


class Route(NamedTuple):
    path: Path[Moves]
    moves: Moves


def _why_not_contiguous(moves: Moves) -> str:
    at = np.argmin(moves.contiguous)
    source = moves.source_strides[at, int(moves.transposed)]
    return (
        f"neighbouring elements of input {moves.inputs[at]} are {source} bytes apart, "
        f"and {moves.target_strides[at, 0]} in the result"
    )


TRANSPOSED = Guard[Moves](
    "orders differ",
    lambda moves: moves.transposed,
    lambda moves: f"input {moves.inputs[0]} can be read in the result's order, so nothing needs transposing",
)
UNTRANSPOSED = Guard[Moves](
    "orders agree",
    lambda moves: not moves.transposed,
    lambda moves: f"input {moves.inputs[0]} and the result are fastest along different dims",
)
PLAIN = Guard[Moves](
    "bits unchanged",
    lambda moves: moves.conversion.is_plain,
    lambda moves: f"input {moves.inputs[0]} needs {moves.conversion}",
)
CONTIGUOUS = Guard[Moves]("no gaps", lambda moves: moves.contiguous, _why_not_contiguous)


def route(paths: Sequence[Path[Moves]], moves: Moves, least_bytes: int = 0) -> Iterator[Route]:
    """Give each copy the first path that admits it.

    A path that admits only some takes them if they move `least_bytes`; otherwise they wait for a more
    general path, and save a launch.
    """
    for path in paths:
        admitted = path.admits(moves)
        if admitted is False:
            continue
        if admitted is True or admitted.all():
            yield Route(path, moves)
            return
        if moves.bytes[admitted].sum() >= least_bytes:
            yield Route(path, moves.select(admitted))
            moves = moves.select(~admitted)


def refusals(paths: Sequence[Path[Moves]], routes: Sequence[Route]) -> Iterator[Refusal]:
    """Why each path that no input took was not taken."""
    taken = {found.path.name for found in routes}
    for path in paths:
        if path.name not in taken and routes:
            nearest = max((moves for _, moves in routes), key=functools.partial(_passed_guards, path))
            yield Refusal(path.name, path.refusal(nearest) or "an earlier path serves these inputs")


def _passed_guards(path: Path[Moves], moves: Moves) -> int:
    return next(
        (at for at, guard in enumerate(path.guards) if not np.all(guard.holds(moves))), len(path.guards)
    )
