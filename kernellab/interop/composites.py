"""Torch's Python functions that call our operations, and how a mode gets to see inside them.

Such a function hands itself to the mode as a whole, and torch switches the mode off while it runs.
"""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch

MULTI_HEAD_ATTENTION = torch.nn.functional.multi_head_attention_forward
COMPOSITES = (
    MULTI_HEAD_ATTENTION,
    # Hooks, a program's own derivatives and checkpointing all make calls inside these.
    torch.Tensor.backward,
    torch.autograd.backward,
    torch.autograd.grad,
)


def run_body(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a composite without its offering itself to a mode again."""
    if redispatch := getattr(torch.overrides, "redispatch_function", None):
        return redispatch(function, (), args, kwargs)
    return _without_offer(function)(*args, **kwargs)


def attention_options(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[bool, bool]:
    """Whether a call of `MULTI_HEAD_ATTENTION` asks for the weights, and whether it is plain inference."""
    query, *_ = args
    weight = args[_parameters().index("out_proj_weight")]
    tracked = torch.is_grad_enabled() and (query.requires_grad or weight.requires_grad)
    return kwargs["need_weights"], not (kwargs["training"] or tracked)


@functools.cache
def _parameters() -> list[str]:
    return list(inspect.signature(MULTI_HEAD_ATTENTION).parameters)


@functools.cache
def _without_offer(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a torch from before `redispatch_function`: a copy that finds nobody to offer itself to."""
    checks = [name for name in function.__code__.co_names if name.startswith("has_torch_function")]
    names = function.__globals__ | dict.fromkeys(checks, lambda *operands: False)
    copy = types.FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
