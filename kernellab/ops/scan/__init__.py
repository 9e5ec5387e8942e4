"""Cumulative scans: one engine for each back end, and five rules."""

from functools import partial

import torch

from kernellab.ops.operation import Operation
from kernellab.ops.scan import api, reference

SCANS = tuple(
    Operation(
        name=name,
        function=function,
        torch_function=getattr(torch, name),
        torch_names=(name,),
        explain=partial(api.explain_scan, name),
        reference=partial(reference.scan_reference, name),
        tolerance=partial(reference.tolerance, name),
        least_bytes=partial(reference.least_bytes, name),
        example=lambda device: (torch.arange(1.0, 41.0, device=device).view(2, 20).cos(), 1),
    )
    for name, function in api.FUNCTIONS.items()
)
