"""The mistakes that show in a trace, whatever the values come to."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from kernellab.lab.tracer.trace import Access, Race, Region, Trace
from kernellab.runtime.report import counted


class Fault(NamedTuple):
    kind: str
    message: str
    line: str = ""
    program: int | None = None
    """The one whose access picture shows it."""
    values: tuple[Any, Any, tuple[float, float]] | None = None
    """Or the tensors to draw: what came and what was expected, with the tolerance."""


def access_faults(trace: Trace, given: Collection[str], outputs: Collection[str]) -> Iterator[Fault]:
    """`given` names the call's tensors, whose gaps are out of bounds. Only `outputs` may be written."""
    owned = {
        number: region.owned() if region.views[0].name in given else np.ones(region.size, bool)
        for number, region in ((at, trace.regions[at]) for at in {access.region for access in trace.accesses})
    }
    inputs = set(given) - set(outputs)
    for access in trace.accesses:
        region, who = trace.regions[access.region], str(trace.programs[access.program])
        verb = "read" if access.kind.endswith("read") else "write"
        outside = np.concatenate([access.strays, access.offsets[~owned[access.region][access.offsets]]])
        if len(outside):
            places = counted(len(outside), "place")
            message = f"In {who}, a {verb} reaches {places} outside the tensors: {_where(region, outside)}."
            yield Fault(f"out-of-bounds {verb}", message, access.line, access.program)
        elif verb == "write":
            for view in (view for view in region.views if view.name in inputs):
                if len(hit := np.intersect1d(view.offsets(), access.offsets)):
                    message = f"{region.element(hit[0])} is an input, and {who} writes to it."
                    yield Fault("changed input", message, access.line, access.program)
    yield from _stale_waits(trace)
    yield from (race_fault(trace, race) for race in trace.races)


def race_fault(trace: Trace, race: Race) -> Fault:
    return Fault(race.kind, trace.describe(race), race.later.line, race.later.program)


def unwritten(trace: Trace, name: str) -> Fault | None:
    for region in trace.regions:
        for view in (view for view in region.views if view.name == name):
            written = [access.touched() for access in trace.select(name) if not access.kind.endswith("read")]
            if len(missed := np.setdiff1d(view.offsets(), np.concatenate([[], *written]))):
                share = f"Unwritten: {len(missed):,} of {view.offsets().size:,}."
                return Fault("unwritten output", f"No program writes {region.element(missed[0])}. {share}")
    return None


def _stale_waits(trace: Trace) -> Iterator[Fault]:
    """A program that does nothing but repeat a plain load, while another writes there, waits by that load."""
    latest: dict[int, Access] = {}
    polling: dict[int, Access] = {}
    for access in trace.accesses:
        before, latest[access.program] = latest.get(access.program), access
        polling.pop(access.program, None)
        if access.kind == "read" and before and before[:4] == access[:4]:
            if np.array_equal(before.offsets, access.offsets):
                polling[access.program] = access
        elif not access.kind.endswith("read"):
            for poll in polling.values():
                if poll.region == access.region and np.isin(poll.touched(), access.touched()).any():
                    message = (
                        f"On a GPU, {trace.programs[poll.program]} may wait for ever: a plain load can give "
                        "a cached value each time. Load with volatile=True, or use an atomic."
                    )
                    yield Fault("endless wait", message, poll.line, poll.program)


def _where(region: Region, offsets: Any) -> str:
    view, first = region.views[0], int(offsets.min())
    if not region.size:
        return "the address is far from every tensor, or belongs to an empty one"
    last = int(view.offsets().max(initial=view.first))
    place = "before the start" if first < view.first else "past the end" if first > last else "in a gap"
    return f"offset {(first - view.first) // view.itemsize:,} is {place} of {view.name or 'scratch'}"
