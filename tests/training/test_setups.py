"""Every operation of the table inside the set-ups that training code uses."""

import pytest
import torch
from torch.autograd import functional, grad
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

from kernellab.ops import OPERATIONS
from tests.stress.calls import DEVICES
from tests.training.layers import AllLayers, Layer, assert_agree, gradients, loss_of, scalar

each_operation = pytest.mark.parametrize("name", OPERATIONS)
on_each_device = pytest.mark.parametrize("place", DEVICES)


def is_fused_attention(name):
    return name.endswith("attention")


def reversed_in_memory(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def spread_out(tensor):
    """Every other element of a larger storage, from an odd address on."""
    return torch.stack([torch.zeros_like(tensor), tensor], -1)[..., 1]


def lazily_negated(tensor):
    return torch.complex(tensor, -tensor).conj().imag if tensor.is_floating_point() else tensor


def hooked(unpack):
    def step(layer, x):
        with saved_tensors_hooks(torch.Tensor.detach, unpack):
            loss = loss_of(layer(x))
        loss.backward()

    return step


def offloaded(layer, x):
    with save_on_cpu(pin_memory=True):
        loss = loss_of(layer(x))
    loss.backward()


def checkpointed(reentrant):
    return lambda layer, x: loss_of(checkpoint(layer, x, use_reentrant=reentrant)).backward()


def accumulated(layer, x):
    # All graphs are alive at once, so none may share a buffer with another.
    for loss in [loss_of(layer(x * factor)) for factor in (1, -0.5, 0.75)]:
        loss.backward()


def retained(layer, x):
    result = layer(x)
    loss_of(result).backward(retain_graph=True)
    result.sum().backward(retain_graph=True)  # An expanded gradient.
    result.backward(reversed_in_memory(result.detach()))


SETUPS = {
    "hook, contiguous": hooked(torch.Tensor.contiguous),
    "hook, reversed": hooked(reversed_in_memory),
    "hook, spread out": hooked(spread_out),
    "hook, negative view": hooked(lazily_negated),
    "offloading": offloaded,
    "checkpoint": checkpointed(False),
    "reentrant checkpoint": checkpointed(True),
    "accumulation": accumulated,
    "retain_graph": retained,
}


def check_gradients(name, device, step):
    ours, exact = Layer(name, device), Layer(name, device, exact=True)
    step(exact, scalar(0.9, device))
    for _ in range(2):  # Layouts that come again take other kernels.
        ours.zero_grad()
        step(ours, scalar(0.9, device))
        assert_agree(gradients(ours), gradients(exact))


@on_each_device
@pytest.mark.parametrize("setup", SETUPS)
@each_operation
def test_gradients(name, setup, place):
    check_gradients(name, place, SETUPS[setup])


@pytest.mark.parametrize("backend", [pytest.param("interpreter", marks=pytest.mark.triton)], indirect=True)
@each_operation
def test_the_gpu_kernels_read_the_strides_that_a_hook_returns(name, device):
    check_gradients(name, device, SETUPS["hook, reversed"])


@on_each_device
@each_operation
def test_a_saved_tensor_that_comes_back_with_another_shape_is_never_read(name, place):
    ours, exact = Layer(name, place), Layer(name, place, exact=True)
    inputs, saved = ours.inputs(0.9), []
    with saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor[..., :1]):
        result = ours.example.call(ours.function, *inputs)
    if saved:
        with pytest.raises(RuntimeError, match="saved for the backward pass"):
            loss_of(result).backward()
    else:
        for loss in (loss_of(result), loss_of(exact(0.9))):
            loss.backward()
        assert_agree(gradients(ours), gradients(exact))


@on_each_device
@each_operation
def test_autocast(name, place):
    """Matrix products hand the operation bfloat16, and the backward pass too is called inside the block."""

    def step(layer):
        with torch.autocast(place, torch.bfloat16):
            inputs = [one.float() @ torch.eye(one.shape[-1], device=place) for one in layer.inputs(0.9)]
            assert inputs[0].dtype == torch.bfloat16
            exact = layer.function is layer.example.operation.reference
            result = layer.example.call(layer.function, *[one.double() if exact else one for one in inputs])
            result.backward(torch.arange(result.numel(), device=place).cos().view(result.shape))
        return [result, *gradients(layer)]

    assert_agree(step(Layer(name, place)), step(Layer(name, place, exact=True)), 4e-2)


def penalty(layer, x):
    weights = list(layer.parameters())
    slopes = grad(loss_of(layer(x)), weights, create_graph=True)
    return grad(sum(slope.square().sum() for slope in slopes), weights)


def penalty_through_a_kink(layer, x):
    """The second derivative of `abs` is a tensor of zeros that has no memory."""
    weights = list(layer.parameters())
    slopes = grad(layer(x).abs().sum(), weights, create_graph=True)
    return grad(sum(one.square().sum() for one in slopes) + sum(one.sum() for one in weights), weights)


def hessian(**options):
    def of(layer, x):
        def loss(factors):
            inputs = [one * factors[0] + one.square() * factors[1] for one in layer.inputs(x)]
            return loss_of(layer.example.call(layer.function, *inputs))

        return [functional.hessian(loss, layer.weights[0].new_tensor([0.8, 0.1]), **options)]

    return of


SECOND_ORDER = {
    "penalty": penalty,
    "penalty through a kink": penalty_through_a_kink,
    "hessian": hessian(),
    "vectorised hessian": hessian(vectorize=True),
}


@on_each_device
@pytest.mark.parametrize("setup", SECOND_ORDER)
@each_operation
def test_second_derivatives(name, setup, place):
    derivatives = SECOND_ORDER[setup]
    if is_fused_attention(name):
        with pytest.raises(RuntimeError, match="second derivative"):
            derivatives(Layer(name, place), 0.9)
    else:
        assert_agree(derivatives(Layer(name, place), 0.9), derivatives(Layer(name, place, exact=True), 0.9))


@on_each_device
@pytest.mark.parametrize("compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_torch_compile(compiler, place):
    torch.compiler.reset()
    ours, exact = AllLayers(place), AllLayers(place, exact=True)
    compiled = torch.compile(ours, backend=compiler, fullgraph=True)
    for model in (compiled, exact):
        model(scalar(0.9, place)).backward()
    assert_agree(gradients(ours), gradients(exact))
