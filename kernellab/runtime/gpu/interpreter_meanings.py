"""What the constructs that `dialect` rewrites mean for the tensors of Triton's interpreter."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np
import triton.language as tl

from kernellab.runtime.compat.triton_internals import Patches, internal
from kernellab.runtime.gpu.launches import BlockAsCondition
from kernellab.runtime.gpu.libdevice import FUNCTIONS


class Meanings:
    def __init__(self) -> None:
        self._semantic = internal("semantic")

    def variable(self, value: Any) -> Any:
        return self._semantic.to_tensor(value, False)

    def both(self, left: Any, right: Callable[[], Any]) -> Any:
        if not isinstance(left, tl.tensor):
            return left and right()
        other = right()
        return left.logical_and(other) if isinstance(other, tl.tensor) else left if other else other

    def either(self, left: Any, right: Callable[[], Any]) -> Any:
        if not isinstance(left, tl.tensor):
            return left or right()
        other = right()
        return left.logical_or(other) if isinstance(other, tl.tensor) else other or left

    def negated(self, value: Any) -> Any:
        return value == 0 if isinstance(value, tl.tensor) else not value

    def condition(self, value: Any) -> Any:
        if isinstance(value, tl.tensor) and value.handle.data.size > 1:
            raise BlockAsCondition(f"a condition has {value.handle.data.size} values, and must have one")
        return value

    def counting(self, make_range: Callable[..., range]) -> Callable[..., Iterator[Any]]:
        def counters(*bounds: Any, **options: Any) -> Iterator[Any]:
            wide = any(self.variable(bound).dtype.primitive_bitwidth == 64 for bound in bounds)
            dtype = tl.int64 if wide else tl.int32
            return (self._semantic.scalar_constant(at, dtype) for at in make_range(*bounds, **options))

        return counters

    def callee(self, function: Any) -> Any:
        if function is min or function is max:
            return functools.partial(_extreme, function)
        if type(function) is not FunctionType:
            return function
        name, module = function.__name__, function.__module__ or ""
        if module.startswith("triton.language"):
            if module.endswith(".libdevice"):
                return functools.partial(self._from_libdevice, name)
            # It may have been imported by name, before the interpreter replaced it.
            return getattr(tl, name, function)
        if function.__globals__ is sys._getframe(1).f_globals and function.__globals__.get(name) is function:
            raise TypeError(f"{name} is a plain Python function, which a kernel cannot call")
        return function

    def _from_libdevice(self, name: str, *arguments: Any) -> Any:
        from triton.language.extra.cuda import libdevice

        if name not in FUNCTIONS:
            raise NotImplementedError(f"libdevice.{name} can run only on a GPU")

        def compute(*call: Any) -> Any:
            *_, operands, kind, _ = call
            values = np.asarray(FUNCTIONS[name](*(operand.data for operand in operands)))
            return internal("Handle")(values.astype(internal("numpy_dtype")(kind)), kind.scalar)

        with Patches() as patches:
            patches.wrap("external", compute)
            try:
                return getattr(libdevice, name)(*arguments, _semantic=self._semantic)
            except KeyError:
                types = ", ".join(str(self.variable(argument).dtype) for argument in arguments)
                raise TypeError(
                    f"libdevice.{name} does not take {types}; convert first, as with .to(tl.float32)"
                ) from None


def _extreme(builtin: Callable[..., Any], *values: Any) -> Any:
    if not any(isinstance(value, tl.tensor) for value in values):
        return builtin(*values)
    if len(values) == 1:
        name = builtin.__name__
        raise TypeError(f"Python's {name} needs two or more arguments in a kernel; tl.{name} reduces a block")
    return functools.reduce(tl.minimum if builtin is min else tl.maximum, values)
