"""Predict, then reveal. It is plain HTML, so it also works on a code host and before any cell has run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kernellab.lab.display.text import figure, html, html_block

_CHOICE = (
    '<details style="margin:4px 0;padding:4px 10px;border:1px solid #999;border-radius:4px;max-width:40em">'
    '<summary style="cursor:pointer;display:list-item">{choice}</summary>{verdict}</details>'
)


@dataclass(frozen=True, repr=False)
class Prediction:
    question: str
    choices: Sequence[float]
    answer: float
    unit: str

    @property
    def best(self) -> float:
        """The nearest choice by ratio, as guesses at speed are."""
        return min(self.choices, key=lambda choice: abs(math.log(choice / self.answer)))

    def _shown(self, value: float) -> str:
        return figure(value) + ("" if self.unit in ("", "×") else " ") + self.unit

    def _verdict(self, choice: float) -> str:
        if choice != self.best:
            return f"Too {'low' if choice < self.answer else 'high'}. Try another."
        return (
            f"<b>{'Right' if choice == self.answer else 'The closest'}:</b> {html(self._shown(self.answer))}."
        )

    def __repr__(self) -> str:
        return f"{self.question} {', '.join(map(self._shown, self.choices))}?"

    def _repr_html_(self) -> str:
        choices = "".join(
            _CHOICE.format(choice=html(self._shown(choice)), verdict=self._verdict(choice))
            for choice in self.choices
        )
        return html_block(f"<p><b>{html(self.question)}</b> Open your guess.</p>{choices}")


def predict(question: str, choices: Sequence[float], answer: float, unit: str = "") -> Prediction:
    """Ask for a guess among `choices`. The cell computes `answer`, so reading the cell gives nothing away."""
    numbers = (*choices, answer)
    if len(numbers) < 3 or not all(isinstance(n, int | float) and 0 < n < math.inf for n in numbers):
        raise ValueError(
            f"predict(): expected two or more choices and an answer, all above 0, but got {choices!r} "
            f"and {answer!r}"
        )
    return Prediction(question, tuple(choices), answer, unit)
