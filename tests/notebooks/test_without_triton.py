"""The course as on macOS and Windows."""

import pytest

from kernellab.lab.execute import started_kernel
from tests.notebooks.notebooks import cells, each_notebook, run, skipped, text_of

# Importing a module that is None in sys.modules fails, and find_spec gives None for it.
HIDE_TRITON = "import sys; sys.modules['triton'] = None"


@pytest.fixture(scope="module")
def kernel(startup, tmp_path_factory):
    (startup / "0-hide-triton.py").write_text(HIDE_TRITON)
    with started_kernel(tmp_path_factory.mktemp("course")) as kernel:
        yield kernel


@each_notebook
def test_runs_and_shows_its_views_from_recordings(path, kernel):
    notebook = run(path, kernel)
    code = cells(notebook, "code")
    guarded = sum("lab.has_triton()" in cell.source for cell in code)
    assert [text.count("\n") for text in skipped(notebook)] == [1] * guarded, "is a view not recorded?"
    for cell in code:
        if "lab.compiled(" in cell.source and cell.outputs and "data" in cell.outputs[-1]:
            assert "Compiled here" not in text_of(cell.outputs[-1])
