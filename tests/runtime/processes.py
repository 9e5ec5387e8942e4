"""Running a snippet in a new Python, for behaviour that depends on what a process has done before."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import torch

PATIENCE_SECONDS = 600


def run_afresh(code, **environment):
    """What the code prints in an interpreter of its own, with its own hash seed and `PYTHONPATH`."""
    finished = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=_with(environment),
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()


def run(code, **environment):
    """Like `run_afresh`, but torch may be imported already, which saves seconds."""
    if sys.platform != "linux" or torch.cuda.is_available():
        return run_afresh(code, **environment)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    with tempfile.TemporaryDirectory() as folder:
        output, errors = Path(folder, "output"), Path(folder, "errors")
        process = context.Process(target=_execute, args=(code, _with(environment), output, errors))
        process.start()
        try:
            process.join(PATIENCE_SECONDS)
            assert process.exitcode == 0, errors.read_text()
        finally:
            process.kill()
        return output.read_text().strip()


def _with(environment):
    return {**os.environ, **{name: str(value) for name, value in environment.items()}}


def _execute(code, environment, output, errors):
    assert "kernellab" not in sys.modules, "another test has left its own fork server running"
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate((output, errors), 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    exec(textwrap.dedent(code), {"__name__": "snippet"})
