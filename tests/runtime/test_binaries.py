"""Our own cache of machine code: found again whatever ran before, and mended when damaged."""

import pytest
import torch

from kernellab.runtime.layout import Layout
from tests.ops.triangular.cases import gpu_variants

pytestmark = pytest.mark.triton


@pytest.fixture
def variant(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    layout = Layout((3, 3), (3, 1), torch.float32, torch.device("cuda", 0))
    return gpu_variants(layout, in_place=True)[0]


@pytest.mark.parametrize(
    "damage", [lambda old: old[: len(old) // 2], lambda old: b""], ids=["cut", "emptied"]
)
def test_a_damaged_cache_is_compiled_again_and_mended(variant, tmp_path, monkeypatch, damage):
    from kernellab.runtime.gpu import binaries

    whole = binaries.binary_for(variant, 90)
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        path.write_bytes(damage(path.read_bytes()))
    assert binaries.binary_for(variant, 90) == whole
    assert binaries.compile_for(variant, 90).asm["cubin"] == whole.code
    monkeypatch.delattr(binaries, "compile_for")
    assert binaries.binary_for(variant, 90) == whole


def test_each_card_and_each_setting_is_compiled_for(variant):
    from dataclasses import replace

    from kernellab.runtime.gpu.binaries import binary_for

    kinds = [(variant, 90), (variant, 80), (replace(variant, warps=2), 90)]
    assert len({binary_for(*kind).code for kind in kinds}) == len(kinds)


def test_a_compiled_kernel_has_one_key_whatever_was_hashed_before(monkeypatch):
    import triton

    from kernellab.ops.triangular.gpu import indexing, kernels
    from kernellab.runtime.gpu.variant import source_key

    def key_after(*others):
        for function in (*vars(indexing).values(), *vars(kernels).values()):
            if isinstance(function, triton.JITFunction):
                monkeypatch.setattr(function, "hash", None)
                monkeypatch.setattr(function, "used_global_vals", {})
        return [source_key(kernel) for kernel in (*others, kernels.mask_elements)][-1]

    assert key_after() == key_after(kernels.mask_tiles)
