"""`triu` and `tril` with autograd, `torch.func`, `torch.compile`, tracers and subclasses."""

from types import SimpleNamespace

import pytest
import torch

import kernellab as kl
from tests.compiling import compile_and_collect, each_tracer
from tests.tensors import assert_same, values

TORCH = SimpleNamespace(triu=torch.triu, tril=torch.tril, triu_=torch.Tensor.triu_, tril_=torch.Tensor.tril_)


def band(library, tensor, diagonal=-1):
    result = library.triu(tensor.sin().mT, diagonal) * 2
    library.tril_(result[1:], 1)
    return result


def test_gradients_through_a_view_changed_in_place(device):
    tensor = values(3, 4, 5, device=device).requires_grad_()
    weights = values(3, 5, 4, device=device)
    assert_same(*(torch.autograd.grad(band(library, tensor), tensor, weights)[0] for library in (kl, TORCH)))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_func_transforms(device):
    batch = values(3, 2, 4, device=device)
    vmap, jacrev, jacfwd = torch.func.vmap, torch.func.jacrev, torch.func.jacfwd
    for transform in (lambda f: vmap(f, 1), lambda f: vmap(jacrev(f), 2), jacfwd):
        torch.testing.assert_close(
            transform(lambda tensor: band(kl, tensor))(batch),
            transform(lambda tensor: band(TORCH, tensor))(batch),
        )
    with pytest.raises(RuntimeError, match="at least 2 dimensions"):
        vmap(kl.triu)(batch[0])


def test_opcheck(device):
    matrices = values(2, 3, 4, device=device).mT
    for operator, arguments in [
        (torch.ops.kernellab.triangle, (matrices.clone().requires_grad_(), 1, True)),
        (torch.ops.kernellab.triangle_, (matrices, 0, False)),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("tracked", [True, False])
def test_compiles_whole_and_once_for_all_sizes_and_diagonals(device, tracked):
    compiled, graphs = compile_and_collect(band)
    for width, diagonal in ((5, -2), (6, 2), (9, -3)):
        tensor = values(4, width, device=device).requires_grad_(tracked)
        ours, theirs = compiled(kl, tensor, diagonal), band(TORCH, tensor, diagonal)
        assert_same(ours, theirs)
        if tracked:
            assert_same(*(torch.autograd.grad(result.sum(), tensor)[0] for result in (ours, theirs)))
    assert len(graphs) == 1
    assert "kernellab.triangle" in graphs[0].code


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_inductor_with_out_and_in_place(place):
    torch.compiler.reset()

    @torch.compile(fullgraph=True)
    def halve(tensor, out):
        kl.tril(tensor, -1, out=out)
        kl.triu_(tensor)

    tensor, out = values(3, 4, device=place), torch.empty(3, 4, device=place)
    below, above = tensor.tril(-1), tensor.triu()
    halve(tensor, out)
    assert_same(out, below)
    assert_same(tensor, above)


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr", "ignore:There is a performance drop")
def test_forward_derivatives_survive_a_tracer():
    def slope(library):
        return torch.func.linearize(lambda tensor: library.triu(tensor * tensor), values(3, 4))[1]

    torch.testing.assert_close(slope(kl)(torch.ones(3, 4)), slope(TORCH)(torch.ones(3, 4)))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("transform", [torch.func.jacfwd, torch.func.jacrev, torch.func.vmap])
def test_func_transforms_compile(transform):
    torch.compiler.reset()
    compiled = torch.compile(transform(lambda tensor: band(kl, tensor)), fullgraph=True, backend="aot_eager")
    batch = values(2, 3, 4)
    torch.testing.assert_close(compiled(batch), transform(lambda tensor: band(TORCH, tensor))(batch))


@each_tracer
def test_an_in_place_call_traced_without_gradients_still_has_them(trace):
    leaf = torch.ones(3, 3, requires_grad=True)
    trace(lambda matrix: kl.triu_(matrix * 1), torch.ones(3, 3))(leaf).sum().backward()
    assert torch.equal(leaf.grad, torch.ones(3, 3).triu())
