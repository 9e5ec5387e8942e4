"""Importing and compiling kernels on first use, safe from Ctrl-C, other threads and forks.

A library that is interrupted while it sets itself up stays broken for the life of the process, which in a
notebook holds the user's work.
"""

import functools
import importlib
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Threads that import parts of one package at once can be handed half-made modules.
_lock = threading.RLock()

forked = False
"""Whether this process is a fork. It lacks the threads of torch's pool, and OpenMP would wait for them."""


def _begin_child() -> None:
    global forked
    forked = True
    _lock.release()


if hasattr(os, "register_at_fork"):
    # A child would wait for ever for the locks of a thread that was compiling.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_begin_child)


@contextmanager
def holding_ctrl_c() -> Iterator[None]:
    """Ctrl-C takes effect when the block ends."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held.pop())


@contextmanager
def undisturbed() -> Iterator[None]:
    """For one import or one compilation. Ctrl-C, forks and other such blocks wait until it ends."""
    with holding_ctrl_c(), _lock:
        yield


@functools.cache
def load(module: str) -> Any:
    """A module that imports Numba or Triton."""
    with undisturbed():
        return importlib.import_module(module)
