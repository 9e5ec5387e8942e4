"""Runs a plan with the Triton kernels, on a GPU or in the interpreter."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from kernellab.ops.copy.conversion import Action
from kernellab.ops.copy.gpu import gathers, kernels
from kernellab.ops.copy.gpu.plan import FIRST, INLINE, USUAL_FIELDS, Launch, Shape
from kernellab.runtime.compat.torch_state import current_stream
from kernellab.runtime.gpu import launch as launcher
from kernellab.runtime.gpu.upload import upload
from kernellab.runtime.gpu.variant import Kind, Variant, triton_dtype
from kernellab.runtime.plans import Run

_MOST_SENT_AGAIN = 32 << 10
"""Bytes of records. A plan with more keeps them on the GPU, and a call sends only its addresses."""


class _Slots(NamedTuple):
    in_band: str
    shift: str
    """A slot is 2 ** shift programs."""


def bind(launches: Sequence[Launch], device: torch.device) -> Run:
    runs = [(_bind_table if launch.needs_table else _bind_arguments)(launch, device) for launch in launches]
    if len(runs) == 1:
        return runs[0]

    def run(addresses: Any, target: int) -> None:
        for one in runs:
            one(addresses, target)

    return run


def variant_of(launch: Launch) -> Variant:
    source, target, action, *_ = launch.conversion
    fields, index = launch.records.shape[1], f"i{8 * launch.records.itemsize}"
    return _variant(launch.kernel, source, target, action, launch.shape, launch.rank, fields, index)


@functools.cache
def _variant(
    name: str,
    source: torch.dtype,
    target: torch.dtype,
    action: Action,
    shape: Shape,
    rank: int,
    fields: int,
    index: str,
) -> Variant:
    kernel = getattr(kernels, name, None) or getattr(gathers, name)
    inline = INLINE if fields == USUAL_FIELDS else 1
    kinds: dict[str, Kind] = {
        "target": "i64",
        "table": "i64",
        "addresses": ("i64",) * inline,
        "records": (index,) * (inline * fields),
        "count": "i32",
        "slots": _Slots("i32", "i32"),
        "skip": "i32",
    }
    constants = {
        "SOURCE": triton_dtype(source),
        "TARGET": triton_dtype(target),
        "ACTION": action.value,
        "RANK": rank,
        "ROWS": shape.rows,
        "COLUMNS": shape.columns,
        "DEPTH": shape.depth,
        "LANES": shape.lanes,
        "PACKED": shape.packed,
    }
    return Variant(
        kernel, kinds, {key: constants[key] for key in kernel.arg_names[len(kinds) :]}, shape.warps, stages=1
    )


def _bind(launch: Launch, fixed: list[int], device: torch.device) -> launcher.Launch:
    scalars = [len(launch.records), len(launch.owners), launch.shift, launch.conversion.source_skip]
    return launcher.bind(variant_of(launch), (launch.programs,), fixed + scalars, device)


def _inline(records: list[list[int]], slots: int) -> list[int]:
    """The unused addresses, then the records field by field. An unused record starts past the last slot."""
    fields = [0] * (len(records[0]) * INLINE)
    fields[FIRST * INLINE : (FIRST + 1) * INLINE] = [slots] * INLINE
    for index, record in enumerate(records):
        fields[index::INLINE] = record
    return [0] * (INLINE - len(records)) + fields


def _bind_arguments(launch: Launch, device: torch.device) -> Run:
    count = len(launch.records)
    start = _bind(launch, _inline(launch.records.tolist(), len(launch.owners)), device)
    inputs = launch.route.copies.inputs

    def run(addresses: Any, target: int) -> None:
        if type(addresses) is list:
            addresses = np.array(addresses)
        start(target, 0, *(addresses if len(addresses) == count else addresses[inputs]).tolist())

    return run


def _bind_table(launch: Launch, device: torch.device) -> Run:
    kinds = variant_of(launch).kinds
    start = _bind(launch, [0] * (len(kinds["addresses"]) - 1 + len(kinds["records"])), device)
    inputs = launch.route.copies.inputs
    chosen = slice(len(inputs)) if inputs[-1] == len(inputs) - 1 else inputs
    layouts = launch.records.tobytes() + launch.owners.tobytes()
    can_stay = device.type == "cuda" and len(layouts) > _MOST_SENT_AGAIN
    kept: torch.Tensor | None = None

    def run(addresses: Any, target: int) -> None:
        nonlocal kept
        own = np.asarray(addresses)[chosen]
        # Memory is safe only in the order of its own stream. The default one is never captured in a graph.
        if can_stay and not current_stream(device.index):
            records = kept = upload((layouts,), device) if kept is None else kept
            table = upload((own,), device)
            start(target, table.data_ptr(), records.data_ptr())
        else:
            table = upload((own, layouts), device)
            start(target, table.data_ptr(), table.data_ptr() + own.nbytes)

    return run
