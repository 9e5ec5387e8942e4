"""`kernellab doctor`."""

import argparse

from kernellab.cli.statuses import FAILED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 if something is broken. Having no GPU, or no Triton, is not."


def run(arguments: argparse.Namespace) -> int:
    from kernellab.lab.checkup import checkup_with_gradients

    report = checkup_with_gradients()
    print(report)
    return 0 if report.passed else FAILED
