"""The compiler view: what a call's Triton kernels become on a chosen card. It needs no GPU."""

import functools
from collections.abc import Callable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import ipywidgets as widgets

from kernellab.lab.any_triton import triton
from kernellab.lab.display.style import ALARM
from kernellab.lab.display.text import byte_size, html, html_block, html_listing
from kernellab.lab.display.widget import Panel, row
from kernellab.lab.tracer.running import caught_launches
from kernellab.lab.tracer.tensors import isolated
from kernellab.lab.views.call_names import described_arguments, distinct_names
from kernellab.lab.views.machine_code import BULK, PICKED_OUT, MachineCode
from kernellab.lab.views.recordings import Call, Unrecorded
from kernellab.runtime.backends import has_triton
from kernellab.runtime.gpu.limits import SHARED_BYTES
from kernellab.runtime.report import counted
from kernellab.runtime.tables import html_table, text_table

if TYPE_CHECKING:
    from kernellab.runtime.gpu.launches import Launch

_CARDS = {"T4": 75, "A100": 80, "H100": 90}
_MOST_KERNELS = 4
_VIEW = "compiled"
_LISTINGS = {"figures only": "", "Triton IR": "ir", "PTX": "ptx"}
_CODE = (
    '<div style="flex:1;width:0"><b>{}</b>'
    '<pre style="max-height:26em;overflow:auto;white-space:pre;line-height:1.3">{}</pre></div>'
)


def _widths(counts: dict[str, int]) -> str:
    words = (
        counted(count, "bulk copy", "bulk copies") if width == BULK else f"{count} × {width} B"
        for width, count in counts.items()
    )
    return ", ".join(words) or "none"


_FIGURES: dict[str, Callable[[MachineCode], str]] = {
    "kernel": lambda code: f"{code.kernel}, {code.warps} warps",
    "loads in a thread's code": lambda code: _widths(code.loads),
    "stores in a thread's code": lambda code: _widths(code.stores),
    "registers a thread": lambda code: str(code.registers),
    "spilled a thread": lambda code: byte_size(code.spilled_bytes),
    "shared memory a program": lambda code: byte_size(code.shared_bytes),
    "tensor cores": lambda code: code.tensor_cores or "not used",
    "machine instructions": lambda code: f"{code.instructions:,}",
}


class _Subject(NamedTuple):
    name: str
    arguments: dict[str, tuple[str, ...]]
    code_for: Callable[[str], list[MachineCode]]
    origin: str


class CompilerView(Panel):
    def __init__(self, subjects: Sequence[_Subject], card: str) -> None:
        self._subjects = subjects
        self.card = widgets.Dropdown(description="card", options=list(_CARDS), value=card)
        self.listing = widgets.Dropdown(description="show", options=list(_LISTINGS))
        self.page = widgets.HTML()
        super().__init__(row(self.card, self.listing), self.page)
        self._show()
        for control in (self.card, self.listing):
            control.observe(lambda change: self._redraw(), "value")

    def beside(self, other: "CompilerView | Unrecorded") -> "CompilerView | Unrecorded":
        """Both views' kernels side by side, on this view's card."""
        if isinstance(other, Unrecorded):
            return other
        if not isinstance(other, CompilerView):
            raise TypeError(f"beside(): expected another lab.compiled(...), but got {type(other).__name__}")
        return CompilerView([*self._subjects, *other._subjects], self.card.value)

    @property
    def kernels(self) -> list[MachineCode]:
        """The table's columns, for the chosen card."""
        return [code for subject in self._subjects for code in subject.code_for(self.card.value)]

    def _labels(self) -> list[str]:
        names = distinct_names([(subject.name, subject.arguments) for subject in self._subjects])
        counts = [len(subject.code_for(self.card.value)) for subject in self._subjects]
        return [
            f"{name}, kernel {number} of {count}" if count > 1 else name
            for name, count in zip(names, counts, strict=True)
            for number in range(1, count + 1)
        ]

    def _rows(self) -> list[list[str]]:
        card = self.card.value
        figures = [[name, *map(read, self.kernels)] for name, read in _FIGURES.items()]
        return [[f"{card} (sm_{_CARDS[card]})", *self._labels()], *figures]

    def _warnings(self) -> list[str]:
        card = self.card.value
        most = SHARED_BYTES[_CARDS[card]]
        return [
            f"Does not launch: {label} needs {byte_size(code.shared_bytes)} of shared memory, and the {card} "
            f"gives a program {byte_size(most)}. Use smaller blocks, or a lower num_stages."
            for label, code in zip(self._labels(), self.kernels, strict=True)
            if code.shared_bytes > most
        ]

    def _table(self) -> str:
        header, *rows = self._rows()
        table = html_table(header, rows).replace("<table>", '<table style="margin-left:0">')
        origin = f"<small>{html(self._subjects[0].origin)}</small>"
        warnings = "".join(f'<p style="color:{ALARM}"><b>{html(one)}</b></p>' for one in self._warnings())
        return html_block(f'<div class="jp-RenderedHTMLCommon">{warnings}{table}{origin}</div>')

    def _show(self, listings: str = "") -> None:
        self.page.value = self._table() + listings
        self._keep({"text/html": self._table(), "text/plain": repr(self)})

    def _redraw(self) -> None:
        self.page.value = "Compiling…"
        try:
            field = _LISTINGS[self.listing.value]
            columns = zip(self._labels(), self.kernels, strict=True) if field else ()
            texts = [_CODE.format(html(label), _marked(getattr(code, field))) for label, code in columns]
            self._show(html_block(f'<div style="display:flex;gap:1em">{"".join(texts)}</div>'))
        except Exception as error:  # A widget's traceback would go to a log that nobody reads.
            self.page.value = html_block(f"<b>Not compiled:</b>{html_listing(str(error))}")
        except KeyboardInterrupt:
            self.page.value = "Interrupted; move a control to go on."

    def __repr__(self) -> str:
        return "\n".join([text_table(self._rows()), *self._warnings(), self._subjects[0].origin])


def compiled(
    function: Callable[..., Any], /, *arguments: Any, card: str = "H100", **keywords: Any
) -> CompilerView | Unrecorded:
    """The kernels that `function(*arguments, **keywords)` launches, compiled for a card. None is run."""
    call = Call.checked("compiled", function, arguments, keywords)
    if not isinstance(card, str) or card not in _CARDS:
        raise ValueError(f"compiled(): card must be one of {', '.join(_CARDS)}, but got {card!r}")
    title = call.label(), described_arguments(call)
    # With TRITON_INTERPRET=1, Triton compiles nothing. A recording is then better than an error.
    if has_triton() and not (triton.knobs.runtime.interpret and call.load(_VIEW)):
        code_for = functools.cache(functools.partial(_compile, _launches(call)))
        call.record(
            _VIEW, lambda: {"triton": triton.__version__, **{card: code_for(card) for card in _CARDS}}
        )
        subject = _Subject(*title, code_for, f"Compiled here by Triton {triton.__version__}.")
    elif recorded := call.load(_VIEW):
        origin = f"Recorded with Triton {recorded['triton']}."
        subject = _Subject(*title, lambda card: list(map(MachineCode._make, recorded[card])), origin)
    else:
        return Unrecorded()
    return CompilerView([subject], card)


def _launches(call: Call) -> list["Launch"]:
    launches: list[Launch] = []
    arguments, keywords = isolated((call.arguments, call.keywords))
    with caught_launches(launches.append):
        call.function(*arguments, **keywords)
    if not launches:
        raise ValueError(f"compiled(): {call.label()} launched no Triton kernel")
    return launches


def _compile(launches: Sequence["Launch"], card: str) -> list[MachineCode]:
    from kernellab.runtime.gpu.specialising import compile_launch, disassembly

    distinct: dict[str, Any] = {}
    for launch in {id(launch.variant or launch): launch for launch in launches}.values():
        kernel = compile_launch(launch, _CARDS[card])
        distinct[kernel.hash] = kernel
        if len(distinct) > _MOST_KERNELS:
            raise ValueError(f"compiled(): the call launches over {_MOST_KERNELS} different kernels")
    return [MachineCode.of(kernel, disassembly(kernel)) for kernel in distinct.values()]


def _marked(code: str) -> str:
    """The lines that the table counts come first, and are marked again where they stand."""
    lines = [(escape(line), PICKED_OUT.search(line)) for line in code.split("\n")]
    picked = [f"{number:>5} {line.strip()}" for number, (line, found) in enumerate(lines, 1) if found]
    whole = [
        f"{number:>5} {f'<mark>{line}</mark>' if found else line}"
        for number, (line, found) in enumerate(lines, 1)
    ]
    return "\n".join(["<b>Memory and tensor cores</b>", *picked, "", "<b>All of it</b>", *whole])
