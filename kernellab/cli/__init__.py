"""The `kernellab` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence

from kernellab import __version__
from kernellab.cli import bench, compare, doctor, grade, handout, lab, prepare
from kernellab.cli.statuses import BAD_INPUT, INTERRUPTED

_COMMANDS = {
    "lab": (lab, "copy the course into a folder and open it in JupyterLab"),
    "doctor": (doctor, "check versions, devices and back ends"),
    "prepare": (prepare, "run the course once, so that its kernels are compiled before a class"),
    "handout": (handout, "copy an assignment for students, without its solutions"),
    "grade": (grade, "check a folder of submitted notebooks, and write the verdicts as CSV"),
    "bench": (bench, "time the kernels against torch and the memory floor"),
    "compare": (compare, "show what changed between two result files"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="kernellab", description="Tensor kernels, and a course on them.")
    parser.add_argument("--version", action="version", version=f"kernellab {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (module, summary) in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        )

    # Split by hand: argparse would take the first word after `--` for an optional positional argument.
    words = list(sys.argv[1:] if argv is None else argv)
    split = words.index("--") if words[:1] == ["lab"] and "--" in words else len(words)
    arguments = parser.parse_args(words[:split])
    arguments.passed_on = words[split + 1 :]
    try:
        status: int = _COMMANDS[arguments.command][0].run(arguments)
    except (ValueError, OSError) as error:
        print(f"kernellab {arguments.command}: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print(f"\nkernellab {arguments.command}: interrupted", file=sys.stderr)
        return INTERRUPTED
    return status
