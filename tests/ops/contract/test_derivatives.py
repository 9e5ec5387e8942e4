"""Autograd, `torch.func`, `torch.compile` and tracers. `tests/training` has the set-ups of training code."""

import pytest
import torch

from tests.compiling import compile_and_collect, each_tracer
from tests.ops.contract.examples import Example, each_operation, each_real_device, gradients

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")


@each_operation
def test_gradients_are_the_references(name, device):
    example = Example(name, device)
    ours, exact = (
        gradients(example.ours, example.leaves()),
        gradients(example.reference, example.leaves(torch.float64)),
    )
    torch.testing.assert_close(ours, exact, rtol=1e-4, atol=1e-5, check_dtype=False)


@each_operation
@each_real_device
def test_second_derivatives(name, place):
    example = Example(name, place, torch.float64)
    assert torch.autograd.gradgradcheck(example.ours, example.leaves(), fast_mode=True, nondet_tol=1e-12)


@each_operation
def test_a_cached_plan_does_not_hide_a_gradient(name):
    example = Example(name)
    for _ in range(3):
        assert not example.ours(*example.tensors).requires_grad
    tensors = (*example.tensors[:-1], torch.nn.Parameter(example.tensors[-1]))
    assert example.ours(*tensors).requires_grad
    with torch.no_grad():
        assert not example.ours(*tensors).requires_grad


@each_operation
def test_an_undefined_gradient_stays_undefined(name):
    class Stop(torch.autograd.Function):
        forward = staticmethod(lambda ctx, tensor: tensor.clone())
        backward = staticmethod(lambda ctx, gradient: None)

    example = Example(name)
    leaves = example.leaves()
    Stop.apply(example.ours(*leaves)).sum().backward()
    assert [leaf.grad for leaf in leaves] == [None] * len(leaves)


@each_operation
@each_real_device
def test_every_way_to_a_jacobian(name, place):
    example = Example(name, place)
    first, *rest = example.tensors

    def function(tensor):
        return example.ours(tensor, *rest).flatten()[1::7]

    one_by_one = torch.autograd.functional.jacobian(function, first)
    assert one_by_one.any()
    torch.testing.assert_close(
        torch.autograd.functional.jacobian(function, first, vectorize=True), one_by_one
    )
    torch.testing.assert_close(torch.func.jacrev(function)(first), one_by_one)
    torch.testing.assert_close(torch.func.jacfwd(function)(first), one_by_one)


@each_operation
@each_real_device
def test_vmap(name, place):
    example = Example(name, place)
    first, *rest = example.tensors
    batch = torch.stack([first, first.sin(), -first], 1)
    mapped = torch.func.vmap(lambda tensor: example.ours(tensor, *rest), 1)(batch)
    torch.testing.assert_close(mapped, torch.stack([example.ours(one, *rest) for one in batch.unbind(1)]))


@each_operation
@each_real_device
def test_compiles_whole_with_its_gradients(name, place):
    example = Example(name, place)
    function, arguments = example.operation.function, example.arguments
    compiled, graphs = compile_and_collect(lambda *all: function(*all))

    def through_the_compiler(*leaves):
        result = compiled(*arguments(*[leaf * 1 for leaf in leaves]))
        return result[0] if isinstance(result, tuple) else result

    example.assert_right(
        [through_the_compiler(*example.leaves()), *example.results(*example.tensors)[1:]], *example.tensors
    )
    # Dynamo may start over once, to make a constant of a float.
    del graphs[:-1]
    torch.testing.assert_close(
        *(gradients(one, example.leaves()) for one in (through_the_compiler, example.ours))
    )
    assert len(graphs) == 1
    assert "ops.kernellab." in graphs[0].code


@each_operation
@each_tracer
def test_a_tracer_sees_the_call(name, trace):
    example = Example(name)
    first, *rest = example.tensors
    traced = trace(lambda tensor: example.ours(tensor, *rest), torch.zeros_like(first))
    torch.testing.assert_close(traced(first), example.ours(first, *rest))
