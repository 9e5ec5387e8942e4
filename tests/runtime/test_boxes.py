import itertools
import math

from hypothesis import given
from hypothesis import strategies as st

from kernellab.runtime.boxes import Block, cut_into_boxes
from kernellab.runtime.layout import dense_strides


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=6), st.sampled_from([1, 2, 8]), st.data())
def test_boxes_fit_their_block_and_cover_every_dim(shape, itemsize, data):
    order = data.draw(st.permutations(range(len(shape))))
    stored = dense_strides([shape[at] for at in order])
    source = [stored[order.index(at)] for at in range(len(shape))]
    boxes = cut_into_boxes(
        list(zip(shape, source, dense_strides(shape), strict=True)), itemsize, Block(1024, 4, 4)
    )
    assert boxes.volume <= 1024
    assert all(1 <= extent <= dim[0] for extent, dim in zip(boxes.extents, boxes.dims, strict=True))
    assert 1 <= boxes.span / boxes.extents[boxes.looped] <= 4
    assert boxes.programs * boxes.volume * 4 >= math.prod(shape)


def test_a_box_has_long_runs_on_both_sides_however_short_the_dims():
    for height, width in itertools.product((2, 3, 7, 16), repeat=2):
        dims = [(width, height, 1), (height, 1, width), (10**6, height * width, height * width)]
        boxes = cut_into_boxes(dims, 4, Block(1024, 4))
        assert boxes.extents[:2] == (width, height)
        assert boxes.volume > 750
