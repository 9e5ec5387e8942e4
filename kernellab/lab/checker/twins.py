"""Running one of Triton's own kernels in the NumPy executor, to hear what that has to say of it."""

import itertools
from dataclasses import replace
from types import CellType, FunctionType, ModuleType
from typing import Any

import triton
import triton.language as tl

from kernellab.lab.tracer.functions import referred_to
from kernellab.lab.tracer.stops import Stop, bounded_python
from kernellab.runtime.executor import dtypes, language, launching
from kernellab.runtime.executor.bounds import Bounds
from kernellab.runtime.executor.errors import CompilationError
from kernellab.runtime.gpu.launches import Launch

_MOST_PROGRAMS = 16
_MOST_TURNS = 200
_MODULES = {"triton": language.triton, "language": language.tl, "math": language.tl.math}
_MODULES |= {"extra": language.tl.extra, "libdevice": language.tl.extra.libdevice}


class _Lenient(Bounds):
    def admit(self, kind: str, addresses: Any, mask: Any, width: int, order: str = "") -> Any:
        try:
            return super().admit(kind, addresses, mask, width, order)
        except IndexError:
            return mask & False


def error_in_executor(launch: Launch) -> Exception | None:
    """What the first programs raise. They write to the launch's tensors."""
    try:
        arguments = {name: _twin(value) for name, value in launch.arguments.items()}
        twin = replace(launch, kernel=_twin(launch.kernel), arguments=arguments)
    except (AttributeError, KeyError, RecursionError, StopIteration):
        return None
    places = itertools.product(*map(range, launch.grid))
    try:
        with launching.watched(twin, _Lenient(launch)) as run, bounded_python(twin.kernel, _MOST_TURNS):
            for place in itertools.islice(places, _MOST_PROGRAMS):
                launching.select_program(place)
                run()
    except (CompilationError, AttributeError, NameError, TypeError) as error:
        return error
    except (Stop, Exception):
        return None
    return None


def _twin(value: Any) -> Any:
    if isinstance(value, triton.JITFunction) and not value.fn.__module__.startswith("triton."):
        return language.triton.jit(_with_twins(value.fn), do_not_specialize=value.do_not_specialize)
    if isinstance(value, tl.constexpr):
        return language.tl.constexpr(_twin(value.value))
    if isinstance(value, tl.dtype):
        return next(one for one in dtypes.BY_NAME.values() if one.name == value.name)
    if isinstance(value, ModuleType):
        return _MODULES[value.__name__.rpartition(".")[2]] if value.__name__.startswith("triton") else value
    if callable(value) and (module := getattr(value, "__module__", None) or "").startswith("triton."):
        return getattr(_MODULES.get(module.rpartition(".")[2], language.tl), value.__name__)
    return value


def _with_twins(function: Any) -> FunctionType:
    names = {name: _twin(value) for name, value in referred_to(function).items()}
    cells = tuple(CellType(names[name]) for name in function.__code__.co_freevars)
    names["__name__"] = function.__module__
    twin = FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
    twin.__annotations__ = {name: _twin(value) for name, value in function.__annotations__.items()}
    return twin
