"""Ending a traced call early, and the guard against a loop that never ends."""

import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any

from kernellab.lab.tracer.functions import plain_function

MOST_TURNS_IN_PYTHON = 200_000
MOST_TURNS_IN_A_PROGRAM = 5_000


class Stop(BaseException):
    """Not an `Exception`, so that the code which it ends cannot catch it by accident."""

    def __init__(self, kind: str, message: str, line: str = "") -> None:
        super().__init__(message)
        self.kind, self.message, self.line = kind, message, line


def line_of(frame: FrameType) -> str:
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()


def bounded_python(
    function: Callable[..., Any], most: float = MOST_TURNS_IN_PYTHON
) -> AbstractContextManager[None]:
    code = plain_function(function)
    return bounded_loops(code.__globals__ if code else None, most)


@contextmanager
def bounded_loops(
    namespace: dict[str, Any] | None, most: float, poll: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """In this thread, stop a function of that namespace whose loops turn more than `most` times.

    Counting turns, and not seconds, gives the same verdict on a busy machine. `poll` runs at each turn.
    """

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_globals is not namespace:
            return None
        turns, last = 0, -1

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal turns, last
            if event == "line":
                if frame.f_lasti <= last:
                    turns += 1
                    poll()
                last = frame.f_lasti
                if turns > most:
                    raise Stop(
                        "endless loop", f"A loop was still going after {most:,} turns.", line_of(frame)
                    )
            return on_line

        return on_line

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(previous)
