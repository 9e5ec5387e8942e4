"""The exercises that this user has passed.

Each pass is a file of its own, which appears whole or not at all. So kernels need no lock, and damage to a
file costs one tick.
"""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import msgspec
from platformdirs import user_data_path

VARIABLE = "KERNELLAB_PROGRESS"
"""Names the folder, or is `off`."""
OFF = "off"


class _Pass(msgspec.Struct):
    version: Literal[1]
    passed_at: float
    """Seconds since 1970."""


def _folder() -> Path | None:
    chosen = os.environ.get(VARIABLE)
    if chosen == OFF:
        return None
    return Path(chosen).expanduser() if chosen else user_data_path("kernellab", appauthor=False) / "progress"


def note(name: str) -> None:
    """Raises OSError if the pass cannot be stored."""
    if folder := _folder():
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, "pass")
            draft.write_bytes(msgspec.json.encode(_Pass(1, time.time())))
            draft.replace(folder / f"{name}.json")


def is_noted(name: str) -> bool:
    """Raises ValueError for a record that is damaged, or of an unknown version."""
    if not (folder := _folder()):
        return False
    try:
        msgspec.json.decode((folder / f"{name}.json").read_bytes(), type=_Pass)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except (OSError, msgspec.DecodeError) as error:
        raise ValueError(f"the record of {name} cannot be read: {error}") from None
    return True
