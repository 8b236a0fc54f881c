"""The tail of a method with unknown code: its last assignments, and its `return`.

Some of the tail's operations can be *deferred* to the end of the batch. Every other expression
there still runs in its turn, and hands its value to a *slot*.
"""

import ast
import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from types import CodeType

from croupier._graph.front.syntax import expression, has_node, loaded_in, operands_of, replaced
from croupier._inspect.rewriting import HIDDEN, editable
from croupier._inspect.source_code import Definition

# The hidden variables of the rewritten methods.
NOTE, SLOT, DEFERRED, IN_HAND = (HIDDEN + each for each in ("note", "slot", "deferred", "in_hand"))
# A function: whether the default dtype is still the one that the operations were planned for.
IS_AS_PLANNED = f"{HIDDEN}is_as_planned"
_VALUE, _MISFIT, _GIVEN = (HIDDEN + each for each in ("value", "misfit", "given"))
_OPERATIONS = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Subscript, ast.Attribute)


class Use(Enum):
    """What becomes of an expression's value."""

    RETURNED = auto()
    # A deferred operation reads it.
    OPERAND = auto()
    # Other code may see it.
    SEEN = auto()


@lru_cache(maxsize=256)
def tail_of(definition: Definition) -> list[ast.Assign | ast.Return]:
    body, tail = definition.node.body, list[ast.Assign | ast.Return]()
    for node in reversed(body if isinstance(body, list) else []):
        match node:
            case _ if has_node([node], ast.NamedExpr):
                break
            case ast.Return(ast.expr()) if not tail:
                tail.append(node)
            case ast.Assign([ast.Name()]) if tail:
                tail.insert(0, node)
            case _:
                break
    return tail


def target_of(statement: ast.Assign | ast.Return) -> str | None:
    return statement.targets[0].id if isinstance(statement, ast.Assign) else None  # type: ignore[attr-defined]


def value_in(statement: ast.Assign | ast.Return) -> ast.expr:
    assert statement.value is not None
    return statement.value


def fields_of(node: ast.expr) -> list[ast.expr]:
    """The values in a tuple, list or dict display. Empty for any other node."""
    if isinstance(node, ast.Dict) and all(isinstance(key, ast.Constant) for key in node.keys):
        return node.values
    parts = node.elts if isinstance(node, ast.Tuple | ast.List) else []
    return [] if any(isinstance(each, ast.Starred) for each in parts) else parts


@lru_cache(maxsize=4096)
def inputs_of(node: ast.expr) -> list[ast.expr]:
    """What an operation evaluates first, but for literals. Empty for anything else."""
    if not isinstance(node, _OPERATIONS):
        return []
    if isinstance(node, ast.Call):
        if any(isinstance(each, ast.GeneratorExp | ast.Lambda | ast.Starred) for each in node.args):
            return []
        callee = [] if isinstance(node.func, ast.Attribute) else [node.func]
        return list(_opened([*callee, *operands_of(node)]))
    return list(_opened(operands_of(node)))


def _opened(nodes: list[ast.expr]) -> Iterator[ast.expr]:
    for node in nodes:
        with contextlib.suppress(ValueError, TypeError):
            ast.literal_eval(node)
            continue
        yield from _opened(parts) if (parts := fields_of(node)) else [node]


def expressions_in(tail: Sequence[ast.Assign | ast.Return]) -> list[ast.expr]:
    """The expressions whose values could go to a slot."""
    nodes = list(map(value_in, tail))
    for node in nodes:
        nodes += fields_of(node) or inputs_of(node)
    return nodes


def deferrable(
    tail: Sequence[ast.Assign | ast.Return], code: CodeType, refused: set[ast.expr]
) -> set[ast.expr]:
    """The operations and containers, but for `refused`, whose results no other code sees."""
    chosen: set[ast.expr] = set()
    uses: defaultdict[str, list[Use]] = defaultdict(list)

    def visit(node: ast.expr, use: Use) -> None:
        fields = fields_of(node) if use is Use.RETURNED else []
        if isinstance(node, ast.Name):
            uses[node.id].append(use)
        elif use is not Use.SEEN and node not in refused and (parts := fields or inputs_of(node)):
            chosen.add(node)
            for part in parts:
                visit(part, Use.RETURNED if fields else Use.OPERAND)
        else:
            for name in loaded_in([node]):
                uses[name].append(Use.SEEN)

    for statement in reversed(tail):
        name, value = target_of(statement), value_in(statement)
        later = [Use.RETURNED] if name is None else uses.pop(name, [Use.SEEN])
        is_private = name is None or (name in code.co_varnames and name not in code.co_cellvars)
        if Use.SEEN in later or not is_private or (name and isinstance(value, ast.Name)):
            visit(value, Use.SEEN)
        else:
            visit(value, Use.RETURNED if later == [Use.RETURNED] else Use.OPERAND)
    return chosen


def observing(definition: Definition, tail: Sequence[ast.Assign | ast.Return]) -> ast.FunctionDef:
    """The method, with `NOTE(number, value)` in place of each of `expressions_in` its tail."""
    noted: dict[ast.AST, ast.expr] = {}
    for number, node in reversed(list(enumerate(expressions_in(tail)))):
        noted[node] = expression(f"{NOTE}({number}, _0)", replaced(node, noted))
    return _with_tail(definition, len(tail), [replaced(each, noted) for each in tail])


def deferring(
    definition: Definition, tail: Sequence[ast.Assign | ast.Return], slots: Sequence[ast.expr]
) -> ast.FunctionDef:
    """The method, which returns `DEFERRED` unless a slot refuses its value.

    Then the tail runs as it was written, but takes the values so far from `IN_HAND`.
    """
    targets = {value_in(each): target_of(each) for each in tail}
    offers, resumed = [], dict[ast.AST, ast.expr]()
    for at, node in enumerate(slots):
        value = f"({name} := _0)" if (name := targets.get(node)) else "_0"
        offers.append(expression(f"{SLOT}{at}({_VALUE} := {value}) and {at + 1}", node))
        resumed[node] = expression(f"{_GIVEN}[{at}] if {_MISFIT} > {at} else _0", node)
    offer = ast.BoolOp(ast.Or(), [*offers, ast.Constant(0)])
    offering: list[ast.stmt] = [
        ast.If(expression(f"not ({_MISFIT} := _0)", offer), [ast.Return(expression(DEFERRED))], []),
        ast.Expr(expression(f"({_GIVEN} := {IN_HAND}({_MISFIT} - 1, {_VALUE}))")),
    ]
    as_written = ast.Expr(expression(f"({_MISFIT} := 0)"))
    start = ast.If(expression(f"{IS_AS_PLANNED}()"), offering, [as_written])
    statements = [ast.copy_location(start, tail[0]), *(replaced(each, resumed) for each in tail)]
    return _with_tail(definition, len(tail), statements)


def _with_tail(definition: Definition, length: int, tail: Sequence[ast.AST]) -> ast.FunctionDef:
    tree = editable(definition)
    tree.body[-length:] = tail  # type: ignore[assignment]
    return tree
