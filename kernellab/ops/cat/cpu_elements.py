"""The CPU body for everything else: any strides, and any conversion. See `cpu_kernels` for what a body is."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from kernellab.ops.cat.conversion import Action, Conversion
from kernellab.runtime.cpu.halves import from_bfloat16, from_float16, to_bfloat16, to_float16
from kernellab.runtime.cpu.memory import pointer

_STRIP = 32
_SHORT_ROW = 4


def _storage(dtype: torch.dtype) -> Any:
    stand_ins = {torch.bool: "uint8", torch.float16: "uint16", torch.bfloat16: "uint16"}
    return np.dtype(stand_ins.get(dtype) or str(dtype).removeprefix("torch.")).type


def make_copy_elements(conversion: Conversion) -> Callable[..., None]:
    # These are constants to Numba, which compiles only the branches that they select.
    source_type, target_type = _storage(conversion.source), _storage(conversion.target)
    source_size, target_size = conversion.source.itemsize, conversion.target.itemsize
    from_half, to_half = (dtype == torch.float16 for dtype in conversion[:2])
    from_brain, to_brain = (dtype == torch.bfloat16 for dtype in conversion[:2])
    number = np.float32 if from_half or from_brain else source_type
    negate, truth, zero = (
        conversion.action == action for action in (Action.NEGATE, Action.TRUTH, Action.ZERO)
    )

    def copy_elements(
        source: int,
        target: int,
        width: int,
        rows: int,
        source_step: int,
        target_step: int,
        source_pitch: int,
        target_pitch: int,
    ) -> None:
        def convert(stored: Any) -> Any:
            value = from_float16(stored) if from_half else from_bfloat16(stored) if from_brain else stored
            if negate:
                value = number(-value)
            if truth:
                value = number(value != 0)
            if zero:
                value = number(0)
            # Like torch, we round to a half type through float32.
            if to_half:
                return to_float16(np.float32(value))
            if to_brain:
                return to_bfloat16(np.float32(value))
            return target_type(value)

        if width < _SHORT_ROW and rows > width:
            width, rows = rows, width
            source_step, source_pitch = source_pitch, source_step
            target_step, target_pitch = target_pitch, target_step
        # When rows share cache lines, finish a strip of all of them before its lines are evicted.
        shared = 0 < source_pitch < source_step or target_pitch < target_step
        strip = _STRIP if shared and rows > 1 else width
        left = 0
        while left < width:
            across = min(strip, width - left)
            for row in range(rows):
                origin = source + row * source_pitch + left * source_step
                line = target + row * target_pitch + left * target_step
                if source_step == source_size and target_step == target_size:
                    for column in range(across):
                        pointer(line, target_type)[column] = convert(pointer(origin, source_type)[column])
                else:
                    for column in range(across):
                        value = convert(pointer(origin + column * source_step, source_type)[0])
                        pointer(line + column * target_step, target_type)[0] = value
            left += across

    return copy_elements
