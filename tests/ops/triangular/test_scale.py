"""Several threads' worth of data, tensors past 2^31 elements, and CUDA's streams and graphs."""

import pytest
import torch

import kernellab as kl
from tests.ops.triangular.cases import check_copy
from tests.tensors import assert_same, forget_plans, values


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
def test_megabytes(place, dtype):
    flat = values(1 << 21, dtype=dtype, device=place)
    for shape in [(1031, 1021), (1024, 2048), (200_001, 3, 3), (5, 300_001), (1501, 32, 32), (7, 65, 9, 130)]:
        whole = flat[: torch.Size(shape).numel()].view(shape)
        for tensor in (whole, whole.mT, whole[..., 1:], whole[..., ::2], whole.transpose(0, -1)):
            expected = check_copy(True, tensor, 1)
            copy = flat.clone().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
            assert_same(kl.triu_(copy, 1), expected)


def check_by_strips(result, tensor):
    """Against torch on pieces small enough for 32-bit indices."""
    if tensor.ndim == 2:
        for top in range(0, len(tensor), 4096):
            assert torch.equal(result[top : top + 4096], tensor[top : top + 4096].triu(top + 1))
    else:
        for ours, piece in zip(result.chunk(16), tensor.chunk(16), strict=True):
            assert torch.equal(ours, piece.triu(1))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "view", "path", "path_in_place", "bits"),
    [
        ((66_001, 66_003), lambda whole: whole, "vectors", "zero runs", 64),
        ((2**28 + 1, 3, 3), lambda whole: whole, "vectors", "elements", 64),
        ((2**28 + 1, 3, 3), lambda whole: whole.mT, "boxes", "elements", 64),
        ((47_008, 47_024), lambda whole: whole.T, "vector tiles", "zero runs", 64),
        ((47_001, 47_003), lambda whole: whole.T, "tiles", "zero runs", 64),
        ((47_001, 47_003), lambda whole: whole[:, 1:], "words", "zero runs", 64),
        ((46_301, 46_303), lambda whole: whole, "vectors", "zero runs", 32),
        ((46_301, 46_303), lambda whole: whole.T, "tiles", "zero runs", 32),
    ],
)
def test_around_int32_on_a_gpu(shape, view, path, path_in_place, bits):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 3 * torch.Size(shape).numel():
        pytest.skip("needs more free GPU memory")
    tensor = view(torch.empty(shape, dtype=torch.uint8, device="cuda").random_())
    for function, expected in ((kl.triu, path), (kl.triu_, path_in_place)):
        (launch,) = kl.explain(function, tensor, 1).launches
        assert launch.path == expected
        assert f"{bits}-bit" in launch.detail
    result = kl.triu(tensor, 1)
    check_by_strips(result, tensor)
    assert torch.equal(kl.triu_(tensor, 1), result)


@pytest.mark.gpu
def test_32_bit_indices_reach_past_four_gibibytes():
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 16 << 30:
        pytest.skip("needs more free GPU memory")
    whole = torch.rand(36_000, 36_000, device="cuda")
    for tensor in (whole, whole.T, whole[:, 1:]):
        assert "32-bit" in kl.explain(kl.triu, tensor, 1).launches[0].detail
        check_by_strips(kl.triu(tensor, 1), tensor)
    expected = kl.triu(whole, 1)
    assert torch.equal(kl.triu_(whole, 1), expected)


def test_past_int32_on_the_cpu():
    row = values(1, 2**16 + 1, dtype=torch.uint8)
    result = kl.tril(row.expand(2**15 + 1, -1))
    assert result.numel() > 2**31
    for at in (0, 2**14, 2**15):
        assert torch.equal(result[at], row.tril(at)[0])


@pytest.mark.gpu
@pytest.mark.parametrize("direct", [True, False], ids=["direct", "triton's launcher"])
def test_streams_graphs_and_no_waiting(direct, monkeypatch):

    forget_plans(monkeypatch)
    if not direct:
        monkeypatch.setattr("kernellab.runtime.backends.TRIED_TRITONS", ())
    tensor = values(3, 50, 70, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = kl.tril_(kl.triu(tensor.mT, -4), 4)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor.normal_()
        torch.cuda._sleep(500_000_000)
        asleep = torch.cuda.Event()
        asleep.record()
        tensor.normal_()
        result = kl.tril_(kl.triu(tensor.mT, -4), 4)
        assert not asleep.query()
        graph.replay()
        assert_same(result, tensor.mT.triu(-4).tril(4))
        assert_same(replayed, result)
