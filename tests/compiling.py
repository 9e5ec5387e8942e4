"""Watching what `torch.compile` makes of a function."""

import torch


def compile_and_collect(function):
    """The function compiled whole, for any sizes, and the list that each of its graphs will join."""
    torch.compiler.reset()
    graphs = []

    def compiler(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return torch.compile(function, fullgraph=True, dynamic=True, backend=compiler), graphs
