import shutil
from pathlib import Path

import pytest

from kernellab.lab.execute import started_kernel
from tests.notebooks.edits import EDITS
from tests.notebooks.notebooks import each_notebook, read, run, skipped, with_edits, with_names

pytestmark = pytest.mark.triton


@pytest.fixture(scope="module")
def kernel(startup, tmp_path_factory):
    shutil.copy(Path(__file__).with_name("fresh_views.py"), startup / "2-fresh-views.py")
    with started_kernel(tmp_path_factory.mktemp("course")) as kernel:
        yield kernel


@each_notebook
def test_runs_with_its_answers_and_edits_and_its_recorded_views_are_fresh(path, kernel, pytestconfig):
    edits = [edit for edit in EDITS.get(path.stem, []) if edit.is_quick or pytestconfig.getoption("slow")]
    assert not skipped(run(with_edits(with_names(read(path)), edits), kernel))
