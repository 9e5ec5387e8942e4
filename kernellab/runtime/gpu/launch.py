"""Launching a variant at the least cost to the host.

A plan fixes the grid and most arguments; only the leading arguments, which are addresses, change between
calls. `bind` does everything else once. A general kernel has no plan, and takes all anew: see `unbound`.
"""

import bisect
import contextvars
import ctypes
import functools
import itertools
import struct
import threading
from collections.abc import Callable, Iterable, Sequence
from ctypes import byref, c_size_t, c_uint, c_void_p
from typing import Any, NamedTuple

import torch

from kernellab.runtime.any_triton import interpreter, triton, triton_lock
from kernellab.runtime.backends import is_tried_triton
from kernellab.runtime.compat.torch_state import current_stream, quick_empty
from kernellab.runtime.compat.triton_cache import checked_cache
from kernellab.runtime.gpu import driver, limits
from kernellab.runtime.gpu.binaries import binary_for
from kernellab.runtime.gpu.variant import Variant, compile_for
from kernellab.runtime.tuples import leaves, map_leaves

Launch = Callable[..., None]
Grid = tuple[int, int, int]

SCRATCH_POINTERS = 2
STRUCT_CODES = {"i32": "i", "fp32": "f"}
_DYNAMIC_SHARED_MEMORY = 8
_DEFAULT_SHARED_MEMORY = 48 << 10
_PARAMETER_BUFFER, _PARAMETER_BUFFER_SIZE = 1, 2
# A launch attribute: its number, and a union of 64 bytes. Older drivers cannot capture this one in a graph.
_START_EARLY, _START_EARLY_DRIVER = (c_uint * 18)(6, 0, 1), 12_030


def bind(variant: Variant, grid: tuple[int, ...], fixed: Sequence[float], device: torch.device) -> Launch:
    """A function that takes the leading arguments and launches, on the current stream or in the interpreter.

    `fixed` holds the remaining arguments. Tuples are flattened in both. A CUDA device must be the
    current one, here and at each launch.
    """
    grid = (*grid, 1, 1)[:3]
    if device.type == "cpu":
        return functools.partial(_interpret, variant, grid, fixed)
    driver.ensure_context(device.index)
    loaded = load_directly(variant, device.index) if launches_directly() else None
    if loaded is None:
        return _through_triton(variant, grid, fixed, device.index)
    return _through_driver(variant, loaded, grid, fixed, device.index)


@functools.cache
def unbound(variant: Variant, device: torch.device) -> Callable[[Grid, Sequence[float] | bytes], None]:
    """A function that launches, given a grid and all arguments: flattened, or packed as in C."""
    packing = _parameters(variant)[0]
    loaded = None
    if device.type == "cuda" and launches_directly():
        driver.ensure_context(device.index)
        loaded = load_directly(variant, device.index)
    if loaded is None:

        def launch_slowly(grid: Grid, arguments: Sequence[float] | bytes) -> None:
            flat = unpack(variant, arguments) if isinstance(arguments, bytes) else arguments
            bind(variant, grid, flat, device)()

        return launch_slowly

    def fill(parameters: Any, at: int, grid: Grid, arguments: Sequence[float] | bytes) -> None:
        if type(arguments) is bytes:
            packed[:] = arguments
        else:
            packing.pack_into(parameters, at, *arguments)
        config.across, config.down, config.deep = grid

    launch, parameters, config = _open_launch(variant, loaded, device.index, fill)
    packed = memoryview(parameters).cast("B")[: packing.size]
    return launch


def unpack(variant: Variant, arguments: bytes) -> tuple[float, ...]:
    return _parameters(variant)[0].unpack(arguments)


def launches_directly() -> bool:
    """How a kernel takes its parameters is private to Triton. Untried versions use its own launcher."""
    return is_tried_triton()


def _nest(variant: Variant, flat: Iterable[float], count: int | None = None) -> list[Any]:
    """The first `count` arguments, or all, with their tuples restored."""
    values = iter(flat)
    kinds = itertools.islice(variant.kinds.values(), count)
    return [map_leaves(lambda _: next(values), kind) for kind in kinds]


def _interpret(variant: Variant, grid: tuple[int, ...], fixed: Sequence[float], *leading: int) -> None:
    engine, values = interpreter(), _nest(variant, (*leading, *fixed))
    arguments = {
        name: engine.typed(value, kind)
        for (name, kind), value in zip(variant.kinds.items(), values, strict=True)
    }
    engine.interpret(variant.kernel, grid, {**arguments, **variant.constants}, variant)


@functools.cache
def _compiled(variant: Variant, device: int) -> Any:
    compiled = compile_for(variant, limits.capability_of(device))
    needs = compiled.metadata
    limits.check_fits(needs.name, needs.shared, getattr(needs, "tmem_size", 0) or 0, device)
    return compiled


def _through_triton(variant: Variant, grid: tuple[int, ...], fixed: Sequence[float], device: int) -> Launch:
    compiled = _compiled(variant, device)
    # The first use builds the launcher, in the cache.
    with driver.despite_capture(), triton_lock, checked_cache():
        run = compiled[grid]
    leading_count = _parameters(variant)[1] - len(fixed)
    nested = _nest(variant, (*[0] * leading_count, *fixed))
    # Only the arguments that hold a leading value are put together again at each launch.
    ends = itertools.accumulate(len(leaves(kind)) for kind in variant.kinds.values())
    varying = bisect.bisect_left([0, *ends], leading_count)
    rest = (*nested[varying:], *variant.constants.values())

    def launch(*leading: int) -> None:
        arguments = _nest(variant, itertools.chain(leading, fixed), varying)
        run(*arguments, *rest, stream=current_stream(device))

    def launch_with_scratch(*leading: int) -> None:
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}"))
        launch(*leading)

    if compiled.metadata.global_scratch_size:
        # In a copy of the context, so that an allocator of the user's own stays in place.
        return lambda *leading: contextvars.copy_context().run(launch_with_scratch, *leading)
    return launch


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("across", c_uint),
        ("down", c_uint),
        ("deep", c_uint),
        ("block", c_uint * 3),
        ("shared_memory", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class _Loaded(NamedTuple):
    function: c_void_p
    shared_bytes: int
    scratch_bytes: int


@functools.cache
def load_directly(variant: Variant, device: int) -> _Loaded | None:
    """None if the kernel needs Triton's launcher."""
    binary = binary_for(variant, limits.capability_of(device))
    limits.check_fits(binary.name, binary.shared_bytes, binary.tensor_columns, device)
    if not binary.self_contained:
        return None
    cuda = driver.library()
    module, function = c_void_p(), c_void_p()
    with driver.despite_capture():
        limits.check_loaded(cuda.cuModuleLoadData(byref(module), binary.code))
        driver.check(cuda.cuModuleGetFunction(byref(function), module, binary.name.encode()))
        if binary.shared_bytes > _DEFAULT_SHARED_MEMORY:
            driver.check(cuda.cuFuncSetAttribute(function, _DYNAMIC_SHARED_MEMORY, binary.shared_bytes))
    return _Loaded(function, binary.shared_bytes, binary.scratch_bytes)


@functools.cache
def _parameters(variant: Variant) -> tuple[struct.Struct, int]:
    """How the parameters are packed, and how many there are."""
    kinds = leaves(tuple(variant.kinds.values()))
    codes = "".join(STRUCT_CODES.get(kind, "q") for kind in kinds)
    return struct.Struct(codes), len(kinds)


def _through_driver(
    variant: Variant, loaded: _Loaded, grid: tuple[int, ...], fixed: Sequence[float], device: int
) -> Launch:
    packing, count = _parameters(variant)
    pack_leading = struct.Struct(f"{count - len(fixed)}q").pack_into
    launch, parameters, config = _open_launch(variant, loaded, device, pack_leading)
    packing.pack_into(parameters, 0, *[0] * (count - len(fixed)), *fixed)
    config.across, config.down, config.deep = grid
    return launch


def _open_launch(
    variant: Variant, loaded: _Loaded, device: int, fill: Callable[..., None]
) -> tuple[Launch, Any, LaunchConfig]:
    """A launch, with its parameters and configuration. It first calls `fill(parameters, 0, *arguments)`."""
    function, shared_bytes, scratch_bytes = loaded
    size = c_size_t(struct.calcsize(_parameters(variant)[0].format + "q" * SCRATCH_POINTERS))
    parameters = ctypes.create_string_buffer(size.value)
    extra = (c_void_p * 5)(
        _PARAMETER_BUFFER, ctypes.addressof(parameters), _PARAMETER_BUFFER_SIZE, ctypes.addressof(size), None
    )
    extra.keeps_alive = size, parameters  # type: ignore[attr-defined]
    config = LaunchConfig(1, 1, 1, (32 * variant.warps, 1, 1), shared_bytes)
    config_address, extra_address, lock = byref(config), byref(extra), threading.RLock()
    if variant.starts_early and limits.driver_version() >= _START_EARLY_DRIVER:
        config.attributes, config.attribute_count = ctypes.addressof(_START_EARLY), 1
    launch_kernel, empty = driver.library().cuLaunchKernelEx, quick_empty(torch.device("cuda", device))

    def launch(*arguments: Any) -> None:
        # A `with` takes three times as long, and on newer Pythons Ctrl-C can leave it holding the lock.
        try:
            lock.acquire()
            fill(parameters, 0, *arguments)
            if scratch_bytes:
                programs = config.across * config.down * config.deep
                scratch = empty((programs * scratch_bytes,), (1,), torch.uint8)
                struct.pack_into("q", parameters, size.value - 8 * SCRATCH_POINTERS, scratch.data_ptr())
            config.stream = current_stream(device)
            if launch_kernel(config_address, function, None, extra_address):
                driver.ensure_context(device)
                driver.check(launch_kernel(config_address, function, None, extra_address))
        finally:
            try:  # noqa: SIM105  (Ctrl-C could also come inside `suppress`)
                lock.release()
            except RuntimeError:  # It came while waiting for the lock.
                pass

    return launch, parameters, config
