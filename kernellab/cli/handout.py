"""`kernellab handout`: an assignment's files, without their solutions."""

import argparse
from pathlib import Path

from kernellab.resources import NOTEBOOKS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="your notebooks, Python files and data, or a folder (default: the course's notebooks)",
    )
    parser.add_argument("--out", type=Path, default="handout", metavar="DIR", help="default: handout")
    parser.add_argument("--force", action="store_true", help="replace files that are already there")
    add_limits(parser)


def add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=300, help="for each notebook (default: 300)")
    parser.add_argument("--gigabytes", type=float, default=4, help="of memory for each notebook (default: 4)")


def run(arguments: argparse.Namespace) -> int:
    from kernellab.lab.teaching.assignment import Assignment
    from kernellab.lab.teaching.handouts import write_handout
    from kernellab.lab.teaching.limits import Limits
    from kernellab.runtime.report import printable

    limits = Limits(arguments.seconds, arguments.gigabytes)
    assignment = Assignment.read(arguments.sources or [NOTEBOOKS])
    for line in write_handout(assignment, arguments.out, limits, arguments.force):
        print(printable(line))
    return 0
