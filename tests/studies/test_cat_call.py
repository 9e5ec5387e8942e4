import pytest
import torch

from kernellab.workloads import TensorSpec as Spec
from kernellab.workloads import Workload, build

CALLS = {
    "dim 0": ([Spec(((1, 5), 7), count=3)], 0),
    "middle dim": ([Spec((6, (1, 3), 300), count=5)], 1),
    "negative dim": ([Spec((3, 2, (1, 9)), "int64", count=2)], -1),
    "transposed": ([Spec((40, 33), "float16", count=2, permute=(1, 0))], 1),
    "mixed layouts": ([Spec((4, 5), "uint8", pad_last=3, offset=1), Spec((4, 2), "uint8", expand=(0,))], 1),
    "every other": ([Spec((1500,), count=2, strides=(2,))], 0),
    "channels last": ([Spec((2, 3, 4, 5), count=2, permute=(0, 2, 3, 1))], 1),
    "five dims": ([Spec((2, 3, 2, 3, 4), count=2, permute=(4, 2, 0, 3, 1))], 2),
    "one element": ([Spec((1, 1, 1), "bool", count=2)], 0),
    "empty inputs": ([Spec((0,)), Spec((3, 0)), Spec((3, 2), permute=(1, 0)), Spec((0,))], 1),
    "empty result": ([Spec((0, 3), count=2)], 1),
}


@pytest.mark.parametrize("name", CALLS)
def test_matches_torch(study, name):
    function, device = study
    specs, dim = CALLS[name]
    (tensors,), _ = build(Workload.of("cat", specs), device)
    assert torch.equal(function(tensors, dim), torch.cat(tensors, dim))


def test_follows_new_tensors_of_the_same_layouts(study):
    function, device = study
    calls = [[torch.randn(4, 3, device=device).T for _ in range(10)] for _ in range(3)]
    results = [function(tensors, 1) for tensors in calls * 2]
    for tensors, result in zip(calls * 2, results, strict=True):
        assert torch.equal(result, torch.cat(tensors, 1))


def test_writes_out_and_nothing_around_it(study):
    function, device = study
    tensors = [torch.ones(3, 2, device=device).T] * 2
    memory = torch.zeros(20, device=device)
    out = memory[4:16].view(2, 6)
    assert function(tensors, 1, out=out) is out
    assert memory.tolist() == [0] * 4 + [1] * 12 + [0] * 4


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda cat, x: cat(x), TypeError, "list or tuple"),
        (lambda cat, x: cat([]), ValueError, "non-empty"),
        (lambda cat, x: cat([x, 3]), TypeError, r"tensors\[1\]"),
        (lambda cat, x: cat([x, x], 2), IndexError, "out of range"),
        (lambda cat, x: cat([x, x], 1.0), TypeError, "dim must be an int"),
        (lambda cat, x: cat([x, x.T]), RuntimeError, "must match"),
        (lambda cat, x: cat([x, x.double()]), NotImplementedError, "float64"),
        (lambda cat, x: cat([x.cdouble()]), NotImplementedError, "16 bytes"),
        (lambda cat, x: cat([x.cfloat().conj()]), NotImplementedError, "conjugate"),
        (lambda cat, x: cat([x.to("meta")]), NotImplementedError, "meta"),
        (lambda cat, x: cat([x.to_sparse()]), NotImplementedError, "sparse"),
        (lambda cat, x: cat([x.requires_grad_()]), NotImplementedError, "gradients"),
        (lambda cat, x: cat([x, x], out=x.clone()), ValueError, r"shape \(4, 3\)"),
        (lambda cat, x: cat([x], out=x), ValueError, "share"),
    ],
)
def test_refuses_bad_input(study, call, error, words):
    function, device = study
    with pytest.raises(error, match=words):
        call(function, torch.ones(2, 3, device=device))
