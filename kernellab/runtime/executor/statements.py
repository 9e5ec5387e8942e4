"""What Python's statements and built-in names mean in a kernel. `rewriting` puts calls of these there."""

import builtins
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any, NoReturn

import torch

from kernellab.runtime.executor import dtypes, elementwise, program
from kernellab.runtime.executor.errors import CompilationError
from kernellab.runtime.executor.tensors import constant, tensor, to_tensor, unwrapped
from kernellab.runtime.tuples import map_leaves


def counted_range(*bounds: Any, step: Any = None, **pipelining: Any) -> Iterator[tensor]:
    """The counter of a loop is a run-time value, even between constants."""
    values = [to_tensor(bound) for bound in (*bounds, step) if bound is not None]
    if wrong := [value for value in values if value.shape or not value.dtype.is_int()]:
        raise CompilationError(f"a loop's bounds must be single integers, but got {wrong[0].described()}")
    element = functools.reduce(dtypes.promoted, (value.dtype for value in values), dtypes.int32)
    numbers = [int(value.data) for value in values]
    if step is not None and len(numbers) == 2:
        numbers.insert(0, 0)
    return (constant(number, element) for number in range(*numbers))


def static_range(arg1: int, arg2: int | None = None, step: int = 1) -> range:
    if any(isinstance(bound, tensor) for bound in (arg1, arg2, step)):
        raise CompilationError("tl.static_range takes constants: declare them as tl.constexpr, or use range")
    return range(0, arg1, step) if arg2 is None else range(arg1, arg2, step)


def _folded(on_constants: Callable[..., Any], on_tensors: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        if not any(isinstance(value, tensor) for value in values):
            return on_constants(*values)
        if len(values) == 1:
            name = on_constants.__name__
            raise CompilationError(f"{name} compares two values or more: reduce a block with tl.{name}")
        return functools.reduce(on_tensors, values)

    return apply


_BUILT_IN: dict[str, Any] = {one.__name__: one for one in (len, float, int, isinstance, getattr, hasattr)}
_BUILT_IN |= {"list": tuple, "range": counted_range, "print": program.device_print}
_BUILT_IN |= {"min": _folded(min, elementwise.minimum), "max": _folded(max, elementwise.maximum)}


class Rules:
    """For one function."""

    as_tuple = tuple

    def __init__(self, function: FunctionType) -> None:
        self._globals = function.__globals__
        self._cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))

    def outer(self, name: str) -> Any:
        if name not in self._cells and name not in self._globals:
            if name in _BUILT_IN:
                return _BUILT_IN[name]
            if hasattr(builtins, name):
                raise CompilationError(f"Python's {name} does not exist in a kernel: look for one in tl")
            raise NameError(f"name {name!r} is not defined", name=name)
        value = self._cells[name].cell_contents if name in self._cells else self._globals[name]
        if isinstance(value, int | float | str | list | dict | torch.Tensor):
            raise CompilationError(
                f"a kernel cannot read the global variable {name}: pass it as an argument, "
                f"or define it as {name} = tl.constexpr(...)"
            )
        if inspect.isfunction(value) and not value.__module__.startswith(str(__package__)):
            raise CompilationError(f"a kernel can call {name} only if it is marked @triton.jit")
        return unwrapped(value)

    @staticmethod
    def attribute(owner: Any, name: str) -> Any:
        if name == "value" and not isinstance(owner, tensor) and not hasattr(owner, name):
            return owner
        if isinstance(owner, int | float) and not hasattr(owner, name):
            raise CompilationError(
                f"the constant {owner} has no .{name}. An integer argument that is 1 becomes a constant too: "
                "use tl.cast(x, ...) in place of x.to(...)"
            )
        return unwrapped(getattr(owner, name))

    @staticmethod
    def variable(value: Any) -> Any:
        """A number stops being a constant when it is assigned, unless the variable is a tl.constexpr."""
        return map_leaves(lambda one: to_tensor(one) if isinstance(one, int | float) else one, value)

    @staticmethod
    def negated(value: Any) -> Any:
        return ~_truth("not", value) if isinstance(value, tensor) else not value

    @staticmethod
    def joined(is_and: bool, left: Any, get_right: Callable[[], Any]) -> Any:
        if not isinstance(left, tensor):
            return get_right() if bool(left) == is_and else left
        if not isinstance(right := get_right(), tensor):
            return left if bool(right) == is_and else right
        return (
            _truth("and", left) & _truth("and", right) if is_and else _truth("or", left) | _truth("or", right)
        )

    @staticmethod
    def asserted(condition: Any) -> None:
        program.device_assert(condition)

    @staticmethod
    def carried(names: Iterable[str], before: Iterable[Any], after: Iterable[Any]) -> None:
        for name, old, new in zip(names, before, after, strict=True):
            if isinstance(old, tensor) and isinstance(new, tensor) and old.described() != new.described():
                raise CompilationError(
                    f"{name} is {old.described()} before the loop, and {new.described()} within it: "
                    "a loop cannot change a variable's type, so start it with tl.zeros or tl.full"
                )

    @staticmethod
    def refuse(what: str) -> NoReturn:
        raise CompilationError(f"a kernel cannot have {what}")


def _truth(word: str, value: tensor) -> tensor:
    if not value.dtype.is_bool():
        raise CompilationError(f"`{word}` takes comparisons, but got {value.described()}")
    return value
