"""The access picture: which program read and wrote which element, from a run in an interpreter."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from kernellab.lab.display.slider import Slider
from kernellab.lab.display.text import byte_size
from kernellab.lab.tracer.running import Tracer
from kernellab.lab.tracer.stops import Stop
from kernellab.lab.tracer.tensors import isolated, span
from kernellab.lab.tracer.trace import Trace, distinct
from kernellab.lab.views.access_pictures import TracePainter
from kernellab.lab.views.recordings import Call
from kernellab.ops import OPERATIONS
from kernellab.runtime.executor.errors import UnsupportedError
from kernellab.runtime.report import counted

_MOST_ELEMENTS = 65_536
_MOST_TENSORS = 15
_VIEW = "accesses"


class AccessView(Slider):
    """The picture with its slider, and the figures that it states."""

    def __init__(self, trace: Trace, name: str, least: int, start: int, remark: str) -> None:
        traffic = trace.traffic()
        self.asked_bytes, self.moved_bytes, self.least_bytes = traffic.asked, traffic.moved, least
        self.sector_share, self.programs = traffic.sector_share, len(trace.programs)
        self.trace = trace
        work = f"{counted(trace.launches, 'launch', 'launches')}, {counted(self.programs, 'program')}"
        ratio = f", {traffic.moved / least:.2f}× the least needed ({byte_size(least)})" if least else ""
        moved = (
            f"Moves {byte_size(traffic.moved)}{ratio}. "
            f"It asks for {byte_size(traffic.asked)}, so 32-byte sectors are {self.sector_share:.0%} used."
        )
        painter = TracePainter(trace, f"{name}: {work}", moved, remark)
        super().__init__("program", range(self.programs), range(self.programs)[start], painter.draw)


def draw_accesses(
    function: Callable[..., Any],
    /,
    *arguments: Any,
    least: int | Callable[..., Any] | None = None,
    start: int = 0,
    **keywords: Any,
) -> AccessView:
    """Run `function(*arguments, **keywords)` on copies, and draw what its Triton kernels did to memory.

    `least` is the bytes needed, or the kernellab operation that the function computes. By default, it is
    each byte that was read or written, once. `start` is the program shown first.
    """
    call = Call.checked("draw_accesses", function, arguments, keywords)
    sizes = {(t.data_ptr(), max(t.numel(), len(range(*span(t), t.itemsize)))) for t in call.tensors()}
    _require_small(sum(size for _, size in sizes), len(sizes), "inputs")
    try:
        trace, remark = _run(call)
        call.record(_VIEW, lambda: {"trace": trace.to_document(), "remark": remark})
    except UnsupportedError:
        if not (recorded := call.load(_VIEW)):
            raise
        trace = Trace.from_document(recorded["trace"])
        remark = f"{recorded['remark']} Recorded in Triton's interpreter.".lstrip()
    if not isinstance(start, int) or not -len(trace.programs) <= start < len(trace.programs):
        raise ValueError(f"draw_accesses(): start must be below {len(trace.programs)}, but got {start!r}")
    return AccessView(trace, call.label(), _least_bytes(call, trace, least), start, remark)


def _require_small(elements: int, tensors: int, what: str, room: int = 1) -> None:
    if elements > room * _MOST_ELEMENTS:
        raise ValueError(
            f"draw_accesses(): the {what} span {elements:,} elements, gaps included, and a picture holds "
            f"{room * _MOST_ELEMENTS:,}. Make the inputs {-(-elements // (room * _MOST_ELEMENTS)):,} times "
            "smaller, as in `x[:32, :32].clone()`, and the blocks too if that leaves a single program."
        )
    if tensors > _MOST_TENSORS:
        raise ValueError(
            f"draw_accesses(): the {what} are {tensors:,} tensors, and a picture holds {_MOST_TENSORS}. "
            "Pass fewer, as in `tensors[:4]`."
        )


def _run(call: Call) -> tuple[Trace, str]:
    tracer, remark = Tracer(), ""
    try:
        tracer.call(call.function, *isolated((call.arguments, call.keywords)))
    except Stop as stop:
        if stop.kind in ("too large", "bad grid") or not tracer.trace.accesses:
            raise ValueError(f"draw_accesses(): {stop.message}") from None
        remark = f"Stopped early. {stop.message}"
    trace = tracer.trace
    if not any(trace.regions[access.region].size for access in trace.accesses):
        raise ValueError(f"draw_accesses(): {call.label()} ran no Triton kernel that reaches a tensor")
    used = [trace.regions[number] for number in {access.region for access in trace.accesses}]
    elements = sum(region.size // region.views[0].itemsize for region in used)
    _require_small(elements, len(used), "kernels' tensors", room=4)
    if strays := sum(len(access.strays) for access in trace.accesses):
        remark += f" Out of bounds, and not carried out: {counted(strays, 'lane')}."
    if race := next((race for race in trace.races if not race.harmless), None):
        remark += f" A race. {trace.describe(race)}"
    return trace, remark.lstrip()


def _least_bytes(call: Call, trace: Trace, least: Any) -> int:
    if isinstance(least, int) and least >= 0:
        return least
    for operation in OPERATIONS.values():
        if operation.function is (least or call.function):
            known = inspect.signature(operation.function).parameters
            keywords = {name: value for name, value in call.keywords.items() if name in known}
            return operation.least_bytes(*call.arguments, **keywords)
    if least is not None:
        raise TypeError(f"draw_accesses(): least must be bytes or a kernellab operation, but got {least!r}")
    touched: dict[tuple[int, bool], list[Any]] = {}
    for access in trace.accesses:
        touched.setdefault((access.region, access.kind.endswith("read")), []).append(access.touched())
    return sum(len(distinct(np.concatenate(parts))) for parts in touched.values())
