"""What compiler views showed, for machines without Triton; and access pictures, for what the executor lacks.

A recording is found by its call: the function, the arguments' layouts, and the values of integer tensors.
"""

import gzip
import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kernellab.lab.display.text import html, html_block
from kernellab.lab.tracer.functions import (
    name_of,
    plain_function,
    referred_to,
    source_of,
    unwrapped,
    with_helpers,
)
from kernellab.lab.tracer.tensors import is_plain, named_tensors
from kernellab.resources import DATA

FOLDER = DATA / "recorded" / "views"
RECORD_INTO = "KERNELLAB_RECORD_VIEWS"
"""The environment variable in which `execute` names the folder for new recordings."""
_VERSION = 1


@dataclass(frozen=True, repr=False)
class Unrecorded:
    """Stands in for a view that can be neither made nor loaded."""

    def beside(self, other: object) -> "Unrecorded":
        return self

    def __repr__(self) -> str:
        return "Skipped: only the lessons' own calls are recorded, and others need Triton, which is absent."

    def _repr_html_(self) -> str:
        return html_block(html(repr(self)))


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]

    @classmethod
    def checked(cls, caller: str, function: Any, arguments: Sequence[Any], keywords: Any) -> "Call":
        if not callable(function) or hasattr(function, "fn"):
            raise TypeError(
                f"{caller}(): expected a function that launches kernels, such as "
                f"`lambda x: kernel[grid](x)`, but got {type(function).__name__}"
            )
        call = cls(*unwrapped(function, arguments, keywords))
        if any(tensor.is_meta for tensor in call.tensors()):
            raise ValueError(f"{caller}(): a meta tensor has no memory; make the inputs on the CPU")
        return call

    def tensors(self) -> list[torch.Tensor]:
        return [tensor for _, tensor in named_tensors([self.arguments, self.keywords])]

    def label(self) -> str:
        """The function's name, with the keywords that are plain values."""
        shown = [f"{k}={v!r}" for k, v in self.keywords.items() if isinstance(v, int | float | str)]
        return name_of(self.function) + (f"({', '.join(shown)})" if shown else "")

    def _file_name(self, view: str) -> str:
        described = json.dumps(_described([self.function, self.arguments, self.keywords]))
        return f"{view}-{hashlib.sha256(described.encode()).hexdigest()[:16]}.json.gz"

    def load(self, view: str) -> Any:
        """The recorded content, or None."""
        for path in sorted(FOLDER.glob(f"*/{self._file_name(view)}")):
            document = json.loads(gzip.decompress(path.read_bytes()))
            if document["version"] == _VERSION:
                return document["content"]
        return None

    def record(self, view: str, content: Callable[[], Any]) -> None:
        """Does nothing unless the notebooks are being regenerated."""
        if folder := os.environ.get(RECORD_INTO):
            text = json.dumps({"version": _VERSION, "content": content()}, separators=(",", ":"))
            Path(folder, self._file_name(view)).write_bytes(gzip.compress(text.encode(), mtime=0))


def _described(value: Any) -> Any:
    if is_plain(value):
        values = None if value.is_floating_point() or value.is_complex() else value.tolist()
        return [str(value.dtype), value.shape, value.stride(), value.storage_offset(), values]
    if isinstance(value, torch.Tensor):
        return [_described(part) for _, part in named_tensors(value)]
    if isinstance(value, Mapping):
        return {str(key): _described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if function := plain_function(value):
        if function.__module__.startswith("kernellab."):
            return f"{function.__module__}.{function.__name__}"
        # A learner who edits a cell's kernel must not be shown what the old one did.
        helpers = with_helpers(function)
        outer = [value for helper in helpers for value in referred_to(helper).values()]
        return [*map(source_of, helpers), *(value for value in outer if isinstance(value, int | float | str))]
    return repr(value)
