"""Small calls on the CPU, which go to the general kernel with no survey and no plan."""

import pytest
import torch

import kernellab as kl
from kernellab.ops.operation import Runner
from tests.ops.scan.cases import check, numbers
from tests.tensors import forget_plans

RULES = pytest.mark.parametrize("name", ["cumsum", "cummax", "logcumsumexp"])


@RULES
def test_they_give_a_plans_bits(name, monkeypatch):
    tensor = numbers(name, 5, 38, 1, 5, 2).transpose(0, 1)
    views = (tensor, tensor.contiguous(), tensor[..., :1], tensor[..., ::2, :])
    calls = [(view, dim, dim % 2 == 1) for view in views for dim in range(-1, 5)]
    with monkeypatch.context() as patch:
        patch.setattr(Runner, "run", None)
        direct = [getattr(kl, name)(view, dim, reverse=reverse) for view, dim, reverse in calls]
    forget_plans(monkeypatch)
    planned = [getattr(kl, name)(view, dim, reverse=reverse) for view, dim, reverse in calls]
    torch.testing.assert_close(direct, planned, rtol=0, atol=0)


@RULES
@pytest.mark.parametrize("shape", [(6, 59, 3), (2, 50, 3, 1, 2, 2), (3, 2500), (2, 3, 700, 3)], ids=str)
def test_rows_of_any_width(name, shape):
    tensor = numbers(name, *shape)
    for view in (tensor, tensor[..., :2], tensor[..., :1].expand(shape), tensor[..., :1, :].expand(shape)):
        for dim in (0, 1):
            check(name, view, dim)


def test_a_gate_that_skips_a_dim_keeps_the_last_dims_apart():
    b = numbers("cumsum", 6, 39, 3)
    for gate in (torch.rand(3), torch.rand(39, 1), torch.rand(6, 1, 1), torch.rand(6, 39, 3)):
        spelled_out = kl.linear_recurrence(gate.expand_as(b).clone(), b, 0, initial=b[0].clone())
        torch.testing.assert_close(kl.linear_recurrence(gate, b, 0, initial=b[0]), spelled_out)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_without_plain_values_are_refused():
    freed = torch.ones(8)[2:]
    freed.untyped_storage().resize_(0)
    quantized = torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8)
    for tensor in (freed, quantized, torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])):
        with pytest.raises((RuntimeError, NotImplementedError), match="cumsum"):
            kl.cumsum(tensor, 0)
