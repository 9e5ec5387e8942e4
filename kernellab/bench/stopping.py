"""Lets a job scheduler's SIGTERM, or a closed terminal, end a command as Ctrl-C does: with its rows saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, Self

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
# A signal often comes twice, to the process and to its group.
_ECHO_SECONDS = 1


class Stopping:
    """Inside this block, each of those signals raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._quiet_until = 0.0

    @property
    def status(self) -> int:
        """The exit code that a shell gives for the signal: 130 for Ctrl-C, 143 for SIGTERM."""
        return 128 + (self.signal or signal.SIGINT)

    def __enter__(self) -> Self:
        # One that is ignored, as under `nohup`, stays so. Only the main thread may set handlers.
        numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else []
        heeded = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
        self._handlers = {number: signal.signal(number, self._stop) for number in heeded}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    @contextmanager
    def held(self) -> Iterator[None]:
        """While results are being saved, a signal is only noted."""
        self._quiet_until = float("inf")
        try:
            yield
        finally:
            self._quiet_until = 0.0

    def _stop(self, number: int, frame: Any) -> None:
        self.signal = number
        if monotonic() >= self._quiet_until:
            self._quiet_until = monotonic() + _ECHO_SECONDS
            raise KeyboardInterrupt
