"""`kl.patch`: torch's own calls go to kernellab."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from kernellab.interop.interception import NOTHING_SEEN, Listener
from kernellab.interop.sites import calling_site
from kernellab.runtime.report import Page, counted

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("op", "went_to", "calls", "first_site", "reason")
# A reason can quote a shape, so a long run could otherwise collect them without end.
_MOST_REASONS = 100


class Patch(Listener):
    """What went where, and why. `print` it, or show it in a notebook."""

    _redirects = True

    def __init__(self, operations: tuple[Any, ...]) -> None:
        super().__init__("patch", operations)
        self._calls: dict[tuple[str, str], int] = {}
        self._sites: dict[tuple[str, str], str] = {}

    @property
    def to_kernellab(self) -> Counter[str]:
        """The calls that our kernels served, by operation."""
        return self._count("kernellab")

    @property
    def to_torch(self) -> Counter[str]:
        """The calls of the chosen operations that torch served all the same."""
        return self._count("torch")

    def to_frame(self) -> "pd.DataFrame":
        """One line per operation, destination and reason."""
        import pandas as pd

        return pd.DataFrame(self._lines(), columns=list(_COLUMNS))

    def _after(self, name: str, seen: Any, refusal: str) -> None:
        key = name, refusal
        with self._lock:
            if key not in self._calls:
                key = (name, "other reasons") if refusal and len(self._calls) >= _MOST_REASONS else key
                self._sites.setdefault(key, calling_site().place)
            self._calls[key] = self._calls.get(key, 0) + 1

    def _lines(self) -> list[tuple[str, str, int, str, str]]:
        return [
            (name, "torch" if refusal else "kernellab", calls, self._sites[name, refusal], refusal)
            for (name, refusal), calls in sorted(self._calls.items())
        ]

    def _count(self, destination: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        for name, went_to, calls, *_ in self._lines():
            if went_to == destination:
                counts[name] += calls
        return counts

    def _page(self) -> Page:
        ours, theirs = self.to_kernellab.total(), self.to_torch.total()
        return Page(
            f"{counted(ours, 'call')} went to kernellab, and {theirs:,} of the same operations to torch",
            [column.replace("_", " ") for column in _COLUMNS],
            [(name, went_to, f"{calls:,}", *rest) for name, went_to, calls, *rest in self._lines()],
            [*self._remarks, *([] if self._calls else [NOTHING_SEEN])],
        )
