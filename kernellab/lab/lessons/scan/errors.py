"""How far `cumsum` on a GPU is from the exact sums, and whether it gives the same bits again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import torch

import kernellab as kl
from kernellab.bench.timing import rounded
from kernellab.lab.lessons.scan.experiments import Experiment
from kernellab.lab.sweeps.scan_sweeps import SHAPES
from kernellab.lab.sweeps.settings import parse_shape
from kernellab.studies import pr42036
from kernellab.workloads import fields
from kernellab.workloads.fields import Amount, Natural, Positive
from kernellab.workloads.records import Record

DTYPES = ("float32", "float16", "bfloat16")

_RUNS_ON_A_VECTOR = 10
# Half of float16's largest number.
_LARGEST_SUM = 2**15


@dataclass(frozen=True)
class Accuracy(Record):
    contender: str
    shape: Sequence[Natural]
    dim: int
    dtype: str
    error: Amount
    """The largest of any element, relative to its sum in float64."""
    runs: Positive
    distinct: int
    """How many different results those runs gave."""

    def __post_init__(self) -> None:
        super().__post_init__()
        fields.integer("dim", self.dim, 0, len(self.shape) - 1)
        fields.choice("dtype", self.dtype, DTYPES)
        fields.integer("distinct", self.distinct, 1, self.runs)


def accuracy(name: str, scan: Callable[..., torch.Tensor], x: torch.Tensor, dim: int, runs: int) -> Accuracy:
    """`x` has no negative element, so that no sum is small by cancellation."""
    # Along the last dim, where torch is quick enough.
    exact = x.movedim(dim, -1).double().contiguous().cumsum(-1).movedim(-1, dim)
    results: list[torch.Tensor] = []
    for _ in range(runs):
        result = scan(x, dim)
        if not any(torch.equal(result, earlier) for earlier in results):
            results.append(result)
    errors = torch.stack([((result - exact).abs() / exact.clamp(min=1e-300)).max() for result in results])
    dtype = str(x.dtype).removeprefix("torch.")
    return Accuracy(name, x.shape, dim, dtype, rounded(errors.max().item()), runs, len(results))


def _measure(device: torch.device) -> Iterator[Accuracy]:
    generator = torch.Generator(device).manual_seed(0)
    for dim, shape, dtype in product((1, 0), map(parse_shape, SHAPES), DTYPES):
        if shape[dim] == 1:
            continue
        # Scaling by a power of two changes no rounding, and keeps float16 from overflowing.
        x = torch.rand(shape, generator=generator, device=device) * min(1, _LARGEST_SUM / shape[dim])
        x, is_vector = x.to(fields.DTYPES[dtype]), x.numel() == shape[dim]
        scans: dict[str, Callable[..., torch.Tensor]] = {"kernellab": kl.cumsum, "torch": torch.cumsum}
        if is_vector:
            scans["after"] = pr42036.after
        for name, scan in scans.items():
            yield accuracy(name, scan, x, dim, _RUNS_ON_A_VECTOR if is_vector else 1)


ERRORS = Experiment("errors", Accuracy, lambda device: list(_measure(device)))
