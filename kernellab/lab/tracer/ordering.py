"""The race detector: which accesses of one launch happen before which, and which conflict without that.

It follows PTX's memory model. A program's own accesses are in order lane by lane, and across lanes only over
a barrier. Between programs, order comes from an atomic that releases and a later one that acquires. Where a
vector clock would stand, a set of accesses is kept as the bits of an integer.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kernellab.lab.tracer.trace import Access, Race, bytes_at

_NONE, _SEVERAL = -1, -2
_LONGEST_DELAY = 20
_MOST_RACES = 2000

_TWO_WRITERS = "Both {first} and {second} write {element}. A GPU runs them in no promised order."
_LOST_UPDATE = (
    "Both {first} and {second} load {element} and store to it. On a GPU both may load before either stores, "
    "and one update is lost. Use an atomic, such as tl.atomic_add."
)
_READ_AND_WRITE = (
    "{writer} writes {element}, and {reader} reads it. A GPU runs them in no promised order, so the read may "
    "give the old value or the new one. Write to other memory than you read, or use two launches."
)
_CACHED = (
    "{writer} writes {element}, and {reader} reads it with a plain load, which may give an old value from a "
    "cache. Load it with volatile=True, or wait for it with an atomic."
)
_UNFENCED = (
    "{writer} stores {element} in a block and then signals with an atomic, and {reader} may see the signal "
    "first: one lane signals, and does not wait for the others. Put tl.debug_barrier() before the atomic."
)
_STORE_AND_ATOMIC = (
    "{first} and {second} both change {element}, one with a plain store and one with an atomic, in no "
    "promised order. Give it its first value before the launch, as with torch.zeros."
)
_LATE = (
    "{writer} stores {element}, and {reader} can read it before the store arrives, as nothing orders the "
    "two. Store the value, and then set the flag with tl.atomic_xchg; or pack both into one word."
)
_LANES = (
    "In {first}, one lane {earlier} {element} and another then {later} it. A GPU does not run the lanes in "
    "step, so the second may come first. Put tl.debug_barrier() between the two."
)


class _Step(NamedTuple):
    access: Access
    lanes: int
    """Of the whole block, masked ones included."""
    barriers: int
    """How many its program had passed."""

    @property
    def is_atomic(self) -> bool:
        return self.access.kind == "atomic"


@dataclass
class _Program:
    known: int = 0
    """The steps of others that happen before its next one."""
    heard_of: int = 0
    """The same, but learnt without acquiring, which leaves its cache as it was."""
    barriers: int = 0
    fenced: list[int] = field(default_factory=list)
    """Its own steps that its next release will publish."""
    unfenced: list[int] = field(default_factory=list)
    """Its stores of blocks since its last barrier."""
    signalled_early: set[int] = field(default_factory=set)
    doubtful: Race | None = None
    """A load of one value that one lane had stored. It matters once other lanes use that value."""


class _Shadow:
    """For each byte of a region, the steps that last touched it."""

    def __init__(self, size: int) -> None:
        rows = np.full((5, size), _NONE, np.int32)
        self.writer, self.writer_lane, self.reader, self.reader_lane, self.other_reader = rows
        self.overwritten = np.zeros(size, np.uint8)


class Ordering:
    """One launch. Races are appended to the list that it is given."""

    def __init__(self, races: list[Race], in_step: bool) -> None:
        """`in_step` says that a program's lanes cannot overtake one another, as in a single warp."""
        self._races, self._in_step = races, in_step
        self._steps: list[_Step] = []
        self._programs: dict[int, _Program] = defaultdict(_Program)
        self._shadows: dict[int, _Shadow] = {}
        self._early_reads: dict[int, list[tuple[int, Any]]] = defaultdict(list)
        self._released: dict[tuple[int, int | None], int] = defaultdict(int)
        self._released_in: dict[int, int] = defaultdict(int)
        self._writes: Counter[int] = Counter()
        self._rank: dict[int, int] = {}
        self._delays: dict[tuple[int, int], int] = {}
        self.unordered = False
        """Whether a volatile load met a store that nothing orders it after, as a wait for a flag does."""
        self.outdated: dict[tuple[int, int], Race] = {}
        """The loads that `delayed` gave an old value, and that did not try again until it was new."""

    def barrier(self, program: int) -> None:
        mine = self._programs[program]
        mine.barriers += 1
        mine.fenced += mine.unfenced
        mine.unfenced = []

    def delayed(self, access: Access) -> tuple[Any, Any]:
        """The bytes of a read that may still show what they held before, and that content.

        The earlier a program made a store, the longer it takes to arrive, so that they arrive in reverse.
        """
        shadow, touched = self._shadows.get(access.region), bytes_at(access.offsets, access.width)
        if shadow is None:
            return touched[:0], touched[:0]
        late = np.zeros(len(touched), bool)
        for number, _, hit in self._unordered(shadow.writer[touched], access.program, uncached=True):
            key, writer = (access.program, number), self._steps[number].access.program
            later = min(self._writes[writer] - self._rank[number], _LONGEST_DELAY)
            self._delays[key] = self._delays.get(key, later + 1) - 1
            if self._delays[key] >= 0:
                late |= hit
                self.outdated[key] = self._race(self._blamed(number, _LATE), number, access, touched[hit])
            else:
                self.outdated.pop(key, None)
        return touched[late], shadow.overwritten[touched[late]]

    def record(self, access: Access, lanes: Any, count: int, order: str, memory: Any, before: Any) -> None:
        """After an access. `lanes` numbers its lanes among `count`, and `before` is what a write replaced."""
        mine, number = self._programs[access.program], len(self._steps)
        self._steps.append(_Step(access, count, mine.barriers))
        touched = bytes_at(access.offsets, access.width)
        # An atomic that changes nothing is a way to look at a flag.
        looks = access.kind == "atomic" and np.array_equal(memory[touched], before)
        strong = access.kind in ("atomic", "volatile read") or order == "uncached"
        if strong:
            self._acquire(mine, access, count, order)
        if access.kind.endswith("read"):
            self._read(number, touched, lanes, strong)
        elif not looks:
            if access.region not in self._shadows:
                self._begin_shadow(access.region, len(memory))
            self._write(number, touched, np.repeat(lanes, access.width), memory[touched] == before)
            self._shadows[access.region].overwritten[touched] = before
        is_block_store = count > 1 and not access.kind.endswith("read") and not self._in_step
        (mine.unfenced if is_block_store else mine.fenced).append(number)
        if access.kind == "atomic" and order in ("release", "acq_rel"):
            self._release(mine, access, count)

    def _acquire(self, mine: _Program, access: Access, count: int, order: str) -> None:
        """A block of flags counts as all the flags of its tensor."""
        if count > 1:
            steps = self._released_in[access.region]
        else:
            steps = (
                self._released[access.region, int(access.offsets[0])] | self._released[access.region, None]
            )
        mine.heard_of |= steps
        if order in ("acquire", "acq_rel"):
            mine.known |= mine.heard_of

    def _release(self, mine: _Program, access: Access, count: int) -> None:
        # In a block of atomics, each lane releases its own stores.
        for number in mine.fenced + (mine.unfenced if count > 1 else []):
            mine.heard_of |= 1 << number
        mine.fenced = []
        mine.signalled_early.update(mine.unfenced if count == 1 else ())
        self._released[access.region, int(access.offsets[0]) if count == 1 else None] |= mine.heard_of
        self._released_in[access.region] |= mine.heard_of

    def _begin_shadow(self, region: int, size: int) -> None:
        """Most tensors are only read, and need none."""
        self._shadows[region] = _Shadow(size)
        for number, lanes in self._early_reads.pop(region, ()):
            access = self._steps[number].access
            self._note_reader(number, bytes_at(access.offsets, access.width), np.repeat(lanes, access.width))

    def _read(self, number: int, touched: Any, lanes: Any, strong: bool) -> None:
        step = self._steps[number]
        access, shadow = step.access, self._shadows.get(step.access.region)
        if shadow is None:
            self._early_reads[access.region] += [] if strong else [(number, lanes)]
            return
        lanes, writers = np.repeat(lanes, access.width), shadow.writer[touched]
        for writer, _, hit in self._unordered(writers, access.program, strong):
            if strong:
                self.unordered = True
            else:
                self._report(self._why_stale(writer, access, touched[hit]), writer, access, touched[hit])
        for writer, earlier, hit in self._own_since_barrier(writers, step):
            if strong and earlier.is_atomic:
                continue
            if (crossed := hit & (shadow.writer_lane[touched] != lanes)).any():
                self._report(_LANES, writer, access, touched[crossed])
            elif step.lanes == 1:
                self._programs[access.program].doubtful = self._race(_LANES, writer, access, touched)
        if not strong:
            self._note_reader(number, touched, lanes)

    def _why_stale(self, writer: int, access: Access, touched: Any) -> str:
        if self._programs[access.program].heard_of >> writer & 1:
            return _CACHED
        readers = np.unique(self._shadows[access.region].reader[touched])
        program = self._steps[writer].access.program
        updates = any(at >= 0 and self._steps[at].access.program == program for at in readers)
        return _LOST_UPDATE if updates else self._blamed(writer, _READ_AND_WRITE)

    def _blamed(self, writer: int, otherwise: str) -> str:
        program = self._programs[self._steps[writer].access.program]
        return _UNFENCED if writer in program.signalled_early else otherwise

    def _note_reader(self, number: int, touched: Any, lanes: Any) -> None:
        step = self._steps[number]
        shadow = self._shadows[step.access.region]
        readers = shadow.reader[touched]
        for at, earlier, hit in self._each(readers):
            if earlier.access.program != step.access.program:
                shadow.other_reader[touched[hit]] = at
            elif earlier[1:] == step[1:]:
                lanes = np.where(hit & (shadow.reader_lane[touched] != lanes), _SEVERAL, lanes)
        shadow.reader[touched], shadow.reader_lane[touched] = number, lanes

    def _write(self, number: int, touched: Any, lanes: Any, kept: Any) -> None:
        step = self._steps[number]
        access, shadow = step.access, self._shadows[step.access.region]
        mine, writers, readers = (
            self._programs[access.program],
            shadow.writer[touched],
            shadow.reader[touched],
        )
        for writer, earlier, hit in self._unordered(writers, access.program, uncached=True):
            if not (earlier.is_atomic and step.is_atomic):
                story = _STORE_AND_ATOMIC if earlier.is_atomic or step.is_atomic else _TWO_WRITERS
                harmless = story is _TWO_WRITERS and bool(kept[hit].all())
                self._report(self._blamed(writer, story), writer, access, touched[hit], harmless)
        for earlier_reads in (readers, shadow.other_reader[touched]):
            for reader, _, hit in self._unordered(earlier_reads, access.program, uncached=True):
                self._report(_READ_AND_WRITE, reader, access, touched[hit])
        for writer, earlier, hit in self._own_since_barrier(writers, step):
            crossed = hit & (shadow.writer_lane[touched] != lanes)
            if crossed.any() and not (earlier.is_atomic and step.is_atomic):
                self._report(_LANES, writer, access, touched[crossed])
        for reader, earlier, hit in self._own_since_barrier(readers, step):
            # A block of another size was made from all the lanes that were loaded, and so waited for them.
            crossed = hit & (shadow.reader_lane[touched] != lanes)
            if earlier.lanes == step.lanes and crossed.any():
                self._report(_LANES, reader, access, touched[crossed])
        if mine.doubtful and step.lanes > 1:
            self._races.append(mine.doubtful)
            mine.doubtful = None
        shadow.writer[touched], shadow.writer_lane[touched] = number, lanes
        self._writes[access.program] += 1
        self._rank[number] = self._writes[access.program]

    def _each(self, numbers: Any) -> list[tuple[int, _Step, Any]]:
        """The steps that a part of a shadow names, each with where it does."""
        if numbers.max() == _NONE:
            return []
        return [(at, self._steps[at], numbers == at) for at in np.unique(numbers).tolist() if at != _NONE]

    def _unordered(self, numbers: Any, program: int, uncached: bool) -> list[tuple[int, _Step, Any]]:
        mine = self._programs[program]
        before = mine.heard_of if uncached else mine.known
        return [
            (at, step, hit)
            for at, step, hit in self._each(numbers)
            if step.access.program != program and not before >> at & 1
        ]

    def _own_since_barrier(self, numbers: Any, now: _Step) -> list[tuple[int, _Step, Any]]:
        return [
            (at, step, hit)
            for at, step, hit in ([] if self._in_step else self._each(numbers))
            if step.access.program == now.access.program and step.barriers == now.barriers
        ]

    def _race(self, story: str, earlier: int, later: Access, touched: Any) -> Race:
        kind = "two writers" if story is _TWO_WRITERS else "race"
        return Race(kind, story, self._steps[earlier].access, later, touched)

    def _report(self, story: str, earlier: int, later: Access, touched: Any, harmless: bool = False) -> None:
        if len(self._races) < _MOST_RACES * (1 if harmless else 2):
            self._races.append(self._race(story, earlier, later, touched)._replace(harmless=harmless))
