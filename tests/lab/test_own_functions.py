from dataclasses import make_dataclass

import pytest
import torch
from torch.overrides import has_torch_function

from kernellab import bench, lab
from kernellab.bench.programs import Program

own_functions = pytest.importorskip("kernellab.lab.figures.own_functions")


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("kernellab.lab.figures.own_functions._SECONDS", 0.005)
    monkeypatch.setattr("kernellab.lab.sweeps.sources.bandwidth", lambda device, threads: 10.0)


def square(side, dtype=torch.float32, device="cpu"):
    return torch.rand(side, side, dtype=dtype, device=device)


def legend(explorer):
    return [text.get_text() for text in explorer.picture.figure.axes[0].get_legend().get_texts()][:-1]


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_any_function_is_timed_plain_and_patched(where):
    seen = set()

    def noisy(x):
        seen.add((len(x), x.dtype, has_torch_function((x,))))
        return {"sum": torch.cat([x.tril_(), torch.rand_like(x)]).sum(0)}

    explorer = lab.explore_function(
        noisy, square, side=[4, 8], dtype=[torch.float32, torch.float64], device=where
    )
    assert legend(explorer) == ["kernellab", "torch"] and "Timed live" in explorer.picture.description
    explorer.controls["dtype"].value = "float64"
    assert len(seen) == 8 and "dtype float64" in explorer.picture.description


def test_a_result_that_changes_under_the_patch_is_marked():
    explorer = lab.explore_function(lambda x: x + has_torch_function((x,)), square, side=[4])
    assert legend(explorer) == ["kernellab: wrong", "torch"]


@pytest.mark.parametrize(
    ("function", "status"),
    [
        (lambda x: x.sum().item() + has_torch_function((x,)), "wrong"),
        (lambda x: make_dataclass("Output", ["y"])(x + has_torch_function((x,))), "wrong"),
        (lambda x: x.triu().to_sparse(), "ok"),
        (lambda x: x.half().triu().float() * (1 + 1e-3 * has_torch_function((x,))), "ok"),
        (lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5), "ok"),
    ],
)
def test_results_of_other_kinds_are_checked_and_dropout_is_no_fault(function, status):
    program = Program("program", (), function=function, make_arguments=lambda: (square(4),))
    (row,) = bench.run(program, "cpu", seconds=0.001, bandwidth_gbs=10.0, progress=False).rows
    assert row.contenders["kernellab"].status == status


def test_tensors_and_functions_can_be_settings():
    values = [None, torch.ones(2, 3), torch.zeros(2, 3), torch.triu, torch.tensor(4)]
    assert list(own_functions._by_label("mask", values)) == [
        "None",
        "float32 2×3",
        "float32 2×3 #3",
        "triu",
        4,
    ]


def test_a_version_of_an_operation_races_torchs_and_ours():
    def masked(matrix, k):
        return matrix * torch.ones_like(matrix).triu(k if len(matrix) < 8 else 0)

    explorer = lab.explore_function(masked, lambda side: (square(side).T, 1), like=torch.triu, side=[4, 8])
    assert legend(explorer) == ["kernellab", "torch", "masked: wrong at ×"]


@pytest.mark.parametrize("like", [None, "triu"])
def test_a_size_that_fails_is_named_and_the_others_are_drawn(like):
    explorer = lab.explore_function(torch.triu, square, like=like, side=[4, 8, 10**8])
    assert "side 100000000: skipped" in explorer.picture.figure.get_supxlabel()


@pytest.mark.parametrize(
    ("settings", "words"),
    [({}, "name a setting"), ({"side": []}, "no values"), ({"side": [2], "like": "add"}, "one of")],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        lab.explore_function(torch.triu, square, **settings)
