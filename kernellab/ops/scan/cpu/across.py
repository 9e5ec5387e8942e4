"""Emits the sweep in which lines advance together, one to a lane."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numba.core import cgutils

from kernellab.ops.scan.cpu.access import Place, Run, Spaced
from kernellab.ops.scan.cpu.plan import ACROSS_LANES, FEW_LANES
from kernellab.ops.scan.cpu.sweep import Slots, Sweep
from kernellab.runtime.cpu.vectors import INT64, Vector

# The vectors that a strip's lines go in, while they fill one: their lanes, and whether they are gathered.
_LADDER = ((ACROSS_LANES, False), (FEW_LANES, False), (FEW_LANES, True), (3, True), (2, True), (1, True))
_SHORT_LADDER = ((ACROSS_LANES, False), (FEW_LANES, True), (2, True), (1, True))


def _transposed(rows: Sequence[Vector]) -> Sequence[Vector]:
    """Of four by four. Only the second step moves lanes between the halves of a register, which is slow."""
    rows = [rows[at].shuffled(lanes, rows[at + 1]) for at in (0, 2) for lanes in ((0, 4, 2, 6), (1, 5, 3, 7))]
    return [rows[at].shuffled(lanes, rows[at + 2]) for lanes in ((0, 1, 4, 5), (2, 3, 6, 7)) for at in (0, 1)]


class Across(Sweep):
    """A vector of lines takes a block of rows with its states in registers, then the next has its turn."""

    def _sweep(self) -> None:
        builder, job = self._builder, self._job
        lanes = self._lanes(FEW_LANES)
        with self._loop(INT64(0), job.columns, INT64(lanes)) as column:
            self._save(self._slots(job.state, column, lanes), self._start(column, lanes))
        with self._loop(INT64(0), job.rows, job.block) as top:
            bottom, done = builder.add(top, job.block), INT64(0)
            bottom = builder.select(builder.icmp_signed("<", bottom, job.rows), bottom, job.rows)
            if self._floating and len(self._variant.rule.identity) == 1:
                done = self._advance_by_squares(top, bottom)
            for lanes, gathering in _SHORT_LADDER if self._is_lengthy else _LADDER:
                if lanes == self._lanes(lanes):
                    pitches = () if gathering else (job.source_pitch, job.target_pitch)
                    taken = self._in_vectors(builder.sub(job.columns, done), pitches, lanes)
                    first, done = done, builder.add(done, taken)
                    with self._vectors_of_lines(first, done, lanes) as (column, carry):
                        self._advance(
                            carry, column, (top, bottom), gathering, gathering and lanes == FEW_LANES
                        )

    @contextmanager
    def _vectors_of_lines(self, first: Any, stop: Any, lanes: int) -> Iterator[tuple[Any, Slots]]:
        with self._loop(first, stop, INT64(lanes)) as column:
            kept = self._slots(self._job.state, column, lanes)
            carry = self._variables(self._read(kept))
            yield column, carry
            self._save(kept, self._read(carry))

    def _offsets(self, column: Any, row: Any, gathering: bool = True) -> list[Any]:
        """In the source and in the target."""
        return [
            self._moved(self._moved(first, column, pitch if gathering else INT64(1)), row, step)
            for first, step, pitch in self._job.sides
        ]

    def _advance(self, carry: Slots, column: Any, rows: tuple[Any, Any], gathering: bool, asks: bool) -> None:
        job, lanes = self._job, self._read(carry)[0].lanes
        with self._loop(*rows, INT64(1)) as row:
            places: list[Place] = [
                Spaced(offset, lanes, pitch) if gathering else Run(offset, lanes)
                for offset, (*_, pitch) in zip(self._offsets(column, row, gathering), job.sides, strict=True)
            ]
            if asks:
                self._look_ahead(column, row)
            position = Vector.repeated(self._builder, self._moved(job.position, row, job.direction), lanes)
            self._store(places[1], self._take_in(carry, self._load(places[0], position)))

    def _advance_by_squares(self, top: Any, bottom: Any) -> Any:
        """Contiguous lines are quicker transposed in registers than gathered. Gives how many it took."""
        builder, job = self._builder, self._job
        if self._lanes(FEW_LANES) == 1:
            return INT64(0)
        rows = self._in_vectors(builder.sub(bottom, top), (job.source_step, job.target_step), FEW_LANES)
        columns = self._in_vectors(job.columns, (), FEW_LANES)
        columns, stop = builder.select(cgutils.is_null(builder, rows), rows, columns), builder.add(top, rows)
        with self._vectors_of_lines(INT64(0), columns, FEW_LANES) as (column, carry):
            with self._loop(top, stop, INT64(FEW_LANES)) as row:
                lines = [self._offsets(builder.add(column, INT64(line)), row) for line in range(FEW_LANES)]
                elements = _transposed([self._load(Run(source, FEW_LANES), None)[0] for source, _ in lines])
                results = _transposed([self._take_in(carry, [element])[0] for element in elements])
                for (_, target), result in zip(lines, results, strict=True):
                    self._store(Run(target, FEW_LANES), [result])
            self._advance(carry, column, (stop, bottom), gathering=True, asks=False)
        return columns

    def _look_ahead(self, column: Any, row: Any) -> None:
        """Asks for a later row, of each lane in turn. The hardware cannot follow so many streams."""
        builder, job = self._builder, self._job
        with builder.if_then(cgutils.is_not_null(builder, job.ahead)):
            line = builder.add(column, builder.and_(row, INT64(FEW_LANES - 1)))
            offsets = self._offsets(line, builder.add(row, job.ahead))
            for accesses, offset in zip((self._sources, self._targets), offsets, strict=True):
                for access in accesses:
                    access.ask_for(offset)
