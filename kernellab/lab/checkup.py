"""The set-up check behind `kernellab doctor` and the course's first cell."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import torch

import kernellab
from kernellab.lab.gradient_check import fault_from_the_disk_cache
from kernellab.lab.installation import Finding, installed, triton_finding
from kernellab.ops import OPERATIONS
from kernellab.runtime.backends import has_triton
from kernellab.runtime.report import counted
from kernellab.runtime.tables import html_table, text_table

OLDEST_CAPABILITY = (7, 5)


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
    return Checkup((*installed(), triton_finding(has_triton()), *_back_ends()))


def checkup_with_gradients() -> Checkup:
    """Also both passes from the disk cache, on each device that works. That takes a second process each."""
    findings = checkup().findings
    working = [one.subject for one in findings if one.verdict == "ok"]
    devices = [
        "cpu" if subject == "CPU kernels" else subject.replace("GPU ", "cuda:")
        for subject in working
        if subject.startswith(("CPU kernels", "GPU "))
    ]
    return Checkup((*findings, *map(_gradients, devices)))


def _gradients(device: str) -> Finding:
    subject = f"gradients on {device}"
    if fault := fault_from_the_disk_cache(torch.device(device)):
        return Finding("FAILED", subject, f"{fault}; do not train on this device's kernels")
    return Finding("ok", subject, "right in this process, and in a second one that reads the disk cache")


def _back_ends() -> Iterator[Finding]:
    cpu = torch.device("cpu")
    yield _try(
        "CPU kernels", cpu, counted(torch.get_num_threads(), "thread"), "run `pip install --upgrade numba`"
    )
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
            remedy = "check that `nvidia-smi` works"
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
