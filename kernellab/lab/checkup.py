"""The set-up check behind `kernellab doctor` and the course's first cell."""

import platform
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from importlib import metadata
from typing import NamedTuple

import torch

import kernellab
from kernellab.ops import OPERATIONS
from kernellab.runtime.backends import has_triton
from kernellab.runtime.tables import html_table, text_table

OLDEST_CAPABILITY = (7, 5)
_PACKAGES = {
    "numba": "the CPU kernels",
    "pandas": "the benchmark and the course",
    "tqdm": "the benchmark and the course",
    "matplotlib": "the course",
    "ipywidgets": "the course",
    "jupyterlab": "the course",
}


class Finding(NamedTuple):
    verdict: str
    """`ok`, `absent` for something that the course can do without, or `FAILED`."""
    subject: str
    detail: str


@dataclass(frozen=True, repr=False)
class Checkup:
    findings: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        return all(finding.verdict != "FAILED" for finding in self.findings)

    def _summary(self) -> str:
        return "Ready for the course." if self.passed else "Something needs mending: see the FAILED lines."

    def __repr__(self) -> str:
        return f"{text_table(self.findings)}\n{self._summary()}"

    def _repr_html_(self) -> str:
        return f"{html_table(('', 'what', 'found'), self.findings)}<p>{self._summary()}</p>"


def checkup() -> Checkup:
    """Versions and devices, and a small call of every operation on each back end."""
    return Checkup((*_versions(), *_back_ends()))


def _versions() -> Iterator[Finding]:
    yield Finding("ok", "kernellab", kernellab.__version__)
    yield Finding("ok", "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    yield Finding("ok", "torch", str(torch.__version__))  # Unlike the package's version, it names the build.
    for package, needed_for in _PACKAGES.items():
        try:
            yield Finding("ok", package, metadata.version(package))
        except metadata.PackageNotFoundError:
            yield Finding("FAILED", package, f"needed for {needed_for}; run `pip install {package}`")
    if has_triton():
        import triton

        yield Finding("ok", "triton", triton.__version__)
    else:
        remedy = "run `pip install triton`" if sys.platform == "linux" else "it exists for Linux only"
        yield Finding("absent", "triton", f"{remedy}; the lessons show recordings instead")


def _back_ends() -> Iterator[Finding]:
    cpu = torch.device("cpu")
    yield _try("CPU kernels", cpu, f"{torch.get_num_threads()} threads", "run `pip install --upgrade numba`")
    if has_triton():
        remedy = "install the Triton that your torch asks for, with `pip install --force-reinstall torch`"
        yield _try("Triton interpreter", cpu, "runs GPU kernels on the CPU", remedy, interpreted=True)
    if not torch.cuda.is_available() or torch.version.hip:
        why = "no NVIDIA GPU or driver was found" if torch.version.cuda else "this build of torch has no CUDA"
        yield Finding("absent", "GPU", f"{why}; the lessons show recorded GPU timings instead")
        return
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        subject, about = (
            f"GPU {index}",
            f"{card.name}, sm_{card.major}{card.minor}, {card.total_memory >> 30} GiB",
        )
        if not has_triton() or (card.major, card.minor) < OLDEST_CAPABILITY:
            yield Finding("absent", subject, f"{about}; the kernels need Triton, and sm_75 or newer")
        else:
            remedy = "check that `nvidia-smi` works and that a C compiler is installed, which Triton needs"
            yield _try(subject, torch.device("cuda", index), about, remedy)


def _try(subject: str, device: torch.device, about: str, remedy: str, interpreted: bool = False) -> Finding:
    for name, operation in OPERATIONS.items():
        try:
            arguments = operation.example(device)
            expected = operation.reference(*arguments)
            relative, absolute = operation.tolerance(*arguments)
            with kernellab.backend("triton") if interpreted else nullcontext():
                result = operation.function(*arguments)
            torch.testing.assert_close(result, expected, rtol=relative, atol=absolute)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            return Finding("FAILED", subject, f"{name} failed with {type(error).__name__}: {cause}; {remedy}")
    return Finding("ok", subject, f"{about}; right results from {', '.join(OPERATIONS)}")
