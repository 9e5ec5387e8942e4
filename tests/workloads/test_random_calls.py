import pytest

from kernellab.ops import OPERATIONS
from kernellab.workloads import build, load, save
from kernellab.workloads.memory import input_bytes
from kernellab.workloads.random_calls import random_workloads


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_rows_depend_on_the_seed_alone_and_span_every_operation_and_size(device, tmp_path):
    rows = random_workloads(200, 7, device)
    assert rows[:20] == random_workloads(20, 7, device)
    assert [row.args for row in rows[:20]] != [row.args for row in random_workloads(20, 8, device)]
    assert {row.op for row in rows} == set(OPERATIONS) and len({row.name for row in rows}) == 200
    sizes = list(map(input_bytes, rows))
    assert min(sizes) < 10**4 and 10**8 < max(sizes) < 2 * 10**9
    save(rows, tmp_path / "rows.json")
    assert load(tmp_path / "rows.json") == rows


def test_the_rows_are_valid_calls():
    rows = [row for row in random_workloads(300, 1) if input_bytes(row) < 250_000]
    assert len(rows) > 30
    for row in rows:
        args, kwargs = build(row)
        assert OPERATIONS[row.op].explain(*args, **kwargs).backend == "cpu"
