"""Shows the source that really runs. It is read and not imported, so Triton's kernels show without Triton."""

import ast
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from kernellab.lab.display.text import markdown_listing


@dataclass(frozen=True, repr=False)
class Listing:
    code: str

    def __repr__(self) -> str:
        return self.code

    def _repr_markdown_(self) -> str:
        return markdown_listing(self.code)


def source(module: ModuleType, *names: str) -> Listing:
    """The named functions of a module, or of the `_kernels` module beside it. With no name, all of it."""
    if not isinstance(module, ModuleType) or not getattr(module, "__file__", None):
        raise TypeError(f"source(): expected a module that has a file, but got {type(module).__name__}")
    path = Path(str(module.__file__))
    if not names:
        return Listing(path.read_text(encoding="utf-8").rstrip())
    kernels = path.with_stem(f"{path.stem}_kernels")
    found = (_functions(kernels) if kernels.is_file() else {}) | _functions(path)
    for name in names:
        if name not in found:
            raise ValueError(f"source(): {module.__name__} has no {name!r}; it has {', '.join(found)}")
    return Listing("\n\n\n".join(found[name] for name in names))


def _functions(path: Path) -> dict[str, str]:
    code = path.read_text(encoding="utf-8")
    lines = code.split("\n")
    return {
        node.name: "\n".join(lines[node.lineno - 1 - len(node.decorator_list) : node.end_lineno])
        for node in ast.parse(code).body
        if isinstance(node, ast.FunctionDef)
    }
