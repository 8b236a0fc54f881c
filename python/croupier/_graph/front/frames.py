"""The interpreter's stack frames: binding arguments, finding variables, and saving them."""

import ast
import builtins
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from croupier._graph.errors import Remedy
from croupier._graph.front.objects import Objects
from croupier._graph.nodes import SourceLine
from croupier._graph.probes import MISSING, Guard
from croupier._graph.symbols import Shared, UnprovenError, value_of
from croupier._graph.trace import Trace
from croupier._inspect.objects import reachable
from croupier._inspect.samples import is_builtin_container, parts_of
from croupier._inspect.source_code import Definition, definition_of, is_installed, runs_later

_DEEPEST_CALL = 12
_LAZY_BUILTINS = {each.__name__: each for each in (map, filter, zip, enumerate, reversed)}


@dataclass
class Frame:
    function: Any
    definition: Definition
    variables: dict[str, Any] = field(default_factory=dict)
    is_comprehension: bool = False
    line: int = 0
    returned: Any = None
    # How many loops the present statement is in.
    loops: int = 0
    # By syntax node: the symbols of the operands that have been evaluated ahead of their operation.
    known: dict[Any, Any] = field(default_factory=dict)

    @property
    def code(self) -> CodeType:
        return value_of(self.function).__code__  # type: ignore[no-any-return]

    def mangled(self, name: str) -> str:
        prefix = (self.definition.class_name or "").lstrip("_")
        is_private = prefix and name.startswith("__") and not name.endswith("__")
        return f"_{prefix}{name}" if is_private else name

    def source_line(self) -> SourceLine:
        text = self.definition.lines[self.line - 1].strip()
        return SourceLine(self.code.co_filename, self.line, text)

    def is_local(self, name: str) -> bool:
        return name in self.code.co_varnames + self.code.co_cellvars

    def bind(self, objects: Objects, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        """Sets the parameters. It takes the named ones out of `options`."""
        trace, spec, variables = objects.trace, self.definition.node.args, self.variables
        names = [each.arg for each in (*spec.posonlyargs, *spec.args)]
        variables.update(zip(names, arguments, strict=False))
        for each in (*spec.args, *spec.kwonlyargs):
            if each.arg in options and each.arg not in variables:
                variables[each.arg] = options.pop(each.arg)
        rest = arguments[len(names) :]
        if (rest and not spec.vararg) or (options and not spec.kwarg) or options.keys() & variables:
            raise UnprovenError("a call has too many arguments")
        if spec.vararg:
            variables[spec.vararg.arg] = rest
        if spec.kwarg:
            variables[spec.kwarg.arg] = options
        places = [("__defaults__", name, at - len(names)) for at, name in enumerate(names)]
        places += [("__kwdefaults__", each.arg, each.arg) for each in spec.kwonlyargs]  # type: ignore[misc]
        for store, name, key in places:
            if name not in variables:
                defaults = trace.ask(Guard.NONE, getattr, self.function, store)
                variables[name] = default = objects.subscript(defaults, key)
                if type(default) is Shared:
                    trace.from_outside(default)

    def look_up(self, trace: Trace, name: str) -> Any:
        """The symbol of a local, enclosed, global or built-in name."""
        name, enclosed = self.mangled(name), self.code.co_freevars
        if name in self.variables:
            return self.variables[name]
        if name in enclosed:
            cell = trace.ask(Guard.NONE, _cell_of, self.function, enclosed.index(name))
            found = trace.ask(Guard.SAME_OBJECT, getattr, cell, "cell_contents", name=name)
            return trace.from_outside(found)
        if not self.is_local(name):
            module = trace.ask(Guard.NONE, getattr, self.function, "__globals__")
            for namespace in (module, vars(builtins)):
                if (found := trace.entry(namespace, name)) is not MISSING:
                    return trace.from_outside(found)
        raise UnprovenError(f"{name} has no value")

    def is_lazy(self, trace: Trace, node: ast.AST) -> bool:
        """Whether the expression only makes an iterator over its operands."""
        match node:
            case ast.Call(ast.Name(name)) if name in _LAZY_BUILTINS and not self.is_local(name):
                return self.look_up(trace, name) is _LAZY_BUILTINS[name]
        return isinstance(node, ast.GeneratorExp)


def _cell_of(function: FunctionType, position: int) -> Any:
    return (function.__closure__ or ())[position]


def frame_for(function: Any, callers: list[Frame]) -> Frame:
    """An empty frame for a call of the function, if its source can be read."""
    code, files = value_of(function).__code__, [each.code.co_filename for each in callers]
    # A library's functions are rarely provable, and parsing their files would take a while.
    is_library = is_installed(code) and code.co_filename not in files
    is_protocol = code.co_name.startswith("__") and code.co_name != "__call__"
    if (is_library and not is_protocol) or runs_later(code):
        raise UnprovenError(f"{code.co_qualname} is not a known operation")
    if (definition := definition_of(value_of(function))) is None:
        reason = f"the source of {code.co_qualname} is missing or has changed"
        raise UnprovenError(reason, Remedy.KEEP_SOURCE)
    if len(callers) >= _DEEPEST_CALL:
        raise UnprovenError("its calls are nested too deeply")
    return Frame(function, definition)


def namespaces_of(frames: Iterable[Frame]) -> list[dict[Any, Any]]:
    return [names for frame in frames for names in (frame.variables, frame.known)]


def containers_in(values: Iterable[Any]) -> list[Any]:
    """The lists, tuples and dicts that the code has built, at any depth."""
    kept = partial(filter, is_builtin_container)
    return list(reachable(kept(values), lambda container: kept(parts_of(container))))


def identities_in(containers: Iterable[Any]) -> list[list[Any]]:
    """A snapshot that differs after any edit of these containers."""
    return [
        [*each, *map(id, each.values())] if type(each) is dict else [*map(id, each)]
        for each in containers
    ]


def saved_contents(namespaces: Iterable[dict[Any, Any]]) -> Callable[[], None]:
    """Returns the function that puts these dicts, and the containers in them, back as they are."""
    contents = [
        (each, each.copy()) for each in containers_in(namespaces) if type(each) is not tuple
    ]

    def put_back() -> None:
        for container, parts in contents:
            container.clear()
            (container.update if type(container) is dict else container.extend)(parts)

    return put_back
