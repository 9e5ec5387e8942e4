"""`kernellab grade`: a folder of submitted notebooks, into a CSV of verdicts."""

import argparse
import signal
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from kernellab.cli.handout import add_limits
from kernellab.runtime.report import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Students' code runs with your rights. The limits guard against accidents, not attacks."
    parser.add_argument("submissions", type=Path, metavar="DIR", help="a folder or a zip file of notebooks")
    parser.add_argument(
        "--assignment",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="the files that you gave to `kernellab handout` (default: the course's exercises)",
    )
    parser.add_argument("--out", type=Path, default="grades.csv", metavar="FILE", help="default: grades.csv")
    add_limits(parser)


def run(arguments: argparse.Namespace) -> int:
    from kernellab.lab.teaching.assignment import Assignment
    from kernellab.lab.teaching.grading import Grader
    from kernellab.lab.teaching.limits import Limits
    from kernellab.lab.teaching.submissions import find_submissions
    from kernellab.workloads import fields
    from kernellab.workloads.documents import check_writable

    out, limits = arguments.out, Limits(arguments.seconds, arguments.gigabytes)
    fields.choice("the ending of --out", out.suffix.lower(), (".csv",))
    check_writable(out)
    submissions, unfinished = find_submissions(arguments.submissions), out.with_suffix(".partial.csv")
    own = {path.resolve() for path in (out, unfinished, *(arguments.assignment or ()))}
    with ExitStack() as undo:
        # A job scheduler's signal saves the rows so far, as Ctrl-C does.
        undo.callback(
            signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
        )
        grader = Grader(Assignment.read(arguments.assignment) if arguments.assignment else None, limits)
        for remark in grader.remarks:
            print(printable(remark))
        try:
            for submission in submissions:
                if (arguments.submissions / submission.name).resolve() not in own:
                    row = grader.grade(submission)
                    said = f"{row.submission}: {row.status}, {len(row.outcome.passed())} passed"
                    print(printable(said), flush=True)
            if not grader.rows:
                raise ValueError(f"{arguments.submissions} holds no submissions")
            grader.save(out)
        except BaseException:
            if grader.rows:  # Beside the file, which may hold a whole earlier run.
                grader.save(unfinished)
                print(f"The {counted(len(grader.rows), 'row')} so far: {unfinished}")
            raise
    statuses = Counter(row.status for row in grader.rows)
    print(f"Wrote {out}: {', '.join(f'{count} {status}' for status, count in statuses.items())}.")
    if not grader.exercises():
        print("None has an exercise of the course. For exercises of your own, pass --assignment.")
    return 0
