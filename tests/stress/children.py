"""Running a function of a test module in a new process."""

from ast import literal_eval
from pathlib import Path

from tests.runtime.processes import run

ROOT = Path(__file__).parents[2]


def in_child(function, *arguments, runner=run, prelude="", **environment):
    """What the function returns. That and the arguments must survive `repr`."""
    lines = [
        f"import sys, torch; sys.path.insert(0, {str(ROOT)!r}); torch.set_num_threads(2)",
        prelude,
        f"from {function.__module__} import {function.__name__}",
        f"print(repr({function.__name__}(*{arguments!r})))",
    ]
    return literal_eval(runner("\n".join(lines), **environment).splitlines()[-1])


def caches_in(folder):
    return {"NUMBA_CACHE_DIR": folder / "numba", "TRITON_CACHE_DIR": folder / "triton"}
