"""Imports run one way."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import kernellab

PACKAGE = Path(kernellab.__file__).parent
ROWS = {
    "": "cli maintenance lab bench studies interop workloads ops runtime",
    "lab.": "exercises checker lessons views figures tracer sweeps display",
}


@cache
def imports(nodes_of=ast.walk):
    """The modules that each one imports, without the leading `kernellab.`."""
    paths = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.glob("*/**/*.py")
    }
    return {module: set(imported_by(path, paths, nodes_of)) for module, path in paths.items()}


def imported_by(path, modules, nodes_of):
    for node in nodes_of(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                if (full := prefix + alias.name).startswith("kernellab."):
                    name = full.removeprefix("kernellab.")
                    yield name if name in modules else name.rpartition(".")[0]


def edges_between(folders, prefix):
    def folder(module):
        return module.removeprefix(prefix).partition(".")[0] if module.startswith(prefix) else None

    for module, targets in imports().items():
        for target in targets:
            if folder(module) in folders and folder(target) in folders:
                yield module, target, folders.index(folder(module)), folders.index(folder(target))


@pytest.mark.parametrize("prefix", ROWS, ids=["kernellab", "lab"])
def test_a_row_imports_only_from_rows_below_it(prefix):
    edges = list(edges_between(ROWS[prefix].split(), prefix))
    assert edges
    assert [(module, target) for module, target, own, other in edges if other < own] == []


def test_no_modules_import_each_other_as_they_load():
    # A package's own file gathers its modules, which may in turn find their neighbours through it.
    graph = {
        module: {target for target in targets if not module.startswith(f"{target}.")}
        for module, targets in imports(ast.iter_child_nodes).items()
    }
    assert set(TopologicalSorter(graph).static_order()) >= set(graph)  # A cycle raises.
