"""A private name that is gone costs at most the feature that needs it."""

import ast
import pkgutil
from pathlib import Path

import pytest
import torch

import kernellab as kl
from kernellab.runtime import compat
from kernellab.runtime.compat import MissingInternalError, triton_internals
from tests.runtime.processes import run
from tests.stress.calls import FAMILIES, make_call
from tests.stress.children import in_child

COMPAT = Path(compat.__file__).parent
# The libraries need most of these names themselves, so each is hidden from us alone.
HIDING = """
import pkgutil
resolve = pkgutil.resolve_name
def hiding(name):
    if name.startswith({hidden!r}):
        raise AttributeError(name)
    return resolve(name)
pkgutil.resolve_name = hiding
"""


def both_passes_of(families, device="cpu"):
    for family in families:
        make_call(family, device, rows=40).check()
    with kl.patch("cat") as report:
        torch.cat([torch.ones(2, device=device)] * 2)
    with kl.patch(only_faster=True):
        torch.ones(2, device=device).cumsum(0)
    return report.to_kernellab.total()


def refusal_of_a_jagged_call():
    both_passes_of(FAMILIES)
    tokens = torch.nested.nested_tensor([torch.ones(3, 2, 8)], layout=torch.jagged).transpose(1, 2)
    with pytest.raises(MissingInternalError) as caught:
        kl.scaled_dot_product_attention(tokens, tokens, tokens)
    return str(caught.value)


def test_without_any_of_torchs_the_operations_still_work():
    message = in_child(refusal_of_a_jagged_call, prelude=HIDING.format(hidden="torch"))
    assert "Attention on jagged tensors needs torch.nested" in message and "pip install" in message


def test_a_name_that_is_really_deleted():
    prelude = "del torch._C._functorch.is_legacy_batchedtensor, torch._C._dynamo.guards._empty_strided_cpu"
    assert in_child(both_passes_of, ["triangles"], prelude=prelude) == 1


@pytest.mark.parametrize(
    "hidden",
    [
        "numba",
        *(
            pytest.param(f"numba.core.{module}", marks=pytest.mark.slow)
            for module in ("caching", "runtime", "serialize", "codegen", "ccallback")
        ),
    ],
)
def test_without_numbas_only_the_disk_cache_is_lost(hidden):
    assert in_child(both_passes_of, ["triangles"], prelude=HIDING.format(hidden=hidden)) == 1


@pytest.mark.gpu
@pytest.mark.parametrize(("hidden", "patched"), [("triton", 1), ("torch", 0)])
def test_a_launch_on_a_gpu_needs_none(hidden, patched):
    """Unable to tell whether it is being traced, a patch leaves calls to torch."""
    assert in_child(both_passes_of, list(FAMILIES), "cuda", prelude=HIDING.format(hidden=hidden)) == patched


@pytest.mark.triton
@pytest.mark.parametrize("name", [name for names in triton_internals.NAMES.values() for name in names])
def test_each_of_tritons_is_there_or_says_what_to_install(name, monkeypatch):
    assert triton_internals.internal(name)
    monkeypatch.setattr(pkgutil, "resolve_name", lambda name: compat.no_such_name)
    with pytest.raises(MissingInternalError, match=r'needs triton\..*pip install "triton>='):
        triton_internals.internal(name)
    make_call("triangles", "cpu", rows=8).check()


def test_no_private_name_is_used_outside_compat():
    def is_private(node):
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        of_a_library = getattr(root, "id", None) in ("torch", "triton", "numba", "tl")
        return of_a_library and node.attr.startswith("_") and not node.attr.endswith("__")

    found = [
        f"{path.name}: {ast.unparse(node)}"
        for path in COMPAT.parents[1].rglob("*.py")
        if path.parent != COMPAT
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and is_private(node)
    ]
    assert found == []


def test_numbas_switch_for_debugging_is_named():
    code = """
        import torch, kernellab as kl
        try:
            kl.triu(torch.ones(2, 2))
        except Exception as error:
            print(error)
    """
    assert "NUMBA_DISABLE_JIT" in run(code, NUMBA_DISABLE_JIT=1)
