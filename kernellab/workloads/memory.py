"""How much memory a workload needs, known before anything is allocated."""

import math

from kernellab.workloads.drawing import draw
from kernellab.workloads.tensors import dtype_of
from kernellab.workloads.workload import Workload

# The result, the reference's result, and the reference's working memory.
_COPIES = 3
# A tensor's own objects, and the allocator's rounding.
_BYTES_PER_TENSOR = 1024


def estimate_bytes(workload: Workload) -> int:
    """The memory to build, run and check a workload whose result is about as large as its inputs."""
    drawing = draw(workload)
    item_sizes = {view.buffer: dtype_of(view.spec).itemsize for view in drawing.views}
    stored = sum(extent * item_sizes[buffer] for buffer, extent in drawing.extents.items())
    dense = sum(math.prod(view.shape) * item_sizes[view.buffer] for view in drawing.views)
    passes = 2 if workload.backward else 1
    return stored + passes * _COPIES * dense + _BYTES_PER_TENSOR * len(drawing.views)
