"""Runs a scan with the Triton kernels: a small call with `General`, and a planned one with `bind`."""

import functools
import itertools
import linecache
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from kernellab.ops.scan import formulas
from kernellab.ops.scan.gpu import paths
from kernellab.ops.scan.gpu.exponentials import compile_formula
from kernellab.ops.scan.gpu.kernels import scan_lines
from kernellab.ops.scan.gpu.look_back import clear_scratch
from kernellab.ops.scan.gpu.plan import Kernel, Launch, Line, Side
from kernellab.ops.scan.gpu.serial import scan_serially
from kernellab.ops.scan.gpu.tiled import scan_tiles
from kernellab.ops.scan.lines import Operands
from kernellab.ops.scan.rules import Rule, exclusive_of, inclusive_of, segmented
from kernellab.runtime.any_triton import tl, triton
from kernellab.runtime.compat.torch_state import allocator
from kernellab.runtime.gpu import launch as launcher
from kernellab.runtime.gpu.limits import capability_of
from kernellab.runtime.gpu.scratch import zeroed_words
from kernellab.runtime.gpu.variant import Constants, Variant, triton_dtype
from kernellab.runtime.plans import Run
from kernellab.runtime.tuples import leaves, map_leaves

_LANGUAGE = {"xp": tl, "tl": tl, "Value": tl.tensor, "State": tl.tuple}
_USUAL_RANK = 4


class Addresses(NamedTuple):
    input: Any
    gate: Any
    initial: Any
    indices: Any
    target: Any
    scratch: Any


_ADDRESSES = Addresses(*["i64"] * len(Addresses._fields))
_HOPPER, _CLEARED = 90, 2048
CLEAR = Variant(clear_scratch, {"scratch": "i64", "words": "i64"}, {"BLOCK": _CLEARED}, starts_early=True)


class General:
    """Launches `kernels.scan_lines`, given the sizes and the four operands' strides as they are."""

    def __init__(self, rule: Rule, elements: Operands, device: torch.device, rank: int) -> None:
        room = -(-rank // _USUAL_RANK) * _USUAL_RANK
        self._variant, self._device = general_variant(rule, elements, room), device
        self._launch = launcher.unbound(self._variant, device)
        # The dims that a call lacks get zeros, and the kernel skips them.
        sizes, strides = f"{rank}i{4 * (room - rank)}x", f"{rank}q{8 * (room - rank)}x"
        self._pack = struct.Struct(f"6q5i{sizes}0q{strides * len(elements)}").pack

    def run(self, addresses: Any, shape: Any, strides: Any, dim: int, reverse: bool, size: int) -> None:
        self._launch(*self._grid_and_arguments(addresses, shape, strides, dim, reverse, size))

    def bind(self, *call: Any) -> Run:
        """Takes all of `run`'s arguments but the addresses, and gives a function of those."""
        grid, packed = self._grid_and_arguments((0,) * 5, *call)
        return launcher.bind(self._variant, grid, launcher.unpack(self._variant, packed)[5:], self._device)

    def _grid_and_arguments(
        self, addresses: Any, shape: Any, strides: Any, dim: int, reverse: bool, size: int
    ) -> tuple[launcher.Grid, bytes]:
        length, direction = shape[dim], -1 if reverse else 1
        share = paths.general_share(length)
        arguments = self._pack(*addresses, 0, length, direction, dim, size, share, *shape, *strides)
        return (-(-size // share), 1, 1), arguments


def bind(launch: Launch, device: torch.device) -> Run:
    """Gives a function of the `Addresses`, without that of the scratch memory."""
    early = device.type == "cuda" and capability_of(device.index) >= _HOPPER
    start = functools.partial(launcher.bind, variant_of(launch, early), (launch.programs,), device=device)
    words = launch.scratch_words
    if not words:
        return start((0, *leaves(launch.arguments)))
    with_scratch = start(leaves(launch.arguments))
    new_scratch = (_zeroed_early if early else zeroed_words)(words, device)

    def run(*addresses: int) -> None:
        scratch = new_scratch()
        with_scratch(*addresses, scratch.data_ptr())

    return run


def _zeroed_early(words: int, device: torch.device) -> Callable[[], torch.Tensor]:
    allocate = allocator((words,), (1,), torch.int64, device)
    clear = launcher.bind(CLEAR, (-(-words // _CLEARED),), (words,), device)

    def zeroed() -> torch.Tensor:
        scratch = allocate()
        clear(scratch.data_ptr())
        return scratch

    return zeroed


@functools.cache
def general_variant(rule: Rule, elements: Operands, rank: int) -> Variant:
    rule, sides = segmented(rule), Operands(*(one and Side(one) for one in elements))
    kinds: dict[str, Any] = {
        "addresses": _ADDRESSES,
        "line": Line("i32", "i32"),
        **dict.fromkeys(("dim", "elements", "share"), "i32"),
        "sizes": ("i32",) * rank,
        "strides": Operands(*[("i64",) * rank] * len(elements)),
    }
    constants = {**_rule_and_sides(rule, sides, 32), "BLOCK": paths.GENERAL_BLOCK}
    return Variant(scan_lines, kinds, constants, paths.GENERAL_WARPS, stages=1)


def variant_of(launch: Launch, early: bool = False) -> Variant:
    """If `early`, a kernel that may need scratch memory is launched while that is still being cleared."""
    key = launch.kernel, early and (launch.kernel.tile.split or not launch.kernel.serial)
    if key not in _variants:
        _variants[key] = _variant(*key, launch.arguments)
    return _variants[key]


_variants: dict[tuple[Kernel, bool], Variant] = {}


def _variant(kernel: Kernel, early: bool, arguments: tuple[Any, ...]) -> Variant:
    function, tile = scan_serially if kernel.serial else scan_tiles, kernel.tile
    sides = [side for side in kernel.sides if side]
    kinds = (_ADDRESSES, *map_leaves(lambda _: f"i{kernel.bits}", arguments))
    shape = Constants(
        **{name: getattr(tile, name) for name in ("items", "threads", "rows", "columns", "fan_in", "narrow")},
        stages=tile.stages,
        starts_early=early,
        **{name: getattr(tile, name) for name in ("split", "crossable", "guides_cache")},
        seeded=tile.seeded,
        segmented=kernel.segmented,
        flipped=kernel.flipped,
        lanes=max(side.lanes for side in sides),
        fenced=tile.narrow or any(side.by_rows and not side.same_columns for side in sides),
    )
    constants = {**_rule_and_sides(kernel.rule, kernel.sides, kernel.bits, tile.columns), "TILE": shape}
    constants["TOTALS"] = _rule(inclusive_of(kernel.rule), kernel.sides.target.element.dtype, kernel.bits)
    constants = {name: constants[name] for name in function.arg_names if name in constants}
    kinds_by_name = dict(zip(function.arg_names, kinds, strict=False))
    return Variant(
        function, kinds_by_name, constants, tile.warps, stages=1, registers=tile.registers, starts_early=early
    )


def _rule_and_sides(rule: Rule, sides: Operands, bits: int, columns: int = 1) -> dict[str, Constants]:
    result = sides.target.element.dtype
    fields = paths.field_dtypes(rule, result, bits)

    def constants(side: Side, cast: torch.dtype, accumulator: torch.dtype, parts: int) -> Constants:
        dtype, negated, conjugated = side.element
        return Constants(
            dtype=triton_dtype(dtype.to_real()),
            parts=1 + dtype.is_complex,
            is_bool=dtype == torch.bool,
            negated=negated,
            conjugated=conjugated,
            cast=triton_dtype(cast),
            accumulator=triton_dtype(accumulator),
            wanted_parts=parts,
            by_rows=side.by_rows,
            lanes=side.lanes,
            same_rows=side.same_rows,
            columns=1 if side.same_columns else columns,
        )

    def described(name: str, side: Side) -> Constants:
        if name == "gate" and rule.lift is formulas.lift_with_resets:
            return constants(side, torch.int32, torch.int32, 1)
        # A gate is not rounded to the result's dtype, in which 0.999 may be 1.
        return constants(
            side, result.to_real() if name == "input" else fields[0], fields[0], 1 + result.is_complex
        )

    present = {name: described(name, side) for name, side in sides._asdict().items() if side}
    has = {"has_gate": bool(sides.gate), "has_initial": bool(sides.initial)}
    return {"RULE": _rule(rule, result, bits), "SIDES": Constants(**present, **has)}


@functools.cache
def _rule(rule: Rule, result: torch.dtype, bits: int) -> Constants:
    fields = paths.field_dtypes(rule, result, bits)
    functions, size = rule.functions(_LANGUAGE, functools.partial(compile_formula, result)), len(fields)
    bit_dtypes = [torch.int64 if field.itemsize == 8 else torch.int32 for field in fields]
    identity = zip(rule.identity_in(fields[0]), fields, strict=True)
    return Constants(
        **functions._asdict(),
        choose=formulas.bound_to(_LANGUAGE, triton.jit)["choose"],
        combine_fields=_field_by_field(functions.combine, size),
        combine_exclusive_fields=_field_by_field(
            exclusive_of(rule).functions(_LANGUAGE, triton.jit).combine, 2 * size
        ),
        dtypes=tuple(tl.int1 if dtype == torch.bool else triton_dtype(dtype) for dtype in fields),
        bit_dtypes=tuple(map(triton_dtype, bit_dtypes)),
        identity_bits=tuple(itertools.starmap(_bits, identity)),
        starts=tuple(itertools.accumulate((paths.words_in((dtype,)) for dtype in fields), initial=0)),
        words=paths.words_in(fields),
        indexed=rule.indexed,
    )


def _bits(number: float, dtype: torch.dtype) -> int:
    if not dtype.is_floating_point:
        return int(number)
    packed = struct.pack("<d" if dtype == torch.float64 else "<f", number)
    return int.from_bytes(packed, "little", signed=True)


def _field_by_field(combine: Any, size: int) -> Any:
    """`tl.associative_scan` passes the fields of two states one by one, and Triton has no *arguments."""
    left, right = ("".join(f"{side}{field}, " for field in range(size)) for side in "ab")
    name = f"_combine_{size}"
    source = f"def {name}({left}{right}):\n    return combine(({left}), ({right})){'[0]' * (size == 1)}\n"
    # Triton reads a function's source.
    linecache.cache[f"<{name}>"] = (len(source), None, source.splitlines(keepends=True), f"<{name}>")
    scope = {"tl": tl, "__name__": __name__, "combine": combine}
    exec(compile(source, f"<{name}>", "exec"), scope)
    return triton.jit(scope[name])
