"""Exercises that an instructor defines, in a notebook or a file."""

import copy
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import torch

from kernellab.lab.checker.exercise import Case, Exercise
from kernellab.lab.checker.inputs import blank
from kernellab.lab.exercises import catalogue
from kernellab.lab.tracer.tensors import is_plain, named_tensors

# Room for sums in another order than the reference's. Half types get the first, and Python's floats the last.
_TOLERANCES = {2: (2e-2, 2e-2), 4: (1e-4, 1e-5), 8: (1e-9, 1e-12)}


def define_exercise(
    name: str,
    statement: str,
    *,
    cases: Iterable[Any],
    reference: Callable[..., Any] | Sequence[Any],
    kind: Literal["triton", "python"] = "triton",
    hints: Sequence[str] = (),
    tolerance: tuple[float, float] | None = None,
) -> Exercise:
    """Set an exercise of your own, which `exercise` and `check` then know by its name.

    A case holds the inputs of one call: a tuple, a dict, or the only input. `reference` takes them and gives
    the right answer, or it lists the answer to each case. A `"triton"` answer is called as
    `answer(out, *inputs)`, and its kernels fill `out`. A `"python"` answer takes the inputs, and returns.
    Verdicts name the inputs by a dict's keys, or else by the parameters of a `reference` written in Python.
    """
    _check_wording(name, statement, hints)
    if kind not in ("triton", "python"):
        raise ValueError(f"define_exercise(): kind must be 'triton' or 'python', but got {kind!r}")
    if tolerance is not None and not _is_tolerance(tolerance):
        raise ValueError(f"define_exercise(): tolerance is (relative, absolute), but got {tolerance!r}")
    if not isinstance(cases, Iterable) or isinstance(cases, Mapping | torch.Tensor | str):
        raise TypeError(f"define_exercise(): cases must be a list, but got {type(cases).__name__}")
    inputs = [_named(case, reference) for case in cases]
    answers = _answers(inputs, reference)
    outputs = _output_names(inputs, answers) if kind == "triton" else []

    made = [{**_blanks(outputs, answer), **case} for case, answer in zip(inputs, answers, strict=True)]
    defined = Exercise(
        name=name,
        kind=kind,
        statement=statement,
        hints=[hints] if isinstance(hints, str) else tuple(hints),
        cases=lambda: made,
        reference=_Answers(made, answers),
        outputs=outputs,
        tolerance=tolerance or _tolerance_for(answers),
    )
    catalogue.DEFINED[name] = defined
    return defined


class _Answers:
    """Computed once, so that a reference that changes its inputs or draws random numbers does no harm."""

    def __init__(self, cases: Sequence[Case], answers: Sequence[Any]) -> None:
        self._by_case = {self._key(case): answer for case, answer in zip(cases, answers, strict=True)}

    @staticmethod
    def _key(case: Case) -> tuple[int, ...]:
        return tuple(map(id, case.values()))

    def __call__(self, /, **case: Any) -> Any:
        return self._by_case[self._key(case)]


def _check_wording(name: str, statement: str, hints: Sequence[str]) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        raise ValueError(f"define_exercise(): a name has letters, digits, - and _, but got {name!r}")
    if name in catalogue.of_course():
        raise ValueError(f"define_exercise(): the course has an exercise {name!r}, so choose another name")
    if not isinstance(hints, Sequence) or not all(isinstance(text, str) for text in (statement, *hints)):
        raise TypeError("define_exercise(): the statement and each of the hints must be text")


def _is_tolerance(value: Any) -> bool:
    is_pair = isinstance(value, tuple | list) and len(value) == 2
    return is_pair and all(isinstance(part, int | float) and part >= 0 for part in value)


def _named(case: Any, reference: Any) -> dict[str, Any]:
    """Verdicts speak of the inputs by the names that the reference gives them."""
    if isinstance(case, Mapping):
        return dict(case)
    values = case if isinstance(case, tuple) else (case,)
    names = inspect.getfullargspec(reference).args if inspect.isfunction(reference) else []
    if len(names) < len(values):
        names = ["x"] if len(values) == 1 else [f"x{number}" for number in range(1, len(values) + 1)]
    return dict(zip(names, values, strict=False))


def _answers(inputs: Sequence[Case], reference: Any) -> list[Any]:
    if not inputs:
        raise ValueError("define_exercise(): there are no cases")
    if any(not tensor.is_cpu for _, tensor in named_tensors(list(inputs))):
        raise ValueError("define_exercise(): answers are checked on the CPU, so make the cases there")
    if callable(reference):
        answers = [_answer(reference, number, case) for number, case in enumerate(inputs, 1)]
    elif isinstance(reference, list | tuple) and len(reference) == len(inputs):
        answers = list(reference)
    else:
        raise ValueError(
            f"define_exercise(): reference must be a function, or list an answer for each of the "
            f"{len(inputs)} cases"
        )
    if any(answer is None or answer is ... for answer in answers):
        raise ValueError("define_exercise(): the reference gives no answer: is a `return` missing?")
    return answers


def _answer(reference: Callable[..., Any], number: int, case: Case) -> Any:
    try:
        return reference(*copy.deepcopy(list(case.values())))
    except Exception as error:
        raise ValueError(
            f"define_exercise(): the reference fails on case {number}, whose inputs it gets without `out`: "
            f"{type(error).__name__}: {error}"
        ) from error


def _tensors(answer: Any) -> Sequence[Any]:
    return answer if isinstance(answer, tuple | list) else (answer,)


def _output_names(inputs: Sequence[Case], answers: Sequence[Any]) -> list[str]:
    count = len(_tensors(answers[0]))
    if not count or any(list(map(is_plain, _tensors(answer))) != [True] * count for answer in answers):
        raise TypeError(
            "define_exercise(): a kernel's reference must give a tensor, or as many tensors for each case. "
            "For other answers, pass kind='python'"
        )
    names = ["out"] if count == 1 else [f"out{number}" for number in range(1, count + 1)]
    if any(name in case for name in names for case in inputs):
        raise ValueError("define_exercise(): a case holds only inputs; `out` is made for you")
    return names


def _blanks(names: Sequence[str], answer: Any) -> dict[str, torch.Tensor]:
    pairs = zip(names, _tensors(answer), strict=False)
    return {name: blank(like.shape, dtype=like.dtype) for name, like in pairs}


def _tolerance_for(answers: Sequence[Any]) -> tuple[float, float]:
    tensors = [tensor for _, tensor in named_tensors(list(answers))]
    if tensors and not any(tensor.is_floating_point() for tensor in tensors):
        return 0, 0
    narrowest = min((tensor.itemsize for tensor in tensors if tensor.is_floating_point()), default=8)
    return _TOLERANCES[max(narrowest, 2)]
