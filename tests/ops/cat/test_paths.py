"""Every path is reached, is the one that `explain` names, and gives the right bits."""

import pytest
import torch

import kernellab as kl
from tests.ops.cat.cases import check_cat, plan_of
from tests.tensors import assert_same, forget_plans, on_triton, values

BYTE, HALF, FLOAT, DOUBLE = torch.uint8, torch.float16, torch.float32, torch.float64


def rows(*widths, height=70, dtype=FLOAT):
    return lambda device: [values(height, width, dtype=dtype, device=device) for width in widths]


def transposed(height, *widths, dtype=FLOAT):
    return lambda device: [values(width, height, dtype=dtype, device=device).T for width in widths]


def mixed_dtypes(device):
    return [values(9, 24, dtype=HALF, device=device), values(9, 8, dtype=torch.bfloat16, device=device)]


def stepped(device):
    return [values(9, 60, device=device)[:, ::2], values(9, 90, device=device)[:, ::3]]


def stepped_and_transposed(device):
    return [values(150, 80, device=device)[:, ::2].T] * 2


def channels_first_from_last(device):
    pixels = values(2, 9, 40, 3, device=device).permute(0, 3, 1, 2)
    return [pixels, values(2, 0, 9, 40, device=device)]


def rank_nine(device):
    return [values(*[3] * 9, device=device)[(slice(2),) * 9]] * 2


# name: inputs for dim 1, the CPU's path, Triton's path, Triton's kernel
CASES = {
    "aligned": (rows(64, 8, 128), "runs", "vector runs", "copy_runs"),
    "aligned, many": (rows(*range(4, 80, 4), height=5), "runs", "vector runs", "copy_runs"),
    "odd floats": (rows(63, 9, 330), "runs", "elements", "copy_runs"),
    "even halves": (rows(62, 230, dtype=HALF), "runs", "word runs", "copy_runs"),
    "odd halves": (rows(63, 231, dtype=HALF), "runs", "shifted runs", "shift_runs"),
    "odd bytes": (rows(1021, 515, 97, dtype=BYTE), "runs", "shifted runs", "shift_runs"),
    "odd bytes, many": (rows(*range(96, 113), height=9, dtype=BYTE), "runs", "shifted runs", "shift_runs"),
    "short odd bytes": (rows(33, 41, height=31, dtype=BYTE), "runs", "elements", "copy_runs"),
    "xyz": (rows(1, 1, 1, height=1500), "zip", "columns", "gather_rows"),
    "rgba": (rows(1, 1, 1, 1, height=999, dtype=BYTE), "zip", "columns", "gather_rows"),
    "half pairs": (rows(2, 2, dtype=HALF), "zip", "columns", "gather_rows"),
    "double pairs": (rows(1, 1, dtype=DOUBLE), "zip", "columns", "gather_rows"),
    "narrow, uneven": (rows(3, 1, 7, 2, 5), "runs", "columns", "gather_rows"),
    "ragged sectors": (rows(*[33] * 17), "runs", "columns", "gather_rows"),
    "bytes in words": (rows(4, 12, 4, dtype=BYTE), "runs", "columns", "gather_rows"),
    "narrow, many": (rows(*[1, 2, 1] * 13, height=131), "runs", "columns", "gather_columns"),
    "transposed floats": (transposed(128, 64, 192), "tiles", "vector tiles", "transpose_tiles"),
    "transposed halves": (transposed(40, 24, 96, dtype=HALF), "tiles", "vector tiles", "transpose_tiles"),
    "transposed bytes": (transposed(80, 272, 48, dtype=BYTE), "tiles", "vector tiles", "transpose_tiles"),
    "transposed doubles": (transposed(66, 34, 10, dtype=DOUBLE), "tiles", "vector tiles", "transpose_tiles"),
    "transposed, odd": (transposed(37, 135, 301), "tiles", "tiles", "transpose_tiles"),
    "transposed, odd bytes": (transposed(37, 135, 386, dtype=BYTE), "tiles", "tiles", "transpose_tiles"),
    "transposed, odd halves": (transposed(33, 129, 256, dtype=HALF), "tiles", "tiles", "transpose_tiles"),
    "transposed, small": (transposed(67, 35, 101), "tiles", "elements", "copy_runs"),
    "transposed, many": (transposed(33, *range(128, 137)), "tiles", "tiles", "transpose_tiles"),
    "transposed, narrow": (transposed(33, *range(8, 20)), "tiles", "columns", "gather_columns"),
    "transposed, few": (transposed(33, 9, 11), "tiles", "columns", "gather_rows"),
    "three channels": (channels_first_from_last, "elements", "elements", "copy_runs"),
    "stepped": (stepped, "elements", "elements", "copy_runs"),
    "stepped and transposed": (stepped_and_transposed, "elements", "tiles", "transpose_tiles"),
    "mixed dtypes": (mixed_dtypes, "elements", "vector runs", "copy_runs"),
    "rank nine": (rank_nine, "runs", "elements", "copy_runs"),
}


@pytest.fixture
def launched(monkeypatch, backend):
    """The names of the kernels that really run, seen where the runtime is handed them."""
    names = []
    forget_plans(monkeypatch)
    if backend == "cpu":
        from kernellab.ops.copy.cpu import launch as cpu

        def spread(kernel, *arguments, real=cpu.spread):
            names.append("walk" if kernel == cpu._for_each_block() else "zip")
            real(kernel, *arguments)

        monkeypatch.setattr(cpu, "spread", spread)
    else:
        from kernellab.runtime.gpu import launch

        def bind(variant, *arguments, real=launch.bind):
            start = real(variant, *arguments)
            return lambda *leading: (names.append(variant.kernel.__name__), start(*leading))

        monkeypatch.setattr(launch, "bind", bind)
    return names


@pytest.mark.parametrize("name", CASES)
def test_path(name, backend, device, launched):
    make, cpu_path, triton_path, kernel = CASES[name]
    tensors = make(device)
    explanation = kl.explain(kl.cat, tensors, 1)
    assert explanation.path == (cpu_path if backend == "cpu" else triton_path)
    assert launched == []
    check_cat(tensors, 1)
    assert len(launched) == len(explanation.launches)
    assert set(launched) == {kernel if backend != "cpu" else "zip" if cpu_path == "zip" else "walk"}


@pytest.mark.parametrize("name", CASES)
def test_nothing_outside_out_is_written(name, device):
    tensors = CASES[name][0](device)
    expected = torch.cat(tensors, 1)
    frame = torch.full((expected.numel() + 512,), 7, dtype=expected.dtype, device=device)
    out = frame[256:-256].view(expected.shape)
    kl.cat(tensors, 1, out=out)
    assert_same(out, expected)
    assert (frame[:256] == 7).all()
    assert (frame[-256:] == 7).all()


@pytest.mark.parametrize("count", [2, 9, 40])
@pytest.mark.parametrize("rank", [2, 5, 7])
def test_one_launch_for_any_count_and_rank(device, launched, count, rank):
    check_cat([values(*[3] * rank, device=device)[(slice(2),) * rank]] * count, 1)
    assert len(launched) == 1


@pytest.mark.parametrize(
    "name", ["aligned", "odd floats", "odd bytes", "transposed, odd", "transposed, many", "narrow, uneven"]
)
def test_bands(name, device, monkeypatch):
    """Results large enough for several bands take too long in the interpreter, so bands shrink instead."""
    from kernellab.ops.copy.cpu import plan as cpu_plan
    from kernellab.ops.copy.gpu import plan as gpu_plan

    forget_plans(monkeypatch)
    for module, constant in [
        (gpu_plan, "_SLOTS_PER_BAND"),
        (gpu_plan, "_SLOTS_PER_COPY"),
        (cpu_plan, "_BAND_BYTES"),
        (cpu_plan, "_BYTES_PER_THREAD"),
    ]:
        monkeypatch.setattr(module, constant, 1)
    check_cat(
        [
            tensor.T.repeat(1, 3).T if tensor.stride(0) == 1 else tensor.repeat(3, 1)
            for tensor in CASES[name][0](device)
        ],
        1,
    )


def test_a_small_call_of_both_orders_takes_one_launch(device, launched):
    plain, turned = values(9, 2, 20, device=device), values(20, 5, 9, device=device).permute(2, 1, 0)
    check_cat([turned, plain, turned[:, :1]], 1)
    assert len(launched) == 1


@pytest.mark.parametrize("widths", [(1, 1, 1), (2, 1, 3), (5,) * 9])
@on_triton
def test_narrow_inputs_whose_rows_have_several_dims(device, widths):
    tensors = [values(7, width, 4, 6, device=device)[..., :5].permute(2, 0, 3, 1) for width in widths]
    assert kl.explain(kl.cat, tensors, 3).path == "columns"
    check_cat(tensors, 3)


@pytest.mark.parametrize("run", [700, 701, 90])
@on_triton
def test_narrow_inputs_whose_turns_pass_the_end_of_a_long_run_of_rows(device, monkeypatch, run):
    forget_plans(monkeypatch)
    monkeypatch.setattr("kernellab.ops.copy.gpu.plan._FEWEST_GATHERING", 1)
    tensors = [values(5, width, run, dtype=HALF, device=device).mT for width in (3, 4)]
    assert kl.explain(kl.cat, tensors, 2).path == "columns"
    check_cat(tensors, 2)


@on_triton
def test_columns_are_gathered_in_several_turns(device, launched, monkeypatch):
    forget_plans(monkeypatch)
    monkeypatch.setattr("kernellab.ops.copy.gpu.plan._FEWEST_GATHERING", 1)
    check_cat([values(777, 1, dtype=BYTE, device=device) + column for column in range(37)], 1)
    assert "gather_columns" in launched


@pytest.mark.parametrize("dtype", [BYTE, torch.int64, torch.bfloat16, HALF, torch.float32], ids=str)
def test_real_numbers_become_complex_in_one_pass(device, dtype):
    tensors = [values(40, 9, dtype=dtype, device=device), values(3, 9, dtype=torch.complex64, device=device)]
    details = [launch.detail for launch in kl.explain(kl.cat, tensors).launches]
    assert any("to complex64" in detail for detail in details) and "zeros" not in "".join(details)
    check_cat(tensors)


@pytest.mark.parametrize("dtypes", [(BYTE, BYTE), (HALF, torch.complex64)], ids=str)
@on_triton
def test_boxes(device, launched, monkeypatch, dtypes):
    from kernellab.ops.copy.gpu import paths as gpu_paths

    monkeypatch.setattr(gpu_paths, "_FEWEST_BOXED", 0)
    tensors = [
        values(count, 24, 5, dtype=one, device=device).mT for count, one in zip((83, 2), dtypes, strict=True)
    ]
    assert "boxes" in kl.explain(kl.cat, tensors).path
    check_cat(tensors)
    assert "copy_boxes" in launched


@pytest.mark.parametrize("dtype", [BYTE, HALF], ids=str)
@pytest.mark.parametrize("path", ["boxes", "columns"])
@on_triton
def test_programs_that_take_several_turns(device, monkeypatch, path, dtype):
    forget_plans(monkeypatch)
    monkeypatch.setattr("kernellab.ops.copy.gpu.paths._FEWEST_BOXED", 0)
    monkeypatch.setattr("kernellab.runtime.boxes._FEWEST_PROGRAMS", 1)
    monkeypatch.setattr("kernellab.ops.copy.gpu.plan._FEWEST_GATHERING", 1)
    tensors = [
        values(height, 5, 9, dtype=dtype, device=device)[..., :7]
        for height in (1101, 1101 - (path == "boxes"))
    ]
    dim = 0 if path == "boxes" else 2
    assert kl.explain(kl.cat, tensors, dim).path == path
    check_cat(tensors, dim)


def test_many_inputs_that_share_no_rows_are_copied_in_turn(device, monkeypatch):
    from kernellab.ops.copy.gpu import plan as gpu_plan
    from kernellab.runtime.layout import Layout

    forget_plans(monkeypatch)
    monkeypatch.setattr(gpu_plan, "_SLOTS_PER_BAND", 1)
    monkeypatch.setattr(gpu_plan, "_SLOTS_PER_COPY", 1)
    tensors = [values(length, device=device) for length in (9001, 1, *range(1000, 4000, 401))]
    (launch,) = plan_of(
        [Layout.of(one)._replace(device=torch.device("cuda", 0)) for one in tensors], 0
    ).launches
    assert launch.shift > 0
    check_cat(tensors)


def test_torch_cat_is_never_called(device):
    tensors = [values(3, 4, device=device).requires_grad_(), values(4, 3, dtype=HALF, device=device).T]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        kl.cat(tensors).square().sum().backward()
    names = {event.name for event in profile.events()}
    assert "aten::sum" in names
    assert not names & {"aten::cat", "aten::stack"}
