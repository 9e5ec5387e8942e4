"""Sets kernellab up in an environment of its own, then opens the course or runs the tests.

    python3 start.py lab [DIR] [-- JUPYTER_ARGS]
    python3 start.py test [PYTEST_ARGS]

Any other `kernellab` command works too, such as `doctor` or `prepare`. The environment is `.venv` beside
this file, or the folder that KERNELLAB_VENV names. It is made once, and updated when pyproject.toml changes.
"""

import hashlib
import os
import platform
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent
OLDEST_PYTHON = (3, 11)
HAS_TRITON = "import importlib.util, sys; sys.exit(importlib.util.find_spec('triton') is None)"


def set_up(environment: Path, extras: str) -> Path:
    """The environment's Python, with this checkout and the extras installed."""
    python = environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    wanted = hashlib.sha256(os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = environment / f"installed{extras.strip('[]')}.txt"
    if python.exists() and stamp.exists() and stamp.read_text() == wanted:
        return python
    print(
        f"Setting up {environment}. The first time, this downloads PyTorch and takes a few minutes.",
        flush=True,
    )
    if subprocess.call([sys.executable, "-m", "venv", str(environment)]):
        sys.exit(
            "Could not make an environment. On Debian and Ubuntu, install the python3-venv package first."
        )
    install = [str(python), "-m", "pip", "install", "--editable"]
    if subprocess.call([*install, f".{extras}"], cwd=ROOT):
        sys.exit(f"Installing failed: see pip's message above. {advice()}")
    # Only where torch brought none: another Triton would overwrite that of a ROCm or XPU build.
    lacks_triton = sys.platform != "darwin" and subprocess.call([str(python), "-I", "-c", HAS_TRITON])
    if lacks_triton and subprocess.call([*install, ".[triton]"], cwd=ROOT):
        print("Triton could not be installed. The course and the CPU kernels work without it.", flush=True)
    stamp.write_text(wanted)
    return python


def advice() -> str:
    """What to do after a failed install. For two kinds of Python, PyPI lacks packages that we need."""
    if sys.platform == "darwin" and platform.machine() == "x86_64":
        return (
            "This Python is for Intel Macs, for which PyTorch ended at 2.2. On Apple silicon, install an "
            "arm64 Python and remove the environment. On an Intel Mac, use Colab: see docs/install.md."
        )
    if sysconfig.get_platform() == "win-arm64":
        return (
            "This Python is for Windows on Arm, for which PyPI has no PyTorch. Install the x64 Python, which "
            "Windows emulates, and remove the environment; or use WSL or Colab: see docs/install.md."
        )
    return "Running this command again carries on from there."


def hand_over(command: "list[str]") -> int:
    """Run the command so that Ctrl-C and other signals are its own to answer."""
    if os.name != "nt":
        os.execv(command[0], command)
    process = subprocess.Popen(command)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    return process.wait()


def main(arguments: "list[str]") -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__)
        return 0 if arguments else 2
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"kernellab needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    environment = Path(os.environ.get("KERNELLAB_VENV") or ROOT / ".venv").resolve()
    if arguments[0] != "test":
        return hand_over([str(set_up(environment, "")), "-m", "kernellab", *arguments])
    python = set_up(environment, "[dev]")
    os.chdir(ROOT)
    # Sorted by their number of tests, the notebooks' long files would come last and leave one core idle.
    sharing = ["--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder"]
    return hand_over([str(python), "-m", "pytest", *sharing, *arguments[1:]])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
