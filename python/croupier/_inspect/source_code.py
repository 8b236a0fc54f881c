"""Finding the syntax tree of a function, and proving that it is the code that runs."""

import __future__

import ast
import linecache
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import CodeType, FunctionType

FUTURE_FLAGS = __future__.annotations.compiler_flag
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


@dataclass(frozen=True, eq=False)
class Definition:
    node: ast.FunctionDef | ast.Lambda
    # That of the innermost class around it, with which Python mangles private names.
    class_name: str | None
    lines: tuple[str, ...]


def is_installed(code: CodeType) -> bool:
    return code.co_filename.startswith(_INSTALLED)


def is_library(module_name: object) -> bool:
    """Whether the module is Python's, Croupier's or an installed one, and so not the user's."""
    if str(module_name).partition(".")[0] in ("croupier", *sys.builtin_module_names):
        return True
    file = getattr(sys.modules.get(str(module_name)), "__dict__", {}).get("__file__")
    return str(file).startswith(_INSTALLED)


def runs_later(code: CodeType) -> bool:
    """Whether a call only makes a generator or a coroutine."""
    return bool(code.co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR))


def definition_of(function: FunctionType) -> Definition | None:
    """Its syntax tree, unless the source is missing or has changed since the function was made."""
    code = function.__code__
    # Notebooks put their cells into `linecache` too.
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not lines and "-c" in sys.orig_argv[:-1]:
        lines = sys.orig_argv[sys.orig_argv.index("-c") + 1].splitlines(keepends=True)
    return _definition(code, tuple(lines))


@lru_cache(maxsize=256)
def _definition(code: CodeType, lines: tuple[str, ...]) -> Definition | None:
    # The file's own warnings were given when it was imported.
    with warnings.catch_warnings(action="ignore"):
        try:
            module = _parsed(lines)
            found = [
                (statement, node, class_name)
                for statement in module.body
                if _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0)
                for node, class_name in _functions_in(statement, None)
                if _first_line(node) == code.co_firstlineno
                and getattr(node, "name", "<lambda>") == code.co_name
            ]
            if len(found) > 1:
                found = [each for each in found if _spans(each[1], code)]
            if len(found) != 1:
                return None
            ((statement, node, class_name),) = found
            # Python compiles a call on an imported name in its own way. A file has its imports
            # around it, and a notebook compiles each statement alone.
            for body in (module.body, [statement]):
                if code in _codes_in(_compiled(tuple(body), code.co_flags & FUTURE_FLAGS)):
                    return Definition(node, class_name, lines)
        except (SyntaxError, ValueError):
            pass
    return None


@lru_cache(maxsize=4)
def _parsed(lines: tuple[str, ...]) -> ast.Module:
    return ast.parse("".join(lines))


@lru_cache(maxsize=4)
def _compiled(body: tuple[ast.stmt, ...], flags: int) -> CodeType:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: CodeType = compile(ast.Module(list(body), []), "", "exec", flags, dont_inherit=True)
    return code


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _spans(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    """Tells the lambdas of one line apart."""
    body = node.body
    return isinstance(body, ast.expr) and (
        (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in code.co_positions()
    )


def _functions_in(
    node: ast.AST, class_name: str | None
) -> Iterator[tuple[ast.FunctionDef | ast.Lambda, str | None]]:
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        yield node, class_name
    for child in ast.iter_child_nodes(node):
        yield from _functions_in(child, node.name if isinstance(node, ast.ClassDef) else class_name)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes_in(constant)
