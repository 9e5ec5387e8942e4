"""A trace as maps of memory: a cell for each element's place, in rows that follow the tensor's own."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from kernellab.lab.tracer.trace import SECTOR, Access, Region, Trace, bytes_at, distinct

UNTOUCHED, SHARED = -1, -2
_USUAL_COLUMNS = 32


class Mark(IntEnum):
    """Where several apply to a cell, the last one shows."""

    OUTSIDE = 0
    GAP = 1
    ELEMENT = 2
    MASKED = 3
    FETCHED = 4
    READ = 5
    WRITTEN = 6
    BOTH = 7
    ATOMIC = 8
    STRAY = 9


class MemoryMap:
    """One storage, with as much of its surroundings as masked and stray lanes need."""

    def __init__(self, region: Region, accesses: Sequence[Access]) -> None:
        self.region, self.accesses = region, accesses
        view = region.views[0]
        # A table is allocated as bytes, and read as wider words.
        self.cell = view.itemsize if view.itemsize > 1 else min(access.width for access in accesses)
        self._owned = region.owned()
        self.columns = self._row_length()
        row = self.columns * self.cell
        lanes = np.concatenate([lanes for access in accesses for lanes in (access.masked, access.strays)])
        room = max(region.size, 2 * row)
        lanes = lanes[(lanes >= -room) & (lanes < region.size + room)]
        self._low = int(lanes.min(initial=0)) // row * row
        self.rows = max(1, -((self._low - max(region.size, int(lanes.max(initial=-1)) + 1)) // row))
        self.own_rows = -self._low // row, -(-region.size // row)
        """The first row of the storage itself, and their number."""

    def _row_length(self) -> int:
        """One of the tensor's own strides, so that its rows line up, and a map that is not too slim."""
        view, cells = self.region.views[0], max(1, self.region.size // self.cell)
        strides = [
            stride // self.cell for size, stride in zip(view.shape, view.strides, strict=True) if size > 1
        ]
        wide = [stride for stride in sorted(strides) if stride > 1 and cells <= 12 * stride**2]
        if wide and wide[0] <= 256:
            return wide[0]
        return min(cells, max(_USUAL_COLUMNS, 1 << (cells - 1).bit_length() // 2)) if cells > 8 else 8

    def marks(self, program: int) -> Any:
        """What one program did to each cell."""
        marks = np.zeros(self.rows * self.columns * self.cell, np.uint8)
        self._raise(marks, np.arange(self.region.size), Mark.GAP)
        self._raise(marks, np.flatnonzero(self._owned), Mark.ELEMENT)
        read, written = np.zeros((2, self.region.size), bool)
        for access in (access for access in self.accesses if access.program == program):
            touched = access.touched()
            self._raise(marks, bytes_at(access.masked, access.width), Mark.MASKED)
            self._raise(marks, bytes_at(distinct(touched // SECTOR) * SECTOR, SECTOR), Mark.FETCHED)
            self._raise(marks, bytes_at(access.strays, access.width), Mark.STRAY)
            self._raise(marks, touched[~self._owned[touched]], Mark.STRAY)
            if access.kind == "atomic":
                self._raise(marks, touched, Mark.ATOMIC)
            (written if access.kind == "write" else read)[touched] = True
        for mark, done in ((Mark.READ, read), (Mark.WRITTEN, written), (Mark.BOTH, read & written)):
            self._raise(marks, np.flatnonzero(done), mark)
        return marks.reshape(self.rows, self.columns, self.cell).max(2)

    def owners(self) -> Any:
        """For each cell, the program that wrote it or, if none did, read it; `SHARED`; or `UNTOUCHED`."""
        owners = np.full((2, self.rows * self.columns), UNTOUCHED)
        for access in self.accesses:
            layer = owners[int(access.kind.endswith("read"))]
            cells = (access.touched() - self._low) // self.cell
            alone = (layer[cells] == UNTOUCHED) | (layer[cells] == access.program)
            layer[cells] = np.where(alone, access.program, SHARED)
        return np.where(owners[0] == UNTOUCHED, owners[1], owners[0]).reshape(self.rows, self.columns)

    def _raise(self, marks: Any, offsets: Any, mark: Mark) -> None:
        places = offsets - self._low
        places = places[(places >= 0) & (places < len(marks))]
        marks[places] = np.maximum(marks[places], mark)


def maps_of(trace: Trace) -> list[MemoryMap]:
    """The storages that were accessed, with those only read first."""
    accesses: dict[int, list[Access]] = {}
    for access in trace.accesses:
        if trace.regions[access.region].size:
            accesses.setdefault(access.region, []).append(access)
    order = sorted(accesses, key=lambda at: (any(a.kind == "write" for a in accesses[at]), at))
    return [MemoryMap(trace.regions[number], accesses[number]) for number in order]
