"""Facts about a piece of a syntax tree: the names that it uses, and what it evaluates first."""

import ast
from collections.abc import Iterable, Mapping
from typing import Any


def stored_in(nodes: Iterable[ast.AST], known: Mapping[ast.AST, Any]) -> set[str]:
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.arg) or (
            isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        ):
            names.add(node.arg if isinstance(node, ast.arg) else node.id)
        if node not in known:
            names |= stored_in(ast.iter_child_nodes(node), known)
    return names


def loaded_in(nodes: Iterable[ast.AST]) -> set[str]:
    parts = [each for node in nodes for each in ast.walk(node)]
    names = [each.target for each in parts if isinstance(each, ast.AugAssign)]
    names += [
        each for each in parts if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)
    ]
    return {each.id for each in names if isinstance(each, ast.Name)}


def names_read_outside(function: ast.AST, nodes: list[ast.stmt], *, may_repeat: bool) -> set[str]:
    """The variables whose values after `nodes` matter. In a loop, so do those that they read."""
    inside = set() if may_repeat else {each for node in nodes for each in ast.walk(node)}
    outside = (each for each in ast.walk(function) if each not in inside)
    return loaded_in(each for each in outside if isinstance(each, ast.Name | ast.AugAssign))


def operands_of(node: ast.AST) -> list[ast.expr]:
    """The expressions that Python evaluates, in order and always, before it runs `node` itself."""
    parts: list[Any]
    match node:
        case ast.Call(callee, arguments, keywords):
            owner = callee.value if isinstance(callee, ast.Attribute) else None
            parts = [owner, *arguments, *(each.value for each in keywords)]
        case (
            ast.BinOp(left, _, right) | ast.Compare(left, [_], [right]) | ast.Subscript(left, right)
        ):
            parts = [left, right]
        case (
            ast.UnaryOp(_, value)
            | ast.Attribute(value)
            | ast.If(value)
            | ast.IfExp(value)
            | ast.Assert(value)
        ):
            parts = [value]
        case ast.With([ast.withitem(ast.Call() as call), *_]):
            return operands_of(call)
        case ast.For(_, value) | ast.ListComp(_, [ast.comprehension(_, value), *_]):
            parts = [value]
        case ast.Assign([ast.Subscript(ast.Name(), key)], value):
            parts = [value, key]
        case ast.JoinedStr(pieces) if all(map(_has_fixed_format, pieces)):
            parts = [each.value for each in pieces if isinstance(each, ast.FormattedValue)]
        case ast.AugAssign(ast.Name(), _, value):
            parts = [value]
        case _:
            parts = []
    return [operand for part in parts for operand in _values_in(part)]


def _has_fixed_format(piece: ast.expr) -> bool:
    spec = getattr(piece, "format_spec", None)
    return spec is None or all(isinstance(each, ast.Constant) for each in spec.values)


def _values_in(node: ast.expr | None) -> list[ast.expr]:
    """Opens what is no value by itself, and leaves out what runs later."""
    if isinstance(node, ast.Starred | ast.Slice) or (
        isinstance(node, ast.Tuple) and any(isinstance(each, ast.Slice) for each in node.elts)
    ):
        parts = (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))
        return [operand for part in parts for operand in _values_in(part)]
    return [] if node is None or isinstance(node, ast.GeneratorExp | ast.Lambda) else [node]
