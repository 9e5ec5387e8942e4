"""The part of the set-up check that looks at what is installed, and at what another install has damaged."""

import platform
import sys
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path
from typing import NamedTuple

import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import kernellab

OLDEST_TRITON = Version("3.6")
_PACKAGES = {
    "numba": "the CPU kernels",
    "msgspec": "the benchmark and the course",
    "pandas": "the benchmark and the course",
    "tqdm": "the benchmark and the course",
    "matplotlib": "the course",
    "ipywidgets": "the course",
    "jupyterlab": "the course",
}
_WITHOUT_TRITON = "without a GPU, the course needs it only to compile kernels of your own"


class Finding(NamedTuple):
    verdict: str
    """`ok`, `absent` for something that the course can do without, or `FAILED`."""
    subject: str
    detail: str


def installed() -> Iterator[Finding]:
    yield Finding("ok", "kernellab", kernellab.__version__)
    yield Finding("ok", "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    yield Finding("ok", "torch", str(torch.__version__))  # Unlike the package's version, it names the build.
    yield from _packages()
    yield from _widgets()


def _packages() -> Iterator[Finding]:
    on_colab = _version("google-colab")
    for package, needed_for in _PACKAGES.items():
        if version := _version(package):
            yield Finding("ok", package, str(version))
        elif not (on_colab and package == "jupyterlab"):
            yield Finding("FAILED", package, f"needed for {needed_for}; run `pip install {package}`")
    for need in _needs("kernellab"):
        if (version := _version(need.name)) and not need.specifier.contains(version, prereleases=True):
            yield Finding("FAILED", need.name, f'{version} is too old; run `pip install "{need}"`')


def _widgets() -> Iterator[Finding]:
    """ipywidgets 7 admits any release of its JupyterLab extension, but those from 3 on cannot draw it."""
    widgets, extension = _version("ipywidgets"), _version("jupyterlab_widgets")
    if widgets and extension and widgets.major < 8 and extension.major >= 3 and not _version("google-colab"):
        cause = f"jupyterlab_widgets {extension} cannot draw ipywidgets {widgets} in JupyterLab"
        yield Finding("FAILED", "widgets", f"{cause}; run `pip install --upgrade ipywidgets`")


def triton_finding(present: bool) -> Finding:
    """Several packages install a folder called `triton`, and pip lets each overwrite the others."""
    wanted = next((need for need in _needs("torch") if "triton" in need.name), None)
    from_torch = wanted and f'install "{wanted.name}{wanted.specifier}" from where your torch came'
    if not present:
        return Finding("absent", "triton", f"{_WITHOUT_TRITON}; for that, {from_torch or _where_triton_is()}")
    owners = _owners_of_triton()
    if len(owners) > 1 or (wanted and owners and canonicalize_name(wanted.name) not in owners):
        cause = (
            f"{' and '.join(owners)} have overwritten each other's files"
            if len(owners) > 1
            else f"{owners[0]} is not the Triton that this build of torch needs"
        )
        remedy = f"run `pip uninstall {' '.join(owners)}`, then {from_torch or 'install one of them'}"
        return Finding("FAILED", "triton", f"{cause}; {remedy}")

    import triton

    if Version(triton.__version__).release < OLDEST_TRITON.release:
        remedy = from_torch or f"run `pip install --upgrade {owners[0] if owners else 'triton'}`"
        return Finding("FAILED", "triton", f"{triton.__version__} is older than {OLDEST_TRITON}; {remedy}")
    return Finding("ok", "triton", triton.__version__)


def _where_triton_is() -> str:
    if torch.version.hip or torch.version.xpu:
        return "install the one that belongs to this build of torch, and not PyPI's"
    package = {"linux": "triton", "win32": "triton-windows"}.get(sys.platform)
    return f"run `pip install {package}`" if package else "use Linux or Windows"


def _owners_of_triton() -> list[str]:
    """The packages that claim the `triton` which Python imports."""
    spec = util.find_spec("triton")
    folder = [str(Path(spec.origin).parents[1])] if spec and spec.origin else []
    return sorted(
        canonicalize_name(package.name)
        for package in metadata.distributions(path=folder)
        if "triton" in (package.name or "") and "triton/__init__.py" in map(str, package.files or ())
    )


def _version(package: str) -> Version | None:
    try:
        return Version(metadata.version(package))
    except metadata.PackageNotFoundError:
        return None


def _needs(package: str) -> list[Requirement]:
    """On this system, and without extras."""
    needs = map(Requirement, (metadata.requires(package) if _version(package) else None) or ())
    return [need for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
