import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from kernellab.workloads import TensorSpec, Workload, load, save
from kernellab.workloads.drawing import draw
from kernellab.workloads.tensors import dtype_of

# Frozen: every later release must read this file, and draw the same sizes from it.
VERSION_1 = Path(__file__).with_name("version1.json")


def test_saving_and_loading_keeps_every_field(tmp_path):
    workloads = load(VERSION_1) + load()
    save(workloads, tmp_path / "w.json")
    assert load(tmp_path / "w.json") == workloads
    assert len((tmp_path / "w.json").read_text().splitlines()) == len(workloads) + 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "w.json").write_text(VERSION_1.read_text(), encoding=encoding, newline="\r\n")
    assert load(tmp_path / "w.json") == load(VERSION_1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (VERSION_1.read_bytes()[:500], "damaged"),
        (b"\x89PNG\r\n", "damaged"),
        (b"[" * 200_000, "damaged"),
        (b"[]", "format: expected 'kernellab-workloads'"),
        (b'{"format": "kernellab-results", "version": 1}', "got 'kernellab-results'"),
        (b'{"format": "kernellab-workloads", "version": 2}', "version 2 is newer"),
        (b'{"format": "kernellab-workloads", "version": 1}', "the field 'workloads' is missing"),
        (b'{"format": "kernellab-workloads", "version": 1, "rows": []}', "unknown field 'rows'"),
        (b'{"format": "kernellab-workloads", "version": 1, "version": 1}', "given twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, message):
    (tmp_path / "w.json").write_bytes(content)
    with pytest.raises(ValueError, match=f"w.json: .*{message}"):
        load(tmp_path / "w.json")


def tensor(**fields):
    return {"args": [{"shape": [2, 3]} | fields]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grop": "a"}, "unknown field 'grop': did you mean 'group'?"),
        ({"devices": ["tpu"]}, "devices: expected one of cuda, cpu"),
        ({"args": 3}, "args: expected a list"),
        ({"args": [[[1]]]}, "args[0][0]: expected a finite number, text"),
        ({"args": [{"dtype": "int8"}]}, "args[0]: the field 'shape' is missing"),
        ({"args": [[{"shape": [1], "count": 10**12}]]}, "args[0][0]: count: expected a whole number from 1"),
        ({"args": [{"longest_of": "q"}]}, "sequences: an argument refers to 'q'"),
        ({"kwargs": {"scale": math.nan}}, "kwargs['scale']: expected a finite number"),
        ({"backward": True}, "backward: no tensor has requires_grad"),
        ({"sequences": {"q": {"count": 2}}}, "sequences['q']: give either lengths"),
        ({"sequences": {"q": {"lengths": [1], "gaps": [1, 2]}}}, "sequences['q']: gaps: expected one number"),
        (tensor(shape=[-1]), "args[0]: shape: expected a whole number"),
        (tensor(shape=[2.5]), "args[0]: shape: expected a whole number"),
        (tensor(shape=[[5, 1]]), "args[0]: shape: expected a pair"),
        (tensor(shape="4x8"), "args[0]: shape: expected a list"),
        ({"labels": {"calls": 10**400}}, "labels['calls']: expected a count below 2**63"),
        ({"published_us": {"a": 10**400}}, "published_us: expected names with their values, each a finite"),
        (tensor(dtype="load"), "args[0]: dtype: expected one of bool"),
        (tensor(count=2), "args[0]: count: several tensors must stand inside a list"),
        (tensor(permute=[0, 0]), "args[0]: permute: expected each of the 2 dims once"),
        (tensor(expand=[2]), "args[0]: expand: expected a whole number from 0 to 1"),
        (tensor(strides=[1]), "args[0]: strides: expected one stride for each"),
        (tensor(strides=[3, 1], pad_last=1), "args[0]: strides: give either"),
        (tensor(conj=True), "args[0]: conj: expected a complex dtype"),
        (tensor(neg="yes"), "args[0]: neg: expected true or false"),
        (tensor(dtype="int8", requires_grad=True), "args[0]: requires_grad: expected a floating-point"),
        (tensor(nested="jagged"), "args[0]: nested: expected a shape in which"),
        (tensor(values=["zeros"]), "args[0]: values: expected one of normal"),
        (tensor(values=["uniform", 2, 1]), "args[0]: values: high: expected a finite number of 2 or more"),
        (tensor(values=["mask", 2]), "args[0]: values: probability: expected"),
    ],
)
def test_a_bad_row_is_named_with_its_field(tmp_path, change, message):
    good = {"name": "mine", "op": "triu", **tensor()}
    document = {"format": "kernellab-workloads", "version": 1, "workloads": [good, good | change]}
    (tmp_path / "w.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=re.escape(f"w.json: row 2 ('mine'): {message}")):
        load(tmp_path / "w.json")


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    path = tmp_path / "w.json"
    path.write_text("old")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        save(load(VERSION_1), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_that_is_saved_over_keeps_its_mode(tmp_path, mode):
    path = tmp_path / "w.json"
    path.touch()
    path.chmod(mode)
    save(load(VERSION_1), path)
    assert path.stat().st_mode & 0o777 == mode


def test_what_was_saved_opens_at_any_size_and_other_large_files_do_not(tmp_path):
    large = [Workload("triu", [TensorSpec((2, 2))], labels={"note": "x" * 2**26, "hash": 2**70})]
    save(large, tmp_path / "w.json")
    assert load(tmp_path / "w.json") == large
    with (tmp_path / "w.json").open("r+b") as file:
        file.write(b"PK")
    with pytest.raises(ValueError, match="larger than the limit of 64 MiB"):
        load(tmp_path / "w.json")


def test_numpys_numbers_are_saved_as_plain_ones(tmp_path):
    spec = TensorSpec(torch.Size([2, 3]), torch.int8, offset=np.int32(1))
    workloads = [Workload("triu", [spec, np.int64(1)], labels={"share": np.float64(0.5)})]
    save(workloads, tmp_path / "w.json")
    assert load(tmp_path / "w.json") == workloads


def test_equal_calls_are_one_key():
    first = Workload.of("cat", [TensorSpec([2, 3], "torch.int8")], dim=1)
    second = Workload("cat", ((TensorSpec((2, 3), "int8"),),), {"dim": 1})
    assert len({first, second, Workload.of("cat", *first.args, dim=0)}) == 2


@pytest.mark.parametrize(
    ("name", "input_bytes"),
    [
        ("pr46859-rx111x65-n5-d0", 12_438_660),
        ("pr46859-r-n3000-d0", 1_846_780),
        ("many-strided-5d", 36_519_936),
        ("attention-sentences", 17_173 * 3 * 12 * 64 * 2),
        ("attention-long-tail", 39_530 * 3 * 16 * 128 * 2),
    ],
)
def test_the_standard_suite_keeps_its_drawn_sizes(name, input_bytes):
    (workload,) = (workload for workload in load() if workload.name == name)
    assert (
        sum(math.prod(view.shape) * dtype_of(view.spec).itemsize for view in draw(workload).views)
        == input_bytes
    )
