"""Launches, statements and memory in the executor, and what it refuses."""

import pytest
import torch

from kernellab.runtime.executor.errors import CompilationError
from kernellab.runtime.executor.language import tl, triton
from kernellab.runtime.gpu.launches import BlockAsCondition
from tests.executor.loading import defined, kernel_of

START = "i = tl.arange(0, BLOCK)\nv = tl.load(x + i)\n"


def launched(body, count=5, before="", programs=1):
    out = torch.zeros(8)
    kernel_of(START + body, before=before)[(programs,)](out, torch.arange(8.0), count, BLOCK=8)
    return out.tolist()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("tl.store(out + i, v, mask=i < count and not i < 3)", [0, 0, 0, 3, 4, 0, 0, 0]),
        ("tl.store(out + i, v, mask=1 < i < 4 or BLOCK < 0)", [0, 0, 2, 3, 0, 0, 0, 0]),
        ("for k in range(-3, 0):\n    tl.store(out - k, k // 2)", [0, 0, -1, -1, 0, 0, 0, 0]),
        ("for k in tl.static_range(-3, 0):\n    tl.store(out - k, k // 2)", [0, -1, -1, -2, 0, 0, 0, 0]),
        ("big = 2**30\ntl.store(out, big * 4 + 7)", [7, 0, 0, 0, 0, 0, 0, 0]),
        ("if BLOCK < 0:\n    raise ValueError\nif count > 4:\n    return\ntl.store(out, 1)", [0] * 8),
        ("tl.store(out + i, tl.load(x + 7 - i, i < 2, -1))", [7, 6, -1, -1, -1, -1, -1, -1]),
        ("tl.atomic_add(out + i % 2, v)", [12, 16, 0, 0, 0, 0, 0, 0]),
        ("tl.store(out + i, tl.atomic_max(x + i // 4, v))", [0, 0, 1, 2, 1, 4, 5, 6]),
        ("tl.store(out, tl.atomic_cas(x + 2, 2.0, 9.0) + tl.atomic_cas(x + 2, 0.0, 1.0))", [11] + [0] * 7),
        (
            "d = tl.make_tensor_descriptor(x, [count], [1], [8])\ntl.store(out + i, d.load([0]) + 1)",
            [1, 2, 3, 4, 5, 1, 1, 1],
        ),
        (
            "p = tl.make_block_ptr(out, [3], [2], [0], [8], [0])\n"
            "tl.store(tl.advance(p, [1]), v + 1, boundary_check=(0,))",
            [0, 0, 1, 0, 2, 0, 0, 0],
        ),
    ],
)
def test_a_kernel_means_what_it_does_to_the_compiler(body, expected):
    assert launched(body) == expected


REFUSED = {
    "tl.arange(0, 6)": "power of 2",
    "tl.arange(0, count + 3)": "must be constants",
    "size = BLOCK * 2\ntl.zeros([size], tl.float32)": "tl.constexpr integers",
    "total = 0.0\nfor k in range(count):\n    total += v": "total is a single fp32 before the loop",
    "for k in range(count):\n    break": "cannot have `break`",
    "for k in range(count):\n    return": "`return` within a loop",
    "v[0]": "can index only with",
    "out[i] = v": "tl.store",
    "v ** 2": r"no \*\*",
    "abs(v)": "Python's abs",
    "x * 2": "a tl.load missing",
    "v // 2": "// takes integers",
    "tl.exp(i)": "takes fp32 or fp64",
    "tl.store(out, v)": "a pointer of its own",
    "tl.load(x + i, other=0.0)": "only together with",
    "v + tl.arange(0, 4)": "do not broadcast",
    "i.to(tl.int8) + 300": "out of range",
    "tl.sum(v, 1)": "axis",
    "tl.dot(v[:, None], v[None, :])": "needs K >= 8",
    "v + SCALE": "global variable SCALE",
    "plain(v)": "marked @triton.jit",
}
OUTSIDE = "SCALE = 2\ndef plain(v):\n    return v"


@pytest.mark.parametrize(("body", "said"), REFUSED.items())
def test_what_the_compiler_refuses_is_refused_in_words(body, said):
    with pytest.raises(CompilationError, match=said):
        launched(body, before=OUTSIDE)


@pytest.mark.triton
@pytest.mark.slow
@pytest.mark.parametrize("body", REFUSED)
def test_the_compiler_does_refuse_it(body):
    import triton
    from triton.backends.compiler import GPUTarget

    kernel = kernel_of(START + body, triton=triton, before=OUTSIDE)
    signature = {"out": "*fp32", "x": "*fp32", "count": "i32", "BLOCK": "constexpr"}
    with pytest.raises((triton.CompilationError, RuntimeError)):
        source = triton.compiler.ASTSource(kernel, signature, {"BLOCK": 8})
        triton.compile(source, target=GPUTarget("cuda", 90, 32))


def test_an_argument_of_one_is_a_constant():
    assert launched("tl.store(out, count.to(tl.float32))", count=2)[0] == 2
    with pytest.raises(CompilationError, match="argument that is 1"):
        launched("count.to(tl.int64)", count=1)


def test_a_block_is_no_condition_and_the_traceback_has_the_line():
    with pytest.raises(BlockAsCondition) as raised:
        launched("if i < count:\n    pass")
    assert "if i < count:" in [str(entry.statement).strip().partition("\n")[0] for entry in raised.traceback]


def test_what_it_lacks_is_named_and_told_from_a_slip():
    with pytest.raises(NotImplementedError, match=r"tl\.inline_asm_elementwise needs Triton"):
        launched("tl.inline_asm_elementwise()")
    with pytest.raises(NotImplementedError, match=r"triton\.testing needs Triton"):
        triton.testing.do_bench(print)
    with pytest.raises(AttributeError, match=r"no tl\.lood\. Did you mean tl\.load"):
        launched("tl.lood(x)")


@pytest.mark.triton
def test_every_name_of_tritons_is_there_or_said_to_need_it():
    import triton.language

    for name in triton.language.__all__:
        try:
            getattr(tl, name)
        except NotImplementedError as error:
            assert f"tl.{name} needs Triton" in str(error)


def test_an_access_outside_every_tensor_raises_and_one_through_a_table_does_not():
    with pytest.raises(IndexError, match="8 of this write's 8 lanes"):
        launched("tl.store(out + i + 2**40, v)")
    out, far = torch.zeros(1), torch.tensor([5.0])
    kernel = kernel_of("tl.store(out, tl.load(tl.load(table).to(out.dtype)))", "out, table")
    kernel[(1,)](out, torch.tensor([far.data_ptr()]))
    assert out.item() == 5


def test_decorators_closures_and_constants(capsys):
    source = """
FACTOR = tl.constexpr(3)

def make():
    @triton.jit
    def scaled(v, BY: tl.constexpr = FACTOR):
# A comment at the margin.
        return v * BY

    @triton.autotune([triton.Config({"BLOCK": 4}, num_warps=2), triton.Config({"BLOCK": 8})], key=["count"])
    @triton.heuristics({"EVEN": lambda named: named["count"] % named["BLOCK"] == 0})
    @triton.jit
    def kernel(out, count, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        print("lanes", i)
        tl.store(out + i, scaled(i) + FACTOR, None if EVEN else i < count)

    return kernel
"""
    out = torch.zeros(6, dtype=torch.bfloat16)
    defined(source)["make"]()[lambda meta: (triton.cdiv(6, meta["BLOCK"]),)](out, 6)
    assert out.tolist() == [3, 6, 9, 12, 15, 18]
    assert capsys.readouterr().out == "lanes [0 1 2 3]\nlanes [4 5 6 7]\n"
