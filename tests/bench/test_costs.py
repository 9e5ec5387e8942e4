import torch

from kernellab.bench import costs
from kernellab.workloads import build

CPU = torch.device("cpu")


def test_scratch_memory_is_what_a_call_allocates_beside_its_result():
    tensor = torch.ones(1 << 18)
    assert costs.scratch_bytes(tensor.clone, CPU) < 10_000
    assert 0 <= costs.scratch_bytes(lambda: tensor.neg().neg(), CPU) - tensor.nbytes < 10_000
    assert costs.scratch_bytes(lambda: (tensor.numpy().copy(), tensor.neg())[1], CPU) >= tensor.nbytes


def test_every_growing_call_has_about_the_input_asked_for():
    for workload in costs.growing_calls(4, CPU).values():
        first, *others = build(workload).args
        tensors = first if isinstance(first, list) else [first, *others[:2]]
        assert 2 <= sum(tensor.nbytes for tensor in tensors) >> 20 <= 8
