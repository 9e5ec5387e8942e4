"""How much memory a workload needs, known before anything is allocated."""

import math

import torch

from kernellab.workloads.drawing import Drawing, draw
from kernellab.workloads.tensors import dtype_of
from kernellab.workloads.workload import Workload

COMPARED_AT_ONCE = 2**22
"""The elements that a comparison with the reference widens to float64 at a time."""

# These move elements, and so are checked in their own dtype. All others are checked in float64 or int64.
_COPYING = ("cat", "triu", "tril", "triu_", "tril_")
_WITH_INDICES = ("cummax", "cummin")
# How many times the forward pass's memory both passes take, where that is not 3.
_BACKWARD_PASSES = {"cumprod": 4, "logcumsumexp": 5}
# Both sides in float64, and the steps of `torch.isclose`.
_WIDE_COPIES_IN_A_COMPARISON = 5
# A tensor's own objects, and the allocator's rounding.
_BYTES_PER_TENSOR = 1024
# The scores, their masked copy and the weights, in float64.
_BYTES_PER_SCORE = 3 * 8


def input_bytes(workload: Workload) -> int:
    """The memory that the arguments alone take."""
    return _stored(draw(workload))


def estimate_bytes(workload: Workload) -> int:
    """The most memory that building, running and checking a workload takes at one time."""
    drawing = draw(workload)
    asked = [value for value in workload.kwargs.values() if isinstance(value, torch.dtype)]
    dtypes = {*asked, *(dtype_of(view.spec) for view in drawing.views)}
    sizes = [math.prod(view.shape) for view in drawing.views]
    wide = 16 if any(dtype.is_complex for dtype in dtypes) else 8
    # Promotion can give a dtype that is wider than every input's: int8 and uint8 give int16.
    item = max((dtype.itemsize for dtype in dtypes), default=0) * min(len(dtypes), 2)
    if workload.op in _COPYING:
        # The reference's result, a contender's, and a temporary.
        working = 3 * min(item, wide) * sum(sizes)
        if workload.op != "cat" and drawing.views:
            working += 2 * 8 * sum(drawing.views[0].shape[-2:])  # The numbers of the rows and the columns.
    else:
        # The widened input and its result, each also flipped, and what is kept of them.
        exact = not any(dtype.is_floating_point or dtype.is_complex for dtype in dtypes)
        copies = 3 if workload.kwargs.get("reverse") else 2
        indices = 8 * (copies + 1) * (workload.op in _WITH_INDICES)
        elements = max(sizes, default=0) * len(sizes)  # Arguments may be broadcast against the largest.
        working = (copies * wide + (wide if exact else min(item, wide)) + indices) * elements
    comparison = _WIDE_COPIES_IN_A_COMPARISON * wide * min(sum(sizes), COMPARED_AT_ONCE)
    passes = _BACKWARD_PASSES.get(workload.op, 3) if workload.backward else 1
    return _stored(drawing) + passes * working + comparison + _score_bytes(workload, drawing)


def _stored(drawing: Drawing) -> int:
    item_sizes = {view.buffer: dtype_of(view.spec).itemsize for view in drawing.views}
    buffers = sum(extent * item_sizes[buffer] for buffer, extent in drawing.extents.items())
    return buffers + _BYTES_PER_TENSOR * len(drawing.views)


def _score_bytes(workload: Workload, drawing: Drawing) -> int:
    """What attention needs on top: all scores of a batch, which torch pads to its longest sequence."""
    if not workload.op.endswith("attention") or len(drawing.views) < 2:
        return 0
    query, key = (
        [
            max(drawing.batches[named].lengths, default=0) if isinstance(named, str) else size
            for named, size in zip(view.spec.shape, view.shape, strict=True)
        ]
        for view in drawing.views[:2]
    )
    keys = key[:1] if workload.op == "varlen_attention" else key[-2:-1]
    sequences = max((len(batch.lengths) for batch in drawing.batches.values()), default=1)
    return math.prod([sequences, *query[:-1], *keys]) * _BYTES_PER_SCORE * (2 if workload.backward else 1)
