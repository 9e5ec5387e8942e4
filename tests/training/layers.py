"""Each operation of the table as a layer with weights, on our kernels or on its definition in float64."""

import torch
from torch import nn

from kernellab.lab.gradient_check import Example
from kernellab.ops import OPERATIONS


class Layer(nn.Module):
    """Each tensor of the operation's example becomes `weight * x`, with its first two dims swapped."""

    def __init__(self, name, device, exact=False):
        super().__init__()
        operation = OPERATIONS[name]
        self.example = Example(operation, operation.example(torch.device(device)))
        self.function = operation.reference if exact else operation.function
        generator = torch.Generator().manual_seed(0)
        drawn = [torch.rand(one.shape, generator=generator) * 3 - 1.5 for one in self.example.tensors()]
        self.weights = nn.ParameterList(one.to(device, torch.float64 if exact else None) for one in drawn)

    def inputs(self, x):
        return [swapped(weight * x) for weight in self.weights]

    def forward(self, x):
        return self.example.call(self.function, *self.inputs(x))


class AllLayers(nn.ModuleList):
    def __init__(self, device, exact=False):
        super().__init__(Layer(name, device, exact) for name in OPERATIONS)

    def forward(self, x):
        return sum(loss_of(layer(x)) for layer in self)


def swapped(tensor):
    return tensor.transpose(0, 1).contiguous().transpose(0, 1) if tensor.dim() > 1 else tensor


def loss_of(result):
    """Every element gets a gradient of its own, which depends on the result."""
    weights = torch.arange(result.numel(), device=result.device).cos().view(result.shape)
    return (result * weights + result.sin()).sum()


def scalar(value, device):
    """A layer's input. Checkpointing needs one that requires a gradient."""
    return torch.tensor(value, device=device, requires_grad=True)


def gradients(model):
    return [weight.grad for weight in model.parameters()]


def assert_agree(ours, right, tolerance=1e-4):
    """Within a share of each tensor's largest value."""
    assert any(one.abs().max() > 0 for one in right)
    for place, (one, wanted) in enumerate(zip(ours, right, strict=True)):
        error = (one.double() - wanted.double()).abs().max()
        assert error <= tolerance * wanted.abs().max().clamp(min=0.1), (place, error)
