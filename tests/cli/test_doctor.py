from dataclasses import replace

import torch

from kernellab.cli import main
from kernellab.lab import checkup
from kernellab.ops import OPERATIONS


def test_a_working_install_passes(capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert all(part in report for part in (torch.__version__, "CPU kernels", "GPU", "right results from cat"))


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
