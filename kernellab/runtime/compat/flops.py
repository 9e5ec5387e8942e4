"""Telling torch's `FlopCounterMode` what our operators compute."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from kernellab.runtime.compat import private

_active_modes = private("torch.utils._python_dispatch:_get_current_dispatch_mode_stack") or list


def teach_flop_counters(formulas: Mapping[Any, Callable[..., int]]) -> None:
    """Each formula takes its operator's arguments.

    Importing the counter would load Triton, so this waits until someone else has. By then a counter may be
    running, with a copy of the table of its own.
    """
    module = sys.modules.get("torch.utils.flop_counter")
    if module is None:
        return
    for owner in (module, *(getattr(mode, "counter", None) for mode in _active_modes())):
        table = getattr(owner, "flop_registry", {})
        for operator, formula in formulas.items():
            table.setdefault(operator, formula)


def has_values(tensor: torch.Tensor) -> bool:
    """False for meta tensors and a tracer's stand-ins."""
    return type(tensor) is torch.Tensor and not tensor.is_meta
