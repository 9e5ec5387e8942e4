"""How much memory a workload needs, known before anything is allocated."""

import math

from kernellab.workloads.drawing import draw
from kernellab.workloads.tensors import dtype_of
from kernellab.workloads.workload import Workload, tensor_specs

# The result, the reference's result, and the reference's working memory.
_COPIES = 3
# A tensor's own objects, and the allocator's rounding.
_BYTES_PER_TENSOR = 1024
# The scores, their masked copy and the weights, in float64.
_BYTES_PER_SCORE = 3 * 8


def estimate_bytes(workload: Workload) -> int:
    """The memory to build, run and check a workload whose result is about as large as its inputs."""
    drawing = draw(workload)
    item_sizes = {view.buffer: dtype_of(view.spec).itemsize for view in drawing.views}
    stored = sum(extent * item_sizes[buffer] for buffer, extent in drawing.extents.items())
    dense = sum(math.prod(view.shape) * item_sizes[view.buffer] for view in drawing.views)
    passes = 2 if workload.backward else 1
    return stored + passes * _COPIES * dense + _BYTES_PER_TENSOR * len(drawing.views)


def score_bytes(workload: Workload) -> int:
    """What attention's reference needs on top: all scores of a batch, or of its longest ragged sequence."""
    if not workload.op.endswith("attention") or len(tensor_specs(workload)) < 2:
        return 0
    drawing = draw(workload)
    query, key = (
        [
            max(drawing.batches[named].lengths, default=0) if isinstance(named, str) else size
            for named, size in zip(view.spec.shape, view.shape, strict=True)
        ]
        for view in drawing.views[:2]
    )
    keys = key[:1] if workload.op == "varlen_attention" else key[-2:-1]
    return math.prod([*query[:-1], *keys]) * _BYTES_PER_SCORE * (2 if workload.backward else 1)
