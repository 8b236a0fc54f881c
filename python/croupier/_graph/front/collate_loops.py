"""Rewriting a loop that only appends the parts of samples to lists, as comprehensions."""

import ast
import copy
from typing import Any

from croupier._graph.front.syntax import assignment, names_in, names_read_outside


def with_comprehensions(function: ast.FunctionDef, batch: str) -> list[ast.stmt]:
    """Its body, with `xs = [x for x, y in batch]` for `for x, y in batch: xs.append(x)`."""
    body: list[ast.stmt] = []
    # The variables whose lists were made by the statements just before, and are still empty.
    empty: set[str] = set()
    # If it is assigned to, it could be an iterator, which gives its samples only once.
    if batch in names_in([function], ast.Store):
        return function.body
    for statement in function.body:
        is_loop = isinstance(statement, ast.For) and getattr(statement.iter, "id", "") == batch
        if is_loop and (lists := _as_comprehensions(statement, function)) and lists.keys() <= empty:
            body += [ast.copy_location(assignment(*each), statement) for each in lists.items()]
        else:
            body.append(statement)
        new = _empty_lists(statement)
        empty = empty | new if new else set()
    return body


def _empty_lists(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.Assign([ast.Name(name)], ast.List([])):
            return {name}
        case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if len(names) == len(values):
            each = [_empty_lists(ast.Assign([a], b)) for a, b in zip(names, values, strict=True)]
            return set().union(*each) if all(each) else set()
    return set()


def _as_comprehensions(loop: Any, function: ast.FunctionDef) -> dict[str, ast.expr]:
    """For each list that the loop appends to, its comprehension. Empty if it does anything else."""
    own = names_in([loop.target], ast.Store, ast.Load)
    if loop.orelse or own & names_read_outside(function, [loop], may_repeat=False):
        return {}
    appends: dict[str, ast.expr] = {}
    for statement in loop.body:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [part], [])) if (
                name not in (*appends, *own) and _is_part(part, own)
            ):
                each = copy.deepcopy(ast.comprehension(loop.target, loop.iter, [], 0))
                appends[name] = ast.ListComp(part, [each])
            case _:
                return {}
    return appends


def _is_part(node: ast.expr, names: set[str]) -> bool:
    while isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        node = node.value
    return isinstance(node, ast.Name) and node.id in names
