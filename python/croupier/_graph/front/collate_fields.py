"""Finding the expressions of a `collate_fn` that pick, measure or sort one field of all samples."""

import ast
from collections.abc import Hashable, Iterable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from croupier._graph.front.syntax import expression
from croupier._graph.ops.stackers import Stacker
from croupier._inspect.rewriting import HOOK

# In a path, a key that is known only when the code runs.
ANY_KEY: Any = ...

Path = tuple[Hashable, ...]


class Callee(Enum):
    """What a name stands for, if it is no `Stacker`."""

    BUILTIN = auto()
    # A function of the user's, which is rewritten too.
    HELPER = auto()


class Look(Enum):
    """A use of a field that shows no sample to other code."""

    COUNT = auto()
    LENGTHS = auto()
    KEYS = auto()
    PARTS = auto()
    SORT = auto()


class Use(NamedTuple):
    """One thing that a `collate_fn` does with a field."""

    # The keys that lead from a sample to the field. None if a stacker is given something else.
    path: Path | None
    # A string names a helper. None stands for any other code.
    by: Stacker | Look | str | None
    # Whether it may happen again after other code has seen its result.
    repeats: bool = False


class Field(NamedTuple):
    """An expression that gives one field of all samples."""

    node: ast.expr
    path: Path


def dotted_name(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute):
        return (owner := dotted_name(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


class FieldFinder:
    """Recognises those expressions. It returns new trees, so a failed attempt changes nothing."""

    def __init__(self, callees: Mapping[str, Stacker | Callee]) -> None:
        self.callees = callees
        self.uses: list[Use] = []
        # The variables that hold a field.
        self.paths: dict[str, Path] = {}

    def note(self, path: Path, look: Look | None = None) -> None:
        """Records a use of the field. Without `look`, other code may see its samples."""
        self.uses.append(Use(path, look))

    def field(self, node: ast.expr) -> Field | None:
        match node:
            case ast.Name(name, ast.Load()) if name in self.paths:
                return Field(node, self.paths[name])
            case ast.ListComp(part, [loop]) if (names := self.loop_names(loop)) is not None:
                field, cls = self.part(part, names), expression(f"{HOOK}.list")
                return field and field._replace(node=hook_call("listed", cls, field.node))
            case ast.Call(callee, [inner], []) if self.is_builtin(callee, "list", "tuple"):
                if isinstance(inner, ast.GeneratorExp):
                    inner = ast.ListComp(inner.elt, inner.generators)
                field = self.field(inner)
                return field and field._replace(node=hook_call("listed", callee, field.node))
            case ast.Call(callee, [ast.Name(name) as owner]) if self.is_builtin(callee, "sorted"):
                order = self.order("in_order", owner, node) if name in self.paths else None
                return None if order is None else Field(order, self.paths[name])
        return None

    def loop_names(self, loop: ast.comprehension) -> dict[str, Field] | None:
        """The field that each of a loop's variables goes through."""
        if loop.ifs or loop.is_async or not isinstance(loop.iter, ast.Name):
            return None
        if (whole := self.field(loop.iter)) is None:
            return None
        if isinstance(loop.target, ast.Name):
            return {loop.target.id: whole}
        names = getattr(loop.target, "elts", ())
        if not names or not all(isinstance(each, ast.Name) for each in names):
            return None
        self.note((*whole.path, ANY_KEY), Look.PARTS)
        rows = hook_call("unpacked", whole.node, ast.Constant(len(names)))
        return {
            each.id: Field(hook_call("field", rows, ast.Constant(at)), (*whole.path, at))
            for at, each in enumerate(names)
        }

    def part(self, node: ast.expr, names: Mapping[str, Field]) -> Field | None:
        """The field of which `node` is one sample's part."""
        if isinstance(node, ast.Name) and node.id in names:
            return names[node.id]
        if not isinstance(node, ast.Subscript) or not (outer := self.part(node.value, names)):
            return None
        key = node.slice
        if isinstance(key, ast.Constant) and type(key.value) in (int, str):
            return Field(hook_call("field", outer.node, key), (*outer.path, key.value))
        is_variable = isinstance(key, ast.Name) and key.id not in (*names, *self.paths)
        if is_variable or (isinstance(key, ast.UnaryOp) and isinstance(key.operand, ast.Constant)):
            return Field(hook_call("field", outer.node, key), (*outer.path, ANY_KEY))
        return None

    def lengths(self, node: ast.expr, names: Mapping[str, Field]) -> ast.expr | None:
        """An expression for the lengths of all samples, if `node` asks one for its length."""
        match node:
            case ast.Call(callee, [inner], []) if self.is_builtin(callee, "len"):
                measure = "len(each)"
            case ast.Subscript(ast.Attribute(inner, "shape"), ast.Constant(0)):
                measure = "each.shape[0]"
            case ast.Call(ast.Attribute(inner, "size"), [ast.Constant(0)], []):
                measure = "each.size(0)"
            case _:
                return None
        if (field := self.part(inner, names)) is None:
            return None
        self.note(field.path, Look.LENGTHS)
        return hook_call("lengths", field.node, expression(f"lambda each: {measure}"))

    def order(self, function: str, samples: ast.Name, call: ast.Call) -> ast.expr | None:
        """A call of the hook's `function`, if `call` sorts the samples by a length."""
        options = {each.arg: each.value for each in call.keywords}
        key, reverse = options.pop("key", None), options.pop("reverse", ast.Constant(False))
        names = {"each": Field(samples, self.paths[samples.id])}
        match key:
            case ast.Lambda(ast.arguments([], [ast.arg(name)], None, [], [], None, []), body):
                keys = self.lengths(body, {name: names["each"]})
            case ast.Name() if self.is_builtin(key, "len"):
                keys = self.lengths(expression("len(each)"), names)
            case _:
                return None
        is_plain = not options and isinstance(reverse, ast.Constant)
        return hook_call(function, samples, keys, reverse) if keys and is_plain else None

    def is_builtin(self, node: ast.expr, *names: str) -> bool:
        return (name := dotted_name(node)) in names and self.callees.get(name) is Callee.BUILTIN


def hook_call(name: str, *arguments: ast.expr, keywords: Iterable[ast.keyword] = ()) -> ast.Call:
    callee = ast.Attribute(ast.Name(HOOK, ast.Load()), name, ast.Load())
    return ast.Call(callee, list(arguments), list(keywords))
