"""A bounded home for plans."""

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class PlanCache(Generic[Value]):
    """Forgets its oldest entries when there are too many, or when they describe too many tensors in all.

    `get` is a bare dict lookup, with no lock and no reordering, as it is on the path of every call.
    """

    def __init__(self, most_entries: int = 1024, most_tensors: int = 200_000) -> None:
        self._values: dict[Hashable, Value] = {}
        self._tensors: dict[Hashable, int] = {}
        self._held_tensors = 0
        self._most_entries = most_entries
        self._most_tensors = most_tensors
        self._lock = threading.RLock()
        self.get = self._values.get
        _caches.add(self)

    def __len__(self) -> int:
        return len(self._values)

    def clear(self) -> None:
        self._locked(self._clear)

    def put(self, key: Hashable, value: Value, tensors: int) -> None:
        self._locked(self._put, key, value, tensors)

    def _locked(self, change: Callable[..., None], *arguments: Any) -> None:
        # On newer Pythons, Ctrl-C can come between a `with` taking its lock and guarding it.
        try:
            self._lock.acquire()
            change(*arguments)
        finally:
            try:  # noqa: SIM105  (Ctrl-C could also come inside `suppress`)
                self._lock.release()
            except RuntimeError:  # It came while waiting for the lock.
                pass

    def _clear(self) -> None:
        self._values.clear()
        self._tensors.clear()
        self._held_tensors = 0

    def _put(self, key: Hashable, value: Value, tensors: int) -> None:
        self._held_tensors += tensors - self._tensors.get(key, 0)
        self._tensors[key] = tensors
        self._values[key] = value
        while len(self._tensors) > 1 and (
            len(self._tensors) > self._most_entries or self._held_tensors > self._most_tensors
        ):
            oldest = next(iter(self._tensors))
            self._values.pop(oldest, None)
            self._held_tensors -= self._tensors.pop(oldest)


_caches: weakref.WeakSet[PlanCache[Any]] = weakref.WeakSet()


def forget_plans() -> None:
    """Make every layout new again, so that the cost of planning can be measured."""
    for cache in list(_caches):
        cache.clear()


def _renew_locks() -> None:
    """The thread that held one does not exist in a forked child."""
    for cache in _caches:
        cache._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
