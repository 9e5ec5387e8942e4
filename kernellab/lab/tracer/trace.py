"""What a traced call did to memory. It holds no tensor, so it can be stored and shown without Triton."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

SECTOR = 32
"""The bytes that a GPU's memory moves at the least."""


class View(NamedTuple):
    """A tensor within a region. Strides and `first` count bytes."""

    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    first: int
    itemsize: int

    def offsets(self) -> Any:
        """Where each element starts, in the tensor's shape."""
        steps = np.ix_(*(np.arange(n) * stride for n, stride in zip(self.shape, self.strides, strict=True)))
        return np.asarray(sum(steps, self.first), np.int64)


@dataclass
class Region:
    """One storage, with the tensors in it."""

    size: int
    views: list[View]

    @property
    def name(self) -> str:
        names = [view.name or "scratch" for view in self.views]
        return ", ".join(names) if len(names) <= 3 else f"{names[0]} … {names[-1]}"

    def owned(self) -> Any:
        """For each byte, whether it belongs to an element."""
        owned = np.zeros(self.size, bool)
        for view in self.views:
            owned[bytes_at(view.offsets().ravel(), view.itemsize)] = True
        return owned

    def element(self, offset: int) -> str:
        """The name of the one that holds this byte, such as `x[2, 3]`."""
        for view in self.views:
            found = np.argwhere(view.offsets() == offset - (offset - view.first) % view.itemsize)
            if len(found):
                return f"{view.name or 'scratch'}[{', '.join(map(str, found[0]))}]".removesuffix("[]")
        return f"an element of {self.name}"


class Program(NamedTuple):
    launch: int
    kernel: str
    place: tuple[int, ...]
    """In the grid, without the trailing axes of length 1. Empty for a kernel in plain Python."""

    def __str__(self) -> str:
        place = self.place[0] if len(self.place) == 1 else self.place
        return f"program {place}" if self.place else self.kernel


class Access(NamedTuple):
    """The lanes of one load, store or atomic that fell in or near one region. Offsets count bytes."""

    program: int
    kind: str
    """`read`, `volatile read`, `write` or `atomic`."""
    line: str
    region: int
    width: int
    offsets: Any
    masked: Any
    strays: Any
    """Lanes that were not masked, and lay outside every storage. They were not carried out."""

    def touched(self) -> Any:
        """The distinct bytes."""
        return bytes_at(distinct(self.offsets), self.width)


class Race(NamedTuple):
    """Two accesses to the same bytes, at least one of them a write, that nothing orders."""

    kind: str
    story: str
    """A template for `Trace.describe`, as tensors get their last names only when the call has ended."""
    earlier: Access
    later: Access
    touched: Any
    harmless: bool = False
    """Whether both are stores, of the same value."""


class Traffic(NamedTuple):
    asked: int
    """Bytes, with those that several lanes of one access share counted once."""
    moved: int
    """The same in whole sectors, as if no cache kept any from one access to the next."""

    @classmethod
    def of(cls, accesses: Iterable[Access]) -> "Traffic":
        touched = [access.touched() for access in accesses]
        sectors = sum(len(distinct(offsets // SECTOR)) for offsets in touched)
        return cls(sum(map(len, touched)), SECTOR * sectors)

    @property
    def sector_share(self) -> float:
        return self.asked / self.moved if self.moved else 1.0


@dataclass
class Trace:
    regions: list[Region] = field(default_factory=list)
    programs: list[Program] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)

    @property
    def launches(self) -> int:
        """Those that started a program."""
        return len({program.launch for program in self.programs})

    def select(self, name: str | None = None, kind: str | None = None) -> Iterator[Access]:
        """The accesses to the storage of the tensor of this name, of this kind."""
        for access in self.accesses:
            names = (view.name for view in self.regions[access.region].views)
            if kind in (None, access.kind) and (name is None or name in names):
                yield access

    def traffic(self, name: str | None = None, kind: str | None = None) -> Traffic:
        return Traffic.of(self.select(name, kind))

    def describe(self, race: Race) -> str:
        sides = race.earlier, race.later
        first, second = sorted(self.programs[access.program] for access in sides)
        writer, reader = (
            self.programs[a.program] for a in sorted(sides, key=lambda a: a.kind.endswith("read"))
        )
        earlier, later = ("loads" if access.kind.endswith("read") else "stores to" for access in sides)
        element = self.regions[race.later.region].element(int(race.touched[0]))
        names = {"first": first, "second": second, "writer": writer, "reader": reader}
        text = race.story.format(**names, earlier=earlier, later=later, element=element)
        return text[0].upper() + text[1:]

    def to_document(self) -> dict[str, Any]:
        """For JSON. Offsets are stored as steps, which pack well."""
        accesses = [
            (*access[:5], *(np.diff(lanes, prepend=0).tolist() for lanes in access[5:]))
            for access in self.accesses
        ]
        regions = [(region.size, region.views) for region in self.regions]
        return {"regions": regions, "programs": self.programs, "accesses": accesses}

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> "Trace":
        return cls(
            [Region(size, [View(*_tupled(v)) for v in views]) for size, views in document["regions"]],
            [Program(*_tupled(program)) for program in document["programs"]],
            [
                Access._make([*access[:5], *(np.cumsum(steps, dtype=np.int64) for steps in access[5:])])
                for access in document["accesses"]
            ],
        )


def _tupled(fields: Iterable[Any]) -> list[Any]:
    return [tuple(field) if isinstance(field, list) else field for field in fields]


def distinct(values: Any) -> Any:
    """As `np.unique`, which is many times slower on values that are nearly in order."""
    ordered = np.sort(values)
    return ordered[np.diff(ordered, prepend=ordered[:1] - 1) != 0]


def bytes_at(offsets: Any, width: int) -> Any:
    return (offsets[:, None] + np.arange(width)).ravel()
