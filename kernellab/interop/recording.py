"""`kl.record`: notes the layouts that a program passes to our operations."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kernellab.interop.autocast import autocast
from kernellab.interop.describing import describe
from kernellab.interop.forms import Form
from kernellab.interop.interception import NOTHING_SEEN, REFUSALS, Listener, first_line
from kernellab.interop.sites import Site, calling_site
from kernellab.runtime.report import Page, counted
from kernellab.workloads import Workload, save
from kernellab.workloads.documents import FilePath
from kernellab.workloads.summary import summarise
from kernellab.workloads.workload import tensor_specs

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("op", "site", "code", "calls", "device", "shapes", "strides", "dtypes", "arguments", "backward")
_MOST_LAYOUTS = 20_000


class Recording(Listener):
    """The calls of a block, with repeats merged. Iterating gives a `Workload` for each site and layout."""

    def __init__(self, operations: tuple[Any, ...]) -> None:
        super().__init__("record", operations)
        self._calls: Counter[tuple[Site, Workload]] = Counter()
        self._supported: set[Workload] = set()
        self._left_out: Counter[tuple[Site, str, str]] = Counter()

    def __len__(self) -> int:
        return len(self._calls)

    def __iter__(self) -> Iterator[Workload]:
        numbers: Counter[tuple[str, str]] = Counter()
        for (site, workload), calls in list(self._calls.items()):
            numbers[site.place, workload.op] += 1
            yield replace(
                workload,
                name=f"{workload.op} {site.place} #{numbers[site.place, workload.op]}",
                group=workload.op,
                labels={"site": site.place, "code": site.code, "calls": calls, **workload.labels},
            )

    @property
    def notes(self) -> list[str]:
        """A line for each kind of call that was seen, but cannot be replayed, and other remarks."""
        return [
            f"Left out: {counted(calls, 'call')} of {name} at {site.place}: {reason}"
            for (site, name, reason), calls in self._left_out.items()
        ] + list(self._remarks)

    def to_frame(self) -> "pd.DataFrame":
        """One line per site and layout. Strides are None for a contiguous tensor."""
        import pandas as pd

        return pd.DataFrame(map(_frame_line, self), columns=list(_COLUMNS))

    def save(self, path: FilePath) -> None:
        """Write a workload file, for `kernellab bench --workloads`."""
        save(self, path)

    def _before(self, form: Form, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Workload | str:
        try:
            args, kwargs = autocast(form.name, args, kwargs)
            workload = describe(form.operation, args, kwargs)
            if workload not in self._supported:
                form.operation.explain(*args, **kwargs)  # It raises if kernellab does not take the call.
        except REFUSALS as error:
            return first_line(error)
        return workload

    def _after(self, name: str, seen: Workload | str | None, refusal: str) -> None:
        site = calling_site()
        with self._lock:
            if not isinstance(seen, Workload):
                self._left_out[site, name, seen or refusal] += 1
            elif len(self._calls) < _MOST_LAYOUTS or (site, seen) in self._calls:
                self._calls[site, seen] += 1
                self._supported.add(seen)
            else:
                self._left_out[site, name, f"a recording holds at most {_MOST_LAYOUTS:,} layouts"] += 1

    def _page(self) -> Page:
        sites: defaultdict[tuple[Site, str], Counter[Workload]] = defaultdict(Counter)
        for (site, workload), calls in self._calls.items():
            sites[site, workload.op][workload] = calls
        rows = [
            (op, site.place, f"{calls.total():,}", f"{len(calls):,}", summarise(calls.most_common(1)[0][0]))
            for (site, op), calls in sites.items()
        ]
        return Page(
            f"{counted(self._calls.total(), 'call')} from {counted(len(sites), 'site')}",
            ("op", "site", "calls", "layouts", "the commonest layout"),
            rows,
            self.notes or ([] if rows else [NOTHING_SEEN]),
        )


def _frame_line(workload: Workload) -> dict[str, Any]:
    specs = [spec for spec in tensor_specs(workload) for _ in range(spec.count)]
    return {
        "op": workload.op,
        **workload.labels,
        "shapes": [spec.shape for spec in specs],
        "strides": [spec.strides for spec in specs],
        "dtypes": [spec.dtype for spec in specs],
        "arguments": summarise(workload),
        "backward": workload.backward,
    }
