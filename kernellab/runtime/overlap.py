"""Whether writing one tensor can touch an element twice, or touch another tensor."""

import math

import numpy as np
import torch

from kernellab.runtime.layout import Layout

_MOST_ELEMENTS_TO_ENUMERATE = 1 << 22


def may_overlap_itself(layout: Layout) -> bool:
    """Exact, except that a huge tensor whose dims interleave is presumed to overlap."""
    if 0 in layout.shape:
        return False
    dims = layout.moving_dims()
    reach = 0
    for stride, size in dims:
        if stride <= reach:
            break
        reach += stride * (size - 1)
    else:
        return False
    if dims[0][0] == 0 or math.prod(layout.shape) > _MOST_ELEMENTS_TO_ENUMERATE:
        return True
    offsets = np.zeros(1, np.int64)
    for stride, size in dims:
        offsets = np.add.outer(np.arange(size) * stride, offsets).ravel()
    return len(np.unique(offsets)) < len(offsets)


def extent(tensor: torch.Tensor, span: int) -> tuple[int, int]:
    """The addresses of `span` bytes from the tensor's first element, cut off where its storage ends."""
    storage = tensor.untyped_storage()
    start = storage.data_ptr() + int(tensor.storage_offset()) * tensor.element_size()
    return start, min(start + span, storage.data_ptr() + storage.nbytes())
