"""Imports run one way."""

import ast
from pathlib import Path

import kernellab

ROWS = ["cli", "lab", "bench", "studies", "interop", "workloads", "ops", "runtime"]
PACKAGE = Path(kernellab.__file__).parent


def imported_rows(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, row, *_ = [*(prefix + alias.name).split("."), None]
                if package == "kernellab" and row in ROWS:
                    yield row


def test_a_row_imports_only_from_rows_below_it():
    edges = {
        (path.relative_to(PACKAGE), row) for path in PACKAGE.glob("*/**/*.py") for row in imported_rows(path)
    }
    assert edges
    assert [(path, row) for path, row in edges if ROWS.index(row) < ROWS.index(path.parts[0])] == []
