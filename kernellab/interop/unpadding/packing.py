"""Which places of a padded batch are computed, and the moves between the padded and the packed form."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


class CannotPackError(Exception):
    """This call has to run padded. The message says why."""


class ReadsPaddingError(CannotPackError):
    """The model reads padded places. `rules` names the entries of `READ_PLACES` that would cover them."""

    def __init__(self, reader: str, rules: frozenset[str]) -> None:
        super().__init__(f"{reader} reads padded places")
        self.rules = rules


def _column(real: Tensor, column: int) -> Tensor:
    places = torch.zeros_like(real)
    places[:, column] = True
    return places


READ_PLACES: dict[str, Callable[[Tensor], Tensor]] = {
    "first": lambda real: _column(real, 0),  # A pooler, even if the padding is on the left.
    "last": lambda real: _column(real, -1),
    "before a token": lambda real: pad(real[:, 1:], (0, 1)),  # A loss predicts each token from there.
}
"""The padded places that heads commonly read. They can be computed too, as queries that nobody attends to."""


class Sequences(NamedTuple):
    """The borders of packed sequences, as `varlen_attention` takes them."""

    offsets: Tensor
    longest: int
    tokens: int

    @classmethod
    def of(cls, places: Tensor) -> "Sequences":
        lengths = places.sum(1).tolist()
        offsets = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=places.device)
        return cls(offsets, max(lengths), sum(lengths))


class Batch:
    """The tokens of one call. `real` and `kept` are (batch, length), and the kept places get a row each."""

    def __init__(self, real: Tensor, read_places: Iterable[str] = ()) -> None:
        self.real = self.kept = real
        self.size, self.length = real.shape
        self.keys = self.queries = Sequences.of(real)
        for rule in read_places:
            self.kept = self.kept | READ_PLACES[rule](real)
        if self.kept is not real:
            queries = Sequences.of(self.kept)
            self.queries, self.kept = (
                (queries, self.kept) if queries.tokens > self.keys.tokens else (self.keys, real)
            )
        self.sequence, self.position = self.kept.nonzero(as_tuple=True)
        """Of each row."""

    @cached_property
    def key_rows(self) -> Tensor | None:
        """The rows of real tokens, or None if all are."""
        return None if self.kept is self.real else self.real[self.kept].nonzero()[:, 0]

    @cached_property
    def packing(self) -> "Packing":
        places = torch.arange(self.real.numel(), device=self.real.device).view(self.real.shape)
        return Packing(self, places, self.sequence * self.length + self.position)

    def gather(self, padded: Tensor) -> Tensor:
        """From (batch or 1, length, ...) to (rows, ...)."""
        if padded.shape[0] == 1:
            return padded[0].index_select(0, self.position)
        return self.packing.gather(padded)


@dataclass(frozen=True, eq=False)
class Packing:
    """Where rows stand in a tensor whose leading dims run over tokens, however sliced or reshaped."""

    batch: Batch
    places: Tensor
    """Shaped as those dims: each entry's flat index in the batch."""
    index: Tensor
    """Each row's flat index in `places`."""

    @property
    def rank(self) -> int:
        return self.places.dim()

    @cached_property
    def missing(self) -> Tensor:
        return ~self.batch.kept.flatten()[self.places]

    @cached_property
    def real_rows(self) -> Tensor:
        return self.batch.real.flatten()[self.places.flatten()[self.index]]

    def gather(self, padded: Tensor) -> Tensor:
        if padded.is_contiguous():
            return padded.flatten(0, self.rank - 1).index_select(0, self.index)
        return padded[torch.unravel_index(self.index, self.places.shape)]

    def scatter(self, rows: Tensor) -> Tensor:
        """With zeros where there is no row."""
        padded = rows.new_zeros(self.places.numel(), *rows.shape[1:])
        padded[self.index] = rows
        return padded.view(*self.places.shape, *rows.shape[1:])

    def scatter_real(self, rows: Tensor) -> Tensor:
        """With zeros at all padded places, even those that were computed for a head's sake."""
        if self.batch.key_rows is None:
            return self.scatter(rows)
        real = self.real_rows
        return replace(self, index=self.index[real]).scatter(rows[real])

    def rearranged(self, move: Callable[[Tensor], Tensor], rows: Tensor) -> tuple["Packing", Tensor]:
        """After `move` has indexed or transposed the leading dims."""
        numbers = self.scatter(torch.arange(1, len(rows) + 1, device=rows.device))
        moved = move(numbers).flatten()
        index = moved.nonzero()[:, 0]
        return Packing(self.batch, move(self.places), index), rows.index_select(0, moved[index] - 1)

    def require(self, reader: str, read: Any = True) -> None:
        """Raise unless every entry that is `read` has a row."""
        needed = self.places[self.missing & read]
        if len(needed):
            covers = {name: rule(self.batch.real).flatten()[needed] for name, rule in READ_PLACES.items()}
            enough = [name for name, covered in covers.items() if covered.all()]
            raise ReadsPaddingError(reader, frozenset(enough[:1]))
