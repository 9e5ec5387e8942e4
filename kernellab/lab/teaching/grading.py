"""A class's submissions, as a table of verdicts."""

from dataclasses import dataclass, replace

import pandas as pd

from kernellab.bench.export import write_csv
from kernellab.lab.exercises import catalogue
from kernellab.lab.teaching.assignment import Assignment, cells_of, try_out
from kernellab.lab.teaching.handouts import remarks_on
from kernellab.lab.teaching.limits import FINISHED, Limits, run_limited
from kernellab.lab.teaching.session import Job, Outcome
from kernellab.lab.teaching.submissions import Submission
from kernellab.lab.tracer.functions import name_of
from kernellab.workloads.documents import FilePath

_MISSING = "missing"
_OWN_COLUMNS = ("submission", "status", "passed", "out of", "notes")


@dataclass(frozen=True)
class Row:
    submission: str
    status: str
    outcome: Outcome


class Grader:
    """With no assignment, it grades those of the course's exercises that some submission has."""

    def __init__(self, assignment: Assignment | None, limits: Limits) -> None:
        self._limits, self._is_course = limits, assignment is None
        self.rows: list[Row] = []
        self.remarks: list[str] = []
        if assignment is None:
            self._asked = {name: name_of(one.solution) for name, one in catalogue.of_course().items()}
            self._job = Job((), {}, self._asked)
            return
        handout, outcomes = assignment.handout(), try_out(assignment.files, limits)
        self.remarks = list(remarks_on(outcomes))
        # A notebook that checks an exercise knows its answer's name better than a module that defines it.
        ordered = sorted(outcomes.values(), key=lambda outcome: bool(outcome.verdicts))
        self._asked = {name: function for one in ordered for name, function in one.functions.items()}
        if not self._asked:
            raise ValueError("\n".join(["the assignment defines and checks no exercise", *self.remarks]))
        defining = [cells_of(name, assignment.files[name]) for name, one in outcomes.items() if one.defined]
        self._job = Job((), handout, self._asked, defining, assignment.files)

    def grade(self, submission: Submission) -> Row:
        if submission.problem:
            status, outcome = "unreadable", Outcome(errors=[submission.problem], running="")
        else:
            job = replace(self._job, cells=submission.cells, files={**self._job.files, **submission.modules})
            status, outcome = run_limited(job, self._limits)
        self.rows.append(Row(submission.name, status, outcome))
        return self.rows[-1]

    def exercises(self) -> list[str]:
        answered = {name for row in self.rows for name in row.outcome.verdicts}
        return [name for name in self._asked if name in answered or not self._is_course]

    def save(self, path: FilePath) -> None:
        names = self.exercises()
        lines = [
            [
                row.submission,
                row.status,
                len(row.outcome.passed()),
                len(names),
                *(row.outcome.verdicts.get(name, (_MISSING,))[0] for name in names),
                " | ".join(_notes(row)),
            ]
            for row in self.rows
        ]
        headings = [f"exercise {name}" if name in _OWN_COLUMNS else name for name in names]
        write_csv(pd.DataFrame(lines, columns=[*_OWN_COLUMNS[:-1], *headings, _OWN_COLUMNS[-1]]), path)


def _notes(row: Row) -> list[str]:
    stopped = [f"stopped at {row.outcome.running}"] if row.status != FINISHED and row.outcome.running else []
    verdicts = row.outcome.verdicts.items()
    wrong = [f"{name}: {message}" for name, (kind, message) in verdicts if kind != "passed"]
    return [*stopped, *row.outcome.errors, *wrong]
