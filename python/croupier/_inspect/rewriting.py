"""Making a stand-in for a function from an edited copy of its syntax tree.

The stand-in shares the original's globals, closure and defaults, and its tracebacks show the
original's lines. The edited code can read more variables, whose names begin with `HIDDEN`.
"""

import ast
import copy
from collections.abc import Mapping
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from croupier._inspect.source_code import FUTURE_FLAGS, Definition, runs_later

HIDDEN = "_croupier_"
HOOK = f"{HIDDEN}hook"
# The code in these may run after the function around them has returned.
RUNS_LATER = (ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.GeneratorExp)
# With these a function can reach its variables in other ways than by their names.
_INTROSPECTION = frozenset({"locals", "vars", "dir", "eval", "exec"})


@lru_cache(maxsize=256)
def is_rewritable(code: CodeType, definition: Definition) -> bool:
    """Whether it can neither see the hidden variables nor run on after the call has returned."""
    names = (each.id for each in ast.walk(definition.node) if isinstance(each, ast.Name))
    return not runs_later(code) and _INTROSPECTION.isdisjoint(names)


def editable(definition: Definition) -> ast.FunctionDef:
    """A copy of the tree, without decorators, and with a lambda as a `def`."""
    node = copy.deepcopy(definition.node)
    body: Any = node.body if isinstance(node.body, list) else [ast.Return(node.body)]
    return ast.copy_location(ast.FunctionDef("rewritten", node.args, body, []), node)


def compiled(tree: ast.FunctionDef, definition: Definition, model: CodeType) -> CodeType:
    # The function around it makes these variables enclosed ones. The class renames private names
    # as the real one does, since leading underscores do not count.
    names = {each.id for each in ast.walk(tree) if isinstance(each, ast.Name)}
    hidden = sorted(name for name in names if name.startswith(HIDDEN))
    enclosed = ", ".join((*hidden, *model.co_freevars))
    owner = "___" + (definition.class_name or "")
    module: Any = ast.parse(f"def outer({enclosed}):\n class {owner}: pass")
    module.body[0].body[0].body = [tree]
    flags = model.co_flags & FUTURE_FLAGS
    code = compile(ast.fix_missing_locations(module), model.co_filename, "exec", flags, True)
    for name in ("outer", owner, tree.name):
        code = next(each for each in code.co_consts if getattr(each, "co_name", "") == name)
    return code.replace(co_name=model.co_name, co_qualname=model.co_qualname)  # type: ignore[no-any-return]


def bound(code: CodeType, model: FunctionType, hidden: Mapping[str, object]) -> FunctionType:
    cells = dict(zip(model.__code__.co_freevars, model.__closure__ or (), strict=True))
    cells |= {name: CellType(value) for name, value in hidden.items()}
    closure = tuple(cells.get(name, CellType()) for name in code.co_freevars)
    return _like(model, code, model.__globals__, closure)


def with_globals(function: Any, **names: Any) -> FunctionType:
    """A copy of `function` that finds `names` in place of those globals of its module."""
    return _like(function, function.__code__, function.__globals__ | names, function.__closure__)


def _like(model: FunctionType, code: CodeType, names: dict[str, Any], closure: Any) -> FunctionType:
    function = FunctionType(code, names, None, model.__defaults__, closure)
    function.__kwdefaults__ = model.__kwdefaults__
    return function
