"""A ladder of attention kernels, with one idea a rung, and the detours that did not help.

Each takes contiguous float16 tensors of one shape, (batch, heads, tokens, dim), and no gradient. The lower
rungs are one small Triton kernel with switches, which runs CPU tensors in the interpreter. The upper ones are
kernellab's own kernels, with their plans changed.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch

from kernellab.ops.attention import plan
from kernellab.ops.attention.gpu.hopper import plan as hopper
from kernellab.ops.attention.gpu.hopper.guards import HOPPER, Facts
from kernellab.ops.attention.gpu.plan import plan_launches
from kernellab.ops.attention.gpu.tile_sizes import Card, card_of
from kernellab.ops.attention.operands import Geometry
from kernellab.ops.attention.problem import NAMES, SDPA, Options
from kernellab.ops.operation import UnsuitedError
from kernellab.runtime.arguments import check_strided
from kernellab.runtime.layout import ALIGNMENT, Layout, dense_strides
from kernellab.runtime.loading import load
from kernellab.runtime.plans import Call

_TILES = (16, 32, 64, 128)


@dataclass(frozen=True)
class Switches:
    queries: int = 64
    """Like `keys`: in a tile."""
    keys: int = 64
    warps: int = 4
    stages: int = 1
    skip_hidden: bool = False
    mask_diagonal: bool = False
    base_2: bool = False
    longest_first: bool = False
    lazy_decay: bool = False


def in_memory(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, is_causal: bool = False
) -> torch.Tensor:
    scores = query * query.size(-1) ** -0.5 @ key.mT
    if is_causal:
        tokens = torch.arange(query.size(-2), device=query.device)
        scores.masked_fill_(tokens > tokens[:, None], -math.inf)
    return scores.softmax(-1) @ value


def fused(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, is_causal: bool = False, **switches: Any
) -> torch.Tensor:
    """One launch of `attend_tile`, with these `Switches`."""
    on, (batch, heads, tokens, dim) = Switches(**switches), _checked_shape(query, key, value)
    if not (on.queries in _TILES and on.keys in _TILES and on.keys <= on.queries and dim in _TILES):
        raise ValueError(
            f"fused(): queries, keys and the head dim must be among {_TILES}, "
            f"with no more keys than queries, but got {on.queries}, {on.keys} and {dim}"
        )
    if tokens % on.queries:
        raise ValueError(f"fused(): the tokens must fill tiles of {on.queries}, but there are {tokens}")
    out, kernels = torch.empty_like(query), load("kernellab.studies.ladder_kernels")
    arguments = (*(tensor.data_ptr() for tensor in (out, query, key, value)), tokens, dim**-0.5)
    with torch.cuda.device_of(query):
        kernels.launch(
            on, dim, bool(is_causal), (tokens // on.queries, batch * heads, 1), arguments, query.device
        )
    return out


def _checked_shape(*tensors: torch.Tensor) -> tuple[int, ...]:
    first = tensors[0]
    for name, tensor in zip(NAMES, tensors, strict=True):
        check_strided("ladder", name, tensor)
        is_plain = tensor.is_contiguous() and not tensor.is_neg() and tensor.data_ptr() % ALIGNMENT == 0
        is_alike = (tensor.shape, tensor.dtype, tensor.device) == (first.shape, torch.float16, first.device)
        is_real = tensor.numel() and (tensor.is_cpu or tensor.is_cuda)
        if not (is_plain and is_alike and is_real and tensor.dim() == 4) or tensor.requires_grad:
            raise NotImplementedError(
                "the ladder takes contiguous, aligned float16 tensors of one shape of four dims, not empty "
                f"and with no gradient, but {name} is {tensor.dtype} of shape {tuple(tensor.shape)} on "
                f"{tensor.device}; kernellab.scaled_dot_product_attention takes any"
            )
    return tuple(first.shape)


Planner = Callable[[Geometry, Card], Any]


def _replanned(
    planner: Planner, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, is_causal: bool = False
) -> torch.Tensor:
    shape, out = _checked_shape(query, key, value), torch.empty_like(query)
    with torch.cuda.device_of(query):
        run = _bound(planner, shape, bool(is_causal), query.device)
        run([query.data_ptr(), key.data_ptr(), value.data_ptr()], out.data_ptr())
    return out


@functools.lru_cache(256)
def _bound(
    planner: Planner, shape: tuple[int, ...], is_causal: bool, device: torch.device
) -> Callable[..., None]:
    layout = Layout(shape, dense_strides(shape), torch.float16, device)
    usual = plan.plan_forward(
        Call((layout,) * 3, (layout,), Options(SDPA, 0.0, is_causal, None, False), "triton")
    )
    assert usual.geometry is not None
    return usual._replace(work=planner(usual.geometry, card_of(device))).bind()


def _on_hopper(
    geometry: Geometry, card: Card, persistent: bool = True, tickets: bool = True, **switches: Any
) -> list[hopper.Launch]:
    """The plan of the warp-specialised kernel, with these fields of its `Build` changed."""
    launches = hopper.plan_for_hopper(geometry, card)
    if not launches:
        raise UnsuitedError(HOPPER.refusal(Facts(geometry, card)))
    launch = hopper.launch_of(replace(launches[0].build, **switches), geometry, card)
    sizes = geometry.sizes
    jobs = sizes.sequences * sizes.heads * -(-sizes.queries // launch.build.outer)
    draws = launch.draws_tickets and persistent and tickets
    return [launch._replace(programs=launch.programs if persistent else jobs, draws_tickets=draws)]


class Rung(NamedTuple):
    function: Callable[..., torch.Tensor]
    below: str | None
    """The rung that it differs from by one idea."""


def _switched(below: str, **changes: Any) -> Rung:
    return Rung(partial(RUNGS[below].function, **changes), below)


def _specialised(below: str, **switches: Any) -> Rung:
    return Rung(partial(_replanned, partial(_on_hopper, **switches)), below)


RUNGS = {"scores in memory": Rung(in_memory, None), "one kernel": Rung(fused, "scores in memory")}
RUNGS["skip hidden tiles"] = _switched("one kernel", skip_hidden=True)
RUNGS["load ahead"] = _switched("skip hidden tiles", stages=3)
RUNGS["mask only the diagonal"] = _switched("load ahead", mask_diagonal=True)
RUNGS["powers of 2"] = _switched("mask only the diagonal", base_2=True)
RUNGS["longest first"] = _switched("powers of 2", longest_first=True)
RUNGS["copy engine"] = Rung(partial(_replanned, plan_launches), "longest first")
RUNGS["a loader warp"] = _specialised("copy engine", persistent=False, overlap=False)
RUNGS["programs that stay"] = _specialised("a loader warp", overlap=False)
RUNGS["overlap the softmax"] = _specialised("programs that stay", overlap=True)

DETOURS = {
    "five stages": _switched("longest first", stages=5),
    "larger tiles alone": _switched("longest first", queries=128, keys=128, warps=8),
    "larger tiles, four warps": _switched("longest first", queries=128, keys=128),
    "skip needless decay": _switched("longest first", lazy_decay=True),
    "jobs dealt in turn": _specialised("overlap the softmax", overlap=True, tickets=False),
}
