"""The kernel that needs no plan. Outside the interpreter, the shared checks send it all other inputs too."""

import pytest
import torch

from kernellab.ops.triangular import api
from tests.ops.triangular.cases import COPYING, IN_PLACE
from tests.tensors import assert_same, values, without_plans

VIEWS = {
    "a mask": lambda make: make(23, 29),
    "one row": lambda make: make(1, 9),
    "transposed": lambda make: make(3, 11, 7).mT,
    "five dims, sliced": lambda make: make(3, 4, 3, 6, 9).permute(2, 0, 1, 3, 4)[1:, :, 1:, 1:, ::2],
}


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("name", VIEWS)
def test_small_calls_make_no_plan(name, dtype, device):
    for upper, diagonal in [(True, 0), (False, 0), (True, -3), (False, 40), (True, 40)]:
        view = VIEWS[name](lambda *shape: values(*shape, dtype=dtype, device=device))
        expected = (torch.triu if upper else torch.tril)(view, diagonal)
        with without_plans():
            assert_same(COPYING[upper](view, diagonal), expected)
            assert_same(IN_PLACE[upper](view, diagonal), expected)
            assert len(api.FAMILY._plans) == len(api.IN_PLACE._plans) == 0
