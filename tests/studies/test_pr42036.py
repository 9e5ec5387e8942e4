import pytest
import torch

from kernellab.studies import pr42036, trace

pytestmark = pytest.mark.triton

both = pytest.mark.parametrize("function", [pr42036.before, pr42036.after], ids=["before", "after"])


def small_integers(count, device, dtype=torch.float32):
    """Their sums are exact in any order."""
    return (torch.arange(count, device=device) % 7 - 3).to(dtype)


@both
def test_any_vector(triton_device, function):
    x = small_integers(74, triton_device) + 1
    for view, dim in ((x[1:], 0), (x[::2], -1), (x[:16].view(1, 16, 1), 1), (x[5], 0), (x[:1].expand(9), 0)):
        traced = trace(function, view, dim, tile=16)
        assert torch.equal(traced.result, view.cumsum(dim))
        assert [step.grid for step in traced.steps] == [(-(-view.numel() // 16),)]
    assert trace(function, x[:0], 0).path == "nothing"


@pytest.mark.parametrize("dtype", pr42036.DTYPES, ids=str)
def test_chunks_carry_the_sum_and_the_source_is_restored(triton_device, dtype):
    x = small_integers(45, triton_device, dtype) + 2
    original = x.clone()
    traced = trace(pr42036.after, x, 0, chunk=20, tile=16)
    assert torch.equal(traced.result, original.cumsum(0)) and torch.equal(x, original)
    assert [step.path for step in traced.steps] == ["scan_tiles", *["overwrite", "scan_tiles", "restore"] * 2]


def test_a_chunk_has_two_to_the_thirty_elements():
    for count, launches in ((2**30, 1), (2**30 + 1, 4)):
        assert trace(pr42036.after, torch.empty(count, device="meta"), 0).launches == launches


def test_a_failure_leaves_one_element_overwritten(triton_device):
    def fail(start):
        if start == 8:
            raise MemoryError

    x = torch.ones(12, device=triton_device)
    with pytest.raises(MemoryError):
        pr42036.after(x, 0, chunk=4, tile=16, meanwhile=fail)
    assert x.tolist() == [1] * 8 + [9, 1, 1, 1]


@pytest.mark.parametrize("nearest", [None, 0, 171, 172, 299])
def test_looking_back_stops_at_the_nearest_prefix(triton_device, nearest):
    """The board is as if 300 tiles had started: in the interpreter, a neighbour would always be done."""
    from kernellab.studies.pr42036_kernels import launch

    def word(kind, value):
        return (kind << 32) + torch.tensor(value).view(torch.int32).item()

    board = torch.tensor([300, *[word(1, 1.0)] * 300, 0], device=triton_device)
    if nearest is not None:
        board[1 : 1 + nearest], board[1 + nearest] = 0, word(2, 1000.0)
    source = torch.zeros(301 * 16, device=triton_device)
    result = torch.empty_like(source)
    launch("scan_tiles", 1, (result, source, board), (0, len(source)), 16)
    expected = 300.0 if nearest is None else 1299.0 - nearest
    assert result[-1] == expected and board[-1] == word(2, expected)


@both
def test_what_the_study_does_not_take_is_refused(function):
    x = torch.ones(4)
    for tensor in (x.view(2, 2), x.double(), x.clone().requires_grad_()):
        with pytest.raises(NotImplementedError, match=r"kernellab\.cumsum takes"):
            function(tensor, 0)
    with pytest.raises(IndexError, match="out of range"):
        function(x, 1)
    with pytest.raises(ValueError, match="power of two"):
        function(x, 0, tile=12)
    with pytest.raises(ValueError, match="chunk must be 1 or more"):
        pr42036.after(x, 0, chunk=0)


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_the_kernels_compile(capability):
    from kernellab.runtime.gpu.variant import compile_for
    from kernellab.studies.pr42036_kernels import variant

    for kernel in ("scan_tiles", "overwrite", "restore"):
        assert f"sm_{capability}" in compile_for(variant(kernel, torch.bfloat16, 256), capability).asm["ptx"]


@pytest.mark.gpu
@both
@pytest.mark.parametrize(("count", "tile"), [(2**20 + 3, 16), (2**24 + 3, pr42036.TILE)])
def test_many_tiles_at_once(function, count, tile):
    x = torch.randint(-2, 4, (count,), device="cuda")
    for _ in range(20):
        assert torch.equal(function(x.float(), 0, tile=tile), x.cumsum(0).float())


@pytest.mark.gpu
def test_only_before_makes_the_host_wait():
    x = torch.ones(100, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        pr42036.after(x, 0, chunk=40, tile=16)
        with pytest.raises(RuntimeError, match="synchroniz"):
            pr42036.before(x, 0, tile=16)
    finally:
        torch.cuda.set_sync_debug_mode("default")
