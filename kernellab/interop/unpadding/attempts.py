"""One call of an unpadded model: packed if that gives the padded model's results, and otherwise padded."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch

from kernellab.interop.checkpoints import is_checkpointed, stops_recomputing
from kernellab.interop.interception import first_line
from kernellab.interop.unpadding.packing import CannotPackError, ReadsPaddingError

# A failed attempt is wasted work, so calls of a kind that keeps failing are tried only now and then.
_FAILURES_BEFORE_PAUSE = 3
_PAUSE = 32


@dataclass
class Attempt:
    read_places: frozenset[str] = frozenset()
    may_pack: bool = True
    has_packed: bool = False
    layers: Any = None
    """The `LayerRun` of the stack that is running."""
    in_layer: bool = False
    tracks_gradients: bool = field(default_factory=torch.is_grad_enabled)
    failure: Exception | None = None
    """Noted where it arises, as a model's own code might catch the exception."""
    parted: list[torch.Tensor] = field(default_factory=list)
    """Rows that would share their memory with another tensor in the padded model, and here do not."""
    slices: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)
    """Plain tensors that stand for views of packed ones, and what they held when they were handed out."""


class _Thread(threading.local):
    attempt: Attempt | None = None


current = _Thread()


@dataclass
class History:
    """What a model's calls have shown, by their kind: which arguments they had."""

    always_read: frozenset[str] = frozenset()
    read_places: dict[Hashable, frozenset[str]] = field(default_factory=dict)
    failures: Counter[Hashable] = field(default_factory=Counter)


def fail(reason: str) -> NoReturn:
    error = CannotPackError(reason)
    if current.attempt is not None:
        current.attempt.failure = error
    raise error


def described(error: Exception) -> str:
    return f"{type(error).__name__}: {first_line(error)}"


def run_packed(call: Callable[[], Any], read_places: frozenset[str]) -> tuple[Any, frozenset[str]]:
    """The call's result, and the padded places that had to be computed for it."""
    while True:
        with _attempting(Attempt(read_places)) as attempt:
            try:
                result = call()
            except Exception as error:
                if (
                    not attempt.has_packed
                    or isinstance(error, torch.OutOfMemoryError)
                    or stops_recomputing(error)
                ):
                    raise
                attempt.failure = attempt.failure or error
        failure, attempt.failure, read_places = attempt.failure, None, attempt.read_places
        if failure is None:
            return result, read_places
        if not isinstance(failure, CannotPackError):
            raise CannotPackError(f"on packed tokens it raises {described(failure)}") from failure
        if not isinstance(failure, ReadsPaddingError) or failure.rules <= read_places:
            raise failure
        read_places |= failure.rules


def run_padded(call: Callable[[], Any]) -> Any:
    with _attempting(Attempt(may_pack=False)):
        return call()


def run(call: Callable[[], Any], history: History, kind: Hashable) -> Any:
    if is_checkpointed(None):  # Its second run must repeat the first, failed attempts and all.
        history = History()
    failures = history.failures[kind]
    if failures >= _FAILURES_BEFORE_PAUSE and failures % _PAUSE:
        history.failures[kind] += 1
        return run_padded(call)
    try:
        result, history.read_places[kind] = run_packed(call, history.read_places.get(kind, frozenset()))
    except CannotPackError as error:
        reason = str(error)
    else:
        history.failures.pop(kind, None)
        return result
    result = run_padded(call)  # If the call is simply wrong, the error is the model's own.
    history.failures[kind] += 1
    warnings.warn(f"unpad(): this call ran padded, because {reason}", stacklevel=2)
    return result


@contextmanager
def _attempting(attempt: Attempt) -> Iterator[Attempt]:
    outer, current.attempt = current.attempt, attempt
    try:
        yield attempt
    finally:
        current.attempt = outer
