from dataclasses import replace

import pytest
import torch

from kernellab.workloads import TensorSpec, Workload, build, estimate_bytes, load
from kernellab.workloads.fields import DTYPES
from tests.workloads.test_files import VERSION_1

SAMPLES = {workload.name: workload for workload in load(VERSION_1)}

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def one(spec, device, op="triu"):
    return build(Workload.of(op, spec), device).args[0]


def test_compact_forms(device):
    (tensors,), kwargs = build(SAMPLES["compact"], device)
    assert kwargs == {"dim": 0}
    assert [(tuple(tensor.shape), tensor.stride(), tensor.dtype) for tensor in tensors] == [
        ((2, 4), (1, 2), torch.float32),
        ((1, 4), (1, 1), torch.float32),
        ((5, 4), (1, 5), torch.float32),
        ((2, 4), (7, 1), torch.float16),
        ((5, 4), (0, 1), torch.int8),
    ]
    assert {tensor.device.type for tensor in tensors} == {device}


def test_exact_strides_and_lazy_views(device):
    ((conjugate, negative), dim), kwargs = build(SAMPLES["exact"], device)
    assert (conjugate.stride(), conjugate.storage_offset(), conjugate.is_conj()) == ((1, 7), 5, True)
    assert negative.is_neg()
    assert (dim, kwargs["out"].stride()) == (1, (7, 1))


def test_keyword_arguments_are_what_torch_takes(device):
    args, kwargs = build(SAMPLES["dtype-argument"], device)
    assert torch.cumprod(*args, **kwargs).dtype == torch.float64
    args, kwargs = build(SAMPLES["two-outputs"], device)
    assert torch.cummax(*args, **kwargs).indices is kwargs["out"][1]


def test_dense_attention(device):
    args, kwargs = build(SAMPLES["masked-gqa"], device)
    assert kwargs["attn_mask"].unique().tolist() == [-torch.inf, 0]
    assert [tensor.requires_grad for tensor in args] == [True, False, False]
    assert torch.nn.functional.scaled_dot_product_attention(*args, **kwargs).shape == (2, 4, 5, 8)


def test_jagged_tensors_share_their_offsets_and_keep_their_gaps(device):
    query, key, _ = build(SAMPLES["jagged-gaps"], device).args
    assert query.shape == key.shape
    assert (query.offsets().tolist(), query.lengths().tolist()) == ([0, 3, 3, 8], [2, 0, 3])
    assert [tuple(part.shape) for part in query.unbind()] == [(2, 2, 8), (2, 0, 8), (2, 3, 8)]
    assert query.values().stride() == (8, 16, 1)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_packed_projection_is_three_views_of_one_buffer(device):
    parts = [tensor.unbind()[1] for tensor in build(SAMPLES["strided-packed-projection"], device).args]
    assert [part.storage_offset() for part in parts] == [96, 112, 128]
    assert {(tuple(part.shape), part.stride()) for part in parts} == {((2, 3, 8), (8, 48, 1))}
    assert len({part.untyped_storage().data_ptr() for part in parts}) == 1


def test_packed_sequences(device):
    query, key, _, query_offsets, key_offsets, *longest = build(SAMPLES["packed"], device).args
    assert (query_offsets.tolist(), query_offsets.dtype) == ([0, 12, 15, 17], torch.int32)
    assert (len(query), len(key)) == (17, key_offsets[-1])
    assert longest == [12, key_offsets.diff().max()]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_default_values_vary_and_are_finite(device, dtype):
    tensor = one(TensorSpec((1000,), dtype), device)
    assert tensor.dtype == DTYPES[dtype]
    values = tensor.cpu().to(torch.complex128)
    assert values.isfinite().all()
    assert values.count_nonzero() > 400
    assert values.std() > 0.4


def test_a_long_product_neither_vanishes_nor_overflows(device):
    assert 1e-3 < one(TensorSpec((100_000,)), device, "cumprod").double().prod() < 1e3


def test_values_are_drawn_to_the_end_of_a_long_buffer(device, monkeypatch):
    monkeypatch.setattr("kernellab.workloads.values._CHUNK", 64)
    tensor = one(TensorSpec((1000,), "int16", values=("uniform", 5, 9)), device)
    assert tensor.unique().tolist() == [5, 6, 7, 8, 9]


def test_values_follow_the_workloads_seed_alone(device):
    workload = Workload.of("triu", TensorSpec((4, 4)))
    state = torch.get_rng_state()
    first, again, other = (build(replace(workload, seed=seed), device).args[0] for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_empty_and_zero_dim_tensors(device, shape):
    tensor = one(TensorSpec(shape), device)
    assert (tensor.shape, tensor.stride()) == (shape, torch.empty(shape).stride())


def test_the_estimate_counts_the_storage_between_the_elements(device):
    spec = TensorSpec((3, 2), "uint8", strides=(2**16, 1))
    stored = one(spec, device).untyped_storage().nbytes()
    assert stored <= estimate_bytes(Workload.of("triu", spec)) < 2 * stored
