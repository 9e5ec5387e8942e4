"""Turns one row of a sheet into a workload. The operation's own signature says which columns it takes."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernellab.ops import OPERATIONS
from kernellab.ops.attention.problem import SDPA
from kernellab.ops.operation import Operation
from kernellab.workloads import fields, sheet_cells
from kernellab.workloads.sequences import Longest, Offsets, Sequences
from kernellab.workloads.summary import summarise
from kernellab.workloads.tensors import TensorSpec
from kernellab.workloads.workload import Workload

_OPTIONS: dict[str, Callable[[str, str], Any]] = {
    "dim": sheet_cells.whole_number,
    "diagonal": sheet_cells.whole_number,
    "reverse": sheet_cells.flag,
    "exclusive": sheet_cells.flag,
    "is_causal": sheet_cells.flag,
    "enable_gqa": sheet_cells.flag,
    "scale": sheet_cells.decimal,
    "dropout_p": sheet_cells.decimal,
}
COLUMNS = (
    "op",
    "shape",
    "dtype",
    "layout",
    "count",
    "lengths",
    "backward",
    "calls",
    "name",
    "group",
    *_OPTIONS,
)

_NICKNAMES = {"sdpa": SDPA, "attention": SDPA}
_LAYOUTS = ("contiguous", "transposed", "sliced", "channels_last")
_TOKENS = "tokens"


def workload_of(cells: dict[str, str]) -> Workload:
    """`cells` holds the row's cells that are not empty, by column. Those not in `COLUMNS` become labels."""
    for column in ("op", "shape"):
        if column not in cells:
            raise ValueError(f"{column}: the cell is empty")
    operation = _operation(cells["op"])
    parameters = inspect.signature(operation.function).parameters
    takes = {*parameters, *(["count"] if "tensors" in parameters else [])}
    takes |= {"lengths"} if "cu_seqlens_q" in parameters else set()
    for column in (*_OPTIONS, "count", "lengths"):
        if column in cells and column not in takes and cells[column] != "-":
            raise ValueError(f"{column}: {operation.name} takes none, so leave the cell empty")
    cells = {column: cell for column, cell in cells.items() if cell != "-" or column in ("op", "shape")}
    options = {column: read(column, cells[column]) for column, read in _OPTIONS.items() if column in cells}
    for column in ("dim", "lengths"):
        needed = column in takes and (
            column == "lengths" or parameters[column].default is inspect.Parameter.empty
        )
        if needed and column not in cells:
            raise ValueError(f"{column}: {operation.name} needs one")

    backward = sheet_cells.flag("backward", cells.get("backward", "no"))
    if backward and operation.name.endswith("_"):
        raise ValueError(f"backward: an in-place call is timed without it, so use {operation.name[:-1]}")
    specs = _tensors(cells, backward)
    _check_rank(max(len(spec.shape) for spec in specs), options.get("dim"), takes)
    args, sequences = _arguments(specs, cells, takes)
    labels = {column: sheet_cells.note(cell) for column, cell in cells.items() if column not in COLUMNS}
    if "calls" in cells:
        labels["calls"] = fields.integer("calls", sheet_cells.whole_number("calls", cells["calls"]), 1)
    workload = Workload(
        operation.name,
        args,
        options,
        group=cells.get("group", ""),
        sequences=sequences,
        backward=backward,
        labels=labels,
    )
    layout = f" {_layout(cells)}".removesuffix(" contiguous")
    return replace(workload, name=cells.get("name", f"{operation.name}{layout} {summarise(workload)}"))


def _check_rank(rank: int, dim: int | None, takes: set[str]) -> None:
    """A comma in a bare shape shifts the row's cells, which this is the first to notice."""
    advice = f"but the shape has {rank}: write one of several sizes as 4x8 or (4, 8)"
    if dim is not None and not -max(rank, 1) <= dim < max(rank, 1):
        raise ValueError(f"dim: {dim} needs {max(dim + 1, -dim)} dims, {advice}")
    if "diagonal" in takes and rank < 2:
        raise ValueError(f"shape: a matrix needs 2 dims, {advice}")


def _operation(cell: str) -> Operation:
    names = {alias: one.name for one in OPERATIONS.values() for alias in (one.name, *one.torch_names)}
    word = cell.lower().removesuffix("()").replace("::", ".").rpartition(".")[2].replace(" ", "_")
    name = names.get(word) or _NICKNAMES.get(word)
    if name not in OPERATIONS:
        fields.refuse("op", f"one of {', '.join(OPERATIONS)}", cell)
    return OPERATIONS[name]


def _layout(cells: dict[str, str]) -> str:
    word = cells.get("layout", "contiguous").lower().replace(" ", "_").replace("-", "_")
    return fields.choice("layout", word, _LAYOUTS)


def _tensors(cells: dict[str, str], backward: bool) -> list[TensorSpec]:
    dtype = sheet_cells.dtype("dtype", cells.get("dtype", "float32"))
    tokens = (_TOKENS,) if "lengths" in cells else ()
    shapes = sheet_cells.shapes("shape", cells["shape"])
    specs = [TensorSpec((*tokens, *shape), dtype, requires_grad=backward) for shape in shapes]
    return [_laid_out(spec, _layout(cells)) for spec in specs]


def _laid_out(spec: TensorSpec, layout: str) -> TensorSpec:
    rank = len(spec.shape)
    if layout == "contiguous":
        return spec
    if rank < (3 if layout == "channels_last" else 2):
        fields.refuse("layout", f"a shape with more dims for {layout}", spec.shape)
    if layout == "sliced":
        return replace(spec, pad_last=fields.integer("shape", spec.shape[-1]))
    if layout == "transposed":
        return replace(spec, permute=(*range(rank - 2), rank - 1, rank - 2))
    return replace(spec, permute=(0, *range(2, rank), 1))


def _arguments(
    specs: list[TensorSpec], cells: dict[str, str], takes: set[str]
) -> tuple[list[Any], dict[str, Sequences]]:
    if "tensors" in takes:
        count = sheet_cells.whole_number("count", cells.get("count", "2" if len(specs) == 1 else "1"))
        return [[replace(spec, count=count) for spec in specs]], {}
    if "b" in takes:
        if len(specs) > 2:
            fields.refuse("shape", "one shape, or the gate's and then b's", cells["shape"])
        return [replace(specs[0], values=("uniform", 0.9, 1)), specs[-1]], {}
    most = 3 if "query" in takes else 1
    if len(specs) > most:
        fields.refuse("shape", "one shape" if most == 1 else "at most three shapes", cells["shape"])
    args: list[Any] = specs + specs[-1:] * (most - len(specs))
    if "lengths" not in takes:
        return args, {}
    lengths = [length for part in sheet_cells.shapes("lengths", cells["lengths"]) for length in part]
    return [*args, *[Offsets(_TOKENS)] * 2, *[Longest(_TOKENS)] * 2], {_TOKENS: Sequences(lengths)}
