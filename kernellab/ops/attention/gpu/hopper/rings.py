"""Ring buffers in shared memory, through which one warp hands tiles to the others.

Each stage has two barriers: the writer waits until it is `emptied`, and the readers until it is `filled`.
Both count their turns from 0. A barrier tells rounds apart by one bit, its phase.
"""

from typing import Any, NamedTuple

from kernellab.runtime.compat.gluon import gl, gluon, load_async, mbarrier


class Ring(NamedTuple):
    buffers: Any
    """One for each piece of the head dim, with the stages as its first dim."""
    filled: Any
    emptied: Any


class Corner(NamedTuple):
    """Where a tile begins in its tensor map."""

    wrap: Any
    sequence: Any
    head: Any
    row: Any


@gluon.jit
def _barriers(STAGES: gl.constexpr, ARRIVALS: gl.constexpr) -> Any:
    barriers = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(barriers.index(stage), ARRIVALS)
    return barriers


@gluon.jit
def room_for(tensor_map: gl.tensor, BOXES: gl.constexpr) -> gl.tensor:
    SHAPE: gl.constexpr = [BOXES, 1, 1, 1, tensor_map.block_shape[3], tensor_map.block_shape[4]]
    return gl.allocate_shared_memory(tensor_map.dtype, SHAPE, tensor_map.layout)


@gluon.jit
def ring_of_tiles(maps: gl.tuple, STAGES: gl.constexpr, READERS: gl.constexpr) -> gl.tuple:
    """For the tiles that these tensor maps load."""
    buffers = [room_for(tensor_map, STAGES) for tensor_map in maps]
    return Ring(buffers, _barriers(STAGES, 1), _barriers(STAGES, READERS))


@gluon.jit
def ring_of_vectors(
    DTYPE: gl.constexpr,
    LENGTH: gl.constexpr,
    COUNT: gl.constexpr,
    STAGES: gl.constexpr,
    READERS: gl.constexpr,
) -> gl.tuple:
    buffers: gl.tuple = ()
    for _ in gl.static_range(COUNT):
        buffers += (
            gl.allocate_shared_memory(DTYPE, [STAGES, LENGTH], gl.SwizzledSharedLayout(1, 1, 1, [0])),
        )
    return Ring(buffers, _barriers(STAGES, 1), _barriers(STAGES, READERS))


@gluon.jit
def _stage(ring: gl.tuple, turn: gl.tensor) -> gl.tensor:
    return (turn.to(gl.uint32) % ring.filled.shape[0]).to(gl.int32)


@gluon.jit
def _phase(ring: gl.tuple, turn: gl.tensor) -> gl.tensor:
    return (turn.to(gl.uint32) // ring.filled.shape[0] % 2).to(gl.int32)


@gluon.jit
def claim(ring: gl.tuple, turn: gl.tensor) -> gl.tensor:
    """In the first round this does not wait: a new barrier counts as having just ended phase 1."""
    stage = _stage(ring, turn)
    mbarrier.wait(ring.emptied.index(stage), _phase(ring, turn) ^ 1)
    return stage


@gluon.constexpr_function
def _stage_bytes(buffers: Any) -> int:
    return sum(2 * buffer.shape[4] * buffer.shape[5] for buffer in buffers.types)


@gluon.jit
def push_tile(ring: gl.tuple, turn: gl.tensor, maps: gl.tuple, corner: gl.tuple) -> None:
    """Start the copy engine (TMA) on a tile. The stage is filled once all its bytes have landed."""
    stage = claim(ring, turn)
    filled, column = ring.filled.index(stage), 0
    mbarrier.expect(filled, _stage_bytes(ring.buffers.type))
    for piece in gl.static_range(len(maps)):
        place = [corner.wrap, corner.sequence, corner.head, corner.row, column]
        load_async(maps[piece], place, filled, ring.buffers[piece].index(stage))
        column += maps[piece].block_shape[4]


@gluon.jit
def push_vectors(ring: gl.tuple, turn: gl.tensor, vectors: gl.tuple) -> None:
    stage = claim(ring, turn)
    for at in gl.static_range(len(vectors)):
        ring.buffers[at].index(stage).store(vectors[at])
    mbarrier.arrive(ring.filled.index(stage))


@gluon.jit
def wait_for(ring: gl.tuple, turn: gl.tensor) -> None:
    mbarrier.wait(ring.filled.index(_stage(ring, turn)), _phase(ring, turn))


@gluon.jit
def take_tile(ring: gl.tuple, turn: gl.tensor) -> gl.tuple:
    """Wait for a tile. It stays in shared memory, as a matrix for each piece."""
    wait_for(ring, turn)
    stage = _stage(ring, turn)
    return [buffer.index(stage).reshape([buffer.shape[4], buffer.shape[5]]) for buffer in ring.buffers]


@gluon.jit
def read_vector(ring: gl.tuple, turn: gl.tensor, AT: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tensor:
    return ring.buffers[AT].index(_stage(ring, turn)).load(LAYOUT)


@gluon.jit
def release(ring: gl.tuple, turn: gl.tensor) -> None:
    mbarrier.arrive(ring.emptied.index(_stage(ring, turn)))
