"""A user's own kernels: run on CPU tensors, checked against a reference, and swept."""

from functools import partial

import pytest
import torch
from torch.nn import functional

from kernellab import lab
from kernellab.lab import tl, triton
from kernellab.lab.figures import plots
from tests.lab import own_kernels as own

on_a_gpu = pytest.param("cuda", marks=pytest.mark.gpu)
needs_block_pointers = pytest.mark.skipif(
    not own.has_block_pointers(), reason="this Triton has dropped block pointers"
)


def matrix(rows, columns):
    return torch.randn(rows, columns)


def matrix_and_weight(rows, columns):
    return torch.randn(rows, columns + 3, requires_grad=True), torch.randn(columns + 3, requires_grad=True)


def factors(rows, depth, columns):
    return torch.randn(rows, depth).half(), torch.randn(depth, columns).half()


def softmax_reference(x):
    return x.softmax(1)


def norm_reference(x, weight):
    return functional.layer_norm(x, weight.shape, weight)


def product_reference(a, b):
    return (a.float() @ b.float()).half()


KERNELS = [
    pytest.param(own.softmax, partial(matrix, 5, 70), softmax_reference, id="autotuned softmax"),
    pytest.param(own.layer_norm, partial(matrix_and_weight, 11, 30), norm_reference, id="layer norm"),
    pytest.param(
        partial(own.layer_norm, by_block=True),
        partial(matrix_and_weight, 11, 30),
        norm_reference,
        id="block pointers",
        marks=needs_block_pointers,
    ),
    pytest.param(own.product, partial(factors, 35, 70, 9), product_reference, id="descriptors"),
]


@pytest.fixture(autouse=True)
def _descriptors():
    own.allow_descriptors()


@pytest.mark.parametrize("where", ["cpu", on_a_gpu])
@pytest.mark.parametrize(("function", "arguments", "reference"), KERNELS)
def test_they_run_on_the_cpu_as_on_a_card(function, arguments, reference, where):
    made = arguments()
    made = [one.to(where) for one in (made if isinstance(made, tuple) else [made])]
    result = (lab.on_cpu()(function) if where == "cpu" else function)(*made)
    torch.testing.assert_close(result, reference(*made), atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize(("function", "arguments", "reference"), KERNELS)
def test_they_pass_on_awkward_sizes_and_layouts(function, arguments, reference, no_gpu):
    verdict = lab.check_function(function, arguments.func, like=reference, rows=[2])
    assert verdict.passed and "Right on" in verdict.message, verdict


@triton.jit
def double_kernel(out, x, count, BLOCK: tl.constexpr, MASKED: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + index, 2 * tl.load(x + index, index < count if MASKED else None), index < count)


def double(x, masked=True):
    out = x.new_empty(x.shape)
    double_kernel[(triton.cdiv(x.numel(), 16),)](out, x, x.numel(), 16, masked)
    return out


def twice(x):
    return 2 * x


@pytest.mark.parametrize(
    ("function", "arguments", "kinds"),
    [
        (double, matrix, ("wrong value", "out-of-bounds read")),
        (lambda x: double(x.contiguous(), masked=False), matrix, ("out-of-bounds read",)),
        (
            lambda x: double(x.contiguous()),
            lambda size: torch.randn(size, requires_grad=True),
            ("wrong value",),
        ),
    ],
    ids=["ignores strides", "no mask", "no gradient"],
)
def test_a_mistake_is_found(function, arguments, kinds, no_gpu):
    assert lab.check_function(function, arguments, like=twice).kind in kinds


@triton.jit
def carrying_kernel(out, x, count, FORGETS: tl.constexpr, BLOCK: tl.constexpr):
    carry = 0.0
    for start in range(0, count, BLOCK):
        index = start + tl.arange(0, BLOCK)
        values = tl.load(x + index, index < count, 0.0)
        tl.store(out + index, carry + tl.cumsum(values), index < count)
        carry = tl.sum(values) + (0.0 if FORGETS else carry)


@pytest.mark.parametrize("forgets", [False, True])
def test_sizes_grow_until_they_span_a_few_of_a_large_block(forgets, no_gpu):
    def running_sums(x):
        out = torch.empty_like(x)
        carrying_kernel[(1,)](out, x, len(x), forgets, 2048)
        return out

    verdict = lab.check_function(
        running_sums, lambda n: torch.rand(n), like=lambda x: x.cumsum(0), layouts=[]
    )
    assert verdict.kind == ("wrong value" if forgets else "passed")


def test_a_kernel_may_work_in_place_and_its_arguments_may_have_no_empty_form(no_gpu):
    def double_in_place(x):
        double_kernel[(triton.cdiv(len(x), 256),)](x, x, len(x), 256, True)

    check = partial(lab.check_function, double_in_place, like=lambda x: x.mul_(2), layouts=[])
    assert check(lambda size: torch.rand(size)).passed
    assert check(lambda size: torch.randint(size, (size + 1,))).passed
    with pytest.raises(ValueError, match=r"arguments raises at \{'size': 1\}"):
        check(lambda size: torch.rand(size).view(2, -1))


def test_a_stray_access_raises_and_harms_nothing():
    with lab.on_cpu(), pytest.raises(IndexError):
        double(torch.ones(3), masked=False)


def test_a_kernel_in_place_of_its_launcher_is_refused():
    with pytest.raises(TypeError, match="a function that launches your kernel"):
        lab.check_function(double_kernel, matrix, like=twice)


@pytest.mark.parametrize("where", ["cpu", on_a_gpu])
@pytest.mark.parametrize(("reference", "is_right"), [(softmax_reference, True), (twice, False)])
def test_a_sweep_checks_each_point_against_the_reference(where, reference, is_right, monkeypatch):
    pytest.importorskip("ipywidgets")
    monkeypatch.setattr("kernellab.lab.figures.own_functions._SECONDS", 0.005)
    monkeypatch.setattr("kernellab.lab.sweeps.sources.bandwidth", lambda device, threads: 10.0)
    drawn, against = [], plots.against
    monkeypatch.setattr(
        plots, "against", lambda rows, *rest, **named: against(drawn.extend(rows) or rows, *rest, **named)
    )
    lab.explore_function(
        own.softmax, lambda columns: matrix(3, columns).to(where), like=reference, columns=[10, 100]
    )
    ours = [row.contenders["softmax"] for row in drawn]
    assert [one.status == "ok" or "values are right" in one.reason for one in ours] == [is_right] * 2
    # The interpreter's time says nothing of speed.
    assert [one.timing is None for one in ours] == [where == "cpu"] * 2
