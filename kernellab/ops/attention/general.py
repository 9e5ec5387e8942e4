"""A forward pass with no plan, for layouts that may never come again, such as a cache that grows.

Attention's kernels take raw sizes and strides anyway. This goes from a survey straight to their arguments,
and so to the bits that a plan gives. It leaves rare calls, and all wrong ones, to `plan.py`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernellab.ops.attention.cpu.plan import FEW_QUERIES, KEY_TILE, Loop, plan_loop
from kernellab.ops.attention.gpu.decoding.plan import plan_decoding
from kernellab.ops.attention.gpu.hopper.plan import plan_for_hopper
from kernellab.ops.attention.gpu.plan import plan_launches
from kernellab.ops.attention.gpu.tile_sizes import card_of
from kernellab.ops.attention.guards import FUSED_DTYPES, MOST_TOKENS, WIDEST_HEAD
from kernellab.ops.attention.operands import Geometry, Sizes, laid_out_like, terms_of
from kernellab.ops.attention.plan import cpu_launcher, decoding_launcher, gpu_launcher, hopper_launcher
from kernellab.ops.attention.problem import SEPARATE_BOUNDS, SHARED_BOUNDS, VARLEN, Options, Shape, Tensors
from kernellab.runtime.cache import PlanCache
from kernellab.runtime.compat.torch_state import allocator, quick_empty
from kernellab.runtime.layout import Layout
from kernellab.runtime.pages import WORTH_ASKING
from kernellab.runtime.survey import Survey

_NO_STRIDES, _NO_BOUNDS, _NO_OTHERS = (0,) * 4, (0,) * 6, (0,) * 12
_OFFSET_DTYPES = (torch.int32, torch.int64)
_steps: PlanCache[tuple[Loop, Callable[[], torch.Tensor]]] = PlanCache()


def attend_unplanned(tensors: Tensors, options: Options, found: Survey) -> torch.Tensor | None:
    if options.keeps_statistics or options.dropout_p or options.has_gaps:
        return None
    if len(tensors) == 3 and tensors[0].is_cpu and (output := _decode(tensors, options, found)) is not None:
        return output
    if not (usual := _usual_call(tensors, options, found)):
        return None
    (geometry, layout, bounds), addresses, device = usual, found[1], tensors[0].device
    output = quick_empty(device)(layout.shape, layout.strides, geometry.dtype)
    mask = addresses[3] if options.has_mask else 0
    operands = (mask, 0, 0, *addresses[:3], output.data_ptr(), 0, 0, 0, 0, *bounds, 0, 0)
    return output if run_unplanned(geometry, operands, device) else None


def _decode(tensors: Tensors, options: Options, found: Survey) -> torch.Tensor | None:
    """A few queries over a cache, on the CPU. One loop serves until the cache has grown by a tile."""
    query, key, value = found[0]
    (shape, key_strides, dtype), (value_shape, value_strides, value_dtype) = key[:3], value[:3]
    query_shape = query[0]
    if not (len(query_shape) == len(shape) == 4 and shape == value_shape and dtype is value_dtype):
        return None
    (batch, heads, keys, dim), key_strides = four_dims(shape, key_strides, False)
    if query_shape[2] > FEW_QUERIES or not 0 < keys <= MOST_TOKENS:
        return None
    step = query, options, dtype, batch, heads, keys // KEY_TILE, dim
    known = _steps.get(step)
    if known is None:
        if not (usual := _usual_call(tensors, options, found)):
            return None
        geometry, layout, _ = usual
        known = plan_loop(geometry), allocator(layout.shape, layout.strides, dtype, tensors[0].device)
        _steps.put(step, known, len(tensors))
    loop, allocate = known
    output, itemsize = allocate(), dtype.itemsize
    strides = [stride * itemsize for stride in key_strides + four_dims(shape, value_strides, False)[1]]
    cpu_launcher().run(loop, (0, 0, 0, *found[1], output.data_ptr(), *_NO_OTHERS), keys, strides)
    return output


def _usual_call(tensors: Tensors, options: Options, found: Survey) -> tuple[Geometry, Layout, Shape] | None:
    """Also gives the output's layout, and the addresses of the `Bounds`."""
    query, key, value, *others = tensors
    addresses, dtype, tokens_first = found[1], query.dtype, options.name == VARLEN
    shape, key_shape, value_shape, query_strides = query.shape, key.shape, value.shape, query.stride()
    rank = len(shape)
    if not (rank == len(key_shape) == len(value_shape) and (rank == 3 or (rank == 4 and not options.bounds))):
        return None
    (batch, heads, queries, dim), strides = four_dims(shape, query_strides, tokens_first)
    (key_batch, key_heads, keys, key_dim), key_strides = four_dims(key_shape, key.stride(), tokens_first)
    (*value_sizes, value_dim), value_strides = four_dims(value_shape, value.stride(), tokens_first)
    is_usual = (
        dtype in FUSED_DTYPES
        and dtype is key.dtype is value.dtype
        and [key_batch, key_heads, keys] == value_sizes
        and batch == key_batch
        and 0 < dim == key_dim <= WIDEST_HEAD
        and 0 < keys <= MOST_TOKENS
        and 0 < value_dim <= WIDEST_HEAD
        and 0 < 4 * batch * heads * queries * value_dim < WORTH_ASKING
        and (key_heads == heads or (options.enable_gqa and key_heads and heads % key_heads == 0))
    )
    if not is_usual:
        return None

    mask, mask_address, mask_strides, bounds, steps = None, 0, _NO_STRIDES, _NO_BOUNDS, _NO_BOUNDS
    if options.has_mask:
        mask, mask_address, sizes = others[0].dtype, addresses[3], tuple(others[0].shape)
        if len(sizes) > rank or mask not in (torch.bool, torch.float32, dtype):
            return None
        missing = (1,) * (4 - len(sizes))
        sizes, mask_strides = four_dims((*missing, *sizes), missing + others[0].stride(), False)
        if any(
            size not in (1, wanted) for size, wanted in zip(sizes, (batch, heads, queries, keys), strict=True)
        ):
            return None
    elif options.bounds:
        first, last = others[0], others[-1]
        if (
            options.bounds not in (SHARED_BOUNDS, SEPARATE_BOUNDS)
            or first.dim() != 1
            or first.shape != last.shape
        ):
            return None
        batch = first.numel() - 1
        if batch < 1 or first.dtype not in _OFFSET_DTYPES or last.dtype not in _OFFSET_DTYPES:
            return None
        bounds = (addresses[3], 0, addresses[-1], 0, addresses[-1], 0)
        step, key_step = first.stride(0) * first.itemsize // 4, last.stride(0) * last.itemsize // 4
        steps = (step, 0, key_step, 0, key_step, 0)

    layout, output_strides = _output_layout(shape, query_strides, value_dim, tokens_first)
    geometry = Geometry(
        dtype,
        mask,
        mask_strides + _NO_STRIDES + _NO_STRIDES + strides + key_strides + value_strides + output_strides,
        (addresses[0] | addresses[1] | addresses[2]) % 16 == 0,
        mask_address % 16 == 0,
        steps,
        Sizes(queries, keys, keys, dim, value_dim, heads, heads // key_heads, batch),
        bounds is not _NO_BOUNDS,
        queries if options.longest_query is None else min(options.longest_query, queries),
        keys if options.longest_key is None else min(options.longest_key, keys),
        terms_of(options, dim**-0.5 if options.scale is None else options.scale),
        options.tf32,
    )
    return geometry, layout, bounds


def run_unplanned(geometry: Geometry, operands: Sequence[int], device: torch.device) -> bool:
    """Declines a call that takes several launches of `attend`, or a list of its tiles."""
    if device.type == "cpu":
        cpu_launcher().run(plan_loop(geometry), operands)
        return True
    card = card_of(device)
    if decoding := plan_decoding(geometry, card):
        decoding_launcher().launch_once(decoding, operands, device)
        return True
    if on_hopper := plan_for_hopper(geometry, card):
        hopper_launcher().bind(on_hopper, geometry, device)(operands)
        return True
    launches = plan_launches(geometry, card)
    if len(launches) > 1 or launches[0].listing:
        return False
    gpu_launcher().launch_once(launches[0], operands, device)
    return True


def four_dims(shape: Shape, strides: Shape, tokens_first: bool) -> tuple[Shape, Any]:
    """As (batch, heads, tokens, dim). A dim of size 1 takes no step."""
    if len(shape) == 4:
        (batch, heads, tokens, dim), (across, head, token, column) = shape, strides
    elif tokens_first:
        batch, across, (tokens, heads, dim), (token, head, column) = 1, 0, shape, strides
    else:
        batch, across, (heads, tokens, dim), (head, token, column) = 1, 0, shape, strides
    moving = across * (batch > 1), head * (heads > 1), token * (tokens > 1), column * (dim > 1)
    return (batch, heads, tokens, dim), moving


@functools.lru_cache(256)
def _output_layout(shape: Shape, strides: Shape, value_dim: int, tokens_first: bool) -> tuple[Layout, Shape]:
    """A decoder's query stays the same while its cache grows."""
    query = Layout(tuple(shape), strides, torch.float32, torch.device("meta"))
    layout = laid_out_like(query, (*shape[:-1], value_dim))
    return layout, four_dims(layout.shape, layout.strides, tokens_first)[1]
