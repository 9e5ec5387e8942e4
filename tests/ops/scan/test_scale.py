"""Long scans: their error, their bits, and sizes and offsets past 2^31."""

import pytest
import torch

import kernellab as kl
from tests.ops.scan.cases import NAMES, PLACES, check, numbers
from tests.tensors import assert_same

PIECE = 2**24


def need_gpu_memory(size):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < size:
        pytest.skip("needs more free GPU memory")


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_megabytes(name):
    flat = numbers(name, 1 << 22, device="cuda")
    flat = flat**0.01 if name == "cumprod" else flat
    for shape in [(1 << 22,), (2048, 2048), (2047, 2049), (1 << 18, 16), (1 << 20, 3), (7, 65, 9, 130)]:
        whole = flat[: torch.Size(shape).numel()].view(shape)
        for tensor in (whole, whole.transpose(0, -1)):
            for dim in range(len(shape)):
                check(name, tensor, dim, reverse=(dim + len(shape)) % 2 == 0)


@PLACES
@pytest.mark.parametrize("kind", ["uniform", "constant"])
def test_the_error_of_a_float32_sum_of_2_to_the_28_values(place, kind):
    generator = torch.Generator(place).manual_seed(0)
    piece = torch.rand(PIECE, generator=generator, device=place)
    piece = piece if kind == "uniform" else piece.fill_(0.1)
    tensor = kl.cat([piece] * (2**28 // PIECE))
    kl.cumsum(tensor, 0, out=tensor)
    exact = piece.double().cumsum(0)
    # In parts that stay in the cache.
    for at, ours in enumerate(tensor.split(PIECE)):
        for part, sums in zip(ours.split(2**15), exact.split(2**15), strict=True):
            assert (part / (sums + at * exact[-1])).sub_(1).abs_().max() < 1e-6


@PLACES
def test_repeats_give_the_same_bits(place):
    tensor = numbers("cumsum", 2**20 + 1, device=place)
    first = kl.cumsum(tensor, 0)
    for _ in range(10):
        assert_same(kl.cumsum(tensor, 0), first)


def test_few_elements_with_offsets_past_int32(device):
    far = torch.empty(2**31 + 2, dtype=torch.uint8, device=device).as_strided((3, 2), (2**30, 1))
    far.copy_(torch.tensor([[1, 2], [3, 4], [5, 6]]))
    assert kl.cumsum(far, 0).tolist() == [[1, 2], [4, 6], [9, 12]]
    kl.cumsum(far, 1, out=far, reverse=True)
    assert far.tolist() == [[3, 2], [7, 4], [11, 6]]


@pytest.mark.gpu
@pytest.mark.parametrize("reverse", [False, True])
def test_a_sum_of_2_to_the_31_plus_7_elements(reverse):
    size = 2**31 + 7
    need_gpu_memory(10 * size)
    sums = kl.cumsum(torch.ones(size, dtype=torch.bool, device="cuda"), 0, reverse=reverse)
    for start in range(0, size, 8 * PIECE):
        places = torch.arange(start, min(start + 8 * PIECE, size), device="cuda")
        assert torch.equal(sums[start : start + 8 * PIECE], size - places if reverse else places + 1)


@pytest.mark.gpu
def test_an_index_past_int32():
    size = 2**31 + 7
    need_gpu_memory(11 * size)
    tensor = torch.zeros(size, dtype=torch.uint8, device="cuda")
    tensor[5], tensor[-3] = 1, 2
    values, indices = kl.cummax(tensor, 0)
    assert (values[-5:].tolist(), indices[-5:].tolist()) == ([1, 1, 2, 2, 2], [5, 5, *[size - 3] * 3])


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(46_400, 46_400), (2**29 + 1, 4)], ids=str)
@pytest.mark.parametrize("dim", [0, 1])
def test_matrices_past_int32(shape, dim):
    need_gpu_memory(4 * shape[0] * shape[1])
    sums = kl.cumsum(torch.ones(shape, dtype=torch.uint8, device="cuda"), dim, dtype=torch.uint8).movedim(
        dim, 0
    )
    assert bool((sums[0] == 1).all())
    assert bool((sums[1:] - sums[:-1] == 1).all())
