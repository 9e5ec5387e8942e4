import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import kernellab as kl


@pytest.mark.parametrize("function", [lambda x: kl.cat([x, x]), lambda x: kl.triu(x)], ids=["cat", "triu"])
def test_forward_mode_through_a_traced_graph_raises_rather_than_give_zeros(function):
    point = torch.ones(3, 3)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(make_fx(function)(point), (point,), (point,))
