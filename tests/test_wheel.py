"""The wheel holds the course and its data, and finds them when it is all that is installed."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.runtime.processes import run_afresh

ROOT = Path(__file__).parents[1]
SHIPPED = ("notebooks/[0-9]*.ipynb", "data/*.json", "data/[a-z]*/**/*.json*")


def test_the_wheel_works_away_from_the_checkout(tmp_path, monkeypatch):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    installed = tmp_path / "site" / "kernellab"
    shutil.unpack_archive(wheel, installed.parent, "zip")
    shipped = {path.relative_to(installed) for path in installed.rglob("*.*") if path.suffix != ".py"}
    wanted = {path.relative_to(ROOT) for pattern in SHIPPED for path in ROOT.glob(pattern)}
    assert shipped == {Path("py.typed"), *wanted}

    monkeypatch.chdir(tmp_path)
    code = """
        from kernellab import resources, workloads
        print(resources.NOTEBOOKS, len(workloads.load()) > 0, sep="\\n")
    """
    assert run_afresh(code, PYTHONPATH=installed.parent).splitlines() == [
        str(installed / "notebooks"),
        "True",
    ]
