"""Reading a dataset sample by sample, with torchvision's transforms fused wherever it holds them.

The dataset is not changed. Its code runs from a copy in which each callee passes through `Fuser`.
"""

import ast
import inspect
import weakref
from collections.abc import Callable
from functools import lru_cache, partial
from operator import getitem
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

import torch

from croupier._images.arrow import with_fused_transform
from croupier._images.drawing import GENERATOR
from croupier._images.fused import Fused
from croupier._images.loading import lazy_convert, lazy_load
from croupier._images.transforms import is_library_transform
from croupier._inspect.objects import Reach, has_type, held_objects
from croupier._inspect.rewriting import (
    HIDDEN,
    HOOK,
    RUNS_LATER,
    bound,
    compiled,
    editable,
    is_rewritable,
)
from croupier._inspect.source_code import Definition, definition_of, is_installed
from croupier._torch.unpatched import is_from

# Code that makes a new transform or function for each sample must not fill the memory.
_MOST_CALLEES = 256
_ITS_CALL_METHOD = object()
_LOAD_HOOK = f"{HIDDEN}load"
_DATASETS = "torchvision.datasets"
# The libraries' code that opens images.
_OPENING = (_DATASETS, "datasets.features.image")


def holds_transform(dataset: Any) -> bool:
    """Whether it holds a library's transform itself, and not only in a dataset that it wraps."""
    return bool(held_objects([dataset], is_library_transform, _is_data, Reach.NEAR))


def _is_data(value: Any) -> bool:
    return hasattr(type(value), "__getitem__") and not has_type(value, (list, tuple, dict))


def _has_global_generator() -> bool:
    """False on a worker thread, whose own generator the user's code cannot seed."""
    return GENERATOR.get() is torch.default_generator


class Fuser:
    """Swaps callees for fused ones. It lasts for a pass, so that each is read only once."""

    def __init__(self, *, reads_every_class: bool = False) -> None:
        self.reads_every_class = reads_every_class
        # By id, each with the object itself, so that no id is reused.
        self._known: dict[int, tuple[Any, Any]] = {}
        # A rewritten function would otherwise keep all of these alive until the collector ran.
        hooks: dict[str, Any] = {HOOK: type(self).fused, _LOAD_HOOK: type(self).fused_load}
        self.hidden = {name: partial(hook, weakref.proxy(self)) for name, hook in hooks.items()}
        self._readers: dict[Any, Callable[[Any, Any], Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Fuser, ()

    def reader_for(self, dataset: Any) -> Callable[[Any, Any], Any]:
        """A function that gives what `operator.getitem` would for it."""
        method = getattr(type(dataset), "__getitem__", None)
        if type(method) is not FunctionType:
            return getitem
        if (reader := self._readers.get(method)) is None:
            is_safe = _has_global_generator() or is_from(method, _DATASETS)
            is_wanted = self.reads_every_class or holds_transform(dataset)
            copy = self._rewritten(method) if is_safe and is_wanted else None
            reader = self._readers[method] = copy or getitem
        return reader

    def for_batches(self, dataset: Any) -> Any:
        """What to call `__getitems__` on."""
        if not _has_global_generator():
            return dataset
        return with_fused_transform(dataset, partial(self.fused, serves_many=True))

    def fused(self, callee: Any, *, serves_many: bool = False) -> Any:
        """What to call in place of `callee`. With `serves_many`, even its first call is fused."""
        if (cls := type(callee)) is MethodType:
            function = self.fused(callee.__func__, serves_many=serves_many)
            return callee if function is callee.__func__ else MethodType(function, callee.__self__)
        if cls is BuiltinFunctionType or isinstance(callee, type):
            return callee
        if (known := self._known.get(id(callee))) is None:
            if len(self._known) < _MOST_CALLEES:
                self._known[id(callee)] = callee, None
            if not serves_many or id(callee) not in self._known:
                return callee  # Only what is called again is worth reading.
        if known is None or known[1] is None:
            known = self._known[id(callee)] = callee, self._stand_in(callee)
        if (stand_in := known[1]) is _ITS_CALL_METHOD:
            return self.fused(callee.__call__, serves_many=serves_many)
        return callee if type(stand_in) is Fused and stand_in.is_idle else stand_in

    def fused_load(self, method: Any) -> Any:
        """What to call in place of a method that takes no argument, and whose result is dropped."""
        return lazy_load(method)

    def _stand_in(self, callee: Any) -> Any:
        if is_library_transform(callee):
            return Fused(callee)
        if type(callee) is FunctionType:
            is_users = not is_installed(callee.__code__) or is_from(callee, *_OPENING)
            return (is_users and self._rewritten(callee)) or lazy_convert(callee) or callee
        call = inspect.getattr_static(type(callee), "__call__", None)
        is_users = type(call) is FunctionType and "__call__" not in getattr(callee, "__dict__", ())
        return _ITS_CALL_METHOD if is_users and type(callee) is not Fused else callee

    def _rewritten(self, function: FunctionType) -> FunctionType | None:
        code, definition = function.__code__, definition_of(function)
        if definition is None or not is_rewritable(code, definition):
            return None
        return bound(_with_hook(code, definition), function, self.hidden)


@lru_cache(maxsize=256)
def _with_hook(code: CodeType, definition: Definition) -> CodeType:
    return compiled(with_fused_callees(editable(definition)), definition, code)


def with_fused_callees(tree: ast.FunctionDef) -> ast.FunctionDef:
    """Wraps each callee in the hook, in place. The code then needs a `Fuser`'s hidden variables."""
    nodes: list[ast.AST] = list(tree.body)
    for node in nodes:
        # The hook lasts only for the pass.
        nodes += () if isinstance(node, RUNS_LATER) else ast.iter_child_nodes(node)
        match node:
            case ast.Call(callee, [_, *_]) if not _is_hidden(callee):
                node.func = ast.Call(ast.Name(HOOK, ast.Load()), [callee], [])
            case ast.Expr(ast.Call(ast.Attribute() as callee, [], []) as call):
                call.func = ast.Call(ast.Name(_LOAD_HOOK, ast.Load()), [callee], [])
    return tree


def _is_hidden(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id.startswith(HIDDEN)
