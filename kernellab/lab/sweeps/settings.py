"""What the sweeps of several lessons share: the standard suite's rows, a typed shape and a named layout."""

import re
from dataclasses import replace

from kernellab.lab.sweeps.sweep import UnfitError
from kernellab.workloads import TensorSpec, Workload, load

LAYOUTS = ("contiguous", "sliced", "transposed")


def suite_rows(group: str, device: str) -> list[Workload]:
    return [row for row in load() if row.group == group and device in row.devices]


def parse_shape(text: str) -> tuple[int, ...]:
    parts = re.split(r"\s*[x×,*\s]\s*", text.strip(" ()[],").lower())
    if len(parts) > 8 or not all(re.fullmatch(r"[1-9][0-9]{0,11}", part) for part in parts):
        raise UnfitError(f"a shape is up to 8 sizes above 0, such as 6×2×1024 or 6x2x1024, not {text[:40]!r}")
    return tuple(map(int, parts))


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
