"""The CPU body for everything else: any strides, and any conversion. See `kernels` for what a body is."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba.extending import overload

from kernellab.ops.copy.conversion import Action, Conversion
from kernellab.runtime.cpu.halves import from_bfloat16, from_float16, to_bfloat16, to_float16
from kernellab.runtime.cpu.jit import INLINED, helper
from kernellab.runtime.cpu.memory import pointer

_TILE_COLUMNS, _TILE_COLUMNS_OF_FEW_ROWS = 32, 128
_SHORT_ROW = 8

_FROM_HALF = {torch.float16: from_float16, torch.bfloat16: from_bfloat16}
_TO_HALF = {torch.float16: to_float16, torch.bfloat16: to_bfloat16}
_ACTIONS: dict[Action, Callable[[Any], Any]] = {
    Action.KEEP: lambda value: value,
    Action.NEGATE: lambda value: -value,
    Action.TRUTH: lambda value: value != 0,
    Action.ZERO: lambda value: 0,
    Action.COMPLEX: lambda value: np.float32(value).view(np.uint32),
}
_BY_NAME: dict[str, Conversion] = {}


def _storage(dtype: torch.dtype) -> Any:
    stand_ins = {torch.bool: "uint8", torch.float16: "uint16", torch.bfloat16: "uint16"}
    return np.dtype(stand_ins.get(dtype) or str(dtype).removeprefix("torch.")).type


def _same(value: Any) -> Any:
    return value


def _convert(stored: Any, name: str) -> Any:
    """The conversion with a constant name. Numba cannot cache a closure over compiled functions."""


@overload(_convert, prefer_literal=True, jit_options=INLINED)
def _compose_conversion(stored: Any, name: Any) -> Any:
    source, target, action, *_ = _BY_NAME[name.literal_value]
    load = _FROM_HALF.get(source) or helper(_same)
    store = _TO_HALF.get(target) or helper(_same)
    number = np.float32 if source in _FROM_HALF else _storage(source)
    number = np.uint32 if action == Action.COMPLEX else number
    # Like torch, we round to a half type through float32.
    rounded = np.float32 if target in _TO_HALF else _storage(target)
    act = helper(_ACTIONS[action])

    def convert(stored: Any, name: Any) -> Any:
        return store(rounded(number(act(load(stored)))))

    return convert


def variant_name(conversion: Conversion) -> str:
    return f"{conversion.source}_{conversion.action.name}_{conversion.target}".replace("torch.", "")


def make_copy_elements(conversion: Conversion) -> Callable[..., None]:
    name = variant_name(conversion)
    _BY_NAME[name] = conversion
    source_type, target_type = _storage(conversion.source), _storage(conversion.target)
    source_size, target_size = conversion.source.itemsize, conversion.target.itemsize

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
        if width < _SHORT_ROW and rows > width:
            width, rows = rows, width
            source_step, source_pitch = source_pitch, source_step
            target_step, target_pitch = target_pitch, target_step
        # When rows share cache lines, finish a tile of all of them before its lines are evicted.
        shared = 0 < source_pitch < source_step or target_pitch < target_step
        tile = _TILE_COLUMNS_OF_FEW_ROWS if rows < _SHORT_ROW else _TILE_COLUMNS
        tile = tile if shared and rows > 1 else width
        step = source_step // source_size if target_step == target_size else -1
        left = 0
        while left < width:
            across = min(tile, width - left)
            for row in range(rows):
                origin = source + row * source_pitch + left * source_step
                line = target + row * target_pitch + left * target_step
                stepped, results = pointer(origin, source_type), pointer(line, target_type)
                # Where a step is a constant, the compiler makes vector loads and shuffles of the loop.
                if step == 1:
                    for column in range(across):
                        results[column] = _convert(stepped[column], name)
                elif step == 2:
                    for column in range(across):
                        results[column] = _convert(stepped[2 * column], name)
                elif step == 3:
                    for column in range(across):
                        results[column] = _convert(stepped[3 * column], name)
                elif step == 4:
                    for column in range(across):
                        results[column] = _convert(stepped[4 * column], name)
                elif step == 0:
                    repeated = _convert(stepped[0], name)
                    for column in range(across):
                        results[column] = repeated
                else:
                    for column in range(across):
                        value = _convert(pointer(origin + column * source_step, source_type)[0], name)
                        pointer(line + column * target_step, target_type)[0] = value
            left += across

    return copy_elements
