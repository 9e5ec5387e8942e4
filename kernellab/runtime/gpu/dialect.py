"""Rewriting a kernel so that Python runs it as Triton's compiler reads it.

The compiler gives `and`, `or`, `not`, `min` and `max` their meaning lane by lane, and makes a tensor of every
variable and loop counter. Python, and so Triton's own interpreter, does neither.
"""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

_MEANINGS = "_meanings"


def rewrite(function: Any, meanings: object) -> Callable[..., Any]:
    """The function with the same globals and line numbers, calling `meanings` for each such construct."""
    lines, first = inspect.getsourcelines(function)
    module = ast.parse(textwrap.dedent("".join(lines)))
    ast.increment_lineno(module, first - 1)
    (definition,) = module.body
    assert isinstance(definition, ast.FunctionDef)
    definition.body = [_Rewriter().visit(statement) for statement in definition.body]

    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells[_MEANINGS] = CellType(meanings)
    outer: Any = ast.parse(f"def outer({', '.join(cells)}): pass")
    # Under its own name, it would be a variable of `outer`, and hide the global one.
    definition.name, definition.decorator_list = "<kernel>", []
    outer.body[0].body = [definition]
    code = compile(ast.fix_missing_locations(outer), function.__code__.co_filename, "exec")
    code = _inner(_inner(code, "outer"), "<kernel>").replace(co_name=function.__name__)
    closure = tuple(cells[name] for name in code.co_freevars)
    rewritten = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    rewritten.__kwdefaults__ = function.__kwdefaults__
    return rewritten


def _inner(code: CodeType, name: str) -> CodeType:
    return next(one for one in code.co_consts if isinstance(one, CodeType) and one.co_name == name)


def _meaning(name: str, *arguments: ast.expr) -> ast.expr:
    method = ast.Attribute(ast.Name(_MEANINGS, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(method, list(arguments), []), arguments[0])


def _deferred(body: ast.expr, *names: str) -> ast.expr:
    parameters = ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])
    return ast.copy_location(ast.Lambda(parameters, body), body)


def _variables(target: ast.expr, value: ast.expr) -> ast.expr:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        value.elts = [
            one if isinstance(one, ast.Starred) else _meaning("variable", one) for one in value.elts
        ]
        return value
    return _meaning("variable", value)


class _Rewriter(ast.NodeTransformer):
    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        node.value = _variables(node.targets[0], node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        self.generic_visit(node)
        if node.value and "constexpr" not in ast.unparse(node.annotation):
            node.value = _variables(node.target, node.value)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        name = "both" if isinstance(node.op, ast.And) else "either"
        return functools.reduce(lambda left, right: _meaning(name, left, _deferred(right)), node.values)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1:
            return node
        names = [f"operand{at}" for at in range(len(node.ops) + 1)]
        operands: list[ast.expr] = [ast.copy_location(ast.Name(name, ast.Load()), node) for name in names]
        pairs: list[ast.expr] = [
            ast.copy_location(ast.Compare(operands[at], [operator], [operands[at + 1]]), node)
            for at, operator in enumerate(node.ops)
        ]
        chain = _deferred(self.visit(ast.BoolOp(ast.And(), pairs)), *names)
        return ast.copy_location(ast.Call(chain, [node.left, *node.comparators], []), node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _meaning("negated", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_If(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = _meaning("condition", node.test)
        return node

    visit_IfExp = visit_While = visit_If

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _meaning("callee", node.func)
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        counts = isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func).split(".")[-1] == "range"
        self.generic_visit(node)
        if counts and isinstance(node.iter, ast.Call):
            node.iter.func = _meaning("counting", node.iter.func)
        return node
