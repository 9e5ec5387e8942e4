"""The same source text as a kernel of the executor, and as one of Triton."""

import itertools
import linecache

import torch

from kernellab.runtime.executor import language

_numbers = itertools.count()


def defined(source, triton=language.triton):
    """The names that the source defines, as in a notebook's cell."""
    name = f"<cell {next(_numbers)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    names = {"__name__": "cell", "torch": torch, "triton": triton, "tl": triton.language}
    exec(compile(source, name, "exec"), names)
    return names


def kernel_of(body, parameters="out, x, count, BLOCK: tl.constexpr", triton=language.triton, before=""):
    lines = "".join(f"    {line}\n" for line in body.strip("\n").splitlines())
    return defined(f"{before}\n@triton.jit\ndef kernel({parameters}):\n{lines}", triton)["kernel"]
