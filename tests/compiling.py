"""Watching what `torch.compile` and the tracers make of a function, and what Triton makes of a kernel."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from kernellab.runtime.gpu.limits import SHARED_BYTES, TENSOR_COLUMNS

_JIT_MARKS = [
    pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no torch.jit.trace"),
    pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:Converting a tensor"),
]
each_tracer = pytest.mark.parametrize(
    "trace",
    [
        pytest.param(lambda function, x: make_fx(function)(x), id="make_fx"),
        pytest.param(lambda function, x: make_fx(function, pre_dispatch=True)(x), id="before dispatch"),
        pytest.param(lambda function, x: torch.jit.trace(function, x), id="jit", marks=_JIT_MARKS),
    ],
)


def compile_and_collect(function):
    """The function compiled whole, for any sizes, and the list that each of its graphs will join."""
    torch.compiler.reset()
    graphs = []

    def compiler(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return torch.compile(function, fullgraph=True, dynamic=True, backend=compiler), graphs


def each_card(*quick):
    """Every compute capability that we admit. All but the quick ones stand under --slow."""
    cards = [pytest.param(one, marks=[pytest.mark.slow] * (one not in quick)) for one in SHARED_BYTES]
    return pytest.mark.parametrize("capability", cards)


def compiled_to_fit(variant, capability):
    from kernellab.runtime.gpu.variant import compile_for

    kernel = compile_for(variant, capability)
    assert f"sm_{capability}" in kernel.asm["ptx"]
    assert kernel.metadata.shared <= SHARED_BYTES[capability]
    assert (getattr(kernel.metadata, "tmem_size", 0) or 0) <= TENSOR_COLUMNS
    return kernel
