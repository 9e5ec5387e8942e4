"""Show what changed between two result files, beyond the noise."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="A.json", help="results from `kernellab bench --out`")
    parser.add_argument("after", metavar="B.json", help="later results")
    parser.add_argument(
        "--threshold", metavar="PERCENT", type=float, help="the least change that counts (default: 10)"
    )
    parser.add_argument("--plot", metavar="FILE", help="draw every change, as .png, .svg or .pdf")
    parser.add_argument("--out", metavar="FILE", help="save every change as CSV")


def run(arguments: argparse.Namespace) -> int:
    from kernellab import bench
    from kernellab.bench.changes import DEFAULT_THRESHOLD
    from kernellab.workloads import fields
    from kernellab.workloads.documents import check_writable

    # Its ending keeps an output from replacing a result file, or the other output.
    for option, endings in (("out", (".csv",)), ("plot", (".png", ".svg", ".pdf"))):
        if (path := getattr(arguments, option)) is not None:
            fields.choice(f"the ending of --{option}", Path(path).suffix.lower(), endings)
            check_writable(path)
    percent = arguments.threshold
    threshold = DEFAULT_THRESHOLD if percent is None else fields.number("--threshold", percent, 0) / 100
    before, after = map(bench.Results.load, (arguments.before, arguments.after))
    changes = bench.compare(before, after, threshold)
    print(changes)
    if arguments.out is not None:
        changes.save(arguments.out)
    if arguments.plot is not None:
        from kernellab.lab.figures.change_plot import save_change_plot

        save_change_plot(changes, arguments.plot)
    return 0
