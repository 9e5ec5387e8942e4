"""Nested tuples, named or not, as kernels take them."""

from collections.abc import Callable
from typing import Any


def leaves(nest: Any) -> list[Any]:
    return [leaf for item in nest for leaf in leaves(item)] if isinstance(nest, tuple) else [nest]


def map_leaves(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """A nest with the same structure and field names. `function` also gets the leaves of the `others`."""
    if not isinstance(nest, tuple):
        return function(nest, *others)
    items = [map_leaves(function, *items) for items in zip(nest, *others, strict=True)]
    return getattr(nest, "_make", tuple)(items)
