"""A nested tensor's storage as a learner types it, and what each check says of it, beside the truth."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kernellab.ops.attention.storage import packed_view
from kernellab.studies import pr87241

DIM = 2
"""The elements of a token, which lie side by side."""
_MOST_SEQUENCES, _MOST_TOKENS, MOST_PLACES = 6, 24, 48

RIGHT, NEEDED, NEEDLESS, WRONG = "in place, and right", "a copy, as needed", "a needless copy", "WRONG OUTPUT"


class Storage(NamedTuple):
    """Each field has a number for each sequence."""

    lengths: tuple[int, ...]
    offsets: tuple[int, ...]
    strides: tuple[int, ...]
    """From one token to the next."""

    def tokens(self) -> list[tuple[int, int]]:
        """Each token's sequence, and the place where it begins."""
        return [
            (sequence, offset + token * stride)
            for sequence, (length, offset, stride) in enumerate(zip(*self, strict=True))
            for token in range(length)
        ]

    def places(self) -> list[int]:
        return [place for _, place in self.tokens()]

    def viewed(self, offset: int, stride: int) -> list[int]:
        """The places where one view would look for the tokens."""
        return [offset + token * stride for token in range(sum(self.lengths))]

    def likeliest_view(self) -> tuple[int, int]:
        """The offset and the stride of the only view that could reach every token."""
        first, *others = self.places()
        stepping = [stride for length, _, stride in zip(*self, strict=True) if length > 1]
        return first, stepping[0] if stepping else max(others[0] - first, 0) if others else self.strides[0]

    def has_view(self) -> bool:
        """By brute force: whether all tokens are one step apart, and that step does not go back."""
        steps = {following - place for place, following in pairwise(self.places())}
        return len(steps) <= 1 and min(steps, default=0) >= 0


class Verdict(NamedTuple):
    check: str
    working: str
    says: str
    outcome: str


def parse_storage(lengths: str, offsets: str, strides: str) -> Storage:
    """One stride may stand for all. A ValueError says what to change."""
    found = Storage(_numbers("lengths", lengths), _numbers("offsets", offsets), _numbers("strides", strides))
    count = len(found.lengths)
    if len(found.strides) == 1:
        found = found._replace(strides=found.strides * count)
    if not count == len(found.offsets) == len(found.strides):
        raise ValueError(f"{count} lengths need {count} offsets, and one stride or {count}")
    if count > _MOST_SEQUENCES or not 0 < sum(found.lengths) <= _MOST_TOKENS:
        raise ValueError(f"a picture holds up to {_MOST_SEQUENCES} sequences and 1 to {_MOST_TOKENS} tokens")
    if (end := max(found.places()) + DIM) > MOST_PLACES:
        raise ValueError(f"these tokens need {end:,} places, and the picture holds {MOST_PLACES}")
    return found


def _numbers(name: str, text: str) -> tuple[int, ...]:
    parts = re.split(r"[\s,;]+", text.strip(" ()[],;"))
    if not all(re.fullmatch(r"0|[1-9][0-9]{0,5}", part) for part in parts):
        raise ValueError(f"{name} are whole numbers from 0 up, such as 2, 1, 3, not {text[:40]!r}")
    return tuple(map(int, parts))


_STUDIED: dict[str, tuple[pr87241.StorageCheck, str, Callable[[int, int, int], int]]] = {
    "before": (pr87241.storage_before, "gap", lambda gap, size, stride: gap),
    "after": (pr87241.storage_after, "gap / size * stride", lambda gap, size, stride: gap // size * stride),
    "later": (
        pr87241.storage_later,
        "gap / (size * stride)",
        lambda gap, size, stride: gap // (size * stride),
    ),
}


def verdicts(storage: Storage) -> list[Verdict]:
    return [*(_studied(name, storage) for name in _STUDIED), _exact(storage)]


def _studied(name: str, storage: Storage) -> Verdict:
    check, formula, figure = _STUDIED[name]
    lengths, offsets, (stride, *_) = storage
    strides = [(each, 1) for each in storage.strides]
    if not pr87241.regular(strides):
        why = "strides differ" if len(set(strides)) > 1 else "strides do not descend"
        return _verdict(name, why, storage, None)
    try:
        accepts = check(lengths, strides, offsets)
    except ZeroDivisionError:
        return Verdict(name, formula, "raises", "a division by zero")
    figures = [figure(gap, size, stride) for gap, size in zip(pr87241.gaps(offsets), lengths, strict=False)]
    working = f"{formula} = {_listed(figures)}" if figures else "there is no gap"
    return _verdict(name, working, storage, (offsets[0], stride) if accepts else None)


def _exact(storage: Storage) -> Verdict:
    sizes = np.array([(length, 1, DIM) for length in storage.lengths])
    strides = np.array([(stride, DIM, 1) for stride in storage.strides])
    view = packed_view(sizes, strides, np.array(storage.offsets))
    found = None if view is None else (view.offset, view.strides[0])
    return _verdict("kernellab", _exact_working(storage), storage, found)


def _exact_working(storage: Storage) -> str:
    """The step of `packed_view` that decides, with its numbers. It leaves empty sequences out."""
    filled = [sequence for sequence in zip(*storage, strict=True) if sequence[0]]
    stepping = list(dict.fromkeys(stride for length, _, stride in filled if length > 1))
    if len(stepping) > 1:
        return f"strides differ: {stepping[0]} ≠ {stepping[1]}"
    sizes = [length for length, _, _ in filled[:-1]]
    gaps = [following - offset for offset, following in pairwise(offset for _, offset, _ in filled)]
    if not gaps:
        return "there is no gap"
    if not stepping:
        if len(set(gaps)) > 1 or gaps[0] < 0:
            return f"single tokens, but gaps = {_listed(gaps)}"
        return f"single tokens, so stride = gap = {gaps[0]}"
    (stride,) = stepping
    for gap, size in zip(gaps, sizes, strict=True):
        if gap != size * stride:
            return f"gap {gap} ≠ size {size} * stride {stride}"
    return f"gap = size * {stride} = {_listed(gaps)}"


def _listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers))


def _verdict(name: str, working: str, storage: Storage, view: tuple[int, int] | None) -> Verdict:
    """`view` is the offset and the stride that the check leads to, or None if it refuses."""
    if view is None:
        return Verdict(name, working, "refuses", NEEDLESS if storage.has_view() else NEEDED)
    return Verdict(name, working, "accepts", RIGHT if storage.viewed(*view) == storage.places() else WRONG)
