"""Programs take views of attention's result, so it needs the layout that torch would have given it."""

from typing import Any

import torch

from kernellab.interop.forms import argument


def as_torch_lays_it_out(result: torch.Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
    """Ours follows the query, as torch's flash kernels do. Where those cannot run, torch's is contiguous."""
    if result.is_nested or result.is_contiguous():
        return result
    query, key, value = args[:3] + tuple(map(kwargs.get, ("query", "key", "value")[len(args) :]))
    fused = query.stride()[3:] == key.stride()[3:] == value.stride()[3:] == (1,)  # 4-D, and dense rows.
    if fused and query.is_cpu:
        shape = key.shape
        mask = argument(args, kwargs, 3, "attn_mask")
        fused = (
            shape == value.shape
            and query.size(0) == shape[0]
            and (query.size(1) == shape[1] or kwargs.get("enable_gqa", False))
            and (mask is None or (mask.dim() != 3 and not mask.requires_grad))
            and not argument(args, kwargs, 4, "dropout_p")
        )
    return result if fused else result.contiguous()
