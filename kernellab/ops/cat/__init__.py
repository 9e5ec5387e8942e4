"""Concatenation.

Read `api`, then `gpu/general` or `cpu/general`: one short kernel for any strides, which serves small calls.
Layouts that come again get a `plan`, whose tuned kernels are those of `ops/copy`.
"""

import torch

from kernellab.ops.cat.api import cat, explain_cat
from kernellab.ops.cat.reference import cat_reference, least_bytes
from kernellab.ops.operation import Operation


def _example(device: torch.device) -> tuple[object, ...]:
    numbers = torch.arange(24.0, device=device)
    return [numbers.view(4, 6), numbers.view(6, 4).T], 1


CAT = Operation(
    name="cat",
    function=cat,
    torch_function=torch.cat,
    torch_names=("cat", "concat", "concatenate"),
    explain=explain_cat,
    reference=cat_reference,
    tolerance=lambda *arguments, **keywords: (0.0, 0.0),
    least_bytes=least_bytes,
    example=_example,
)
