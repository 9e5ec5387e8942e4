"""Attention on dense, nested and packed tensors: FlashAttention-2, on both back ends.

Read `api`, then `plan`, which gives each operand four strides, then `gpu/launch` and `gpu/kernels`, or the
same two in `cpu/`. The kernels take raw sizes and strides, so `general` can run them with no plan.
`autograd` has the two passes, `guards` chooses between them and `unfused`, and `nested` packs nested tensors.
`gpu/decoding` serves few queries over many keys.
"""

from typing import Any

import torch

from kernellab.ops.attention import api, reference, torch_ways
from kernellab.ops.attention.problem import SDPA, VARLEN
from kernellab.ops.operation import Operation


def _tokens(device: torch.device) -> list[torch.Tensor]:
    return list(torch.arange(3 * 5 * 2 * 8.0, device=device).sin().view(3, 5, 2, 8))


def _packed_example(device: torch.device) -> tuple[Any, ...]:
    offsets = torch.tensor([0, 3, 5], device=device)
    return *_tokens(device), offsets, offsets, 3, 3


ATTENTION = (
    Operation(
        name=SDPA,
        function=api.scaled_dot_product_attention,
        torch_function=torch.nn.functional.scaled_dot_product_attention,
        torch_names=(SDPA,),
        explain=api.explain_sdpa,
        reference=reference.sdpa_reference,
        tolerance=reference.sdpa_tolerance,
        least_bytes=reference.least_bytes,
        example=lambda device: tuple(tokens.transpose(0, 1) for tokens in _tokens(device)),
        flops=reference.sdpa_flops,
    ),
    Operation(
        name=VARLEN,
        function=api.varlen_attention,
        torch_function=torch_ways.varlen_by_torch,
        torch_names=(),
        explain=api.explain_varlen,
        reference=reference.varlen_reference,
        tolerance=reference.varlen_tolerance,
        least_bytes=reference.least_bytes,
        example=_packed_example,
        torch_ways=torch_ways.WAYS,
        flops=reference.varlen_flops,
    ),
)
