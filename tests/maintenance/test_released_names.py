import runpy
import sys

import pytest


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("command", ["regenerate", "publish", "record", "execute"])
def test_a_command_still_runs_under_its_name_in_lab(command, monkeypatch, capsys):
    pytest.importorskip("nbclient")
    monkeypatch.setattr(sys, "argv", [command, "--help"])
    monkeypatch.delitem(sys.modules, f"kernellab.lab.{command}", raising=False)
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module(f"kernellab.lab.{command}", run_name="__main__")
    assert f"usage: python -m kernellab.maintenance.{command}" in capsys.readouterr().out
