"""Programs that take turns, so that one can wait for another.

A program that has started keeps a thread, but only one thread ever runs, and the order is repeatable.
"""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kernellab.lab.tracer.stops import Stop

# A program waits once it only repeats earlier accesses. A launch is stuck if all do, and nothing changes.
_REPEATS_OF_A_WAIT = 2
_IDLE_REPEATS_EACH = 8
_IDLE_REPEATS_IN_ALL = 300


class Schedule(NamedTuple):
    backwards: bool
    resident: int
    """How many programs may have started and not ended."""
    after_a_write: Literal["go on", "take turns", "let one start"]
    """A program that waits always lets the others run."""
    story: str = ""


# A GPU may do any of these: it promises no order, and has room for only so many programs.
IN_ORDER = Schedule(False, 64, "go on")
BACKWARDS = Schedule(True, 2, "take turns", "the programs start from the last, two at a time")
OVERTAKING = Schedule(False, 3, "let one start", "a program is slow, and later ones overtake it")


@dataclass
class Running:
    program: int
    turn: threading.Semaphore
    seen: set[object] = field(default_factory=set)
    repeats: int = 0
    idle: int = 0
    line: str = ""


class StuckError(Exception):
    def __init__(self, waiting: list[Running], unstarted: int) -> None:
        self.waiting, self.unstarted = waiting, unstarted


class Turns:
    """One launch. `body` runs the current program, and `select` is told whenever that changes."""

    def __init__(
        self,
        programs: Sequence[int],
        schedule: Schedule,
        body: Callable[[], None],
        select: Callable[[int], None],
    ) -> None:
        self._pending = deque(reversed(programs) if schedule.backwards else programs)
        self._schedule, self._body, self._select = schedule, body, select
        self._parked: deque[Running] = deque()
        self._finished = threading.Event()
        self._failure: BaseException | None = None
        self.current = Running(-1, threading.Semaphore(0))

    def run(self) -> None:
        try:
            self._start_thread()
            while not self._finished.wait(0.1):  # On Windows, Ctrl-C cannot end a wait that has no limit.
                pass
        except KeyboardInterrupt as interrupt:
            self._failure = interrupt
            self._finished.wait(10)
        if self._failure is not None:
            raise self._failure

    def poll(self) -> None:
        """End the current program if the launch has failed."""
        if self._failure is not None:
            raise Stop("abandoned", "Another program failed.")

    def before_access(self, identity: object, line: str) -> None:
        me = self.current
        me.line = line
        if identity in me.seen:
            me.repeats, me.idle = me.repeats + 1, me.idle + 1
        else:
            me.seen.add(identity)
            me.repeats = me.idle = 0

    def after_access(self, changed: bool) -> None:
        self.poll()
        everyone, habit = [self.current, *self._parked], self._schedule.after_a_write
        if changed:
            for running in everyone:
                running.idle = 0
        if self.current.repeats >= _REPEATS_OF_A_WAIT:
            idle = [running.idle for running in everyone]
            if not self._has_room() and min(idle) >= _IDLE_REPEATS_EACH and sum(idle) >= _IDLE_REPEATS_IN_ALL:
                raise StuckError(sorted(everyone, key=lambda running: running.program), len(self._pending))
            self._give_way()
        elif changed and (habit == "take turns" or (habit == "let one start" and self._has_room())):
            self._give_way()

    def _has_room(self) -> bool:
        return bool(self._pending) and len(self._parked) + 1 < self._schedule.resident

    def _give_way(self) -> None:
        me, room = self.current, self._has_room()
        self._parked.append(me)
        if room:
            self._start_thread()
        else:
            self._parked.popleft().turn.release()
        me.turn.acquire()
        self._resume(me)
        self.poll()

    def _resume(self, running: Running) -> None:
        self.current = running
        self._select(running.program)

    def _start_thread(self) -> None:
        threading.Thread(target=contextvars.copy_context().run, args=(self._work,), daemon=True).start()

    def _work(self) -> None:
        try:
            while self._pending and self._failure is None:
                self._resume(Running(self._pending.popleft(), threading.Semaphore(0)))
                self._body()
        except BaseException as error:
            self._failure = self._failure or error
        if self._parked:
            self._parked.popleft().turn.release()
        else:
            self._finished.set()
