"""Compiling a `collate_fn` of the user's, for the fields that a compiled dataset gives it."""

import ast
import builtins
import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, NoReturn

from croupier._graph.errors import NotGatherableError
from croupier._graph.front.collate_fields import ANY_KEY, Callee, Look, Path, Use, dotted_name
from croupier._graph.front.collate_loops import with_comprehensions
from croupier._graph.front.collate_syntax import rewrite
from croupier._graph.lower.structure import Leaf
from croupier._graph.ops import fields
from croupier._graph.ops.stackers import COLLATE, STACKERS, Collated, Stacker
from croupier._graph.probes import is_constant
from croupier._inspect.rewriting import HOOK, bound, compiled, editable, is_rewritable
from croupier._inspect.source_code import Definition, definition_of, is_installed
from croupier._torch.unpatched import is_from
from croupier.collate._columnar import Packed, Records

_DEEPEST_CALL = 3
_OPERATIONS = {name: getattr(fields, name) for name in fields.__all__}


class Rewritten(NamedTuple):
    """A rewritten `collate_fn`, and what it does with its samples."""

    function: Callable[[Any], Any]
    uses: list[Use]

    @property
    def only_collates(self) -> bool:
        """Whether the default collate's batch is all that it needs."""
        return [each for each in self.uses if each.path is not None] == [Use((), COLLATE)]

    def for_batches(self) -> Callable[[Any], Any]:
        return lambda batch: self.function(Collated(batch))

    def for_fields(self, leaves: list[Leaf]) -> Callable[[Any], Any]:
        """The function, for these fields. Raises if it could tell them from real samples."""
        real = {
            leaf.path[: len(use.path or ())]
            for use in self.uses
            for leaf in leaves
            if _reaches(use, leaf) and _needs_real(use, leaf)
        }
        # A list of the samples' own objects is real already.
        real -= {leaf.path for leaf in leaves if leaf.axes is None and leaf.is_exact}
        for leaf in leaves:
            if not leaf.is_exact and any(leaf.path[: len(path)] == path for path in real):
                place = "".join(f"[{key!r}]" for key in leaf.path)
                _refuse(f"it needs each sample{place} by itself, which may be a view of the data")
        arrays = (leaf for leaf in leaves if leaf.axes is not None)
        shared = {leaf.path for leaf in arrays if _is_joined_twice(leaf, self.uses)}
        if not (real or shared):
            return self.function
        return lambda columns: self.function(_prepared(columns, (), real, shared))


def rewrite_collate(collate_fn: Any) -> Rewritten:
    """Raises `NotGatherableError` unless it joins a field by a known call."""
    result = _rewrite_callee(collate_fn, 0, 0)
    if not any(isinstance(each.by, Stacker) for each in result.uses):
        _refuse("it joins no field in a way that is known")
    return result


def _refuse(reason: str) -> NoReturn:
    raise NotGatherableError(f"collate_fn takes real samples, since {reason}")


def _rewrite_callee(callee: Any, position: int, depth: int) -> Rewritten:
    """Rewrites a callable that takes the samples at `position`, and the helpers that it calls."""
    if type(callee) is partial:
        inner = _rewrite_callee(callee.func, position + len(callee.args), depth)
        return inner._replace(function=partial(inner.function, *callee.args, **callee.keywords))
    if type(callee) is MethodType:
        inner = _rewrite_callee(callee.__func__, position + 1, depth)
        return inner._replace(function=MethodType(inner.function, callee.__self__))
    if type(call := inspect.getattr_static(type(callee), "__call__", None)) is FunctionType:
        return _rewrite_callee(MethodType(call, callee), position, depth)
    if type(callee) is not FunctionType or _is_of_library(callee):
        _refuse("it is a library's code")
    code = callee.__code__
    if position >= code.co_argcount or depth > _DEEPEST_CALL:
        _refuse("it is no plain function of them")
    if (definition := definition_of(callee)) is None:
        _refuse("its source is missing or has changed")
    if not is_rewritable(code, definition):
        _refuse("it is a generator, or looks at its own variables")
    found = {name: _value_of(callee, name) for name in _callees_in(definition.node)}
    kinds = tuple((name, kind) for name, value in found.items() if (kind := _kind_of(name, value)))
    new_code, own_uses = _rewritten_code(code, definition, position, kinds)
    helpers, uses = {}, []
    for use in own_uses:
        if not isinstance(use.by, str):
            uses.append(use)
            continue
        try:
            helpers[use.by], inner_uses = _rewrite_callee(found[use.by], 0, depth + 1)
        except NotGatherableError:
            helpers[use.by], inner_uses = found[use.by], [Use((), None)]
        uses += [_within(use, each) for each in inner_uses]
    hook = SimpleNamespace(**_OPERATIONS, list=list, helpers=helpers)
    return Rewritten(bound(new_code, callee, {HOOK: hook}), uses)


def _is_of_library(function: FunctionType) -> bool:
    is_ours = is_from(function, "croupier")
    return is_ours or is_constant(function) or is_installed(function.__code__)


def _within(call: Use, inner: Use) -> Use:
    if inner.path is None or call.path is None:
        return inner
    # The caller's list would not show that its helper has sorted it.
    by = None if inner.by is Look.SORT else inner.by
    return Use((*call.path, *inner.path), by, call.repeats or inner.repeats)


@lru_cache(maxsize=64)
def _callees_in(node: ast.AST) -> tuple[str, ...]:
    calls = [each for each in ast.walk(node) if isinstance(each, ast.Call)]
    return tuple({"len", "list", *filter(None, (dotted_name(each.func) for each in calls))})


def _value_of(function: FunctionType, dotted: str) -> Any:
    """The value of a global, an enclosed variable, or a module's attribute. Otherwise None."""
    (name, *attributes), code = dotted.split("."), function.__code__
    if name in code.co_varnames + code.co_cellvars:
        return None
    if name in code.co_freevars:
        try:
            value = (function.__closure__ or ())[code.co_freevars.index(name)].cell_contents
        except ValueError:
            return None
    else:
        value = function.__globals__.get(name, vars(builtins).get(name))
    for each in attributes:
        value = vars(value).get(each) if type(value) is ModuleType else None
    return value


def _kind_of(name: str, value: Any) -> Stacker | Callee | None:
    if (stacker := STACKERS.get(id(value))) is not None:
        return stacker
    if value is not None and vars(builtins).get(name) is value:
        return Callee.BUILTIN
    is_users = type(value) is FunctionType and not _is_of_library(value)
    return Callee.HELPER if is_users else None


@lru_cache(maxsize=64)
def _rewritten_code(
    code: CodeType,
    definition: Definition,
    position: int,
    callees: tuple[tuple[str, Stacker | Callee], ...],
) -> tuple[CodeType, list[Use]]:
    tree = editable(definition)
    tree.body = with_comprehensions(tree, batch := code.co_varnames[position])
    uses = rewrite(tree, batch, dict(callees))
    return compiled(tree, definition, code), uses


def _reaches(use: Use, leaf: Leaf) -> bool:
    pairs = zip(use.path or (), leaf.path, strict=False)
    return use.path is not None and all(key is ANY_KEY or key == own for key, own in pairs)


def _needs_real(use: Use, leaf: Leaf) -> bool:
    """Whether the part of a sample that is used has to be a real object, for this leaf's sake."""
    depth = len(use.path or ())
    if use.by is None or depth > len(leaf.path):
        return True
    is_container = depth < len(leaf.path)
    if isinstance(use.by, Stacker):
        return (is_container and use.by is not COLLATE) or (leaf.axes or 0) > use.by.most_axes
    return use.by is Look.KEYS and not (is_container and type(leaf.path[depth]) is str)


def _is_joined_twice(leaf: Leaf, uses: list[Use]) -> bool:
    """Whether the field is joined twice. Each result must then be a copy, as it may be edited."""
    joins = [each for each in uses if isinstance(each.by, Stacker) and _reaches(each, leaf)]
    return len(joins) > 1 or any(each.repeats for each in joins)


def _prepared(column: Any, path: Path, real: set[Path], shared: set[Path]) -> Any:
    """The column, with real samples at the paths in `real`, and those in `shared` so marked."""
    is_real = any(path[:depth] in real for depth in range(len(path) + 1))
    if type(column) is Packed:
        column.is_shared = path in shared
        return column.copies() if is_real else column
    if type(column) is not Records:
        return column
    keys = column.columns if isinstance(column.columns, Mapping) else range(len(column.fields))
    parts = zip(keys, column.fields, strict=True)
    records = column.with_fields(_prepared(each, (*path, key), real, shared) for key, each in parts)
    return list(records) if is_real else records
