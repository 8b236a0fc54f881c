"""Turning a loop that only sorts the parts of samples into lists into comprehensions."""

import ast
import copy
from typing import Any

from croupier._graph.front.syntax import names_read_outside


def with_comprehensions(function: ast.FunctionDef, batch: str) -> list[ast.stmt]:
    """Its body, with `xs = [x for x, y in batch]` for `for x, y in batch: xs.append(x)`."""
    body: list[ast.stmt] = []
    # The variables whose lists were made by the statements just before, and are still empty.
    empty: set[str] = set()
    # It could then be an iterator, which gives its samples only once.
    is_rebound = any(
        isinstance(each, ast.Name) and each.id == batch and isinstance(each.ctx, ast.Store)
        for each in ast.walk(function)
    )
    for statement in function.body:
        is_over_batch = (
            isinstance(statement, ast.For) and getattr(statement.iter, "id", "") == batch
        )
        appends = _appends(statement, function) if is_over_batch and not is_rebound else {}
        if isinstance(statement, ast.For) and appends and appends.keys() <= empty:
            for name, part in appends.items():
                loop = copy.deepcopy(ast.comprehension(statement.target, statement.iter, [], 0))
                assignment = ast.Assign([ast.Name(name, ast.Store())], ast.ListComp(part, [loop]))
                body.append(ast.copy_location(assignment, statement))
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


def _appends(loop: Any, function: ast.FunctionDef) -> dict[str, ast.expr]:
    """By list, the part that is appended to it. Empty if the loop does anything else."""
    own = {each.id for each in ast.walk(loop.target) if isinstance(each, ast.Name)}
    if loop.orelse or own & names_read_outside(function, [loop], may_repeat=False):
        return {}
    appends: dict[str, ast.expr] = {}
    for statement in loop.body:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [part], [])) if (
                name not in (*appends, *own) and _is_part(part, own)
            ):
                appends[name] = part
            case _:
                return {}
    return appends


def _is_part(node: ast.expr, names: set[str]) -> bool:
    while isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        node = node.value
    return isinstance(node, ast.Name) and node.id in names
