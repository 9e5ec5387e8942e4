"""Sorting copies onto paths, and the guards that the CPU and the GPU share."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kernellab.ops.copy.copies import Copies
from kernellab.runtime.explanation import Refusal
from kernellab.runtime.guards import Guard, Path


class Route(NamedTuple):
    path: Path[Copies]
    copies: Copies


def _why_not_contiguous(copies: Copies) -> str:
    at = np.argmin(copies.contiguous)
    source = copies.source_strides[at, int(copies.transposed)]
    return (
        f"neighbouring elements of input {copies.inputs[at]} are {source} bytes apart, "
        f"and {copies.target_strides[at, 0]} in the result"
    )


TRANSPOSED = Guard[Copies](
    "orders differ",
    lambda copies: copies.transposed,
    lambda copies: (
        f"input {copies.inputs[0]} can be read in the result's order, so nothing needs transposing"
    ),
)
UNTRANSPOSED = Guard[Copies](
    "orders agree",
    lambda copies: not copies.transposed,
    lambda copies: f"input {copies.inputs[0]} and the result are fastest along different dims",
)
PLAIN = Guard[Copies](
    "bits unchanged",
    lambda copies: copies.conversion.is_plain,
    lambda copies: f"input {copies.inputs[0]} needs {copies.conversion}",
)
CONTIGUOUS = Guard[Copies]("no gaps", lambda copies: copies.contiguous, _why_not_contiguous)


def route(paths: Sequence[Path[Copies]], copies: Copies, least_bytes: int = 0) -> Iterator[Route]:
    """Give each copy the first path that admits it.

    A path that admits only some takes them if they move `least_bytes`; otherwise they wait for a more
    general path, and save a launch.
    """
    for path in paths:
        admitted = path.admits(copies)
        if admitted is False:
            continue
        if admitted is True or admitted.all():
            yield Route(path, copies)
            return
        if copies.bytes[admitted].sum() >= least_bytes:
            yield Route(path, copies.select(admitted))
            copies = copies.select(~admitted)


def refusals(paths: Sequence[Path[Copies]], routes: Sequence[Route]) -> Iterator[Refusal]:
    """Why each path that no input took was not taken."""
    taken = {found.path.name for found in routes}
    for path in paths:
        if path.name not in taken and routes:
            nearest = max((copies for _, copies in routes), key=functools.partial(_passed_guards, path))
            yield Refusal(path.name, path.refusal(nearest) or "an earlier path serves these inputs")


def _passed_guards(path: Path[Copies], copies: Copies) -> int:
    return next(
        (at for at, guard in enumerate(path.guards) if not np.all(guard.holds(copies))), len(path.guards)
    )
