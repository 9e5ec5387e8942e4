"""Many inputs, several threads' worth of data, and results past 2^31 elements."""

import pytest
import torch

import kernellab as kl
from kernellab.ops.copy.cpu import plan as cpu_plan
from kernellab.runtime.layout import Layout
from tests.ops.cat.cases import check_cat, plan_of
from tests.tensors import forget_plans, values

REAL_DEVICES = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@REAL_DEVICES
@pytest.mark.parametrize("dim", [0, 1])
def test_a_hundred_thousand_inputs(place, dim):
    whole = values(200_000, 3, device=place).movedim(0, dim).contiguous()
    pieces = whole.split([1, 3] * 50_000, dim)
    assert len(kl.explain(kl.cat, pieces, dim).launches) == 1
    assert torch.equal(kl.cat(pieces, dim), whole)


@REAL_DEVICES
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.int64], ids=str)
def test_megabytes(place, dtype):
    def make(*shape):
        return values(*shape, dtype=dtype, device=place)

    check_cat([make(1031, 1021), make(1031, 515), make(1031, 1)], 1)
    check_cat([make(1024, 1024), make(1024, 16)], 1)
    check_cat([make(1027, 515).T, make(515, 64), make(33, 515).T], 1)
    check_cat([make(1024, 512).T] * 3, 0)
    check_cat([make(300_001, 1)] * 3, 1)
    check_cat([make(20_001, width) for width in [1, 2, 1] * 11], 1)
    check_cat(
        [make(9, 32, 7, 32, 32).permute(0, 4, 2, 3, 1), make(9, 1, 2, 32, 32).expand(-1, 32, -1, -1, -1)], 2
    )
    check_cat([make(count, 24, 5).mT for count in (9001, 3, 700)])
    check_cat([make(31, 5, 7, 19, 18).permute(4, 2, 0, 3, 1)] * 11, 1)
    check_cat([make(2_000_003), make(1), make(777)])


def random_bytes(height, width, layout):
    shape = {"contiguous": (height, width), "transposed": (width, height), "stepped": (height, 2 * width)}[
        layout
    ]
    stored = torch.empty(shape, dtype=torch.uint8, device="cuda").random_()
    return stored.T if layout == "transposed" else stored[:, :: shape[1] // width]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("path", "height", "widths", "layout"),
    [
        ("vector runs", 2**20 + 1, (2**14, 2**5), "contiguous"),
        ("shifted runs", 1, (2**31 + 7, 1001), "contiguous"),
        ("shifted runs", 2**21 + 1, (1021, 515), "contiguous"),
        ("elements", 2**22 + 1, (301, 303), "stepped"),
        ("columns", 2**31 + 7, (1, 1), "contiguous"),
        ("columns", 2**26 + 1, (1,) * 33, "contiguous"),
        ("vector tiles", 2**16, (2**15 + 16, 64), "transposed"),
        ("tiles", 2**16 + 1, (2**15 + 1, 163), "transposed"),
        ("boxes", 2**24 + 1, (101, 35), "transposed"),
    ],
)
def test_past_int32_on_a_gpu(path, height, widths, layout):
    if torch.cuda.mem_get_info()[0] < (4.2 if layout == "stepped" else 3.2) * height * sum(widths):
        pytest.skip("needs more free GPU memory")
    tensors = [random_bytes(height, width, layout) for width in widths]
    (launch,) = kl.explain(kl.cat, tensors, 1).launches
    assert launch.path == path
    assert "64-bit" in launch.detail
    for piece, tensor in zip(kl.cat(tensors, 1).split(widths, 1), tensors, strict=True):
        assert torch.equal(piece, tensor)
    del tensors, tensor, piece
    torch.cuda.empty_cache()


def test_past_int32_on_the_cpu():
    row = values(1, 2**16 + 1, dtype=torch.uint8)
    result = kl.cat([row.expand(2**15, -1), row + 1])
    assert result.numel() > 2**31
    assert torch.equal(result[:-1].amin(0), row[0])
    assert torch.equal(result[:-1].amax(0), row[0])
    assert torch.equal(result[-1], row[0] + 1)


@pytest.mark.parametrize("offset", [0, 1, 16])
def test_stores_that_go_around_the_cpus_cache(monkeypatch, offset):
    forget_plans(monkeypatch)
    monkeypatch.setattr(cpu_plan, "outgrows_cache", lambda moved: True)
    for tensors in ([values(9, 1031), values(9, 1100)], [values(80, 70).T, values(70, 16)]):
        expected = torch.cat(tensors, 1)
        out = torch.empty(expected.numel() + offset)[offset:].view(expected.shape)
        (loop,) = plan_of([Layout.of(tensor) for tensor in tensors], 1, Layout.of(out)).loops
        assert all(loop.streams(copies) for _, copies in loop.routes)
        assert torch.equal(kl.cat(tensors, 1, out=out), expected)
