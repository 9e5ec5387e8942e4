"""The public functions of attention."""

from typing import Any


def scaled_dot_product_attention(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError("scaled_dot_product_attention() is not built yet")


def varlen_attention(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError("varlen_attention() is not built yet")
