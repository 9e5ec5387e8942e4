import pytest

from kernellab.lab.execute import started_kernel
from tests.notebooks.edits import EDITS
from tests.notebooks.notebooks import (
    CPU_LESSONS,
    PATHS,
    compare_views,
    outputs,
    read,
    run,
    skipped,
    text_of,
    with_edits,
    with_names,
)

pytestmark = pytest.mark.triton


@pytest.fixture(scope="module")
def kernel(startup, tmp_path_factory):
    compare_views(startup)
    with started_kernel(tmp_path_factory.mktemp("course")) as kernel:
        yield kernel


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem in CPU_LESSONS))
        for path in PATHS
    ],
)
def test_runs_with_its_answers_and_edits_and_its_recorded_views_are_fresh(path, kernel, pytestconfig):
    edits = [edit for edit in EDITS.get(path.stem, []) if edit.is_quick or pytestconfig.getoption("slow")]
    assert not skipped(run(with_edits(with_names(read(path)), edits), kernel))


@pytest.mark.parametrize(
    ("returned", "shown"),
    [
        ("model(prompts[:, :9])", "kernellab"),
        pytest.param("model(prompts[:, :9]).square().mean()", "kernellab", marks=pytest.mark.slow),
        ("torch.ones(3).sin()", "calls none of the operations"),
    ],
    ids=["logits", "a loss", "none of our operations"],
)
def test_lesson_six_follows_from_its_one_cell(returned, shown, kernel):
    notebook = read(next(path for path in PATHS if path.name.startswith("06")))
    end = next(at for at, cell in enumerate(notebook.cells) if cell.source.startswith("## 4."))
    del notebook.cells[end:]
    for cell in notebook.cells:
        cell.source = cell.source.replace("model.generate(prompts, steps=6, top_p=0.9)", returned)
    text = "".join(map(text_of, outputs(run(notebook, kernel))))
    assert "gives the same result" in text and shown in text
