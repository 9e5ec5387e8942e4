"""Each expression has the same type and values in the executor, in Triton's interpreter and on a GPU."""

import functools

import pytest
import torch

from kernellab.runtime.executor import language
from tests.executor.loading import kernel_of

LANES = 16
# Each letter is a block of 16 values: see `inputs`. `m` is `f` as a matrix of 4 by 4.
INTEGERS = """
    i + j; i * j; i * 2**30; i - (-2**31); -i; ~i; i // j; i % j; i // -3; -7 % j; i / j; i << 30; i >> 1
    u >> 1; u + i; u // 3; u * u; u - 200; c + 100; c * c; c + u; c + i; c / 2; c + 0.5; l + i; l * 2**40
    l // j; l >> 33; i + w; w + 1; w >> 31; w > i; i & j; i | 5; i ^ j; b & (i > 0); ~b; b + 1; b * f
    i.to(tl.int8); i.to(tl.uint8); l.to(tl.int32); i.to(tl.int1); b.to(tl.int32); w.to(tl.int64)
    i.to(tl.uint32).to(tl.int64); tl.abs(i); tl.cdiv(i, 4); tl.minimum(i, j); tl.maximum(c, i)
    tl.umulhi(w, w); i == j; i != 3; i <= l; tl.where(b, i, l); tl.where(b, 1, 2.5)
"""
FLOATS = """
    f + i; f * l; f + h; f + d; h * h; h + 1; h * 0.1; h + i; f / j; f % 0.75; -f; f > 0.5; f.to(tl.int32)
    f.to(tl.float16); d.to(tl.float32); f.to(tl.int1); f.to(tl.int32, bitcast=True); l.to(tl.float32)
    h.to(tl.uint16, bitcast=True); tl.exp(f); tl.exp2(f); tl.log(f * f); tl.log2(f * f); tl.sqrt(f * f)
    tl.rsqrt(f * f); tl.sin(f); tl.cos(f); tl.erf(f); tl.floor(f); tl.ceil(f); tl.sigmoid(f); f.abs()
    tl.exp(d); tl.fma(f, f, f); tl.fdiv(f, f + 9); tl.clamp(f, -1.0, 0.5); tl.maximum(f, 0); tl.math.exp(f)
    tl.where(b, f, -float("inf")); tl.where(b, h, 0); tl.maximum(f, tl.where(b, float("nan"), 0.0))
    tl.rand(7, k); tl.randn(2**40, k); tl.randint(3, k)
"""
BLOCKS = """
    tl.sum(f); tl.sum(c); tl.sum(u); tl.sum(b); tl.sum(i * 2**28); tl.max(f, 0); tl.min(c); tl.max(h)
    tl.argmax(u, 0); tl.argmin(f, 0); tl.max(i, 0, return_indices=True)[1]; tl.xor_sum(i)
    tl.cumsum(f); tl.cumsum(c, 0); tl.cumsum(i, 0, reverse=True); tl.cumprod(j, 0); tl.softmax(f)
    tl.sort(f); tl.sort(i, descending=True); tl.flip(i, 0); tl.gather(f, 15 - k, 0); tl.histogram(k % 5, 16)
    tl.ravel(m - tl.max(m, 1)[:, None]); tl.ravel(m / tl.sum(m, 0, keep_dims=True)); tl.ravel(m.T)
    tl.ravel(tl.cumsum(m, 1)); tl.ravel(tl.permute(tl.reshape(i, 2, 2, 4), 2, 0, 1)); tl.sum(m)
    tl.ravel(tl.join(*tl.split(tl.reshape(f, (8, 2))))); tl.interleave(tl.arange(8, 16), tl.arange(0, 8))
    tl.ravel(tl.broadcast_to(tl.expand_dims(tl.arange(0, 4), 1), (4, 4))); tl.zeros_like(h) + 2
    tl.full([16], 3, tl.int8); tl.reduce(i, 0, larger); tl.associative_scan(i, 0, larger)
    tl.associative_scan((f, f * f), 0, chain)[1]; tl.associative_scan(i, 0, branching)
    tl.sum(tl.dot(f[:, None] * k, f[None, :] + k[:, None], input_precision="ieee"), 1)
    tl.max(tl.dot(h[:, None] + h, h[:, None] - h), 0); tl.swizzle2d(k // 4, k % 4, 4, 4, 3)[0]
    tl.swizzle2d(k // 4, k % 4, 4, 4, 3)[1]; tl.program_id(1) + tl.num_programs(0)
"""
# Triton's interpreter gets these wrong, so torch gives their values.
BRAIN_FLOATS = {
    "f.to(tl.bfloat16)": lambda f, g: f.bfloat16(),
    "g + g * 3": lambda f, g: g + g * 3,
    "g * 0.1": lambda f, g: g * torch.tensor(0.1).bfloat16(),
    "g + f": lambda f, g: g + f,
    "g - 300": lambda f, g: g - 300,
    "g.to(tl.int16, bitcast=True)": lambda f, g: g.view(torch.int16),
    "tl.where(g > 0, g, -g)": lambda f, g: g.abs(),
}
HELPERS = """
libdevice = tl.extra.cuda.libdevice

@triton.jit
def larger(a, b):
    return tl.maximum(a, b)

@triton.jit
def chain(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2

@triton.jit
def branching(a, b):
    total = a + b
    if b < 0:
        total = a
    if a < 0:
        total = b
    return tl.where((a < 0) & (b < 0), -1, total)

@triton.jit
def note(out, row, value):
    lanes = tl.arange(0, 16)
    tl.store(out + row * 17 + lanes, value.to(tl.float64) + tl.zeros([16], tl.float64))
    sign: tl.constexpr = 100 if value.dtype.is_floating() else 200 if value.dtype.is_int_signed() else 0
    tl.store(out + row * 17 + 16, value.dtype.primitive_bitwidth + sign)
"""


def each(*texts):
    return tuple(
        one.strip() for text in texts for line in text.strip().splitlines() for one in line.split(";")
    )


def inputs():
    random = torch.Generator().manual_seed(0)
    f, i = (
        torch.randn(LANES, generator=random) * 2,
        torch.randint(-100, 100, (LANES,), generator=random).int(),
    )
    j = torch.tensor([3, -3, 7, -2] * 4, dtype=torch.int32)
    narrow = {"c": i.to(torch.int8), "u": i.to(torch.uint8), "h": f.half(), "g": f.bfloat16(), "b": f > 0}
    wide = {"l": i.long() * 2**27 + 1, "d": f.double() / 3, "w": (i * 2**24).view(torch.uint32)}
    return {"f": f, "i": i, "j": j, **narrow, **wide}


@functools.cache
def evaluated(expressions, where):
    """For each expression, its 16 values and a code for its type."""
    tensors = {f"{name}_at": x.to("cuda" if where == "gpu" else "cpu") for name, x in inputs().items()}
    out = torch.zeros(len(expressions), LANES + 1, dtype=torch.float64, device=tensors["f_at"].device)
    lines = ["k = tl.arange(0, 16)", *(f"{name[0]} = tl.load({name} + k)" for name in tensors)]
    lines += ["m = tl.reshape(f, (4, 4))", *(f"note(out, {at}, {one})" for at, one in enumerate(expressions))]
    triton = language.triton if where == "executor" else pytest.importorskip("triton")
    kernel = kernel_of("\n".join(lines), ", ".join(["out", *tensors]), triton, HELPERS)
    if where == "interpreter":
        from kernellab.runtime.gpu.interpreter import interpret

        interpret(kernel, (1, 1, 1), {"out": out, **tensors})
    else:
        kernel[(1,)](out, **tensors)
    return out.cpu()


def differing(expressions, where, tolerance):
    ours, theirs = evaluated(expressions, "executor"), evaluated(expressions, where)
    agree = torch.isclose(ours, theirs, tolerance, tolerance, equal_nan=True).all(1)
    return {expressions[at]: (ours[at].tolist(), theirs[at].tolist()) for at in (~agree).nonzero().flatten()}


@pytest.mark.parametrize(
    "where",
    [pytest.param("interpreter", marks=pytest.mark.triton), pytest.param("gpu", marks=pytest.mark.gpu)],
)
@pytest.mark.parametrize(
    ("text", "tolerance"), [(INTEGERS, 1e-7), (FLOATS, 1e-5), (BLOCKS, 1e-5)], ids=["int", "float", "block"]
)
def test_types_and_values_are_tritons(text, tolerance, where):
    assert differing(each(text), where, tolerance) == {}


def test_bfloat16_is_rounded_after_each_operation():
    given = inputs()
    for row, expected in zip(evaluated(tuple(BRAIN_FLOATS), "executor"), BRAIN_FLOATS.values(), strict=True):
        wanted = expected(given["f"], given["g"])
        assert row[:LANES].tolist() == wanted.tolist() and row[LANES] % 100 == 8 * wanted.itemsize


@pytest.mark.gpu
def test_what_the_interpreter_gets_wrong_is_as_on_a_gpu():
    # A GPU fuses a product and a sum, and rounds once.
    exact = [one for one in BRAIN_FLOATS if one != "g + g * 3"]
    more = each("""
        g + h; g + i; g / g; b + b; b and (i > 0); b or (f > 1); not b; (f * 1e10).to(tl.int32); i >> 31
        f.to(tl.float16, fp_downcast_rounding="rtz"); f.to(tl.bfloat16, fp_downcast_rounding="rtz")
        libdevice.tanh(f); libdevice.pow(f * f, f); libdevice.isnan(f); libdevice.popc(i); libdevice.llrint(f)
        min(i, j, 2); max(i, 0); tl.max(g); tl.dot(g[:, None] + g, g[:, None] - g).sum(0)
    """)
    assert differing((*exact, *more), "gpu", 1e-5) == {}
