"""Functions with rules for `torch.func` and forward mode, which `torch.compile` must not look inside."""

from collections.abc import Callable
from typing import Any

import torch

KEPT_WHOLE: list[Callable[..., Any]] = []


def transformable(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply`, in a form that can also be called while compiling."""

    def whole(*arguments: Any) -> Any:
        return function.apply(*arguments)

    def apply(*arguments: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            # The compiler really runs imports. Registering any earlier would load it with the package.
            import kernellab.runtime.transforms_in_graph  # noqa: F401
        return whole(*arguments)

    KEPT_WHOLE.append(whole)
    return apply
