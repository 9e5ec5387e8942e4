"""What the sweeps of several lessons share: the standard suite's rows, a typed shape and a named layout."""

import re
from dataclasses import replace

from kernellab.lab.sweeps.sweep import UnfitError
from kernellab.workloads import TensorSpec, Workload, load, sheet_cells

LAYOUTS = ("contiguous", "sliced", "transposed")


def suite_rows(group: str, device: str) -> list[Workload]:
    return [row for row in load() if row.group == group and device in row.devices]


def parse_shape(text: str) -> tuple[int, ...]:
    """One shape, as a spreadsheet's cell may hold it."""
    text = " ".join(text.split())
    try:
        (sizes,) = sheet_cells.shapes("shape", text)
    except ValueError:
        if re.search(r"(?<!\d)\d{1,3}[,. ']\d{3}(?!\d)", text):
            raise UnfitError(
                f"{text[:40]!r} is ambiguous, as it may group digits; write plain sizes with x between "
                "them, such as 64x1500 or 64x1x500"
            ) from None
        sizes = ()
    if not 0 < len(sizes) <= 8 or not all(0 < size < 10**12 for size in sizes):
        raise UnfitError(f"a shape is up to 8 sizes above 0, such as 6×2×1024 or 6x2x1024, not {text[:40]!r}")
    return sizes


def laid_out(spec: TensorSpec, layout: str) -> TensorSpec:
    """`sliced` is the left part of a wider tensor, or in one dim every other element."""
    rank, last = len(spec.shape), spec.shape[-1]
    if layout == "transposed":
        return replace(spec, permute=tuple(reversed(range(rank))))
    if layout == "sliced" and rank == 1:
        return replace(spec, strides=(2,))
    if layout == "sliced":
        return replace(spec, pad_last=last[1] if isinstance(last, tuple) else int(last))
    return spec
