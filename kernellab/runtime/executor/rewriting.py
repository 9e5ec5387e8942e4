"""A kernel's source, rewritten where Triton's compiler reads it differently from Python.

The result keeps its file, lines and globals, so that tracebacks and the tracer show the learner's own text.
"""

import ast
import copy
import inspect
import textwrap
from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import Any

from kernellab.runtime.executor import statements
from kernellab.runtime.executor.errors import CompilationError
from kernellab.runtime.executor.tensors import unwrapped
from kernellab.runtime.tuples import map_leaves

_RULES = "_triton_rules"
_REFUSED = {
    ast.Break: "`break`: use a `while` loop with a condition",
    ast.Continue: "`continue`: put the rest of the turn under an `if`",
    ast.Raise: "`raise`",
    ast.Try: "`try`",
    ast.Import: "`import`",
    ast.ImportFrom: "`import`",
    ast.Delete: "`del`",
    ast.Global: "`global`",
    ast.FunctionDef: "an inner `def`: write another @triton.jit function",
    ast.Lambda: "`lambda`: write another @triton.jit function",
    ast.Dict: "a dict",
    ast.GeneratorExp: "a generator",
}


def rewritten(function: FunctionType) -> FunctionType:
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError:
        raise CompilationError(
            f"a kernel must be in a file or a notebook, and {function.__name__} is not"
        ) from None
    # Within an `if`, lines that are indented less than the `def`, as comments may be, do no harm.
    outer: Any = ast.parse("if True:\n" + textwrap.indent("".join(lines), " ")).body[0]
    kernel = ast.increment_lineno(outer.body[0], first - 2)
    kernel.decorator_list, kernel.returns, kernel.args.defaults = [], None, []
    kernel.args.kw_defaults = [None] * len(kernel.args.kwonlyargs)
    parameters = [node for node in ast.walk(kernel.args) if isinstance(node, ast.arg)]
    for parameter in parameters:
        parameter.annotation = None
    names = {parameter.arg for parameter in parameters}
    kernel.body = _Rewriter(names | _assigned(kernel.body), names).block(kernel.body)

    maker: Any = ast.parse(f"def make({_RULES}): return {kernel.name}")
    maker.body[0].body.insert(0, kernel)
    made: dict[str, Any] = {}
    exec(
        compile(ast.fix_missing_locations(maker), function.__code__.co_filename, "exec"),
        function.__globals__,
        made,
    )
    result: FunctionType = made["make"](statements.Rules(function))
    result.__defaults__, result.__kwdefaults__ = (
        map_leaves(unwrapped, function.__defaults__),
        function.__kwdefaults__,
    )
    result.__qualname__ = function.__qualname__
    return result


def _assigned(body: Iterable[ast.AST]) -> set[str]:
    nodes = (node for statement in body for node in ast.walk(statement))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _rule(name: str, at: ast.AST, *arguments: Any) -> ast.expr:
    """A call of a method of `Rules`, placed at a node's line."""
    operands = [one if isinstance(one, ast.expr) else ast.Constant(one) for one in arguments]
    return ast.copy_location(
        ast.Call(ast.Attribute(ast.Name(_RULES, ast.Load()), name, ast.Load()), operands, []), at
    )


def _is_named(node: ast.expr, name: str) -> bool:
    return getattr(node, "attr", getattr(node, "id", None)) == name


class _Rewriter(ast.NodeTransformer):
    def __init__(self, local: set[str], defined: set[str]) -> None:
        self._local = local
        self._defined = set(defined)
        """The variables that have a value here on every path."""
        self._loops = 0

    def block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        results = [self.visit(statement) for statement in body]
        return [one for result in results for one in (result if isinstance(result, list) else [result])]

    def visit(self, node: ast.AST) -> Any:
        what = (
            "`return` within a loop"
            if isinstance(node, ast.Return) and self._loops
            else _REFUSED.get(type(node))
        )
        if what is None:
            return super().visit(node)
        # Only if it is reached: the compiler skips a branch that constants rule out.
        refusal = _rule("refuse", node, what)
        return ast.copy_location(ast.Expr(refusal), node) if isinstance(node, ast.stmt) else refusal

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if isinstance(node.ctx, ast.Store):
            self._defined.add(node.id)
        return node if node.id in self._local else _rule("outer", node, node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        return _rule("attribute", node, self.visit(node.value), node.attr)

    def visit_List(self, node: ast.List) -> ast.expr:
        if any(isinstance(item, ast.Starred) for item in node.elts):
            return _rule("refuse", node, "`*` within a list")
        return ast.copy_location(ast.Tuple([self.visit(item) for item in node.elts], node.ctx), node)

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        defined = set(self._defined)
        result = _rule("as_tuple", node, self.generic_visit(node))
        self._defined = defined
        return result

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        node.value = _rule("variable", node, node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:
            return ast.copy_location(ast.Pass(), node)
        plain = ast.copy_location(ast.Assign([node.target], node.value), node)
        return self.generic_visit(plain) if _is_named(node.annotation, "constexpr") else self.visit(plain)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        value = ast.copy_location(ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value), node)
        return self.visit(ast.copy_location(ast.Assign([node.target], value), node))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _rule("negated", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        """The right side is deferred, as only a constant on the left cuts it short."""
        is_and, result = isinstance(node.op, ast.And), self.visit(node.values[0])
        nothing = ast.arguments([], [], None, [], [], None, [])
        for value in node.values[1:]:
            result = _rule("joined", node, is_and, result, ast.Lambda(nothing, self.visit(value)))
        return result

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1:
            return self.generic_visit(node)
        sides = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        links: list[ast.expr] = [
            ast.copy_location(ast.Compare(copy.deepcopy(left), [op], [right]), node)
            for left, op, right in sides
        ]
        return self.visit(ast.copy_location(ast.BoolOp(ast.And(), links), node))

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return ast.copy_location(ast.Expr(_rule("asserted", node, self.visit(node.test))), node)

    def visit_If(self, node: ast.If) -> ast.AST:
        node.test, before = self.visit(node.test), set(self._defined)
        node.body = self.block(node.body)
        after_body, self._defined = self._defined, before
        node.orelse = self.block(node.orelse)
        self._defined &= after_body
        return node

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        is_static = isinstance(node.iter, ast.Call) and _is_named(node.iter.func, "static_range")
        node.iter = self.visit(node.iter)
        if not is_static:
            return self._loop(node, _assigned([node.target]))
        before = set(self._defined)
        node.body = self.block(node.body)
        self._defined = before
        return [node]

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        node.test = self.visit(node.test)
        return self._loop(node, set())

    def _loop(self, node: ast.For | ast.While, counters: set[str]) -> list[ast.stmt]:
        """Each turn ends by checking that the variables from before the loop have kept their types."""
        before = set(self._defined)
        carried = tuple(sorted(before & _assigned(node.body) - counters))
        self._loops += 1
        node.body = self.block(node.body)
        self._loops -= 1
        self._defined = before

        def values() -> ast.expr:
            return ast.Tuple([ast.Name(name, ast.Load()) for name in carried], ast.Load())

        saved, last = f"_triton_loop_{self._loops}", node.body[-1]
        check = _rule("carried", last, carried, ast.Name(saved, ast.Load()), values())
        node.body.append(ast.copy_location(ast.Expr(check), last))
        return [ast.copy_location(ast.Assign([ast.Name(saved, ast.Store())], values()), node), node]
