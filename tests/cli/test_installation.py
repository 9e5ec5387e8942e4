"""What an install leaves alone, and what `doctor` says of an environment that another install has damaged."""

import runpy
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from kernellab.lab import installation

ROOT = Path(__file__).parents[2]
NEEDS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]


def test_colab_keeps_its_packages_and_a_build_of_torch_its_triton():
    lines = (ROOT / ".ci/colab.txt").read_text().splitlines()
    colab = dict(line.split("==") for line in lines if not line.startswith("#"))
    needs = {need.name: need.specifier for need in map(Requirement, NEEDS)}
    assert not [name for name in needs if "triton" in name]
    assert set(needs) - set(colab) == {"jupyterlab", "msgspec"}
    assert [name for name in needs if name in colab and colab[name] not in needs[name]] == []


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a package's records, and Triton's folder if it is a Triton, in an empty environment."""
    discover = metadata.Distribution.discover
    monkeypatch.setattr(metadata.Distribution, "discover", lambda **of: discover(**of | {"path": [tmp_path]}))
    monkeypatch.syspath_prepend(tmp_path)

    def install(name, version, *needs):
        records = tmp_path / f"{name.replace('-', '_')}-{version}.dist-info"
        records.mkdir()
        fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {need}" for need in needs)]
        (records / "METADATA").write_text("\n".join(fields))
        if "triton" in name:
            (records / "RECORD").write_text("triton/__init__.py,,")
            (tmp_path / "triton").mkdir(exist_ok=True)
            origin = tmp_path / "triton/__init__.py"
            origin.touch()
            module = SimpleNamespace(__version__=version, __spec__=SimpleNamespace(origin=str(origin)))
            monkeypatch.setitem(sys.modules, "triton", module)

    return install


@pytest.mark.parametrize(
    ("wanted", "found", "verdict", "words"),
    [
        ("triton-rocm==3.6.0", {"triton-rocm": "3.6.0"}, "ok", "3.6.0"),
        ("triton==3.6.0", {"triton": "3.9.0"}, "ok", "3.9.0"),
        ("triton==3.6.0; extra == 'gpu'", {"triton-windows": "3.6.0"}, "ok", "3.6.0"),
        ("triton-rocm==3.6.0", {"triton-rocm": "3.6.0", "triton": "3.9.0"}, "FAILED", "overwritten"),
        ("triton-xpu==3.7.0", {"triton": "3.9.0"}, "FAILED", 'triton`, then install "triton-xpu==3.7.0"'),
        ("triton-xpu==3.7.0", {}, "absent", 'install "triton-xpu==3.7.0" from where'),
        ("sympy", {"triton": "3.5.1"}, "FAILED", "older than 3.6"),
    ],
)
def test_the_triton_must_be_torch_s_own_and_whole(install, wanted, found, verdict, words):
    install("torch", "2.11.0", wanted)
    for name, version in found.items():
        install(name, version)
    finding = installation.triton_finding(bool(found))
    assert finding.verdict == verdict and words in finding.detail


def failed():
    return {one.subject: one.detail for one in installation.installed() if one.verdict == "FAILED"}


def test_a_package_below_its_bound_is_named(install):
    install("kernellab", "1", "numba>=0.61", "pytest>=8; extra == 'dev'")
    install("numba", "0.58.1")
    install("pytest", "7")
    assert 'pip install "numba>=0.61"' in failed()["numba"] and "pytest" not in failed()


def test_colab_needs_no_jupyterlab_and_draws_ipywidgets_7_itself(install):
    install("ipywidgets", "7.7.1")
    install("jupyterlab_widgets", "3.0.17")
    assert {"jupyterlab", "widgets"} <= set(failed())
    install("google-colab", "1.0.0")
    assert not {"jupyterlab", "widgets"} & set(failed())


def set_up(folder, monkeypatch, status_of):
    """Gives what `start.py` asked pip for."""
    commands = []
    monkeypatch.setattr(subprocess, "call", lambda words, **_: commands.append(words) or status_of(words))
    runpy.run_path(str(ROOT / "start.py"))["set_up"](folder, "")
    return [words[-1] for words in commands if "pip" in words]


@pytest.mark.parametrize(("lacks_triton", "installed"), [(0, ["."]), (1, [".", ".[triton]"])])
def test_start_adds_triton_only_where_there_is_none(tmp_path, monkeypatch, lacks_triton, installed):
    monkeypatch.setattr(sys, "platform", "linux")
    assert set_up(tmp_path, monkeypatch, lambda words: "-c" in words and lacks_triton) == installed


@pytest.mark.parametrize(
    ("system", "machine", "build", "words"),
    [
        ("darwin", "x86_64", "macosx-10.9-universal2", "Intel Mac"),
        ("win32", "ARM64", "win-arm64", "x64 Python"),
        ("win32", "ARM64", "win-amd64", "again"),
        ("darwin", "arm64", "macosx-10.9-universal2", "again"),
    ],
)
def test_a_failed_install_names_a_system_that_has_no_torch(
    tmp_path, monkeypatch, system, machine, build, words
):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=words):
        patch.setattr(sys, "platform", system)
        patch.setattr("platform.machine", lambda: machine)
        patch.setattr("sysconfig.get_platform", lambda: build)
        set_up(tmp_path, patch, lambda command: "pip" in command)
