"""The sector floor, against a count of addresses one by one."""

import itertools
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernellab.bench import Results
from kernellab.bench.cliffs import describe_cliffs
from kernellab.bench.sectors import sector_bytes
from kernellab.workloads import TensorSpec, Workload
from tests.bench.operations import quick_run
from tests.bench.results import results, row
from tests.strategies import placements


def sectors_of(placed, itemsize, needed=lambda index: True):
    return {
        (placed.offset + sum(at * stride for at, stride in zip(index, placed.strides, strict=True)))
        * itemsize
        // 32
        for index in itertools.product(*map(range, placed.shape))
        if needed(index)
    }


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.data(),
    st.sampled_from(["cat", "cummax", "triu", "tril", "triu_", "tril_"]),
    st.sampled_from([torch.uint8, torch.half, torch.float32, torch.int64, torch.complex128]),
    st.lists(st.integers(0, 11), min_size=2, max_size=3),
    st.integers(-12, 12),
)
def test_the_count_is_that_of_the_addresses(data, op, dtype, shape, diagonal):
    placed, other = (data.draw(placements(shape, may_expand=not op.endswith("_"))) for _ in range(2))
    flat = torch.empty(max(placed.storage, other.storage), dtype=dtype)
    tensor, size, result = placed.over(flat), dtype.itemsize, torch.empty(shape, dtype=dtype)
    written = -(-result.nbytes // 32)

    def is_kept(index):
        return index[-1] - index[-2] >= diagonal if "triu" in op else index[-1] - index[-2] <= diagonal

    if op == "cat":  # Its inputs share a storage, and so may share sectors.
        call = ([tensor, other.over(flat)],), {}, torch.cat([result, result])
        expected = len(sectors_of(placed, size) | sectors_of(other, size)) + -(-2 * result.nbytes // 32)
    elif op == "cummax":
        call = (tensor, 0), {}, (result, torch.empty(shape, dtype=torch.int64))
        expected = len(sectors_of(placed, size)) + written + -(-result.numel() // 4)
    elif op.endswith("_"):
        call = (tensor, diagonal), {}, tensor
        expected = len(sectors_of(placed, size, lambda index: not is_kept(index)))
    else:
        call = (tensor,), {"diagonal": diagonal, "out": result}, result
        expected = len(sectors_of(placed, size, is_kept)) + written
    assert sector_bytes(op, *call) == 32 * expected


@pytest.mark.gpu
def test_a_row_on_a_gpu_counts_the_skipped_elements():
    stepped = Workload.of("cumsum", TensorSpec((1000,), strides=(2,)), dim=0)
    (measured,) = quick_run(stepped, "cuda").rows
    assert (measured.floor_us, measured.sector_floor_us) == (0.8, 1.2)


def test_both_floors_are_stored_and_reported(tmp_path):
    rows = replace(row("stepped", 100), sector_floor_us=75), replace(row("slow", 100), sector_floor_us=50)
    results(*rows).save(tmp_path / "run.json")
    text = describe_cliffs(Results.load(tmp_path / "run.json").rows)
    assert "2 over 1.5 times the floor, 1 over 1.5 times the sector floor" in text
    assert "2.00x sector floor  slow" in text
