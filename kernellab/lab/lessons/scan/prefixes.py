"""Tiles that pass on their sums in a shuffled order, in decimal arithmetic that can be checked by hand."""

import random
from collections.abc import Callable, Mapping, Sequence
from decimal import Context, Decimal
from functools import reduce
from typing import NamedTuple

TOTALS = tuple(map(Decimal, ("104", "2.46", "7.38", "1.44", "5.27", "3.41", "8.35", "6.49", "4.32")))
FAN = 3
DIGITS = 3

_add = Context(prec=DIGITS).add


class Event(NamedTuple):
    tile: int
    finishes: bool
    """A tile first publishes its own total. Later it gathers what precedes it, and finishes."""


class Term(NamedTuple):
    tiles: range
    """Those whose totals it holds."""
    value: Decimal


class Sum(NamedTuple):
    terms: tuple[Term, ...]
    working: str
    prefix: Decimal
    """With the tile's own total."""


Scheme = Callable[[int, Mapping[int, Sum]], Sum]
"""Finishes a tile, given the tiles that have finished."""


def shuffled_events(generator: random.Random) -> list[Event]:
    """Any order in which a tile finishes only once it and all before it have published."""
    pending = [Event(tile, finishes) for finishes in (False, True) for tile in range(len(TOTALS))]
    events: list[Event] = []
    while pending:
        silent = min((event.tile for event in pending if not event.finishes), default=len(TOTALS))
        ready = [event for event in pending if not event.finishes or event.tile < silent]
        # Only `random()` gives the same numbers in every version of Python.
        events.append(ready[int(generator.random() * len(ready))])
        pending.remove(events[-1])
    return events


def look_back(tile: int, finished: Mapping[int, Sum]) -> Sum:
    """The nearest prefix that is there by now, and the totals since."""
    nearest = max((other for other in finished if other < tile), default=-1)
    prefix = [Term(range(nearest + 1), finished[nearest].prefix)] if nearest >= 0 else []
    return _sum(tile, prefix, _leaves(nearest + 1, tile))


def fixed_tree(tile: int, finished: Mapping[int, Sum]) -> Sum:
    """The elder siblings of the tile's parent, and its own. What has finished makes no difference."""
    return _sum(tile, [node(parent) for parent in range(tile // FAN)], _leaves(tile - tile % FAN, tile))


def node(parent: int) -> Term:
    children = range(parent * FAN, (parent + 1) * FAN)
    return Term(children, reduce(_add, (TOTALS[child] for child in children)))


def play(scheme: Scheme, events: Sequence[Event]) -> dict[int, Sum]:
    finished: dict[int, Sum] = {}
    for tile, finishes in events:
        if finishes:
            finished[tile] = scheme(tile, finished)
    return finished


def _leaves(start: int, stop: int) -> list[Term]:
    return [Term(range(tile, tile + 1), TOTALS[tile]) for tile in range(start, stop)]


def _sum(tile: int, *groups: Sequence[Term]) -> Sum:
    """Each group is added up from the left, then the groups, and last the tile's own total."""
    parts = [[term.value for term in group] for group in groups if group] + [[TOTALS[tile]]]
    texts = [" + ".join(map(str, part)) for part in parts]
    working = " + ".join(f"({text})" if "+" in text else text for text in texts)
    prefix = reduce(_add, (reduce(_add, part) for part in parts))
    return Sum(tuple(term for group in groups for term in group), working, prefix)
