"""Cutting a piece of the user's code out as a function of its own, if it is pure or only draws.

Whatever the piece reads from outside becomes a parameter. So the function sees only plain data,
and may call only what `pure.py` and `draws.py` list.
"""

import ast
import copy
import inspect
import textwrap
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial
from itertools import repeat
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch

from croupier._files.readers import is_pure_on_images, reader_for
from croupier._graph.front.objects import value_of
from croupier._graph.front.syntax import loaded_in, stored_in
from croupier._graph.nodes import GuardFailedError, Mode
from croupier._graph.ops import draws, hdf5, pure, table
from croupier._graph.ops.each import is_plain
from croupier._graph.ops.items import checked
from croupier._graph.probes import Guard, is_constant
from croupier._graph.symbols import Array, BoundFunction, Item, Picture, Shared, UnprovenError
from croupier._graph.trace import Trace
from croupier._images.pixels import is_pillow
from croupier._torch.unpatched import is_from

_KNOWN_SYNTAX = (
    *(ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.Starred, ast.Slice, ast.Subscript),
    *(
        ast.BinOp,
        ast.UnaryOp,
        ast.BoolOp,
        ast.Compare,
        ast.IfExp,
        ast.JoinedStr,
        ast.FormattedValue,
    ),
    *(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.comprehension, ast.keyword),
    *(ast.Lambda, ast.arguments, ast.arg, ast.If, ast.For, ast.While, ast.Assign, ast.AugAssign),
    *(ast.Expr, ast.Pass, ast.Break, ast.Continue, ast.Return, ast.withitem),
    *(ast.Load, ast.Store, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
_NEW_VALUES = (
    *(ast.Constant, ast.List, ast.Set, ast.Dict, ast.ListComp, ast.SetComp, ast.DictComp),
    *(ast.BinOp, ast.Compare, ast.JoinedStr),
)
_UNCHANGING = (int, float, str, tuple, np.generic)
_DEEPEST_CALL = 4
# Of the `while` loops of one sample. With more, its batch is made sample by sample.
_MOST_TURNS = 20_000
# In place of a symbol, for a value that only the fragment has.
_INSIDE: Any = object()


class Scope(NamedTuple):
    """The function that the code stands in."""

    # A variable's symbol. It raises `UnprovenError` if there is none.
    look_up: Callable[[str], Any]
    mangled: Callable[[str], str]
    is_local: Callable[[str], bool]


class Fragment(NamedTuple):
    function: Callable[..., Any]
    arguments: list[Any]
    # What it returns: variables, or "" for an expression's value, and whether each is a new object.
    outputs: dict[str, bool]
    # The positions of the arguments that it edits. It returns those too, after its outputs.
    edited: list[int]
    mode: Mode
    # For each call that draws: the function's name, and the generator unless it is torch's.
    draws: dict[ast.Call, tuple[str, Any]]
    reads: bool = False
    # Whether any read does more than copy an array, which a cache would do no sooner.
    decodes: bool = False


class Cutter(ast.NodeTransformer):
    """For one fragment. `known` has the symbols of the expressions that are evaluated already.

    A name may be edited only if all that it ever refers to is the code's own: it is never
    `_borrowed`, and any value that it `_starts` with is fresh. The fragment then gets a copy.
    """

    def __init__(
        self,
        trace: Trace,
        attribute: Callable[[Any, str], Any],
        open_function: Callable[[Any], tuple[ast.FunctionDef | ast.Lambda, Scope]],
        scope: Scope,
        known: Mapping[ast.AST, Any],
    ) -> None:
        self._trace, self._attribute, self._open = trace, attribute, open_function
        self._scope, self._known = scope, dict(known)
        # By the name of each parameter.
        self._symbols: dict[str, Any] = {}
        self._helpers: list[ast.stmt] = []
        self._draws: dict[ast.Call, tuple[str, Any]] = {}
        self._edited: set[str] = set()
        self._locals: set[str] = set()
        # The local variables that may refer to memory which is not their own.
        self._borrowed: set[str] = set()
        self._assigned: set[str] = set()
        # For each variable that has a value already, the parameter that brings it.
        self._starts: dict[str, ast.Name] = {}
        self._depth, self._reads, self._decodes = 0, False, False

    def expression(self, node: ast.expr) -> Fragment:
        self._locals = stored_in([node], self._known)
        result = self.visit(node)
        return self._finished([], {"": (result, self._is_new(result))})

    def statements(
        self, nodes: list[ast.stmt], variables: Mapping[str, Any], read_later: set[str]
    ) -> Fragment:
        self._locals = stored_in(nodes, self._known)
        if any(isinstance(each, ast.Return) for node in nodes for each in ast.walk(node)):
            raise UnprovenError("it returns early for some samples")
        if any(
            self._scope.mangled(name) != name or not self._scope.is_local(name)
            for name in self._locals
        ):
            raise UnprovenError("it changes a global", None)
        is_read = loaded_in(nodes) | read_later
        bound = [name for name in variables if name in self._locals and name in is_read]
        self._starts = {name: self._parameter(variables[name]) for name in bound}
        body = [
            ast.Assign([ast.Name(name, ast.Store())], value) for name, value in self._starts.items()
        ]
        body += map(self.visit, nodes)
        # A variable that is only edited comes back as its parameter.
        edited = {
            name
            for name in self._edited - self._assigned
            if name in bound and _copied_for_edit(variables[name])
        }
        shared = self._borrowed | self._starts.keys()
        outputs = sorted((self._locals & read_later) - edited)
        return self._finished(
            body, {name: (ast.Name(name, ast.Load()), name not in shared) for name in outputs}
        )

    def _finished(self, body: list[Any], outputs: dict[str, tuple[ast.expr, bool]]) -> Fragment:
        if self._edited & self._borrowed:
            _refuse_edit()
        families = {
            Mode.DRAWS_FROM_OTHERS if generator else Mode.DRAWS_FROM_TORCH
            for _, generator in self._draws.values()
        }
        if len(families) > 1:
            raise UnprovenError("it draws from torch and from another library at once", None)
        edited = {self._starts[name].id if name in self._starts else name for name in self._edited}
        names = list(self._symbols)
        edited_at = [
            at
            for at, name in enumerate(names)
            if name in edited and _copied_for_edit(self._symbols[name])
        ]
        for name in edited:
            self._rely_on_type(ast.Name(name))
        results = [value for value, _ in outputs.values()]
        results += [ast.Name(names[at], ast.Load()) for at in edited_at]
        returned = ast.Return(results[0] if len(results) == 1 else ast.Tuple(results, ast.Load()))
        lines = [
            ast.unparse(ast.fix_missing_locations(each))
            for each in (*self._helpers, *body, returned)
        ]
        function = _function_of(", ".join(names), "\n".join(lines))
        mode = next(iter(families), Mode.EACH)
        reads = self._reads or any(
            hdf5.is_object(value_of(each)) for each in self._symbols.values()
        )
        are_new = {name: is_new for name, (_, is_new) in outputs.items()}
        return Fragment(
            function,
            list(self._symbols.values()),
            are_new,
            edited_at,
            mode,
            self._draws,
            reads,
            self._decodes,
        )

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
        return ast.Name(name, ast.Load())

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
        vars(twin).update(
            {name: each.copy() for name, each in vars(node).items() if type(each) is list}
        )
        twin = super().generic_visit(twin)
        if isinstance(twin, ast.Subscript) and isinstance(twin.ctx, ast.Store):
            self._edit(twin.value)
        return twin

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if node.id in self._locals else self._parameter(self._outside(node))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            _refuse_edit()
        if (symbol := self._outside(node)) is not _INSIDE:
            return self._parameter(symbol)
        if node.attr not in pure.ATTRIBUTES:
            raise UnprovenError(f"the attribute {node.attr} is not known")
        return ast.Attribute(self.visit(node.value), node.attr, ast.Load())

    def _outside(self, node: ast.expr) -> Any:
        """The symbol of a name, or of an attribute of an object that is more than data."""
        if node in self._known:
            return self._known[node]
        if isinstance(node, ast.Name) and node.id not in self._locals:
            return self._scope.look_up(node.id)
        if isinstance(node, ast.Attribute) and self._has_own_attributes(
            owner := self._outside(node.value)
        ):
            return self._attribute(owner, self._scope.mangled(node.attr))
        return _INSIDE

    @staticmethod
    def _has_own_attributes(owner: Any) -> bool:
        if type(owner) is Item:
            return not is_plain(owner.example)
        return type(owner) is ModuleType or (type(owner) is Shared and not is_plain(owner.value))

    def visit_Raise(self, node: ast.AST) -> ast.stmt:
        """The batch is then made sample by sample, which raises the user's own error."""
        return ast.Raise(ast.Name("_guard_failed", ast.Load()))

    def visit_While(self, node: ast.While) -> ast.stmt:
        """It might never end for a sample that is rehearsed, and that the loader never asks for."""
        twin: ast.While = self.generic_visit(node)
        twin.body.insert(0, ast.parse("if not _next(_turns, 0): raise _guard_failed").body[0])
        return twin

    def visit_With(self, node: ast.With) -> ast.stmt:
        """It may close only what it has opened itself."""
        items = list(map(self.visit, node.items))
        if not all(self._is_read(each.context_expr) for each in items):
            raise UnprovenError("a with statement is not on a file")
        self._borrowed |= stored_in(node.items, {})
        return ast.With(items, list(map(self.visit, node.body)))

    def _is_read(self, node: ast.expr) -> bool:
        function = self._symbol_of(node.func) if isinstance(node, ast.Call) else None
        return is_from(function, "croupier._files")

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        return ast.Assert(self.visit(node.test)) if __debug__ else ast.Pass()

    # Edits

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        twin: ast.Assign = self.generic_visit(node)
        is_new = (
            len(twin.targets) == 1
            and isinstance(twin.targets[0], ast.Name)
            and self._is_new(twin.value)
        )
        self._borrowed |= set() if is_new else stored_in(twin.targets, {})
        self._assigned |= stored_in(twin.targets, {})
        return twin

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self._borrowed |= stored_in([node.target], {})
        return self.generic_visit(node)  # type: ignore[no-any-return]

    visit_comprehension = visit_For

    def visit_arg(self, node: ast.arg) -> ast.arg:
        self._borrowed.add(node.arg)
        return ast.arg(node.arg)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        twin: ast.AugAssign = self.generic_visit(node)
        if isinstance(twin.target, ast.Name):
            self._edit(twin.target)
        elif not isinstance(
            self._example_of(getattr(twin.target, "value", None)), torch.Tensor | np.ndarray
        ):
            _refuse_edit()  # It would also edit an item, which may be the dataset's.
        return twin

    def _edit(self, target: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self._edited.add(target.id)
        elif not self._is_new(target):
            _refuse_edit()

    def _symbol_of(self, node: ast.expr | None) -> Any:
        name = getattr(node, "id", "")
        return self._symbols.get(self._starts[name].id if name in self._starts else name)

    def _example_of(self, node: ast.expr | None) -> Any:
        symbol = self._symbol_of(node)
        return symbol.example if type(symbol) in (Array, Item) else value_of(symbol)

    def _rely_on_type(self, node: ast.expr) -> None:
        """For another type than the example's, the same code could be an edit of the dataset."""
        if type(symbol := self._symbol_of(node)) is Item:
            checked(self._trace, symbol)

    def _is_new(self, node: ast.expr) -> bool:
        """For code that has been cut out already."""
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
        return ast.Call(
            callee, list(map(self.visit, node.args)), list(map(self.visit, node.keywords))
        )

    def _callee(self, call: ast.Call) -> ast.expr:
        node, count = call.func, len(call.args)
        owner = self._outside(node.value) if isinstance(node, ast.Attribute) else _INSIDE
        if isinstance(node, ast.Attribute) and draws.is_generator(value_of(owner)):
            return self._draw(call, owner, node.attr)
        if (function := self._outside(node)) is _INSIDE:
            if not isinstance(node, ast.Attribute):
                raise UnprovenError("it calls a function that differs between samples")
            return self._method(self.visit(node.value), node.attr, count)
        if type(function) is Shared and (
            name := self._trace.ask(Guard.NONE, draws.method_name, function)
        ):
            return self._draw(
                call, self._trace.ask(Guard.NONE, getattr, function, "__self__"), name
            )
        if is_constant(function) and function in draws.OF_TORCH:
            self._draws[call] = function.__name__, None
            return self._unchecked_parameter(function)
        if (
            callable(known := value_of(function))
            and isinstance(known, Hashable)
            and known in pure.FUNCTIONS
        ):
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
        return ast.Attribute(self._parameter(generator), name, ast.Load())

    def _method(self, owner: ast.expr, name: str, count: int) -> ast.expr:
        if self._trace.ask(Guard.NONE, table.is_patched, name):
            raise UnprovenError(f"Tensor.{name} is patched")
        is_tensors_own = name in ("add", "sort") and torch.is_tensor(self._example_of(owner))
        if is_tensors_own:
            self._rely_on_type(owner)
        if name in pure.WRITING_METHODS and count == 1:
            raise UnprovenError(f"the method {name} may write a file", None)
        if name == "resize" and (self._is_new(owner) or self._is_image(owner)):
            pass  # An array's works in place.
        elif name in pure.EDITING_METHODS and not is_tensors_own:
            self._edit(owner)
        elif not (name in pure.METHODS or is_tensors_own):
            raise UnprovenError(f"the method {name} is not known")
        elif not torch.is_tensor(self._example_of(owner)):
            _refuse_positional_output(getattr(np, name, None), count + 1)
        return ast.Attribute(owner, name, ast.Load())

    def _is_image(self, node: ast.expr) -> bool:
        self._rely_on_type(node)
        return type(self._symbol_of(node)) is Picture or is_pillow(self._example_of(node))

    def _helper(self, callee: Any) -> ast.expr:
        """A function of the user's is cut out too. Its arguments are plain data, like any value."""
        function, receiver = callee if type(callee) is BoundFunction else (callee, _INSIDE)
        if type(value_of(function)) is not FunctionType or self._depth >= _DEEPEST_CALL:
            _refuse_call(value_of(function))
        node, scope = self._open(function)
        spec, body = (
            copy.copy(node.args),
            node.body if isinstance(node.body, list) else [ast.Return(node.body)],
        )
        if (
            spec.posonlyargs
            or spec.kwonlyargs
            or not is_constant(
                defaults := self._trace.ask(Guard.NONE, getattr, function, "__defaults__")
            )
        ):
            _refuse_call(value_of(function))
        spec.defaults = [self._parameter(each) for each in defaults or ()]
        own = {} if receiver is _INSIDE else {spec.args[0].arg: receiver}
        spec.args = spec.args[len(own) :]
        outer = self._scope, self._locals, self._starts, self._borrowed, self._edited
        self._scope = scope._replace(
            look_up=lambda name: own[name] if name in own else scope.look_up(name)
        )
        self._locals, self._starts = stored_in([spec, *body], {}), {}
        self._borrowed, self._edited, self._depth = set(), set(), self._depth + 1
        parameters = ast.arguments(
            [],
            list(map(self.visit, spec.args)),
            spec.vararg and self.visit(spec.vararg),
            [],
            [],
            spec.kwarg and self.visit(spec.kwarg),
            spec.defaults,
        )
        statements = list(map(self.visit, body))
        if own.keys() & self._locals or self._edited - (self._locals - self._borrowed):
            _refuse_edit()
        (self._scope, self._locals, self._starts, self._borrowed, self._edited), self._depth = (
            outer,
            self._depth - 1,
        )
        name = f"_helper_{len(self._helpers)}"
        self._helpers.append(ast.FunctionDef(name, parameters, statements, []))
        return ast.Name(name, ast.Load())


def _copied_for_edit(symbol: Any) -> bool:
    """Whether an edit changes the object. It refuses one that the code has not made."""
    if isinstance(symbol.example if type(symbol) in (Array, Item) else symbol, _UNCHANGING):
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
            names = list(inspect.signature(function).parameters) if is_numpy else []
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
