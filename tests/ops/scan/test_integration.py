"""The scans with `torch.func`, `torch.compile`, tracers and subclasses."""

import pytest
import torch

import kernellab as kl
from tests.compiling import compile_and_collect
from tests.ops.scan.cases import PLACES, numbers

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")


def all_five(library, tensor):
    highest, lowest = library.cummax(tensor, -1), library.cummin(tensor, 0)
    spread = highest.values - lowest.values + highest.indices
    return library.logcumsumexp(library.cumsum(spread, 0) / 10, -1) * library.cumprod(tensor, -1)


@PLACES
def test_func_transforms(place):
    batch = numbers("cumprod", 3, 2, 4, dtype=torch.float64, device=place)
    vmap, jacrev, jacfwd = torch.func.vmap, torch.func.jacrev, torch.func.jacfwd
    for transform in (
        lambda f: vmap(f, 1),
        lambda f: vmap(jacrev(f), 2),
        jacfwd,
        lambda f: vmap(vmap(vmap(f))),
    ):
        torch.testing.assert_close(
            transform(lambda tensor: all_five(kl, tensor))(batch),
            transform(lambda tensor: all_five(torch, tensor))(batch),
        )


@PLACES
def test_opcheck(place):
    tensor = numbers("cumprod", 3, 4, device=place).mT.requires_grad_()
    gate = tensor.detach()[0].cos().requires_grad_()
    for operator, arguments in [
        (torch.ops.kernellab.scan, (tensor, None, "cumprod", 0, torch.float64, True)),
        (torch.ops.kernellab.scan, (tensor, tensor > 1, "cumsum", 1, None, False, True)),
        (torch.ops.kernellab.recurrence, (tensor, gate, None, "linear_recurrence", 1, None, False)),
        (torch.ops.kernellab.scan_with_indices, (tensor, None, "cummax", -1, None, False)),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


@PLACES
def test_compiles_whole_and_once_for_all_sizes(place):
    compiled, graphs = compile_and_collect(all_five)
    for width in (5, 6, 9):
        tensor = numbers("cumprod", 4, width, device=place).requires_grad_()
        ours, theirs = compiled(kl, tensor), all_five(torch, tensor)
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(*(torch.autograd.grad(result.sum(), tensor) for result in (ours, theirs)))
    assert len(graphs) == 1
    assert "kernellab.scan" in graphs[0].code


@PLACES
def test_compiles_with_out(place):
    def into(tensor, total, pair):
        kl.cumsum(tensor, 0, out=total, reverse=True)
        kl.cummin(tensor, 0, out=pair)

    tensor = torch.tensor([2.0, 1, 3], device=place)
    total, pair = tensor * 0, (tensor * 0, tensor.long())
    compile_and_collect(into)[0](tensor, total, pair)
    assert [out.tolist() for out in (total, *pair)] == [[6, 4, 3], [2, 1, 1], [0, 1, 1]]


@PLACES
@pytest.mark.parametrize("name", ["cumsum", "cumprod", "logcumsumexp"])
def test_autocast_gives_torchs_dtype(place, name):
    tensor = torch.ones(3, dtype=torch.bfloat16, device=place)
    with torch.autocast(place, torch.bfloat16):
        assert getattr(kl, name)(tensor, 0).dtype == getattr(torch, name)(tensor, 0).dtype
