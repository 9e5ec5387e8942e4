"""Catching launches, and running their programs one by one under watch in Triton's interpreter.

A launch may be the package's own, or a plain `kernel[grid](...)`.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import triton.language as tl

from kernellab.runtime.any_triton import triton_lock
from kernellab.runtime.compat.triton_internals import Patches, internal
from kernellab.runtime.gpu.interpreter import diversion, interpreting, program_of
from kernellab.runtime.gpu.interpreter_numerics import Original, bfloat16_bits
from kernellab.runtime.gpu.launches import Launch, Receiver, Tune, Watcher, first_config, launch_of

_ORDERS = {"ACQUIRE_RELEASE": "acq_rel", "ACQUIRE": "acquire", "RELEASE": "release", "RELAXED": "relaxed"}


@contextmanager
def catching(receive: Receiver, tune: Tune = first_config) -> Iterator[None]:
    """This thread's launches go to `receive`, and do not run. An autotuned one goes through `tune` first."""

    def own(*parts: Any) -> None:
        receive(Launch(*parts))

    def plain(run: Original, kernel: Any, *arguments: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
        if diversion.get() is not own:
            return run(kernel, *arguments, grid=grid, warmup=warmup, **keywords)
        return None if warmup else receive(launch_of(kernel, grid, arguments, keywords))

    def tuned(run: Original, tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        if diversion.get() is not own:
            return run(tuner, *arguments, **keywords)
        return tune(tuner, arguments, keywords)

    with triton_lock, Patches() as patches:
        patches.callback(diversion.reset, diversion.set(own))
        patches.wrap("run_kernel", plain)
        patches.wrap("run_interpreted", plain)
        patches.wrap("run_tuned", tuned)
        yield


def select_program(place: tuple[int, ...]) -> None:
    """Set what `tl.program_id` gives."""
    internal("set_program")(*place)


@contextmanager
def watched(launch: Launch, watcher: Watcher) -> Iterator[Callable[[], None]]:
    """Gives a function that runs the selected program. Any thread may call it, but only one at a time."""
    with interpreting() as patches:
        hooks = _Hooks(watcher)
        for name in ("load", "store", "atomic_update", "atomic_swap", "barrier", "dot"):
            patches.wrap(name, getattr(hooks, name))
        for name in ("atomic_load", "atomic_store", "atomic_poll"):
            patches.wrap(name, hooks.ordered)
        patches.set(tl, "load", functools.partial(hooks.any_load, tl.load))
        patches.set(tl, "multiple_of", functools.partial(hooks.multiple_of, tl.multiple_of))
        yield program_of(launch.kernel, launch.grid, launch.arguments)


def _order(options: tuple[Any, ...]) -> str:
    """An atomic whose scope is its own program orders nothing for the others."""
    names = [getattr(option, "name", "") for option in options]
    return "relaxed" if "CTA" in names else next(_ORDERS[name] for name in names if name in _ORDERS)


class _Current(threading.local):
    order = ""


def _lanes(mask: Any) -> Any:
    """A block pointer's mask is a bare array, whose `data` is a memoryview."""
    return np.asarray(True if mask is None else mask.data, bool)


class _Hooks:
    """Each takes the interpreter's own method, and its arguments."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._numpy_dtype, self._read_memory = internal("numpy_dtype"), internal("read_memory")
        self._current = _Current()

    def _access(self, kind: str, pointers: Any, mask: Any, act: Callable[[Any], Any], order: str) -> Any:
        storage = np.dtype(self._numpy_dtype(pointers.get_element_ty()))
        wanted = np.broadcast_to(_lanes(mask), pointers.data.shape)
        lanes = self._watcher.admit(kind, pointers.data, wanted, storage.itemsize, order)

        def contents() -> Any:
            return self._read_memory(pointers.data, lanes, np.zeros(lanes.shape, storage), storage).tobytes()

        writes = not kind.endswith("read")
        before = writes and contents()
        result = act(replace(pointers, data=lanes, dtype=tl.int1))
        self._watcher.done(writes and contents() != before)
        return result

    def _ordered_as(self, order: str, function: Original, *arguments: Any, **keywords: Any) -> Any:
        """The interpreter drops these options before it comes to the access."""
        self._current.order = order
        try:
            return function(*arguments, **keywords)
        finally:
            self._current.order = ""

    def any_load(self, load: Original, *arguments: Any, **keywords: Any) -> Any:
        uncached = keywords.get("cache_modifier") in (".cg", ".cv")
        return self._ordered_as("uncached" if uncached else "", load, *arguments, **keywords)

    def ordered(self, original: Original, *arguments: Any) -> Any:
        return self._ordered_as(_order(arguments), original, *arguments)

    def load(
        self, load: Original, builder: Any, pointers: Any, mask: Any, other: Any, *rest: Any, **named: Any
    ) -> Any:
        rest, element = (*rest, *named.values()), pointers.get_element_ty()
        if other is None and element.is_standard_floating() and not _lanes(mask).all():
            filler = self._watcher.filler(pointers.data.shape)
            filler = bfloat16_bits(filler) if element.is_bf16() else filler.astype(self._numpy_dtype(element))
            other = replace(pointers, data=filler, dtype=element)

        def act(lanes: Any) -> Any:
            return load(builder, pointers, lanes, other, *rest)

        return self._access("volatile read" if rest[-1] else "read", pointers, mask, act, self._current.order)

    def store(self, store: Original, builder: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        def act(lanes: Any) -> Any:
            return store(builder, pointers, value, lanes, *rest)

        order = self._current.order
        return self._access("atomic" if order else "write", pointers, mask, act, order)

    def atomic_update(
        self, update: Original, builder: Any, rule: Any, pointers: Any, value: Any, mask: Any, *rest: Any
    ) -> Any:
        def act(lanes: Any) -> Any:
            return update(builder, rule, pointers, value, lanes, *rest)

        return self._access("atomic", pointers, mask, act, _order(rest))

    def atomic_swap(self, swap: Original, builder: Any, pointers: Any, expected: Any, *rest: Any) -> Any:
        def act(lanes: Any) -> Any:
            # It takes no mask, so one refused lane stops them all.
            return swap(builder, pointers, expected, *rest) if lanes.data.all() else expected

        return self._access("atomic", pointers, None, act, _order(rest))

    def barrier(self, *_: Any) -> None:
        self._watcher.barrier()

    def dot(
        self, dot: Original, builder: Any, left: Any, right: Any, total: Any, precision: Any, *rest: Any
    ) -> Any:
        if precision.name == "TF32" and left.data.dtype == np.float32:
            left, right = (replace(side, data=self._watcher.tf32(side.data)) for side in (left, right))
        return dot(builder, left, right, total, precision, *rest)

    def multiple_of(self, multiple_of: Original, input: Any, values: Any) -> Any:
        multiple = getattr(values, "value", values)
        if isinstance(input, tl.tensor) and isinstance(multiple, int):
            self._watcher.hint(int(input.handle.data.flat[0]), multiple)
        return multiple_of(input, values)
