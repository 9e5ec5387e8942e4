"""Programs take views of attention's result, so it needs the layout that torch would have given it."""

from typing import Any

import torch
from torch.nn.attention import SDPBackend

from kernellab.runtime.compat.torch_state import fused_attention_choice


def as_torch_lays_it_out(result: torch.Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
    """Ours follows the query, as torch's flash kernels do. Where those cannot run, torch's is contiguous."""
    if result.is_nested or result.is_contiguous():
        return result
    if result.is_cpu:
        # The calls that its kernel takes change from release to release, and no public function tells.
        fused = fused_attention_choice and fused_attention_choice(*args, **kwargs) != SDPBackend.MATH.value
    else:
        tensors = args[:3] + tuple(map(kwargs.get, ("query", "key", "value")[len(args) :]))
        fused = all(tensor.stride()[3:] == (1,) for tensor in tensors)  # 4-D, and dense rows.
    return result if fused else result.contiguous()
