"""A bounded home for plans."""

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


# What Python's own objects take in a plan, and for each of its tensors.
_PLAN_BYTES, _TENSOR_BYTES = 8 << 10, 512


class PlanCache(Generic[Value]):
    """Forgets its oldest entries when there are too many, or when they hold too many bytes in all.

    `get` is a bare dict lookup, with no lock and no reordering, as it is on the path of every call.
    """

    def __init__(self, most_entries: int = 1024, most_bytes: int = 64 << 20) -> None:
        self._values: dict[Hashable, Value] = {}
        self._bytes: dict[Hashable, int] = {}
        self._held_bytes = 0
        self._most_entries = most_entries
        self._most_bytes = most_bytes
        self._lock = threading.RLock()
        self.get = self._values.get
        _caches.add(self)

    def __len__(self) -> int:
        return len(self._values)

    def clear(self) -> None:
        self._locked(self._clear)

    def put(self, key: Hashable, value: Value, tensors: int, table_bytes: int = 0) -> None:
        self._locked(self._put, key, value, _PLAN_BYTES + tensors * _TENSOR_BYTES + table_bytes)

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
        self._bytes.clear()
        self._held_bytes = 0

    def _put(self, key: Hashable, value: Value, size: int) -> None:
        self._held_bytes += size - self._bytes.get(key, 0)
        self._bytes[key] = size
        self._values[key] = value
        while len(self._bytes) > 1 and (
            len(self._bytes) > self._most_entries or self._held_bytes > self._most_bytes
        ):
            oldest = next(iter(self._bytes))
            self._values.pop(oldest, None)
            self._held_bytes -= self._bytes.pop(oldest)


class Thrift:
    """Decides when a layout deserves a plan: when it comes again, and planning has not been frequent.

    A decoder repeats each new layout once for every layer, and never after. So every call earns one credit,
    and a plan costs `PRICE`. Threads may race on the counts, which only moves the moment of planning.
    """

    PRICE = 128
    _MOST_CREDIT = 32 * PRICE
    _MOST_SEEN = 4096

    def __init__(self) -> None:
        self.clear()
        _thrifts.add(self)

    def clear(self) -> None:
        self.credit = self._MOST_CREDIT
        self._seen: set[int] = set()

    def deserves_plan(self, key: tuple[Hashable, Hashable, bool]) -> bool:
        """The key ends in whether the call is interpreted, where planning costs nothing by comparison."""
        mark = hash(key)
        if mark in self._seen and self.credit >= self.PRICE:
            self.credit = min(self.credit, self._MOST_CREDIT) - self.PRICE
            return True
        if len(self._seen) >= self._MOST_SEEN:
            self._seen.clear()
        self._seen.add(mark)
        return key[-1]


_caches: weakref.WeakSet[PlanCache[Any]] = weakref.WeakSet()
_thrifts: weakref.WeakSet[Thrift] = weakref.WeakSet()


def forget_plans() -> None:
    """Make every layout new again, so that the cost of planning can be measured."""
    for cache in list(_caches):
        cache.clear()
    for thrift in list(_thrifts):
        thrift.clear()


def _renew_locks() -> None:
    """The thread that held one does not exist in a forked child."""
    for cache in _caches:
        cache._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
