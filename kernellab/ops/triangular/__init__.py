"""The upper and lower triangles of matrices.

Read `api`, then `gpu/general` or `cpu/general`: one short kernel for any strides, which serves small calls.
Layouts that come again get a `plan`. It sees the call as `loops`, and picks among the tuned `kernels`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from kernellab.ops.operation import Operation
from kernellab.ops.triangular import api, reference


def _operation(function: Callable[..., Any], upper: bool, in_place: bool) -> Operation:
    name = function.__name__
    return Operation(
        name=name,
        function=function,
        torch_function=getattr(torch.Tensor if in_place else torch, name),
        torch_names=(name,),
        explain=partial(api.explain_in_place if in_place else api.explain_triangle, upper),
        reference=partial(reference.triangle_reference, upper),
        tolerance=lambda *arguments, **keywords: (0.0, 0.0),
        least_bytes=partial(reference.least_bytes_in_place if in_place else reference.least_bytes, upper),
        example=lambda device: (torch.arange(1.0, 41.0, device=device).view(2, 4, 5), 1),
    )


TRIANGULAR = (
    _operation(api.triu, upper=True, in_place=False),
    _operation(api.tril, upper=False, in_place=False),
    _operation(api.triu_, upper=True, in_place=True),
    _operation(api.tril_, upper=False, in_place=True),
)
