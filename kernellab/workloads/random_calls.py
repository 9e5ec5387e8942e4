"""Seeded random workloads, to find the cliffs that a fixed suite steps around."""

import math
from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import NamedTuple

from kernellab.workloads import fields
from kernellab.workloads.sequences import Longest, Offsets, Sequences
from kernellab.workloads.tensors import Size, TensorSpec
from kernellab.workloads.workload import DEVICE_TYPES, Workload

_MOST_ROWS = 100_000
_FLOATS = ("float32", "float32", "float32", "float16", "bfloat16", "bfloat16", "float64")
_NUMBERS = (*_FLOATS, "int32", "int64", "uint8")
_ANY = (*_NUMBERS, "bool", "int16", "complex64")
_SCANS = {
    "cumsum": (*_NUMBERS, "bool"),
    "cumprod": _FLOATS,
    "cummax": _NUMBERS,
    "cummin": _NUMBERS,
    "logcumsumexp": _FLOATS,
}
_LAYOUTS = {
    "contiguous": 9,
    "transposed": 3,
    "permuted": 3,
    "sliced": 2,
    "offset": 1,
    "expanded": 1,
    "stepped": 1,
}


class Scale(NamedTuple):
    """What a kind of device can be asked in a second or so."""

    tiers: dict[tuple[int, int], int]
    """Ranges of bytes of input, and how often each is drawn."""
    scores: int
    """The most attention scores. The reference holds a dense call's all at once, in float64."""
    attention_dtypes: tuple[str, ...]


_SCALES = {
    "cuda": Scale(
        {(2**6, 2**18): 2, (2**18, 2**26): 3, (2**26, 2**29): 5},
        2**28,
        ("float16", "float16", "bfloat16", "bfloat16", "float32"),
    ),
    "cpu": Scale(
        {(2**6, 2**18): 3, (2**18, 2**25): 6, (2**25, 2**28): 1},
        2**24,
        ("float32", "float32", "float32", "bfloat16"),
    ),
}


def random_workloads(count: int, seed: int = 0, device: str = "cpu") -> list[Workload]:
    """Calls of the four families in turn, sized for `"cpu"` or `"cuda"`. A row does not depend on `count`."""
    fields.integer("the number of rows", count, 1, _MOST_ROWS)
    fields.integer("seed", seed)
    scale = _SCALES[fields.choice("device", device, DEVICE_TYPES)]
    families = list(_FAMILIES)
    workloads = []
    for number in range(count):
        draw, family = Random(f"{seed}-{number}"), families[number % len(families)]
        (tier,) = draw.choices(list(scale.tiers), list(scale.tiers.values()))
        workload = _FAMILIES[family](draw, _log_uniform(draw, *tier), scale)
        name = f"s{seed}-{number:03}-{workload.op}-{'-'.join(map(str, workload.labels.values()))}"
        workloads.append(
            replace(workload, name=name, group=family, devices=(device,), seed=draw.getrandbits(31))
        )
    return workloads


def _log_uniform(draw: Random, low: float, high: float) -> int:
    return round(math.exp(draw.uniform(math.log(low), math.log(high))))


def _shape(draw: Random, rank: int, elements: int) -> list[int]:
    """Sizes of very different lengths: odd ones, multiples of 8 and powers of two."""
    weights = sorted(draw.expovariate(1) for _ in range(rank))
    sizes: list[int] = []
    for at, weight in enumerate(weights):
        size = max(1.0, elements / math.prod(sizes)) ** (weight / sum(weights[at:]))
        kinds = (
            round(size),
            round(size) | 1,
            round(size / 8) * 8 or round(size),
            2 ** round(math.log2(size)),
        )
        sizes.append(draw.choice(kinds))
    draw.shuffle(sizes)
    return sizes


def _layout(draw: Random, rank: int, written: bool = False) -> str:
    (layout,) = draw.choices(list(_LAYOUTS), list(_LAYOUTS.values()))
    needs_two_dims = layout in ("transposed", "permuted", "sliced", "expanded")
    return "contiguous" if (needs_two_dims and rank < 2) or (written and layout == "expanded") else layout


def _laid_out(draw: Random, spec: TensorSpec, layout: str) -> TensorSpec:
    rank = len(spec.shape)
    longest = [size[1] if isinstance(size, tuple) else int(size) for size in spec.shape]
    match layout:
        case "transposed":
            return replace(spec, permute=(*range(rank - 2), rank - 1, rank - 2))
        case "permuted":
            return replace(spec, permute=draw.sample(range(rank), rank))
        case "sliced":
            return replace(spec, pad_last=draw.choice((1, min(8, longest[-1]), longest[-1])))
        case "offset":
            return replace(spec, offset=draw.choice((1, 3, 5)))
        case "expanded":
            return replace(spec, expand=(draw.randrange(rank),))
        case "stepped":
            return replace(spec, strides=[2 * math.prod(longest[dim + 1 :]) for dim in range(rank)])
    return spec


def _labels(shape: list[int], dtype: str, layout: str) -> dict[str, str]:
    return {"shape": "x".join(map(str, shape)), "dtype": dtype, "layout": layout}


def _elements(size: int, dtype: str) -> int:
    return max(1, size // fields.DTYPES[dtype].itemsize)


def _cat(draw: Random, size: int, scale: Scale) -> Workload:
    count, rank, dtype = (
        draw.choice((2, 2, 2, 2, 3, 4, 8, 17, 64, 300, 2000)),
        draw.randint(1, 5),
        draw.choice(_ANY),
    )
    shape, dim = _shape(draw, rank, _elements(size // count, dtype)), draw.randrange(rank)
    sizes: list[Size] = list(shape)
    if draw.random() < 0.4:
        sizes[dim] = (max(1, shape[dim] // 2), shape[dim] * 3 // 2)
    layouts = (
        [_layout(draw, rank)] * 2 if draw.random() < 0.75 else [_layout(draw, rank), _layout(draw, rank)]
    )
    dtypes = [dtype, dtype if draw.random() < 0.9 else draw.choice(_FLOATS)]
    specs = [
        _laid_out(draw, TensorSpec(sizes, kind, count=share), layout)
        for kind, layout, share in zip(dtypes, layouts, (count // 2, count - count // 2), strict=True)
    ]
    labels = _labels(shape, "+".join(dict.fromkeys(dtypes)), "+".join(dict.fromkeys(layouts)))
    return Workload("cat", [specs], {"dim": dim}, labels=labels | {"options": f"n{count}-d{dim}"})


def _triangular(draw: Random, size: int, scale: Scale) -> Workload:
    op, rank, dtype = (
        draw.choice(("triu", "tril") * 3 + ("triu_", "tril_")),
        draw.randint(2, 5),
        draw.choice(_ANY),
    )
    shape = _shape(draw, rank, _elements(size, dtype))
    if draw.random() < 0.6:
        shape[-2:] = [round(math.sqrt(shape[-2] * shape[-1]))] * 2
    diagonal = draw.choice((0, 0, 1, -1, draw.randint(1 - shape[-2], shape[-1] - 1)))
    layout = _layout(draw, rank, written=op.endswith("_"))
    labels = _labels(shape, dtype, layout) | {"options": f"k{diagonal}"}
    return Workload(
        op, [_laid_out(draw, TensorSpec(shape, dtype), layout)], {"diagonal": diagonal}, labels=labels
    )


def _scan(draw: Random, size: int, scale: Scale) -> Workload:
    op, rank = draw.choice(("cumsum", "cumsum", *_SCANS)), draw.randint(1, 4)
    dtype = draw.choice(_SCANS[op])
    # Results can be 8 or 9 times the size of narrow inputs, and the reference is always that wide.
    shape = _shape(draw, rank, min(_elements(size, dtype), max(1, size // 4)))
    dim, layout = draw.randrange(rank), _layout(draw, rank)
    if op == "cumprod" and layout == "expanded":
        layout = "contiguous"  # One factor, repeated, overflows.
    labels = _labels(shape, dtype, layout) | {"options": f"d{dim}"}
    specs = [_laid_out(draw, TensorSpec(shape, dtype), layout)]
    if op == "cumsum" and dtype in _FLOATS and draw.random() < 0.5:
        sizes = [size if draw.random() < 0.7 else 1 for size in shape]
        op, specs = "linear_recurrence", [TensorSpec(sizes, dtype, values=("uniform", 0.9, 1)), *specs]
        labels["options"] += f"-gate{'x'.join(map(str, sizes))}"
    return Workload(op, specs, {"dim": dim}, labels=labels)


def _attention(draw: Random, size: int, scale: Scale) -> Workload:
    dtype, width = (
        draw.choice(scale.attention_dtypes),
        draw.choice((16, 32, 40, 64, 64, 64, 80, 96, 128, 128)),
    )
    heads, causal = draw.choice((1, 2, 4, 8, 12, 16)), draw.random() < 0.5
    tokens = max(2, _elements(size, dtype) // (3 * heads * width))
    longest = _log_uniform(draw, 2, max(2, min(tokens, 4096, scale.scores // (heads * tokens))))
    # The reference goes through the sequences one at a time.
    batch = min(max(1, tokens // longest), 4096)
    form = draw.choice(("packed", "packed", "projected", "jagged", "dense"))
    causal = causal and form != "jagged"  # Torch has no causal kernel for some of those.
    labels = _labels([batch, heads, longest, width], dtype, form) | {
        "options": "causal" if causal else "full"
    }
    options = {"is_causal": causal}
    if form == "dense":
        dense = TensorSpec((batch, heads, longest, width), dtype, permute=draw.choice((None, (0, 2, 1, 3))))
        return Workload("scaled_dot_product_attention", [dense] * 3, options, labels=labels)
    spread = draw.choice(("uniform", "log_uniform"))
    lengths = (max(1, longest // draw.choice((1, 4, 64))), longest)
    sequences = {"tokens": Sequences(count=batch, **{spread: lengths})}  # type: ignore[arg-type]
    if form == "jagged":
        jagged = TensorSpec((heads, "tokens", width), dtype, permute=(1, 0, 2), nested="jagged")
        return Workload(
            "scaled_dot_product_attention", [jagged] * 3, options, sequences=sequences, labels=labels
        )
    packed = [TensorSpec(("tokens", heads, width), dtype)] * 3
    if form == "projected":
        strides = (3 * heads * width, width, 1)
        packed = [
            replace(packed[0], strides=strides, offset=part * heads * width, storage="qkv")
            for part in range(3)
        ]
    arguments = [*packed, *[Offsets("tokens")] * 2, *[Longest("tokens")] * 2]
    return Workload("varlen_attention", arguments, options, sequences=sequences, labels=labels)


_FAMILIES: dict[str, Callable[[Random, int, Scale], Workload]] = {
    "cat": _cat,
    "triangular": _triangular,
    "scan": _scan,
    "attention": _attention,
}
