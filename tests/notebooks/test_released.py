"""Learners keep edited copies of released notebooks, which must run on every later package."""

from pathlib import Path

import pytest

from kernellab.lab.execute import started_kernel
from tests.notebooks.notebooks import read, run, skipped

RELEASED = sorted(Path(__file__).with_name("released").glob("*/*.ipynb"))

pytestmark = [pytest.mark.slow, pytest.mark.triton]


@pytest.fixture(scope="module")
def kernel(startup, tmp_path_factory):
    with started_kernel(tmp_path_factory.mktemp("course")) as kernel:
        yield kernel


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_notebook_runs_with_its_answers(path, kernel):
    assert not skipped(run(read(path), kernel))
