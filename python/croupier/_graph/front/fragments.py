"""Cutting a piece of the user's code out as a function of its own, if it is pure or only draws.

Whatever the piece reads from outside becomes a parameter. So the function sees only plain data,
and may call only what `pure.py` and `draws.py` list.
"""

import ast
import copy
import inspect
import textwrap
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import repeat, starmap
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np
import torch

from croupier._files.readers import is_pure_on_images, reader_for
from croupier._graph.front.frames import Frame, frame_for
from croupier._graph.front.objects import Objects
from croupier._graph.front.syntax import assignment, has_node, loaded_in, nodes_in, stored_in
from croupier._graph.nodes import GuardFailedError, Mode
from croupier._graph.ops import draws, hdf5, pure, table
from croupier._graph.ops.each import is_plain
from croupier._graph.ops.items import checked
from croupier._graph.probes import Guard, is_constant
from croupier._graph.symbols import (
    Array,
    BoundFunction,
    Item,
    Picture,
    Shared,
    UnprovenError,
    example_of,
    value_of,
)
from croupier._images.pixels import is_pillow
from croupier._inspect.rewriting import editable
from croupier._torch.unpatched import is_from

_KNOWN_SYNTAX = (
    *(ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.Starred, ast.Slice, ast.Subscript),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.keyword),
    *(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.comprehension),
    *(ast.JoinedStr, ast.FormattedValue, ast.Lambda, ast.arguments, ast.arg),
    *(ast.If, ast.For, ast.While, ast.Assign, ast.AugAssign),
    *(ast.Expr, ast.Pass, ast.Break, ast.Continue, ast.Return, ast.withitem),
    *(ast.Load, ast.Store, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
_NEW_VALUES = (
    *(ast.Constant, ast.List, ast.Set, ast.Dict, ast.ListComp, ast.SetComp, ast.DictComp),
    *(ast.BinOp, ast.Compare, ast.JoinedStr),
)
_UNCHANGING = (int, float, str, tuple, np.generic)
_DEEPEST_CALL = 4
# Iterations of one sample's `while` loops. With more, its batch is made sample by sample.
_MOST_TURNS = 20_000
# The arguments of a call with a `*x` may reach any parameter, such as an output.
_ANY_COUNT = 99
# In place of a symbol, for a value that only the fragment has.
_INSIDE: Any = object()


@dataclass
class Fragment:
    """A function to call for each sample, and the symbols to call it with."""

    function: Callable[..., Any]
    arguments: list[Any]
    # What it returns: variables, or "" for an expression's value, and whether each is a new object.
    outputs: dict[str, bool]
    # The positions of the arguments that it edits. It returns those too, after its outputs.
    edited: Sequence[int] = ()
    mode: Mode = Mode.EACH
    # For each call that draws: the function's name, and the generator unless it is torch's.
    draws: dict[ast.Call, tuple[str, Any]] = field(default_factory=dict)
    reads: bool = False
    # Whether any read does more than copy an array, which a cache would do no sooner.
    decodes: bool = False


@dataclass
class _Scope:
    """The variables of a fragment, or of one of its helpers.

    One may be edited only if all that it ever refers to is the code's own: it is never `borrowed`,
    and any value that it `starts` with is fresh. The fragment then gets a copy of that.
    """

    frame: Frame
    locals: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    edited: set[str] = field(default_factory=set)
    # Those that may refer to memory which is not their own.
    borrowed: set[str] = field(default_factory=set)
    # For each that has a value already, the parameter that brings it.
    starts: dict[str, ast.Name] = field(default_factory=dict)
    # How many helpers deep it is.
    depth: int = 0

    def parameter_for(self, name: str) -> str:
        return self.starts[name].id if name in self.starts else name


class FragmentBuilder(ast.NodeTransformer):
    """Makes one fragment of the frame's code. The operands in `frame.known` become parameters."""

    def __init__(self, objects: Objects, frame: Frame, callers: list[Frame]) -> None:
        self._trace, self._objects, self._callers = objects.trace, objects, callers
        self._scope, self._known = _Scope(frame), frame.known
        # By the name of each parameter.
        self._symbols: dict[str, Any] = {}
        self._helpers: list[ast.stmt] = []
        self._draws: dict[ast.Call, tuple[str, Any]] = {}
        self._reads = self._decodes = False

    def expression(self, node: ast.expr) -> Fragment:
        self._scope.locals = stored_in([node], self._known)
        result = self.visit(node)
        return self._finished([], [result], {"": self._is_new(result)})

    def statements(self, nodes: list[ast.stmt], read_later: set[str]) -> Fragment:
        scope, frame = self._scope, self._scope.frame
        scope.locals = stored_in(nodes, self._known)
        if has_node(nodes, ast.Return):
            raise UnprovenError("it returns early for some samples")
        # The variables of a comprehension or a lambda last no longer than it does.
        inner = (
            each for each in nodes_in(nodes) if isinstance(each, ast.comprehension | ast.Lambda)
        )
        stored = stored_in(nodes, {*self._known, *inner})
        if any(frame.mangled(name) != name or not frame.is_local(name) for name in stored):
            raise UnprovenError("it changes a global", None)
        needed = scope.locals & (loaded_in(nodes) | read_later)
        given = {name: symbol for name, symbol in frame.variables.items() if name in needed}
        scope.starts = {name: self._parameter(symbol) for name, symbol in given.items()}
        body = [*starmap(assignment, scope.starts.items()), *map(self.visit, nodes)]
        # A variable that is only edited comes back as its parameter.
        only_edited = (scope.edited - scope.assigned) & given.keys()
        copied = {name for name in only_edited if _copied_for_edit(given[name])}
        outputs = sorted((stored & read_later) - copied)
        are_new = {name: name not in scope.borrowed and name not in given for name in outputs}
        return self._finished(body, [ast.Name(name) for name in outputs], are_new)

    def _finished(self, body: list[Any], results: list[Any], outputs: dict[str, bool]) -> Fragment:
        if self._scope.edited & self._scope.borrowed:
            _refuse_edit()
        families = {
            Mode.DRAWS_FROM_OTHERS if generator else Mode.DRAWS_FROM_TORCH
            for _, generator in self._draws.values()
        }
        if len(families) > 1:
            raise UnprovenError("it draws from torch and from another library at once", None)
        names, symbols = list(self._symbols), list(self._symbols.values())
        edited = set(map(self._scope.parameter_for, self._scope.edited))
        positions = (at for at, name in enumerate(names) if name in edited)
        copied = [at for at in positions if _copied_for_edit(symbols[at])]
        for name in edited:
            self._rely_on_type(ast.Name(name))
        results += [ast.Name(names[at]) for at in copied]
        returned = ast.Return(results[0] if len(results) == 1 else ast.Tuple(results))
        module = ast.fix_missing_locations(ast.Module([*self._helpers, *body, returned], []))
        function = _function_of(", ".join(names), "\n".join(map(ast.unparse, module.body)))
        mode = next(iter(families), Mode.EACH)
        reads = self._reads or any(hdf5.is_object(value_of(each)) for each in symbols)
        return Fragment(function, symbols, outputs, copied, mode, self._draws, reads, self._decodes)

    def _parameter(self, symbol: Any) -> ast.Name:
        if is_constant(symbol) and (callable(symbol) or isinstance(symbol, ModuleType)):
            is_dtype = isinstance(symbol, type) and issubclass(symbol, np.generic | torch.Tensor)
            if not (symbol in pure.FUNCTIONS or is_dtype):
                _refuse_call(symbol)
        _refuse_device(symbol)
        return self._unchecked_parameter(symbol)

    def _unchecked_parameter(self, symbol: Any) -> ast.Name:
        same = (name for name, each in self._symbols.items() if each is symbol)
        name = next(same, f"_given_{len(self._symbols)}")
        self._symbols[name] = symbol
        return ast.Name(name)

    # Syntax

    def visit(self, node: ast.AST) -> Any:
        """Returns a new tree, since the given one is shared."""
        if node in self._known:
            return self._parameter(self._known[node])
        return super().visit(node)

    def generic_visit(self, node: ast.AST) -> Any:
        if not isinstance(node, _KNOWN_SYNTAX) or isinstance(node, ast.MatMult):
            raise UnprovenError("this kind of statement or expression is not known")
        if isinstance(node, ast.Constant):
            _refuse_device(node.value)
        twin: ast.AST = copy.copy(node)
        lists = {name: each.copy() for name, each in vars(node).items() if type(each) is list}
        vars(twin).update(lists)  # The base class edits them in place.
        twin = super().generic_visit(twin)
        if isinstance(twin, ast.Subscript) and isinstance(twin.ctx, ast.Store):
            self._edit(twin.value)
        return twin

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if node.id in self._scope.locals else self._parameter(self._outside(node))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            _refuse_edit()
        if (symbol := self._outside(node)) is not _INSIDE:
            return self._parameter(symbol)
        if node.attr not in pure.ATTRIBUTES:
            raise UnprovenError(f"the attribute {node.attr} is not known")
        return ast.Attribute(self.visit(node.value), node.attr)

    def _outside(self, node: ast.expr) -> Any:
        """The symbol of a name, or of an attribute of an object that is more than data."""
        if node in self._known:
            return self._known[node]
        if isinstance(node, ast.Name) and node.id not in self._scope.locals:
            return self._scope.frame.look_up(self._trace, node.id)
        if isinstance(node, ast.Attribute) and _is_object(owner := self._outside(node.value)):
            return self._objects.attribute(owner, self._scope.frame.mangled(node.attr))
        return _INSIDE

    def visit_Raise(self, node: ast.AST) -> ast.stmt:
        """The batch is then made sample by sample, which raises the user's own error."""
        return ast.Raise(ast.Name("_guard_failed"))

    def visit_While(self, node: ast.While) -> ast.stmt:
        """Bounds the loop, which might never end for a sample that is only rehearsed."""
        twin: ast.While = self.generic_visit(node)
        twin.body.insert(0, ast.parse("if not _next(_turns, 0): raise _guard_failed").body[0])
        return twin

    def visit_With(self, node: ast.With) -> ast.stmt:
        """It may close only what it has opened itself."""
        items = list(map(self.visit, node.items))
        if not all(self._is_read(each.context_expr) for each in items):
            raise UnprovenError("a with statement is not on a file")
        self._scope.borrowed |= stored_in(node.items)
        return ast.With(items, list(map(self.visit, node.body)))

    def _is_read(self, node: ast.expr) -> bool:
        function = self._symbol_of(node.func) if isinstance(node, ast.Call) else None
        return is_from(function, "croupier._files")

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        return ast.Assert(self.visit(node.test)) if __debug__ else ast.Pass()

    # Edits

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        twin: ast.Assign = self.generic_visit(node)
        is_to_name = [type(each) for each in twin.targets] == [ast.Name]
        if not (is_to_name and self._is_new(twin.value)):
            self._scope.borrowed |= stored_in(twin.targets)
        self._scope.assigned |= stored_in(twin.targets)
        return twin

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self._scope.borrowed |= stored_in([node.target])
        return self.generic_visit(node)  # type: ignore[no-any-return]

    visit_comprehension = visit_For

    def visit_arg(self, node: ast.arg) -> ast.arg:
        self._scope.borrowed.add(node.arg)
        return ast.arg(node.arg)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        twin: ast.AugAssign = self.generic_visit(node)
        if isinstance(twin.target, ast.Name):
            self._edit(twin.target)
        elif not isinstance(self._example_of(twin.target.value), torch.Tensor | np.ndarray):
            _refuse_edit()  # It would also edit an item, which may be the dataset's.
        return twin

    def _edit(self, target: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self._scope.edited.add(target.id)
        elif not self._is_new(target):
            _refuse_edit()

    def _symbol_of(self, node: ast.expr | None) -> Any:
        return self._symbols.get(self._scope.parameter_for(getattr(node, "id", "")))

    def _example_of(self, node: ast.expr | None) -> Any:
        return example_of(self._symbol_of(node))

    def _rely_on_type(self, node: ast.expr) -> None:
        """Checks each sample's type, since for another one the code could edit the dataset."""
        if type(symbol := self._symbol_of(node)) is Item:
            checked(self._trace, symbol)

    def _is_new(self, node: ast.expr) -> bool:
        """Whether an expression of the new tree gives an object that nothing else refers to."""
        if not isinstance(node, ast.Call):
            return isinstance(node, _NEW_VALUES)
        if isinstance(node.func, ast.Attribute):
            is_generator = draws.is_generator(self._example_of(node.func.value))
            return pure.METHODS.get(node.func.attr, False) or (
                is_generator and node.func.attr != "choice"
            )
        function = self._symbols.get(getattr(node.func, "id", ""))
        # What Pillow gives may lie in its argument.
        is_opencv = type(function) is BuiltinFunctionType and is_pure_on_images(function, 0)
        if self._is_read(node) or is_opencv:
            return True
        return is_constant(function) and (
            pure.FUNCTIONS.get(function, False) or function in draws.OF_TORCH
        )

    # Calls

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if any(each.arg is None or each.arg in pure.IMPURE_KEYWORDS for each in node.keywords):
            raise UnprovenError("a call works in place, or names a device or a generator")
        callee = self._callee(node)
        arguments = list(map(self.visit, node.args))
        return ast.Call(callee, arguments, list(map(self.visit, node.keywords)))

    def _callee(self, call: ast.Call) -> ast.expr:
        node, is_spread = call.func, any(isinstance(each, ast.Starred) for each in call.args)
        count = _ANY_COUNT if is_spread else len(call.args)
        owner = self._outside(node.value) if isinstance(node, ast.Attribute) else _INSIDE
        if isinstance(node, ast.Attribute) and draws.is_generator(value_of(owner)):
            return self._draw(call, owner, node.attr)
        if (function := self._outside(node)) is _INSIDE:
            if not isinstance(node, ast.Attribute):
                raise UnprovenError("it calls a function that differs between samples")
            return self._method(self.visit(node.value), node.attr, count)
        ask, known = partial(self._trace.ask, Guard.NONE), value_of(function)
        if type(function) is Shared and (name := ask(draws.method_name, function)):
            return self._draw(call, ask(getattr, function, "__self__"), name)
        if is_constant(function) and function in draws.OF_TORCH:
            self._draws[call] = function.__name__, None
            return self._unchecked_parameter(function)
        if callable(known) and isinstance(known, Hashable) and known in pure.FUNCTIONS:
            _refuse_positional_output(known, count)
            return self._unchecked_parameter(known)
        if (reader := reader_for(known)) is not None:
            self._reads, self._decodes = True, self._decodes or known is not np.load
            return self._unchecked_parameter(reader)
        if is_pure_on_images(known, count):
            return self._unchecked_parameter(known)
        return self._helper(function)

    def _draw(self, call: ast.Call, generator: Any, name: str) -> ast.expr:
        if name not in draws.METHODS:
            raise UnprovenError(f"the generator's method {name} is not known", None)
        self._draws[call] = name, generator
        return ast.Attribute(self._parameter(generator), name)

    def _method(self, owner: ast.expr, name: str, count: int) -> ast.expr:
        if self._trace.ask(Guard.NONE, table.is_patched, name):
            raise UnprovenError(f"Tensor.{name} is patched")
        is_tensors_own = name in ("add", "sort") and torch.is_tensor(self._example_of(owner))
        if is_tensors_own:
            self._rely_on_type(owner)
        if name in pure.WRITING_METHODS and count in (1, _ANY_COUNT):
            raise UnprovenError(f"the method {name} may write a file", None)
        if name == "resize" and (self._is_new(owner) or self._is_image(owner)):
            pass  # An array's works in place.
        elif name in pure.EDITING_METHODS and not is_tensors_own:
            self._edit(owner)
        elif not (name in pure.METHODS or is_tensors_own):
            raise UnprovenError(f"the method {name} is not known")
        elif not torch.is_tensor(self._example_of(owner)):
            _refuse_positional_output(getattr(np, name, None), count + 1)
        return ast.Attribute(owner, name)

    def _is_image(self, node: ast.expr) -> bool:
        self._rely_on_type(node)
        return type(self._symbol_of(node)) is Picture or is_pillow(self._example_of(node))

    def _helper(self, callee: Any) -> ast.expr:
        """A function of the user's is cut out too. Its arguments are plain data, like any value."""
        function, receiver = callee if type(callee) is BoundFunction else (callee, _INSIDE)
        if type(value_of(function)) is not FunctionType or self._scope.depth >= _DEEPEST_CALL:
            _refuse_call(value_of(function))
        frame = frame_for(function, self._callers)
        node = editable(frame.definition)
        spec = node.args
        defaults = self._trace.ask(Guard.NONE, getattr, function, "__defaults__")
        if spec.posonlyargs or spec.kwonlyargs or not is_constant(defaults):
            _refuse_call(value_of(function))
        given_defaults: list[ast.expr] = [self._parameter(each) for each in defaults or ()]
        spec.defaults, own = [], set[str]()
        if receiver is not _INSIDE:
            own.add(first := spec.args.pop(0).arg)
            frame.variables[frame.mangled(first)] = receiver
        outer = self._scope
        scope = self._scope = _Scope(frame, stored_in([node]), depth=outer.depth + 1)
        parameters, body = self.visit(spec), list(map(self.visit, node.body))
        self._scope, parameters.defaults = outer, given_defaults
        if own & scope.locals or scope.edited - (scope.locals - scope.borrowed):
            _refuse_edit()
        name = f"_helper_{len(self._helpers)}"
        self._helpers.append(ast.FunctionDef(name, parameters, body, []))
        return ast.Name(name)


def _is_object(symbol: Any) -> bool:
    """Whether it is more than data, so that its attributes are read outside the fragment."""
    if type(symbol) in (Item, Shared):
        return not is_plain(example_of(symbol))
    return type(symbol) is ModuleType


def _copied_for_edit(symbol: Any) -> bool:
    """Whether an edit changes the object. It refuses one that the code has not made."""
    if isinstance(example_of(symbol), _UNCHANGING):
        return False
    if type(symbol) in (Array, Item):
        is_fresh = symbol.memory.is_fresh
    else:
        is_fresh = type(symbol) in (list, dict) or (type(symbol) is Shared and symbol.is_fresh)
    return bool(is_fresh) or _refuse_edit()


def _refuse_edit() -> NoReturn:
    raise UnprovenError("it changes an object, which may be the dataset's own", None)


def _refuse_device(value: Any) -> None:
    """A rehearsal would start the device, which a later fork cannot survive."""
    if isinstance(value, torch.device | str) and str(value).startswith(("cuda", "mps", "xpu")):
        raise UnprovenError("it moves numbers between devices")


def _refuse_call(function: Any) -> NoReturn:
    raise UnprovenError(f"{getattr(function, '__name__', 'a call')} is not a known operation")


def _refuse_positional_output(function: Any, count: int) -> None:
    """NumPy's functions take their `out` by position too."""
    if isinstance(function, np.ufunc):
        names = [""] * function.nin + ["out"]
    else:
        try:
            is_numpy = function.__module__.startswith("numpy")
            parameters = inspect.signature(function).parameters.values() if is_numpy else ()
            names = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
        except (AttributeError, TypeError, ValueError):
            names = []
    if pure.IMPURE_KEYWORDS.intersection(names[:count]):
        _refuse_edit()


@lru_cache(maxsize=256)
def _function_of(parameters: str, body: str) -> Callable[..., Any]:
    """Equal code gives the same function, so that the children of a concatenation agree."""
    names: dict[str, Any] = {"__builtins__": {}, "_guard_failed": GuardFailedError, "_next": next}
    if "_turns" in body:
        names["_new_turns"] = partial(repeat, 1, _MOST_TURNS)
        body = f"_turns = _new_turns()\n{body}"
    try:
        exec(f"def fragment({parameters}):\n{textwrap.indent(body, '    ')}", names)
    except SyntaxError:
        raise UnprovenError("it leaves a loop for some samples") from None
    names["fragment"].__doc__ = f"{parameters}: {body}"  # The cache knows it by this.
    return names["fragment"]  # type: ignore[no-any-return]
