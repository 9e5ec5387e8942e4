"""`cat` with autograd, `torch.func`, `torch.compile`, tracers and subclasses."""

import pytest
import torch

import kernellab as kl
from tests.compiling import compile_and_collect
from tests.tensors import assert_same, values


def gradients(cat, tensors, dim):
    leaves = [
        tensor.detach().requires_grad_(tensor.is_floating_point() or tensor.is_complex())
        for tensor in tensors
    ]
    result = cat(leaves, dim)
    weights = values(*result.shape, dtype=result.dtype, device=result.device)
    return torch.autograd.grad(result, [leaf for leaf in leaves if leaf.requires_grad], weights)


@pytest.mark.parametrize("repeats", [1, 4])
def test_gradients_of_mixed_inputs(device, repeats):
    dtypes = [torch.float16, torch.int16, torch.float32, torch.complex64]
    tensors = [values(2, 1 + at, dtype=dtype, device=device) for at, dtype in enumerate(dtypes)]
    tensors = [*tensors, torch.empty(0, device=device)] * repeats
    for ours, theirs in zip(gradients(kl.cat, tensors, -1), gradients(torch.cat, tensors, -1), strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize("dim", [0, -1])
def test_func_transforms(device, dim):
    batch, shared, empty = (values(*shape, device=device) for shape in [(2, 4, 3), (2, 3), (0,)])

    def using(cat):
        return lambda tensor: cat([tensor.sin(), empty, shared], dim)

    for transform in (lambda f: torch.func.vmap(f, 1), lambda f: torch.func.vmap(torch.func.jacrev(f), 1)):
        torch.testing.assert_close(transform(using(kl.cat))(batch), transform(using(torch.cat))(batch))
    torch.testing.assert_close(
        torch.func.jacfwd(using(kl.cat))(shared), torch.func.jacfwd(using(torch.cat))(shared)
    )


def test_opcheck(device):
    last = values(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last).requires_grad_()
    matrix = values(3, 4, device=device).requires_grad_()
    for arguments in [
        ([last, last], 1, None),
        ([matrix, values(4, 3, dtype=torch.float16, device=device).T, matrix.new_empty(0)], -1, None),
        ([matrix.detach()], 0, torch.float16),
    ]:
        results = torch.library.opcheck(torch.ops.kernellab.cat.default, arguments)
        assert set(results.values()) == {"SUCCESS"}


def test_compiles_whole_and_once_for_all_sizes(device):
    def model(cat, left, right):
        return cat([left.sin(), right.T], dim=-1) * 2

    compiled, graphs = compile_and_collect(model)
    for width in (5, 6, 9):
        left, right = values(3, width, device=device).requires_grad_(), values(4, 3, device=device)
        ours, theirs = compiled(kl.cat, left, right), model(torch.cat, left, right)
        assert_same(ours, theirs)
        assert_same(*(torch.autograd.grad(result.sum(), left)[0] for result in (ours, theirs)))
    assert len(graphs) == 1
    assert "kernellab.cat" in graphs[0].code


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_inductor_with_out(place):
    torch.compiler.reset()

    @torch.compile(fullgraph=True)
    def join(left, right, out):
        return kl.cat((left + 1, right), 1, out=out)

    left, right = values(3, 4, device=place), values(3, 2, device=place)
    out = torch.empty(3, 6, dtype=torch.float64, device=place)
    join(left, right, out)
    assert_same(out, torch.cat((left + 1, right), 1).double())


@pytest.mark.parametrize("count", [1, 12])
def test_a_subclass_is_kept(count):
    class Tagged(torch.Tensor):
        pass

    class Weight(torch.nn.Parameter):
        pass

    result = kl.cat([torch.ones(1)] * count + [torch.zeros(1).as_subclass(Tagged)])
    assert type(result) is Tagged
    assert result.tolist() == [1] * count + [0]
    assert kl.cat([torch.ones(1)] * count + [Weight(torch.zeros(1))]).requires_grad


def squares(cat):
    return lambda tensor: cat([tensor, tensor * tensor])


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr")
def test_forward_derivatives_survive_a_tracer():
    point, direction = values(3), torch.ones(3)
    ours, theirs = (torch.func.linearize(squares(cat), point)[1](direction) for cat in (kl.cat, torch.cat))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("transform", [torch.func.jacfwd, torch.func.jacrev, torch.func.vmap])
def test_func_transforms_compile(transform):
    torch.compiler.reset()
    compiled = torch.compile(transform(squares(kl.cat)), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(values(2, 3)), transform(squares(torch.cat))(values(2, 3)))


@pytest.mark.parametrize(("shape", "dim", "error"), [((2, 3), -2, IndexError), ((3,), -1, RuntimeError)])
def test_vmap_never_joins_along_its_batch(shape, dim, error):
    with pytest.raises(error):
        torch.func.vmap(lambda tensor: kl.cat([tensor, tensor], dim))(values(*shape))


@pytest.mark.parametrize("dim", [0, 1])
def test_sizes_that_depend_on_data_compile(dim):
    def kept_rows(cat, matrix):
        kept = matrix[matrix[:, 0] > 0]
        return cat([kept, kept * 2], dim)

    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        ours = torch.compile(kept_rows, fullgraph=True, backend="aot_eager")(kl.cat, values(9, 3))
    assert_same(ours, kept_rows(torch.cat, values(9, 3)))
