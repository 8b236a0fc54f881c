"""Helpers for syntax trees: the names that they use, what they evaluate first, and templates."""

import ast
import copy
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from croupier._inspect.objects import Test, never


def nodes_in(trees: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for tree in trees for node in ast.walk(tree))


def has_node(trees: Iterable[ast.AST], *types: type) -> bool:
    return any(isinstance(node, types) for node in nodes_in(trees))


def names_in(trees: Iterable[ast.AST], *contexts: type) -> set[str]:
    """The names that appear in one of these contexts, such as `ast.Store`."""
    names = (node for node in nodes_in(trees) if isinstance(node, ast.Name))
    return {name.id for name in names if type(name.ctx) in contexts}


def stored_in(trees: Iterable[ast.AST], skipped: Container[ast.AST] = ()) -> set[str]:
    """The variables and parameters that get a value, other than inside the `skipped` nodes."""
    names: set[str] = set()
    for node in trees:
        match node:
            case ast.arg(name) | ast.Name(name, ast.Store()):
                names.add(name)
        if node not in skipped:
            names |= stored_in(ast.iter_child_nodes(node), skipped)
    return names


def loaded_in(trees: Iterable[ast.AST]) -> set[str]:
    """The variables that are read, as `x` also is in `x += 1`."""
    names: set[str] = set()
    for node in nodes_in(trees):
        match node:
            case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
                names.add(name)
    return names


def names_read_outside(function: ast.AST, nodes: list[ast.stmt], *, may_repeat: bool) -> set[str]:
    """The variables whose values after `nodes` matter. In a loop, so do those that they read."""
    inside = set() if may_repeat else set(nodes_in(nodes))
    outside = (each for each in ast.walk(function) if each not in inside)
    return loaded_in(each for each in outside if isinstance(each, ast.Name | ast.AugAssign))


def operands_of(node: ast.AST, is_lazy: Test = never) -> list[ast.expr]:
    """The expressions that Python evaluates, in order and always, before it runs `node` itself.

    One that `is_lazy`, and so only makes an iterator, is replaced by its own operands.
    """
    parts: list[Any]
    match node:
        case ast.Call(callee, arguments, keywords):
            owner = callee.value if isinstance(callee, ast.Attribute) else None
            parts = [owner, *arguments, *(each.value for each in keywords)]
        case ast.BinOp(one, _, other) | ast.Compare(one, [_], [other]) | ast.Subscript(one, other):
            parts = [one, other]
        case ast.UnaryOp(_, value) | ast.Attribute(value) | ast.AugAssign(ast.Name(), _, value):
            parts = [value]
        case ast.If(test) | ast.IfExp(test) | ast.Assert(test):
            parts = [test]
        case ast.With([ast.withitem(ast.Call() as call), *_]):
            return operands_of(call, is_lazy)
        case ast.For(_, value) | ast.ListComp(_, [ast.comprehension(_, value), *_]):
            parts = [value]
        case ast.GeneratorExp(_, [ast.comprehension(_, value), *_]) if is_lazy(node):
            parts = [value]
        case ast.Assign([ast.Subscript(ast.Name(), key)], value):
            parts = [value, key]
        case ast.AugAssign(ast.Subscript(ast.Name(), key)):
            parts = [key]
        case ast.JoinedStr(pieces) if all(map(_has_fixed_format, pieces)):
            parts = [each.value for each in pieces if isinstance(each, ast.FormattedValue)]
        case _:
            parts = []
    return [operand for part in parts for operand in _values_in(part, is_lazy)]


def _has_fixed_format(piece: ast.expr) -> bool:
    spec = getattr(piece, "format_spec", None)
    return spec is None or all(isinstance(each, ast.Constant) for each in spec.values)


def _values_in(node: ast.expr | None, is_lazy: Test) -> list[ast.expr]:
    """The node or, for a slice or a `*x`, its parts. Nothing for code that runs later."""
    if isinstance(node, ast.Starred | ast.Slice) or (
        isinstance(node, ast.Tuple) and any(isinstance(each, ast.Slice) for each in node.elts)
    ):
        parts = (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))
        return [operand for part in parts for operand in _values_in(part, is_lazy)]
    if node is not None and is_lazy(node):
        return operands_of(node, is_lazy)
    return [] if node is None or isinstance(node, ast.GeneratorExp | ast.Lambda) else [node]


def replaced(tree: ast.AST, replacements: Mapping[ast.AST, ast.expr]) -> Any:
    """A copy of the tree, with some of its nodes replaced."""
    return copy.deepcopy(tree, {id(old): new for old, new in replacements.items()})


def expression(template: str, part: ast.expr | None = None) -> ast.expr:
    """Parses the template, with a copy of `part` for each `_0`, and with that one's position."""
    tree = ast.parse(template, mode="eval").body
    gaps = [each for each in ast.walk(tree) if getattr(each, "id", None) == "_0"]
    for each in ast.walk(tree):
        for name in each._attributes:
            delattr(each, name)  # Tracebacks then show the user's code that it stands in.
    filled: ast.expr = replaced(tree, {gap: copy.deepcopy(part) for gap in gaps if part})
    return ast.copy_location(filled, part) if part else filled


def assignment(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)
