"""Scans: `cumsum`, `cumprod`, `cummax`, `cummin`, `logcumsumexp` and `linear_recurrence`.

A scan runs along each *line* of a tensor: the elements that differ only in their index in one dim. All scans
share their kernels, and differ in their *rule*: how an element becomes a *state*, how two states combine, and
what result a state gives.

To follow `kl.cumsum` to a GPU, read four files:

1. `api.py` checks the arguments' types.
2. `plan.py` checks shapes and dtypes, and picks a kernel. Start at `run_general`.
3. `gpu/launch.py` packs that kernel's arguments, in `General`.
4. `gpu/kernels.py` is the general kernel, which takes any layout and serves small calls.

For large calls `gpu/paths.py` and `gpu/plan.py` share the tensor out, `gpu/tiled.py` or `gpu/serial.py` scans
it, and `gpu/look_back.py` passes totals between programs.

On the CPU, start at `run_small_on_cpu` in step 2, and go on to `cpu/launch.py` and `cpu/kernels.py`.

To add a scan, touch no kernel:

1. Write its `combine` in `formulas.py`, with a `lift` and a `finish` if a state is more than the element.
2. List a `Rule` under its name in `rules.py`. By default it takes real floats: see `result_dtype`.
3. Copy `logcumsumexp` in `api.py`, add the copy to `FUNCTIONS`, and export it from `kernellab/__init__.py`.
4. Unless torch has a function of that name, write one plainly in `reference.BY_TORCH`. The scan now runs, and
   the loop below lists it in the table of operations, for the contract's tests, `explain` and the benchmark.
5. For gradients, give its slopes and weights in `autograd._LINEARISED`.
"""

from functools import partial

import torch

from kernellab.ops.operation import Operation
from kernellab.ops.scan import api, reference
from kernellab.ops.scan.rules import RECURRENCE


def _wave(device: torch.device) -> torch.Tensor:
    return torch.arange(1.0, 41.0, device=device).view(2, 20).cos()


def _scan(name: str) -> Operation:
    return Operation(
        name=name,
        function=api.FUNCTIONS[name],
        torch_function=reference.by_torch(name),
        torch_names=(name,) if hasattr(torch, name) else (),
        explain=partial(api.explain_scan, name),
        reference=partial(reference.scan_reference, name),
        tolerance=partial(reference.tolerance, name),
        least_bytes=partial(reference.least_bytes, name),
        example=lambda device: (_wave(device), 1),
    )


SCANS = (
    *(_scan(name) for name in api.FUNCTIONS if name != RECURRENCE),
    Operation(
        name=RECURRENCE,
        function=api.linear_recurrence,
        torch_function=reference.recurrence_by_loop,
        torch_names=(),
        explain=api.explain_recurrence,
        reference=reference.recurrence_reference,
        tolerance=reference.recurrence_tolerance,
        least_bytes=reference.recurrence_bytes,
        example=lambda device: (_wave(device).flip(1), _wave(device), 1),
    ),
)
