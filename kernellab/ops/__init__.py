"""The operations, and the one table that describes them."""

import inspect
from collections.abc import Callable
from typing import Any

from kernellab.ops.attention import ATTENTION
from kernellab.ops.cat import CAT
from kernellab.ops.operation import Operation
from kernellab.ops.scan import SCANS
from kernellab.ops.triangular import TRIANGULAR
from kernellab.runtime.explanation import Explanation

OPERATIONS: dict[str, Operation] = {
    operation.name: operation for operation in (CAT, *TRIANGULAR, *SCANS, *ATTENTION)
}


def explain(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Explanation:
    """How `function(*arguments, **keywords)` would run: its path, the refused ones, launches and bytes.

    Nothing is run or written. Bad arguments raise what the call would raise.
    """
    for operation in OPERATIONS.values():
        if function is operation.function:
            try:
                inspect.signature(function).bind(*arguments, **keywords)
            except TypeError as error:
                raise TypeError(f"{operation.name}(): {error}") from None
            return operation.explain(*arguments, **keywords)
    names = ", ".join(f"kernellab.{name}" for name in OPERATIONS)
    raise TypeError(f"explain(): the first argument must be one of {names}, but got {function!r}")
