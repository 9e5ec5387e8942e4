import shutil
from pathlib import Path

import pytest

from kernellab.lab.execute import started_kernel
from tests.notebooks.notebooks import each_notebook, run, skipped

pytestmark = pytest.mark.triton


@pytest.fixture(scope="module")
def kernel(startup, tmp_path_factory):
    shutil.copy(Path(__file__).with_name("fresh_views.py"), startup / "2-fresh-views.py")
    with started_kernel(tmp_path_factory.mktemp("course")) as kernel:
        yield kernel


@each_notebook
def test_runs_with_its_answers_and_its_recorded_views_are_fresh(path, kernel):
    assert not skipped(run(path, kernel))
