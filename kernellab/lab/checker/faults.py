"""The mistakes that show in a trace, whatever the values come to."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from kernellab.lab.tracer.trace import Access, Region, Trace, View
from kernellab.runtime.report import counted


class Fault(NamedTuple):
    kind: str
    message: str
    line: str = ""
    program: int | None = None
    """The one whose access picture shows it."""
    values: tuple[Any, Any] | None = None
    """Or the tensors to draw: what came, and what was expected."""


def access_faults(trace: Trace, inputs: Collection[str]) -> Iterator[Fault]:
    """`inputs` names the tensors that must not be written."""
    owned = {number: trace.regions[number].owned() for number in {a.region for a in trace.accesses}}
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
                    message = f"{_element(view, hit[0])} is an input, and {who} writes to it."
                    yield Fault("changed input", message, access.line, access.program)
    yield from _races(trace)
    yield from _stale_waits(trace)


def unwritten(trace: Trace, name: str) -> Fault | None:
    view = next((view for region in trace.regions for view in region.views if view.name == name), None)
    if view is None:
        return None
    written = [access.touched() for access in trace.select(name) if not access.kind.endswith("read")]
    missed = np.setdiff1d(view.offsets(), np.concatenate([[], *written]))
    if not len(missed):
        return None
    share = f"Unwritten: {len(missed):,} of {view.offsets().size:,}."
    return Fault("unwritten output", f"No program writes {_element(view, missed[0])}. {share}")


def _races(trace: Trace) -> Iterator[Fault]:
    writers: dict[tuple[int, int], Any] = {}
    for access in trace.select(kind="write"):
        region, touched = trace.regions[access.region], access.touched()
        key = trace.programs[access.program].launch, access.region
        if key not in writers:
            writers[key] = np.full(region.size, -1)
        earlier = writers[key][touched]
        if len(clashes := np.flatnonzero((earlier >= 0) & (earlier != access.program))):
            first, second = (trace.programs[at] for at in sorted((earlier[clashes[0]], access.program)))
            element = _element(region.views[0], touched[clashes[0]])
            message = f"Both {first} and {second} write {element}. A GPU runs them in no promised order."
            yield Fault("two writers", message, access.line, access.program)
        writers[key][touched] = access.program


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


def _element(view: View, offset: int) -> str:
    found = np.argwhere(view.offsets() == offset - (offset - view.first) % view.itemsize)
    name = view.name or "scratch"
    return f"{name}[{', '.join(map(str, found[0]))}]" if found.size else f"an element of {name}"


def _where(region: Region, offsets: Any) -> str:
    view, first = region.views[0], int(offsets.min())
    if not region.size:
        return "the address is far from every tensor, or belongs to an empty one"
    last = int(view.offsets().max(initial=view.first))
    place = "before the start" if first < view.first else "past the end" if first > last else "in a gap"
    return f"offset {(first - view.first) // view.itemsize:,} is {place} of {view.name or 'scratch'}"
