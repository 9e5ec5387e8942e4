"""Launching a kernel whose first arguments are tensor maps, by which the copy engine (TMA) moves boxes.

Triton's own launcher would do this too, but it needs a C compiler. A map is encoded once, when a plan is
bound. Each launch only writes its address anew.
"""

import ctypes
import itertools
import struct
import threading
from collections.abc import Callable, Sequence
from ctypes import byref, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

import torch

from kernellab.runtime.compat.torch_state import current_stream
from kernellab.runtime.gpu import driver
from kernellab.runtime.gpu.launch import SCRATCH_POINTERS, STRUCT_CODES, LaunchConfig, load_directly
from kernellab.runtime.gpu.variant import Variant
from kernellab.runtime.tuples import leaves

RANK = 5
_MAP_BYTES = 128
_WIDEST_BOX = 64
_ASSUMED_BYTES, _ASSUMING = 128 << 10, 1 << 21
_UINT16, _PROMOTE_128_BYTES = 1, 2
_SWIZZLE_OF_COLUMNS = {16: 1, 32: 2, 64: 3}


class TensorMap(NamedTuple):
    """Of 16-bit elements. Dims are listed from the columns outwards, and whatever is outside reads as 0."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, of all dims but the columns."""
    span: int
    """The bytes from its address on that are known to exist."""
    rows: int
    columns: int
    """With `rows`, the box that the kernel loads."""


def kind_of(dtype: torch.dtype, rows: int, columns: int) -> str:
    """The argument's type in Gluon. Boxes land swizzled, as the tensor cores read them."""
    name, swizzle = "bf16" if dtype == torch.bfloat16 else "fp16", 2 * min(columns, _WIDEST_BOX)
    return f"tensordesc<{name}[1,1,1,{rows},{columns}],NVMMASharedLayout({swizzle}, 16, {RANK})>"


def _encode(place: int, described: TensorMap) -> None:
    columns = min(described.columns, _WIDEST_BOX)
    driver.check(
        driver.library().cuTensorMapEncodeTiled(
            c_void_p(place),
            _UINT16,
            RANK,
            c_void_p(place),  # Any aligned address will do until the first launch.
            (c_uint64 * RANK)(*described.sizes),
            (c_uint64 * (RANK - 1))(*described.strides),
            (c_uint32 * RANK)(columns, described.rows, 1, 1, 1),
            (c_uint32 * RANK)(1, 1, 1, 1, 1),
            0,
            _SWIZZLE_OF_COLUMNS[columns],
            _PROMOTE_128_BYTES,
            0,
        )
    )
    # With this bit the engine may touch the 128 KiB after the address, even for a box that lies elsewhere.
    # Drivers set it by the sizes, or always. CUTLASS and Triton clear it in the same way.
    if described.span < _ASSUMED_BYTES:
        c_uint64.from_address(place + 8).value &= ~_ASSUMING


def bind(
    variant: Variant,
    programs: int,
    warps: int,
    maps: Sequence[TensorMap],
    fixed: Sequence[float],
    device: torch.device,
) -> Callable[..., None]:
    """As `launch.bind`, but the function first takes a sequence with an address for each map.

    `warps` counts those that the kernel adds to the variant's when it specialises them.
    """
    driver.ensure_context(device.index)
    loaded, cuda = load_directly(variant, device.index), driver.library()
    if loaded is None:
        raise NotImplementedError(
            "a kernel that takes tensor maps cannot be instrumented by Triton's profiler"
        )
    # Each other parameter has 8 bytes of its own, after the maps.
    kinds = leaves(tuple(variant.kinds.values()))[len(maps) :]
    leading_count, slots = len(kinds) - len(fixed), len(kinds) + SCRATCH_POINTERS
    memory = ctypes.create_string_buffer((len(maps) + 1) * _MAP_BYTES + 8 * slots)
    start = ctypes.addressof(memory) + -ctypes.addressof(memory) % _MAP_BYTES
    *places, rest = range(start, start + (len(maps) + 1) * _MAP_BYTES, _MAP_BYTES)
    offset, zeros = rest - ctypes.addressof(memory), rest + 8 * len(kinds)
    codes = "".join(f"{STRUCT_CODES[kind]}4x" if kind in STRUCT_CODES else "q" for kind in kinds)
    struct.pack_into(codes, memory, offset, *[0] * leading_count, *fixed)
    for place, described in zip(places, maps, strict=True):
        _encode(place, described)
    # Triton follows each map with its sizes and strides, which no kernel of ours reads.
    pointers = [*itertools.chain(*([place] + [zeros] * 2 * RANK for place in places))]
    parameters = (c_void_p * (len(pointers) + slots))(*pointers, *range(rest, rest + 8 * slots, 8))
    config = LaunchConfig(programs, 1, 1, (32 * warps, 1, 1), loaded.shared_bytes)
    pack_leading, lock = struct.Struct(f"{leading_count}q").pack_into, threading.RLock()
    held: dict[int, int] = {}  # Torch's allocator mostly hands out the same addresses again.

    def launch(addresses: Sequence[int], *leading: int) -> None:
        driver.ensure_context(device.index)
        with lock:
            for place, address in zip(places, addresses, strict=True):
                if held.get(place) != address:
                    held[place] = 0
                    driver.check(cuda.cuTensorMapReplaceAddress(c_void_p(place), c_void_p(address)))
                    held[place] = address
            pack_leading(memory, offset, *leading)
            config.stream = current_stream(device.index)
            driver.check(cuda.cuLaunchKernelEx(byref(config), loaded.function, parameters, None))

    return launch
