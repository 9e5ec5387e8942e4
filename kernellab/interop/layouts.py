"""Programs take views of attention's result, so it needs the layout that torch would have given it."""

from typing import Any

import torch

from kernellab.interop.forms import argument


def as_torch_lays_it_out(result: torch.Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
    """Ours follows the query, as torch's flash kernels do. Where those cannot run, torch's is contiguous."""
    if result.is_nested or result.is_contiguous():
        return result
    query, key, value = (argument(args, kwargs, *place) for place in enumerate(("query", "key", "value")))
    fused = all(one.dim() == 4 and one.stride(-1) == 1 for one in (query, key, value))
    if fused and query.is_cpu:
        matching = 1 if kwargs.get("enable_gqa") else 2
        mask = argument(args, kwargs, 3, "attn_mask")
        fused = (
            key.shape == value.shape
            and query.shape[:matching] == key.shape[:matching]
            and (mask is None or (mask.dim() != 3 and not mask.requires_grad))
            and not argument(args, kwargs, 4, "dropout_p")
        )
    return result if fused else result.contiguous()
