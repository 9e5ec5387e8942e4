"""Each kernel, with proof that it is the one that ran."""

import pytest
import torch

import kernellab as kl
from kernellab.ops.triangular.cpu import plan as cpu_plan
from kernellab.ops.triangular.gpu import plan as gpu_plan
from tests.ops.triangular.cases import CASES, COPYING, IN_PLACE, check_copy, check_in_place, placed
from tests.tensors import forget_plans, on_triton, values

SIZES = [torch.uint8, torch.bfloat16, torch.float32, torch.int64]


def run_case(case, dtype, backend, device, diagonals):
    """Checks the results, and gives what `explain` said of the first."""
    explanations = []
    for upper, diagonal in diagonals:
        storage = values(case.place.storage, dtype=dtype, device=device)
        function = (IN_PLACE if case.in_place else COPYING)[upper]
        explanations.append(kl.explain(function, case.place.over(storage), diagonal))
        if case.in_place:
            check_in_place(upper, storage, case.place, diagonal)
        else:
            check_copy(upper, case.place.over(storage), diagonal)
    assert explanations[0].path == case.path_on(backend, dtype)
    return explanations[0]


@pytest.mark.parametrize("dtype", SIZES, ids=str)
@pytest.mark.parametrize("name", CASES)
def test_path(name, dtype, backend, device):
    diagonals = [(True, 0), (False, -1), (True, -17), (False, 18), (True, 33), (False, -70)]
    if backend == "interpreter":
        # It is slow, so the sizes share out the diagonals.
        diagonals = [diagonals[0], *diagonals[1 + SIZES.index(dtype) :: len(SIZES)]]
    run_case(CASES[name], dtype, backend, device, diagonals)


@on_triton
def test_indices_are_as_narrow_as_the_offsets_allow(device):
    far = torch.empty(2**31 + 2, dtype=torch.uint8, device=device).as_strided((3, 2), (2**30, 1))
    assert "32-bit" in kl.explain(kl.tril, far[:2], -1).launches[0].detail
    assert "64-bit" in kl.explain(kl.tril, far, -1).launches[0].detail


@pytest.mark.parametrize("name", CASES)
def test_sixteen_byte_elements(name, device):
    case = CASES[name]
    storage = values(case.place.storage, dtype=torch.complex128, device=device)
    if case.in_place:
        check_in_place(False, storage, case.place, 1)
    else:
        check_copy(False, case.place.over(storage), 1)


@pytest.mark.parametrize("name", CASES)
def test_sixty_four_bit_indices(name, backend, device, monkeypatch):
    if backend == "cpu":
        pytest.skip("CPU kernels have one index type")
    forget_plans(monkeypatch)
    monkeypatch.setattr(gpu_plan, "_FIRST_TOO_LARGE", 0)
    explanation = run_case(CASES[name], torch.uint8, backend, device, [(True, 0), (False, 1)])
    assert "64-bit" in explanation.launches[0].detail


def test_the_cases_reach_every_path():
    assert {case.cpu for case in CASES.values()} == {path.name for path in cpu_plan.PATHS}
    assert {case.gpu for case in CASES.values()} == {path.name for path in gpu_plan.PATHS}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32], ids=str)
def test_vectors_that_cross_rows_of_every_width(dtype, device):
    for width in range(1, 19):
        for height in (1, 2, 5):
            tensor = values(23, height, width, dtype=dtype, device=device)
            check_copy(width % 2 == 0, tensor, width // 2 - 1)
            check_copy(width % 2 == 1, tensor, 0)


@pytest.mark.parametrize("diagonal", [-3, 0, 1, 6])
@pytest.mark.parametrize("upper", [True, False])
@on_triton
def test_the_block_of_zeros_past_the_diagonal_is_one_run(device, monkeypatch, upper, diagonal):
    forget_plans(monkeypatch)
    monkeypatch.setattr("kernellab.ops.triangular.plan._LEAST_CUT_BYTES", 0)
    monkeypatch.setattr(gpu_plan, "_LEAST_FOLDED_ROW", 4000)
    place = placed((3, 401, 7), (2810, 7, 1), 1) if upper else placed((3, 7, 401), (2810, 1, 7), 1)
    storage = values(place.storage, dtype=torch.float16, device=device)
    explanation = kl.explain(IN_PLACE[upper], place.over(storage), diagonal)
    assert explanation.launches[-1].path == "zero runs" and "one block" in explanation.notes[0]
    check_in_place(upper, storage, place, diagonal)


@on_triton
def test_repeated_words_are_stored_as_vectors(device):
    tensor = values(13, 13, device=device).expand(7, 13, 13)
    assert kl.explain(kl.tril, tensor).path == "words"
    check_copy(False, tensor, 0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16], ids=str)
@on_triton
def test_words_that_cross_rows(dtype, device):
    for width in (4, 5, 7, 8, 11, 16, 19):
        stored = values(7, 6, 2 * width + 1, dtype=dtype, device=device)
        tensor = stored[..., 1::2] if width % 2 else stored[..., 1 : width + 1]
        assert kl.explain(kl.triu, tensor).path == "words"
        check_copy(width < 8, tensor, 1)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16], ids=str)
@on_triton
def test_tiles_whose_rows_move_to_word_boundaries(dtype, device):
    for width, diagonal in ((511, 250), (643, -3)):
        tensor = values(width, 37, dtype=dtype, device=device).T
        assert kl.explain(kl.triu, tensor, diagonal).path == "tiles"
        check_copy(diagonal < 0, tensor, diagonal)


@on_triton
def test_programs_that_take_several_turns_of_boxes(device, monkeypatch):
    forget_plans(monkeypatch)
    monkeypatch.setattr("kernellab.runtime.boxes._FEWEST_PROGRAMS", 1)
    tensor = values(301, 11, 13, dtype=torch.uint8, device=device).mT
    assert kl.explain(kl.triu, tensor).path == "boxes"
    check_copy(True, tensor, 1)


@on_triton
@pytest.mark.parametrize("upper", [True, False])
def test_zero_runs_that_span_several_programs(upper, device):
    place = placed((35, 9001), (9003, 1), 5)
    storage = values(place.storage, dtype=torch.float16, device=device)
    diagonal = 8150 if upper else 810
    (launch,) = kl.explain(IN_PLACE[upper], place.over(storage), diagonal).launches
    assert launch.path == "zero runs" and launch.workers > 35 // 2
    check_in_place(upper, storage, place, diagonal)


def test_explain_counts_only_what_is_kept_or_zeroed(backend, device):
    tensor = torch.ones(5, 64, 64, device=device)
    kept = int(torch.triu(tensor, 3).sum())
    explanation = kl.explain(kl.triu, tensor, 3)
    assert explanation.bytes == 4 * (tensor.numel() + kept)
    assert kl.explain(kl.triu_, tensor, 3).bytes == 4 * (tensor.numel() - kept)
    reasons = {refusal.path: refusal.reason for refusal in explanation.refused}
    assert "nothing needs transposing" in reasons["tiles"]
    assert kl.explain(kl.triu_, tensor, -64).path == "nothing"


@pytest.mark.parametrize(("side", "path"), [(8, "listed"), (19, "tiles")])
def test_on_the_cpu_an_input_that_is_fastest_along_a_short_batch_dim(side, path):
    tensor = values(side, side, 301, 2).permute(3, 2, 0, 1)
    assert kl.explain(kl.triu, tensor).path == path
    check_copy(True, tensor)
    check_copy(False, tensor, -2)


def test_on_the_cpu_short_rows_count_for_more_than_their_bytes(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    short, long = (torch.ones(shape, dtype=torch.bool).mT for shape in ((144, 43, 43), (144, 43 * 43)))
    assert [kl.explain(kl.tril, tensor, -33).launches[0].workers for tensor in (short, long.mT)] == [2, 1]


def test_on_the_cpu_listed_matrices_are_cleared_whole_only_if_they_have_no_gaps():
    tensor, around = values(40, 6, 5).mT, torch.ones(40, 5, 7)
    for out in (torch.ones(40, 5, 6), around[..., :6]):
        assert kl.explain(kl.tril, tensor, -1, out=out).path == "listed"
        assert torch.equal(kl.tril(tensor, -1, out=out), tensor.tril(-1))
    assert around[..., 6].eq(1).all()
