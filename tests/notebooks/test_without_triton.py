"""The course as on macOS and Windows."""

import pytest

from kernellab.lab.execute import started_kernel
from tests.notebooks.edits import EDITS
from tests.notebooks.notebooks import (
    CPU_LESSONS,
    cells,
    compare_views,
    each_notebook,
    read,
    run,
    skipped,
    text_of,
    with_edits,
    with_names,
)

# Importing a module that is None in sys.modules fails, and find_spec gives None for it.
HIDE_TRITON = "import sys; sys.modules['triton'] = None"


@pytest.fixture(scope="module")
def kernel(startup, tmp_path_factory):
    (startup / "0-hide-triton.py").write_text(HIDE_TRITON)
    compare_views(startup)
    with started_kernel(tmp_path_factory.mktemp("course")) as kernel:
        yield kernel


@each_notebook
def test_runs_whole_and_shows_its_compiler_views_from_recordings(path, kernel, pytestconfig):
    slow, is_only_run = pytestconfig.getoption("slow"), path.stem in CPU_LESSONS
    edits = [edit for edit in EDITS.get(path.stem, []) if slow or (is_only_run and edit.is_quick)]
    notebook = run(with_edits(with_names(read(path)), edits), kernel)
    assert not skipped(notebook), "is a view not recorded?"
    for cell in cells(notebook, "code"):
        if "lab.compiled(" in cell.source:
            assert "Compiled here" not in text_of(cell.outputs[-1])
