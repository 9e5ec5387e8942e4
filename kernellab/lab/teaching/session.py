"""Running one notebook and judging its answers, inside the process that was made for it."""

import ast
import contextlib
import faulthandler
import inspect
import itertools
import linecache
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import matplotlib
import msgspec
import torch
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from kernellab import lab
from kernellab.lab.checker.checking import judge
from kernellab.lab.checker.exercise import Exercise
from kernellab.lab.checker.verdict import Verdict
from kernellab.lab.exercises import catalogue, passes
from kernellab.lab.exercises.defining import define_exercise
from kernellab.lab.teaching.documents import Cell
from kernellab.lab.tracer.functions import name_of, plain_function

_SHOWING = (
    "views.",
    "figures.",
    "lessons.",
    "prediction",
    "listing",
    "exercises.steps",
    "exercises.progress",
)
_INSTALLERS = ("pip", "conda", "mamba", "micromamba", "uv", "bash", "sh", "script", "sx", "system", "!")
_MOST_ERRORS, _MOST_LETTERS = 3, 300
_GRACE_SECONDS = 60

_COURSE = catalogue.of_course()  # Loaded once, by the process that the others are forked from.

Files = Mapping[str, bytes]


@dataclass(frozen=True)
class Job:
    cells: Sequence[Cell]
    files: Files
    """What lies beside the notebook."""
    asked: Mapping[str, str] | None = None
    """The exercises, with the names of their answers. None: the notebook's own, which may define some."""
    definitions: Sequence[Sequence[Cell]] = ()
    """The instructor's notebooks that define exercises. They run first, among `defining_files`."""
    defining_files: Files = field(default_factory=dict)


class Outcome(msgspec.Struct):
    verdicts: dict[str, tuple[str, str]] = {}
    """For each exercise that has an answer, the kind and the message."""
    functions: dict[str, str] = {}
    """For each exercise that was defined or checked, the name of its answer."""
    defined: list[str] = []
    open_references: list[str] = []
    """The exercises in plain Python whose reference is a function, and so might serve as an answer."""
    errors: list[str] = []
    running: str = "the start"
    """Empty once the notebook has ended."""

    def passed(self) -> list[str]:
        return [name for name, (kind, _) in self.verdicts.items() if kind == "passed"]


def run_job(job: Job, report: Path, seconds: float) -> NoReturn:
    """`report` appears when the notebook starts, and holds the `Outcome` so far."""
    if os.name != "nt":
        os.setsid()
    silence = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(silence, stream)
    # With no GPU, a verdict does not depend on who else is using it.
    folder = report.parent
    os.environ.update({passes.VARIABLE: passes.OFF, "CUDA_VISIBLE_DEVICES": "", "IPYTHONDIR": str(folder)})
    matplotlib.use("agg")
    torch.set_num_threads(1)
    session = _Session(report)
    session.load_definitions(job, folder / "assignment")
    # Ends this process even if the command that watches it was killed.
    faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=silence)
    session.grade(job, folder / "submission")
    os._exit(0)  # Without waiting for threads that the notebook started.


class _Skipped(Exception):
    """A picture, a timing or an installation, which no verdict depends on."""


def _skip(*arguments: Any, **keywords: Any) -> NoReturn:
    raise _Skipped


class _Session:
    def __init__(self, report: Path) -> None:
        self._report, self._outcome = report, Outcome()
        self._exercises: dict[str, Exercise] = {}
        self._asked: Mapping[str, str] | None = None
        self._skipped: set[str] = set()
        """The variables that skipped statements would have set."""
        self._process, self._files = os.getpid(), 0
        self._shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        vars(self._shell).update(system=_skip, getoutput=_skip)
        for magic in (*_INSTALLERS, "matplotlib"):
            self._shell.register_magic_function(_skip, "line_cell", magic)
        vars(lab).update({name: _skip for name, at in lab._MODULES.items() if at.startswith(_SHOWING)})

    def load_definitions(self, job: Job, folder: Path) -> None:
        vars(lab).update(check=_skip)
        with _among(job.defining_files, folder):
            for cells in job.definitions:
                self._run(cells, {"__name__": "__main__"}, lambda place: None)
        self._exercises = _COURSE | catalogue.DEFINED
        self._outcome = Outcome()

    def grade(self, job: Job, folder: Path) -> None:
        self._asked, names = job.asked, self._shell.user_ns
        vars(lab).update(check=self._check, define_exercise=self._define)
        self._reach("the start")
        with _among(job.files, folder):
            self._run(job.cells, names, self._reach)
            # A check may have been deleted, or may stand above a cell that it needs.
            for name, function_name in (job.asked or dict(self._outcome.functions)).items():
                if name not in self._outcome.passed() and callable(names.get(function_name)):
                    self._reach(f"the check of {name}")
                    with contextlib.suppress(TypeError):
                        self._check(name, names[function_name])
            self._find_unchecked_solutions(list(names.values()))
        self._reach("")

    def _find_unchecked_solutions(self, values: Sequence[Any]) -> None:
        """An instructor may keep one under a name that no check mentions."""
        for name, function in itertools.product(self._outcome.defined, filter(inspect.isfunction, values)):
            exercise = self._exercises[name]
            fits = function.__code__.co_argcount == len(next(iter(exercise.cases())))
            is_open = exercise.kind == "triton" and name not in self._outcome.passed()
            if fits and is_open and function.__module__ == "__main__" and judge(exercise, function).passed:
                self._outcome.verdicts[name] = "passed", ""

    def _reach(self, place: str) -> None:
        self._outcome.running = place
        self._save()

    def _save(self) -> None:
        if os.getpid() != self._process:  # The notebook has forked.
            os._exit(0)
        draft = self._report.with_suffix(".draft")
        draft.write_bytes(msgspec.json.encode(self._outcome))
        draft.replace(self._report)

    def _define(self, name: str, *arguments: Any, **keywords: Any) -> Exercise:
        """A student's copy of a definition counts for nothing."""
        if self._asked is not None:
            return self._exercises.get(name) or define_exercise(name, *arguments, **keywords)
        self._exercises[name] = defined = define_exercise(name, *arguments, **keywords)
        self._outcome.defined.append(name)
        self._outcome.functions.setdefault(name, name.replace("-", "_"))
        if defined.kind == "python" and callable(keywords["reference"]):
            self._outcome.open_references.append(name)
        return defined

    def _check(self, name: str, function: Callable[..., Any]) -> Verdict:
        """A pass stands, whatever is tried afterwards."""
        if name not in self._exercises:
            raise ValueError(f"the assignment has no exercise {name!r}")
        if self._asked is not None and name not in self._asked:
            raise _Skipped
        catalogue.require_plain(function)
        self._outcome.functions[name] = name_of(function)
        code = plain_function(function)
        if code and str(code.__module__).startswith("kernellab."):
            verdict = Verdict("broken rule", f"{name_of(function)} is kernellab's own function.")
        else:
            verdict = judge(self._exercises[name], function)
        if name not in self._outcome.passed():
            self._outcome.verdicts[name] = verdict.kind, _brief(verdict.message)
            self._save()
        return verdict

    def _run(self, cells: Sequence[Cell], names: dict[str, Any], reach: Callable[[str], None]) -> None:
        torch.manual_seed(0)  # Random cases are the same for every student.
        for number, cell in enumerate(cells, 1):
            if cell.cell_type == "code":
                reach(f"cell {number}")
                try:
                    self._run_cell(cell.text, names, number)
                except Exception as error:
                    self._note(number, error)

    def _run_cell(self, text: str, names: dict[str, Any], number: int) -> None:
        """Statement by statement, so that a line which needs the student's own machine costs no answer."""
        self._files += 1
        code, file = self._shell.transform_cell(_without_timing(text)), f"<cell-{self._files}>"
        # The checker and Triton read a function's source from here.
        linecache.cache[file] = (len(code), None, [f"{line}\n" for line in code.split("\n")], file)
        for statement in ast.parse(code, file).body:
            try:
                exec(compile(ast.Module([statement], []), file, "exec"), names)
            except BaseException as error:
                follows = isinstance(error, NameError) and error.name in self._skipped
                if isinstance(error, _Skipped) or follows:
                    nodes = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
                    self._skipped |= {node.id for node in nodes if isinstance(node.ctx, ast.Store)}
                else:
                    self._note(number, error)

    def _note(self, number: int, error: BaseException) -> None:
        if len(self._outcome.errors) < _MOST_ERRORS:
            said = f"{error.msg} in line {error.lineno}" if isinstance(error, SyntaxError) else error
            self._outcome.errors.append(_brief(f"cell {number}: {type(error).__name__}: {said}"))


def _without_timing(text: str) -> str:
    """What is defined under such a magic has no source for the checker to read."""
    first, _, rest = text.lstrip().partition("\n")
    return f"\n{rest}" if first.split()[:1] in (["%%time"], ["%%capture"]) else text


def _brief(text: str) -> str:
    return " ".join(text.split())[:_MOST_LETTERS].encode(errors="replace").decode()


@contextlib.contextmanager
def _among(files: Files, folder: Path) -> Iterator[None]:
    """Work in a folder with these files. What is imported from it is forgotten afterwards."""
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    before = set(sys.modules)
    yield
    sys.path[:] = [entry for entry in sys.path if entry != str(folder)]
    for name in files:
        if Path(name).stem not in before:
            sys.modules.pop(Path(name).stem, None)
