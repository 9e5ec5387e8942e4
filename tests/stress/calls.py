"""One typical call of each family, at any size, with torch's answer in float64."""

from itertools import pairwise
from typing import Any, NamedTuple

import pytest
import torch

import kernellab as kl

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
# At this many rows, every family spreads its work over the CPU's threads.
THREADED = 512


def _cat(library, left, right, narrow):
    # So many inputs need a table on a GPU.
    return library.cat([left, right.T, *[narrow] * 10], 1)


def _triangles(library, matrix):
    return library.triu(matrix, 3)


def _scans(library, matrix):
    # A GPU cuts so long a line into chunks, which wait for each other in scratch memory.
    return library.cumsum(matrix.flatten(), 0)


def _attention(library, query, key, value):
    edges = [0, 5, len(query) // 2, len(query)]
    if library is kl:
        offsets = torch.tensor(edges, device=query.device)
        return kl.varlen_attention(query, key, value, offsets, offsets, THREADED, THREADED, is_causal=True)
    attend = torch.nn.functional.scaled_dot_product_attention
    parts = [
        [each[start:stop].transpose(0, 1) for each in (query, key, value)] for start, stop in pairwise(edges)
    ]
    return torch.cat([attend(*part, is_causal=True) for part in parts], 1).transpose(0, 1)


FAMILIES = {
    "cat": (_cat, lambda rows: [(rows, 256), (256, rows), (rows, 16)]),
    "triangles": (_triangles, lambda rows: [(rows, 512)]),
    "scans": (_scans, lambda rows: [(rows, 512)]),
    "attention": (_attention, lambda rows: [(rows, 2, 32)] * 3),
}


class Call(NamedTuple):
    function: Any
    inputs: list
    expected: list
    """The result, and then the inputs' gradients if they require any."""

    def run(self):
        return _results(self.function, kl, self.inputs)

    def check(self):
        for ours, theirs in zip(self.run(), self.expected, strict=True):
            error = (ours.detach().cpu() - theirs).abs().max()
            assert error <= 1e-4 * theirs.abs().max(), (self.function.__name__, error)


def make_call(family, device, rows=THREADED, seed=0, backward=True):
    function, shapes = FAMILIES[family]
    generator = torch.Generator().manual_seed(seed)
    inputs = [torch.randn(shape, generator=generator) for shape in shapes(rows)]
    expected = _results(function, torch, [each.double().requires_grad_(backward) for each in inputs])
    inputs = [each.to(device).requires_grad_(backward) for each in inputs]
    return Call(function, inputs, [each.detach() for each in expected])


def _results(function, library, inputs):
    result = function(library, *inputs)
    return [result, *torch.autograd.grad(result.square().sum(), inputs)] if result.requires_grad else [result]
