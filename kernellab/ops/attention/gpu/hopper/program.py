"""Warp specialisation: a program is two warp groups that compute, a loader warp and a scheduler warp."""

from typing import Any, NamedTuple

from kernellab.ops.attention.gpu.hopper import plan
from kernellab.ops.attention.gpu.hopper.loader import load
from kernellab.ops.attention.gpu.hopper.results import outboxes
from kernellab.ops.attention.gpu.hopper.rings import ring_of_tiles, ring_of_vectors
from kernellab.ops.attention.gpu.hopper.scheduler import GROUPS, JOB_WORDS, schedule
from kernellab.runtime.compat.gluon import gl, gluon, hopper, tma

# For each thread. The lone warps give up theirs, so that a group can hold its sums and two tiles of scores.
_MANY_REGISTERS, _FEW_REGISTERS = map(gl.constexpr, plan.REGISTERS)


class Shared(NamedTuple):
    """What a program keeps in shared memory. All but the last are rings."""

    jobs: Any
    loader_jobs: Any
    outer: Any
    """One for each operand of that side. The warp groups take its stages in turn."""
    inner: Any
    row_terms: Any
    """Each query's `delta` and `log_sum`, where queries are the inner side."""
    outboxes: Any


@gluon.jit
def run_program(call: gl.tuple, WORK: gl.constexpr, BUILD: gl.constexpr) -> None:
    """Each warp group does `WORK`. Past this point the warps meet only at the barriers of the rings."""
    shared = Shared(
        ring_of_vectors(gl.int32, JOB_WORDS, 1, 2, GROUPS),
        ring_of_vectors(gl.int32, JOB_WORDS, 1, 1, 1),
        [ring_of_tiles(pieces, BUILD.outer_stages * GROUPS, 1) for pieces in call.maps.outer],
        [ring_of_tiles(pieces, BUILD.stages, GROUPS) for pieces in call.maps.inner],
        ring_of_vectors(gl.float32, BUILD.inner, 2, BUILD.stages, GROUPS) if BUILD.by_keys else (),
        outboxes(call.maps.results, BUILD),
    )
    hopper.fence_async_shared()
    gl.warp_specialize(
        [
            (_work, (WORK, shared, call, 0, BUILD)),
            (_work, (WORK, shared, call, 1, BUILD)),
            (load, (shared, call, BUILD)),
            (schedule, (shared, call, BUILD)),
        ],
        [4, 1, 1],
        [_MANY_REGISTERS, _FEW_REGISTERS, _FEW_REGISTERS],
    )


@gluon.jit
def _work(
    WORK: gl.constexpr, shared: gl.tuple, call: gl.tuple, group: gl.tensor, BUILD: gl.constexpr
) -> None:
    WORK(shared, call, group, BUILD)
    tma.store_wait(0)  # Shared memory must outlast the copy engine's reading of it.
