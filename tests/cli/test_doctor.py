import subprocess
from dataclasses import replace

import torch

from kernellab.cli import main
from kernellab.lab import checkup, gradient_check
from kernellab.ops import OPERATIONS


def test_a_working_install_passes(capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert all(part in report for part in (torch.__version__, "CPU kernels", "GPU", "right results from cat"))
    assert "in a second one that reads the disk cache" in report


def test_a_wrong_gradient_fails(monkeypatch, capsys):
    def right_values_only(tensor, dim):
        return tensor.cumsum(dim) + 0.15 * (tensor - tensor.detach())

    monkeypatch.setitem(OPERATIONS, "cumsum", replace(OPERATIONS["cumsum"], function=right_values_only))
    assert main(["doctor"]) == 1
    line = next(line for line in capsys.readouterr().out.splitlines() if "gradients on cpu" in line)
    assert line.startswith("FAILED") and "cumsum of (2, 20): the gradient of tensor 1 is off by" in line


def test_a_crash_of_the_second_process_is_reported(monkeypatch):
    crashed = subprocess.CompletedProcess([], -11, "", "")
    monkeypatch.setattr(gradient_check.subprocess, "run", lambda *arguments, **options: crashed)
    assert "ended with code -11" in gradient_check.fault_from_the_disk_cache(torch.device("cpu"))


def test_a_wrong_kernel_fails_with_a_remedy(monkeypatch, capsys):
    wrong = replace(OPERATIONS["cat"], function=lambda *arguments: torch.cat(*arguments) + 1)
    monkeypatch.setitem(OPERATIONS, "cat", wrong)
    assert main(["doctor"]) == 1
    line = next(line for line in capsys.readouterr().out.splitlines() if "CPU kernels" in line)
    assert line.startswith("FAILED")
    assert "pip install" in line


def test_no_triton_is_not_a_failure(monkeypatch):
    monkeypatch.setattr(checkup, "has_triton", lambda: False)
    report = checkup.checkup()
    assert report.passed
    assert ("absent", "triton") in [finding[:2] for finding in report.findings]
    assert "<table>" in report._repr_html_()
