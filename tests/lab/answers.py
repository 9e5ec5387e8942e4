"""Right and wrong answers to the Triton exercises, as edits of their solutions. They are model-labelled.

`test_verdicts` holds the checker to them, and `test_verdicts_on_a_gpu` holds them to a card.
"""

import linecache
from typing import NamedTuple

from kernellab import lab

_IMPORTS = "import torch\nfrom kernellab.lab import tl, triton\n"


def defined(source, name):
    """The function of that name, as if the source were a notebook's cell."""
    file, source = f"<cell {hash(source)}>", _IMPORTS + source + "\n"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = {"__name__": "cell"}
    exec(compile(source, file, "exec"), names)
    return names[name]


class Answer(NamedTuple):
    exercise: str
    edits: dict[str, str]
    kind: str = "passed"
    said: str = ""
    """A part of the message."""
    needs_triton: bool = False
    """Whether it takes Triton itself to reach this verdict."""
    by_luck: bool = False
    """Whether a card may well give right values, though nothing promises them."""

    def source(self):
        source = lab.exercise(self.exercise).solution_source()
        for old, new in self.edits.items():
            assert old in source, old
            source = source.replace(old, new)
        return source

    def function(self):
        return defined(self.source(), lab.exercise(self.exercise).solution.__name__)


def lines(*statements):
    return "\n    ".join(statements)


_JIT = "@triton.jit\n"
_COPY = "tl.store(out + index, tl.load(x + index * stride, mask=inside), mask=inside)"
_LOAD = "values = tl.load(x + index * stride, mask=inside)"
_LAUNCH = "copy_kernel[(triton.cdiv(len(x), block),)](out, x, len(x), x.stride(0), BLOCK=block)"
_ADD_UP = "tl.atomic_add(total, tl.sum(values))"
_WAIT = "word = tl.load(board + tile, volatile=True)"


def _copy(edits, *verdict, **flags):
    return Answer("copy-vector", edits, *verdict, **flags)


def _mirrored(between):
    """Each lane stores the value that another lane has loaded."""
    return {
        "(out, x, count,": "(out, x, scratch, count,",
        "(out, x, len(x),": "(out, x, x.new_zeros(len(x) + block), len(x),",
        _COPY: lines(
            "tl.store(scratch + index, tl.load(x + index * stride, mask=inside, other=0.0))",
            between,
            "mirror = tl.program_id(0) * BLOCK + BLOCK - 1 - tl.arange(0, BLOCK)",
            "tl.store(out + mirror, tl.load(scratch + mirror), mask=mirror < count)",
        ),
    }


def _tuned(options="", body=_COPY, before="pass"):
    configs = "[triton.Config({'BLOCK': size}) for size in (16, 256)]"
    grid = "lambda meta: (triton.cdiv(len(x), meta['BLOCK']),)"
    return {
        _JIT: f"@triton.autotune({configs}, key=['count', 'stride']{options})\n{_JIT}",
        _COPY: body,
        _LAUNCH: lines(before, f"copy_kernel[{grid}](out, x, len(x), x.stride(0))"),
    }


def _accumulating(options):
    return _tuned(options, lines(_LOAD, "tl.atomic_add(out + index, values, mask=inside)"), "out.zero_()")


def _flagged(signal):
    """The prefix and the mark that it is there in two places."""
    return {
        "(out, x, board, count,": "(out, x, board, sums, count,",
        "(out, x, board, len(x),": "(out, x, board, x.new_zeros(tiles + 1), len(x),",
        "word.to(tl.int32).to(tl.float32, bitcast=True)": "tl.load(sums + tile, volatile=True)",
        "tl.atomic_xchg(board + tile + 1, bits + (1 << 32))": lines(
            "tl.store(sums + tile + 1, carry + total)", f"{signal}(board + tile + 1, 1)"
        ),
    }


_ONE_PROGRAM_SCANS = """
@triton.jit
def loop_kernel(out, x, count, stride, BLOCK: tl.constexpr):
    carry = 0.0
    for first in range(0, count, BLOCK):
        index = first + tl.arange(0, BLOCK)
        values = tl.load(x + index * stride, mask=index < count, other=0.0)
        tl.store(out + index, carry + tl.cumsum(values), mask=index < count)
        carry += tl.sum(values)


def chained_cumsum(out, x, block):
    loop_kernel[(1,)](out, x, len(x), x.stride(0), BLOCK=block)


def unused"""

_LARGE_PRODUCT = lines(
    "far, near = tl.arange(0, 1024), tl.arange(0, 64)",
    "left = tl.load(x + 0 * (near[:, None] + far[None, :])).to(tl.float16)",
    "right = tl.load(x + 0 * (far[:, None] + near[None, :])).to(tl.float16)",
    "nothing = tl.min(tl.dot(left, right)) < 0",
    "inside = (index < count) | nothing",
)

ANSWERS = {
    # Right, though the interpreter alone would not think so, or a strict checker might not.
    "the solution": _copy({}),
    "a cast of a stride": _copy({"index * stride": "index * tl.cast(stride, tl.int64)"}),
    "a stride that is not specialised": _copy(
        {"index * stride": "index * stride.to(tl.int64)", _JIT: "@triton.jit(do_not_specialize=['stride'])\n"}
    ),
    "masks joined with and": Answer("one-tile", {"(row < rows) & (column": "(row < rows) and (column"}),
    "masks joined with or and not": Answer(
        "one-tile", {"(row < rows) & (column < columns)": "not (row >= rows or column >= columns)"}
    ),
    "Python's max on blocks": Answer(
        "own-launch", {"tl.where(values < lowest, lowest, values)": "max(values, lowest)"}
    ),
    "bfloat16 arithmetic": Answer(
        "mask-the-end", {"values * values": "values.to(tl.bfloat16) * values.to(tl.bfloat16) + 0.5 - 0.5"}
    ),
    "a bfloat16 sum": Answer("row-sums", {"tl.sum(values)": "tl.sum(values.to(tl.bfloat16))"}),
    "libdevice": Answer(
        "row-softmax", {_JIT: f"libdevice = tl.extra.cuda.libdevice\n{_JIT}", "tl.exp(": "libdevice.exp("}
    ),
    "libdevice, imported": Answer(
        "mask-the-end",
        {
            _JIT: f"from triton.language.extra.libdevice import fma\n{_JIT}",
            "values * values": "fma(values, values, 0.0)",
        },
        needs_triton=True,
    ),
    "a barrier between lanes": _copy(_mirrored("tl.debug_barrier()")),
    "autotuned": _copy(_tuned()),
    "autotuned with reset_to_zero": _copy(_accumulating(", reset_to_zero=['out']")),
    "autotuned with restore_value": _copy(_accumulating(", restore_value=['out']")),
    "a value and then an atomic flag": Answer("chained-cumsum", _flagged("tl.atomic_xchg")),
    "a wait with an atomic": Answer("chained-cumsum", {_WAIT: "word = tl.atomic_add(board + tile, 0)"}),
    "an atomic in each lane": Answer(
        "atomic-total", {_ADD_UP: "tl.atomic_add(total + 0 * index, values, mask=index < count)"}
    ),
    "three TF32 products": Answer("causal-attention", {'"ieee"': '"tf32x3"'}),
    "division that truncates": _copy(
        {"index * stride": "-(-2 * index - 1) // 2 * stride + (-1 - 0 * index) // 2"}
    ),
    # Refused by the compiler or at the launch.
    "a method of a stride of 1": _copy(
        {"index * stride": "index * stride.to(tl.int64)"}, "does not compile", "tl.cast"
    ),
    "a method of a count of 1": _copy(
        {"index < count": "index < count.to(tl.int64)"}, "does not compile", "is 1"
    ),
    "indexing a pointer": _copy({_COPY: "out[index] = x[index * stride]"}, "does not compile", "tl.load("),
    "assigning to an index": _copy(
        {_COPY: lines(_LOAD, "out[index] = values")}, "does not compile", "tl.store("
    ),
    "no tl.load": _copy(
        {_COPY: "tl.store(out + index, x + index * stride, mask=inside)"}, "does not compile", "tl.load"
    ),
    "no tl.load in a difference": Answer(
        "many-programs", {"tl.load(b + index, mask=inside)": "(b + index)"}, "does not compile", "tl.load"
    ),
    "if on a block": _copy({_COPY: f"if index < count:\n        {_COPY}"}, "does not compile", "mask"),
    "no constexpr": _copy({"BLOCK: tl.constexpr": "BLOCK"}, "does not compile", "tl.constexpr"),
    "a block of 12": _copy({"BLOCK=block": "BLOCK=12"}, "does not compile", "power of 2"),
    "a power": Answer("mask-the-end", {"values * values": "values ** 2"}, "does not compile", "multiply"),
    "a global number": _copy(
        {_JIT: f"STEP = 1\n{_JIT}", "* stride": "* stride * STEP"}, "does not compile", "global"
    ),
    "a helper with no triton.jit": _copy(
        {_JIT: f"def scaled(a, b):\n    return a * b\n{_JIT}", "index * stride": "scaled(index, stride)"},
        "does not compile",
        "@triton.jit",
    ),
    "a variable that changes its shape": Answer(
        "long-rows",
        {'tl.full((BLOCK,), -float("inf"), tl.float32)': '-float("inf")'},
        "does not compile",
        "loop",
    ),
    "tl.exp of float16": Answer(
        "row-softmax", {"tl.exp(": "tl.exp(tl.zeros([1], tl.float16)) * tl.exp("}, "does not compile", "fp32"
    ),
    "a slip in a branch that is never taken": _copy(
        {_COPY: lines("if count < 0:", "    inside = inside[0]", _COPY)},
        "does not compile",
        needs_triton=True,
    ),
    "a misspelt name": _copy({"tl.load": "tl.laod"}, "error", "tl.load"),
    "no triton.jit": _copy({_JIT: ""}, "error", "Put @triton.jit"),
    "no grid": _copy({"[(triton.cdiv(len(x), block),)]": ""}, "error", "kernel[(programs,)]"),
    "a grid with no comma": _copy({"block),)]": "block))]"}, "error", "(4,)"),
    "a tall grid": _copy({"block),)]": "block) + 1, 70_000)]"}, "bad grid", "65,535"),
    "too much shared memory": _copy(
        {"inside = index < count": _LARGE_PRODUCT}, "does not launch", "shared", needs_triton=True
    ),
    # They run, and are wrong.
    "no mask on a load": _copy(
        {"stride, mask=inside)": "stride)"}, "out-of-bounds read", "past the end of x"
    ),
    "no mask on a store": _copy({"), mask=inside)": "))"}, "out-of-bounds write", "past the end of out"),
    "no stride": _copy({"index * stride": "index"}, "out-of-bounds read", "in a gap of x"),
    "a grid rounded down": _copy(
        {"triton.cdiv(len(x), block)": "len(x) // block"}, "unwritten output", "cdiv"
    ),
    "one large block": _copy(
        {"triton.cdiv(len(x), block)": "1", "BLOCK=block": "BLOCK=256"}, "unwritten output"
    ),
    "no store": _copy({_COPY: _LOAD}, "unwritten output", "tl.store(out"),
    "a changed input": _copy(
        {_COPY: lines(_COPY, "tl.store(x + index * stride, 0.0, mask=inside)")}, "changed input"
    ),
    "no barrier between lanes": _copy(_mirrored("pass"), "race", "tl.debug_barrier()"),
    "autotuned with no reset_to_zero": _copy(_accumulating(""), "wrong value", "reset_to_zero"),
    "one wrong configuration": _copy(
        _tuned(body=_COPY.replace("mask=inside)", "mask=inside & (tl.arange(0, BLOCK) < 16))")),
        "unwritten output",
        "BLOCK=256",
        by_luck=True,
    ),
    "TF32 in attention": Answer("causal-attention", {', input_precision="ieee"': ""}, "wrong value", "TF32"),
    "TF32 in a product": Answer("small-matmul", {', input_precision="ieee"': ""}, "wrong value", "TF32"),
    "sums in bfloat16": Answer(
        "cumsum-columns",
        {"carry + tl.cumsum(values, 0)": "(carry + tl.cumsum(values, 0) + 256).to(tl.bfloat16) - 256"},
        "wrong value",
    ),
    "a value and then a plain flag": Answer(
        "chained-cumsum", _flagged("tl.store"), "race", "atomic_xchg", by_luck=True
    ),
    "a load and a store for an atomic": Answer(
        "atomic-total", {_ADD_UP: "tl.store(total, tl.load(total) + tl.sum(values))"}, "race", "tl.atomic_add"
    ),
    "every lane stores to one place": Answer(
        "row-sums",
        {"tl.store(out + row, tl.sum(values))": "tl.store(out + row + 0 * column, tl.cumsum(values))"},
        "wrong value",
        "same address",
        by_luck=True,
    ),
    "no other in a sum": Answer("row-sums", {", other=0.0": ""}, "wrong value", "other=0.0", by_luck=True),
    "zeros in a maximum": Answer("long-rows", {'other=-float("inf")': "other=0.0"}, "wrong value"),
    "a mask that sees the future": Answer(
        "causal-attention", {"tokens[None, :] <= rows": "tokens[None, :] - start <= rows"}, "wrong value"
    ),
    "a softmax with no maximum": Answer(
        "causal-attention", {"tl.maximum(peak, tl.max(scores, 1))": "tl.zeros_like(peak)"}, "wrong value"
    ),
    "zeroing by multiplying": Answer(
        "batched-triu",
        {"inside & (column - row >= diagonal), other=0.0)": "inside) * (column - row >= diagonal)"},
        "wrong value",
    ),
    # Their values are right.
    "torch copies": _copy({_LAUNCH: "out.copy_(x)"}, "broken rule", "torch's copy_"),
    "torch assigns": _copy({_LAUNCH: "out[:] = x"}, "broken rule", "torch's setitem"),
    "torch scans into out": Answer(
        "cumsum-columns",
        {"columns_kernel[grid](": "return torch.cumsum(x, 0, out=out)\n    print("},
        "broken rule",
        "cumsum",
    ),
    "torch clears the triangle": Answer(
        "tril-in-place",
        {"tril_kernel[grid](": "x[torch.ones_like(x).triu(diagonal + 1) > 0] = 0\n    (lambda *_, **__: 0)("},
        "broken rule",
        "torch's setitem",
    ),
    "one program with a loop": Answer(
        "chained-cumsum", {"\ndef chained_cumsum": _ONE_PROGRAM_SCANS}, "broken rule", "one program takes"
    ),
    "a launch for each input": Answer(
        "cat-rows",
        {
            "cat_kernel[": "for row in table:\n        cat_kernel[",
            ", len(inputs))](out, table,": ",)](out, row,",
        },
        "broken rule",
        "launches",
    ),
}
