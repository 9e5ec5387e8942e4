import pytest
import torch

from kernellab.studies import pr46859, trace


@pytest.mark.parametrize(
    ("function", "shape", "strided", "path", "inputs"),
    [
        (pr46859.before, (2, 3), False, "batched", [128, 2]),
        (pr46859.after, (2, 3), False, "batched", [128, 2]),
        (pr46859.before, (2, 3), True, "one by one", [1] * 130),
        (pr46859.after, (2, 1, 2, 3), True, "batched, strided", [64, 64, 2]),
        (pr46859.after, (2, 1, 1, 2, 3), False, "one by one", [1] * 130),
    ],
)
def test_path_and_launches(triton_device, function, shape, strided, path, inputs):
    tensors = [torch.randn(shape, device=triton_device)[..., : 2 if strided else 3] for _ in range(130)]
    traced = trace(function, tensors, 1)
    assert traced.path == path
    assert [len(step.inputs) for step in traced.steps] == inputs
    assert torch.equal(traced.result, torch.cat(tensors, 1))


def test_the_grid_is_as_wide_as_the_largest_input(triton_device):
    tensors = [torch.ones(size, device=triton_device) for size in (5, 2 * pr46859.BLOCK + 1)]
    assert repr(trace(pr46859.after, tensors)) == "1 launch: path 'batched', inputs 2, grid (3, 2)"


def test_refuses_what_32_bits_cannot_index(triton_device):
    with pytest.raises(NotImplementedError, match="32 bits"):
        pr46859.after([torch.ones(1, device=triton_device).expand(2**30)] * 2)


@pytest.mark.triton
@pytest.mark.parametrize("capability", [75, 80, 90])
@pytest.mark.parametrize(("itemsize", "rank"), [(1, 1), (2, 2), (8, 4)])
def test_compiles(capability, itemsize, rank):
    from kernellab.runtime.gpu.variant import compile_for
    from kernellab.studies.pr46859_kernels import copy_batch_variant, copy_one_variant

    batched = [copy_batch_variant(itemsize, rank, contiguous, pr46859.BLOCK) for contiguous in (True, False)]
    for variant in (copy_one_variant(itemsize, rank, pr46859.BLOCK), *batched):
        assert "st.global" in compile_for(variant, capability).asm["ptx"]


@pytest.mark.gpu
def test_a_graph_replays_after_other_calls():
    tensors, others = ([torch.randn(8, 4, device="cuda").T for _ in range(3)] for _ in range(2))
    pr46859.after(tensors, 1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = pr46859.after(tensors, 1)
    pr46859.after(others, 1)
    tensors[0].add_(1)
    graph.replay()
    assert torch.equal(result, torch.cat(tensors, 1))
