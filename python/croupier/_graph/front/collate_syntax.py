"""Rewriting a `collate_fn` so that it can take its samples field by field.

Only the ways in which it picks, measures, sorts and joins fields change. The rest of its code stays
as it is, and runs once. Each way in which it uses a field is noted, so that a field which other
code could see is given as real samples. The new code reaches `ops/fields.py` through its hook.
"""

import ast
from collections.abc import Hashable, Iterable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from croupier._graph.front.fragments import names_read_outside
from croupier._graph.ops.stackers import COLLATE, Stacker
from croupier._inspect.rewriting import HOOK, RUNS_LATER

# In a path, a key that is known only when the code runs.
ANY_KEY: Any = ...

Path = tuple[Hashable, ...]
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp)
_MAY_SKIP = (ast.IfExp, ast.BoolOp, ast.comprehension, ast.NamedExpr, ast.Lambda)


class Callee(Enum):
    """What a name stands for, if it is no `Stacker`."""

    BUILTIN = auto()
    # A function of the user's, which is rewritten too.
    HELPER = auto()


class Look(Enum):
    """A use of a field that lets no sample out."""

    COUNT = auto()
    LENGTHS = auto()
    KEYS = auto()
    PARTS = auto()
    SORT = auto()


class Use(NamedTuple):
    # The keys that lead from a sample to the field. None if a stacker is given something else.
    path: Path | None
    # A string names a helper. None stands for any other code.
    by: Stacker | Look | str | None
    # Whether it may happen again after other code has seen its result.
    repeats: bool = False


class _Field(NamedTuple):
    """An expression that gives one field of all samples."""

    node: ast.expr
    path: Path


def dotted_name(node: ast.expr) -> str | None:
    if isinstance(node, ast.Attribute):
        return (owner := dotted_name(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _names_in(nodes: Iterable[ast.AST], context: type) -> set[str]:
    parts = (each for node in nodes for each in ast.walk(node))
    return {each.id for each in parts if isinstance(each, ast.Name) and type(each.ctx) is context}


def _call(name: str, *arguments: ast.expr, keywords: Iterable[ast.keyword] = ()) -> ast.Call:
    callee = ast.Attribute(ast.Name(HOOK, ast.Load()), name, ast.Load())
    return ast.Call(callee, list(arguments), list(keywords))


def rewrite(
    function: ast.FunctionDef, batch: str, callees: Mapping[str, Stacker | Callee]
) -> list[Use]:
    """Changes the tree, whose parameter `batch` has the samples."""
    rewriter = _Rewriter(function, callees)
    rewriter.bind(batch, ())
    function.body = rewriter.block(function.body)
    return rewriter.uses


class _Rewriter(ast.NodeTransformer):
    def __init__(self, function: ast.FunctionDef, callees: Mapping[str, Stacker | Callee]) -> None:
        self._function, self._callees = function, callees
        self.uses: list[Use] = []
        # The variables that hold a field.
        self._paths: dict[str, Path] = {}
        self._loaded = names_read_outside(function, [], may_repeat=True)
        parts = (each for statement in function.body for each in ast.walk(statement))
        later = (each for each in parts if isinstance(each, RUNS_LATER))
        # The variables that other code can read, so that they have to hold real samples.
        self._captured = set().union(*map(_read_later_in, later))
        for each in ast.walk(function):
            self._captured.update(each.names if isinstance(each, ast.Global | ast.Nonlocal) else ())
        self._loops = 0

    def bind(self, name: str, path: Path) -> None:
        if name in self._captured:
            self.uses.append(Use(path, None))
        elif name in self._loaded:
            self._paths[name] = path

    def _give_up(self, names: Iterable[str]) -> None:
        self.uses += [Use(self._paths.pop(name), None) for name in self._paths.keys() & names]

    # Statements

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [ast.copy_location(self._statement(each), each) for each in statements]

    def _statement(self, node: ast.stmt) -> Any:
        if isinstance(node, ast.Assign):
            self._give_up(_names_in([node.value], ast.Store))
            return self._assignment(node)
        self._give_up(_names_in([node], ast.Store) | _names_in([node], ast.Del))
        match node:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name) as owner, "sort"), []) as call) if (
                self._paths.get(name) == () and (order := self._order("sort", owner, call))
            ):
                self.uses.append(Use((), Look.SORT))
                return ast.Assign([ast.Name(name, ast.Store())], order)
            case ast.If() | ast.For():
                head = "test" if isinstance(node, ast.If) else "iter"
                setattr(node, head, self._looked_at(getattr(node, head)))
                self._loops += isinstance(node, ast.For)
                node.body, node.orelse = map(self._inner_block, (node.body, node.orelse))
                self._loops -= isinstance(node, ast.For)
                return node
        return self.visit(node)

    def _inner_block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        outer = self._paths.copy()
        read_outside = names_read_outside(self._function, statements, may_repeat=False)
        # In a loop, a name may also be read before the statement that assigns it.
        for at, each in enumerate(statements if self._loops else ()):
            read_outside |= _names_in([each], ast.Store) & _names_in(statements[: at + 1], ast.Load)
        captured, parts = self._captured, (each for one in statements for each in ast.walk(one))
        if any(isinstance(each, ast.Break | ast.Continue) for each in parts):
            self._captured = captured | read_outside  # The block may end at any statement.
        statements, self._captured = self.block(statements), captured
        self._give_up((self._paths.keys() - outer.keys()) & read_outside)
        self._paths = {name: path for name, path in outer.items() if name in self._paths}
        return statements

    def _assignment(self, node: ast.Assign) -> ast.stmt:
        bound: dict[str, Path] = {}
        cls, inner = self._around_zip(node.value)
        match ast.Assign(
            node.targets, inner if isinstance(node.targets[0], ast.Tuple) else node.value
        ):
            case ast.Assign([ast.Name(name)], value) if not isinstance(value, ast.Name) and (
                field := self._field(value)
            ):
                node.value, bound[name] = field
            case ast.Assign(
                [ast.Tuple(names)], ast.Call(callee, [ast.Starred(value)], options)
            ) if (
                self._is_builtin(callee, "zip")
                and all(isinstance(each, ast.Name) for each in names)
                and (field := self._field(value))
            ):
                node.value = _call("transposed", field.node, keywords=map(self.visit, options))
                node.value = _call("each_listed", cls, node.value) if cls else node.value
                bound = {each.id: (*field.path, at) for at, each in enumerate(names)}  # type: ignore[attr-defined]
                self.uses.append(Use((*field.path, ANY_KEY), Look.PARTS))
            case _:
                node = self.visit(node)
        for name in _names_in(node.targets, ast.Store):
            self._paths.pop(name, None)
        for name, path in bound.items():
            self.bind(name, path)
        return node

    def _around_zip(self, node: ast.expr) -> tuple[ast.expr | None, ast.expr]:
        """For `map(cls, inner)`, both. Unpacking `list(inner)` is the same as unpacking that."""
        match node:
            case ast.Call(callee, [inner], []) if self._is_builtin(callee, "list", "tuple"):
                return None, inner
            case ast.Call(callee, [cls, inner], []) if self._is_builtin(callee, "map"):
                return (cls, inner) if self._is_builtin(cls, "list") else (None, node)
        return None, node

    # Expressions that give a field. They are new trees, so that a failed attempt changes nothing.

    def _field(self, node: ast.expr) -> _Field | None:
        match node:
            case ast.Name(name, ast.Load()) if name in self._paths:
                return _Field(node, self._paths[name])
            case ast.ListComp(part, [loop]) if (names := self._loop_names(loop)) is not None:
                field = self._part(part, names)
                return field and field._replace(
                    node=_call("listed", _expression(f"{HOOK}.list"), field.node)
                )
            case ast.Call(callee, [inner], []) if self._is_builtin(callee, "list", "tuple"):
                if isinstance(inner, ast.GeneratorExp):
                    inner = ast.ListComp(inner.elt, inner.generators)
                field = self._field(inner)
                return field and field._replace(node=_call("listed", callee, field.node))
            case ast.Call(callee, [ast.Name(name) as owner]) if self._is_builtin(callee, "sorted"):
                order = self._order("in_order", owner, node) if name in self._paths else None
                return None if order is None else _Field(order, self._paths[name])
        return None

    def _loop_names(self, loop: ast.comprehension) -> dict[str, _Field] | None:
        """The field that each of a loop's variables goes through."""
        if loop.ifs or loop.is_async or not isinstance(loop.iter, ast.Name):
            return None
        if (whole := self._field(loop.iter)) is None:
            return None
        if isinstance(loop.target, ast.Name):
            return {loop.target.id: whole}
        names = getattr(loop.target, "elts", ())
        if not names or not all(isinstance(each, ast.Name) for each in names):
            return None
        self.uses.append(Use((*whole.path, ANY_KEY), Look.PARTS))
        rows = _call("unpacked", whole.node, ast.Constant(len(names)))
        return {
            each.id: _Field(_call("field", rows, ast.Constant(at)), (*whole.path, at))
            for at, each in enumerate(names)
        }

    def _part(self, node: ast.expr, names: Mapping[str, _Field]) -> _Field | None:
        """The field of which `node` is one sample's part."""
        if isinstance(node, ast.Name) and node.id in names:
            return names[node.id]
        if not isinstance(node, ast.Subscript) or not (outer := self._part(node.value, names)):
            return None
        key = node.slice
        if isinstance(key, ast.Constant) and type(key.value) in (int, str):
            return _Field(_call("field", outer.node, key), (*outer.path, key.value))
        is_variable = isinstance(key, ast.Name) and key.id not in (*names, *self._paths)
        if is_variable or (isinstance(key, ast.UnaryOp) and isinstance(key.operand, ast.Constant)):
            return _Field(_call("field", outer.node, key), (*outer.path, ANY_KEY))
        return None

    def _lengths(self, node: ast.expr, names: Mapping[str, _Field]) -> ast.expr | None:
        """Those of the samples, if `node` asks one for its length."""
        match node:
            case ast.Call(callee, [inner], []) if self._is_builtin(callee, "len"):
                measure = "len(each)"
            case ast.Subscript(ast.Attribute(inner, "shape"), ast.Constant(0)):
                measure = "each.shape[0]"
            case ast.Call(ast.Attribute(inner, "size"), [ast.Constant(0)], []):
                measure = "each.size(0)"
            case _:
                return None
        if (field := self._part(inner, names)) is None:
            return None
        self.uses.append(Use(field.path, Look.LENGTHS))
        return _call("lengths", field.node, _expression(f"lambda each: {measure}"))

    def _order(self, function: str, samples: ast.Name, call: ast.Call) -> ast.expr | None:
        options = {each.arg: each.value for each in call.keywords}
        key, reverse = options.pop("key", None), options.pop("reverse", ast.Constant(False))
        names = {"each": _Field(samples, self._paths[samples.id])}
        match key:
            case ast.Lambda(ast.arguments([], [ast.arg(name)], None, [], [], None, []), body):
                keys = self._lengths(body, {name: names["each"]})
            case ast.Name() if self._is_builtin(key, "len"):
                keys = self._lengths(_expression("len(each)"), names)
            case _:
                return None
        is_plain = not options and isinstance(reverse, ast.Constant)
        return _call(function, samples, keys, reverse) if keys and is_plain else None

    def _is_builtin(self, node: ast.expr, *names: str) -> bool:
        return (name := dotted_name(node)) in names and self._callees.get(name) is Callee.BUILTIN

    # Any other expression

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) and (field := self._field(node)):
            self.uses.append(Use(field.path, None))
            return ast.copy_location(field.node, node)
        if isinstance(node, ast.ListComp | ast.GeneratorExp) and (loop := self._over_parts(node)):
            return ast.copy_location(loop, node)
        if isinstance(node, RUNS_LATER):
            paths = (self._paths.get(name) for name in _names_in([node], ast.Load))
            self.uses += [Use(path, None) for path in paths if path is not None]
            return node
        self._loops += isinstance(node, _LOOPS)
        result = super().visit(node)
        self._loops -= isinstance(node, _LOOPS)
        return ast.copy_location(result, node)

    def _over_parts(self, node: ast.ListComp | ast.GeneratorExp) -> ast.expr | None:
        """A loop over the samples, as one over only the parts and lengths that it reads."""
        names = self._loop_names(node.generators[0]) if len(node.generators) == 1 else None
        if names is None or any(isinstance(each, _MAY_SKIP) for each in ast.walk(node.elt)):
            return None
        columns: list[ast.expr] = []
        paths: list[Path] = []

        def replaced(part: Any) -> Any:
            if not isinstance(part, ast.AST):
                return list(map(replaced, part)) if isinstance(part, list) else part
            column = self._lengths(part, names) if isinstance(part, ast.expr) else None
            if column is None and isinstance(part, ast.expr) and (field := self._part(part, names)):
                column = field.node
                paths.append(field.path)
            if column is None:
                return type(part)(**{name: replaced(each) for name, each in ast.iter_fields(part)})
            columns.append(column)
            return ast.Name(f"{HOOK}_{len(columns)}", ast.Load())

        body = replaced(node.elt)
        # Code that has a whole sample could change a part of it, which is read later.
        is_nested = any(
            one != other and other[: len(one)] == one for one in paths for other in paths
        )
        if not columns or is_nested or _names_in([body], ast.Load) & names.keys():
            return None
        self.uses += [Use(path, None) for path in paths]
        targets = [ast.Name(f"{HOOK}_{at + 1}", ast.Store()) for at in range(len(columns))]
        rows = _call("transposed", ast.Tuple(columns, ast.Load()))
        self._loops += 1
        body = self.visit(body)
        self._loops -= 1
        return type(node)(
            body, [ast.comprehension(ast.Tuple(list(targets), ast.Store()), rows, [], 0)]
        )

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        """No other code sees a value before the last one is made."""
        is_plain = isinstance(node.key, ast.Name) and self._is_joining(node.value)
        self._loops -= is_plain
        node.value = self.visit(node.value)
        self._loops += is_plain
        node.key, node.generators = self.visit(node.key), list(map(self.visit, node.generators))
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        node.iter, node.ifs = self._looked_at(node.iter), list(map(self.visit, node.ifs))
        return node

    def _looked_at(self, node: ast.expr) -> Any:
        """As `visit`, for where the first sample is only asked for its keys."""
        match node:
            case (
                ast.Subscript(ast.Name(name), ast.Constant(0))
                | ast.Call(ast.Attribute(ast.Subscript(ast.Name(name), ast.Constant(0)), "keys"))
                | ast.Compare(
                    ast.Constant(), [ast.In()], [ast.Subscript(ast.Name(name), ast.Constant(0))]
                )
            ) if name in self._paths:
                self.uses.append(Use(self._paths[name], Look.KEYS))
                return node
        return self.visit(node)

    def _is_joining(self, node: ast.expr) -> bool:
        callee = (
            self._callees.get(dotted_name(node.func) or "") if isinstance(node, ast.Call) else None
        )
        return isinstance(callee, Stacker)

    def visit_Call(self, node: ast.Call) -> Any:
        name = dotted_name(node.func) or ""
        callee = self._callees.get(name)
        if not node.args or isinstance(node.args[0], ast.Starred) or callee is None:
            return self.generic_visit(node)
        field, rest = self._field(node.args[0]), node.args[1:]
        if isinstance(callee, Stacker) and (callee.has_options or _has_only_first_axis(node)):
            by: Stacker | Look | str = callee
        elif callee is Callee.HELPER or name == "len":
            by = name if callee is Callee.HELPER else Look.COUNT
        else:
            return self.generic_visit(node)
        if field is None and (callee is COLLATE or not isinstance(by, Stacker)):
            return self.generic_visit(node)
        self.uses.append(Use(field and field.path, by, self._loops > 0))
        arguments = [field.node if field else self.visit(node.args[0]), *map(self.visit, rest)]
        keywords = list(map(self.visit, node.keywords))
        if by is Look.COUNT:
            return ast.Call(node.func, arguments, keywords)
        if callee is Callee.HELPER:
            helper = ast.Subscript(_expression(f"{HOOK}.helpers"), ast.Constant(name), ast.Load())
            return ast.Call(helper, arguments, keywords)
        return _call("join", node.func, *arguments, keywords=keywords)


def _has_only_first_axis(call: ast.Call) -> bool:
    options = [*call.args[1:], *(each.value for each in call.keywords)]
    is_axis = all(each.arg in ("dim", "axis") for each in call.keywords)
    return is_axis and [ast.dump(each) for each in options] in ([], [ast.dump(ast.Constant(0))])


def _read_later_in(node: ast.AST) -> set[str]:
    """A generator expression reads its first iterable at once."""
    if isinstance(node, ast.GeneratorExp):
        first, *others = node.generators
        own = _names_in([first.target], ast.Store)
        return _names_in([node.elt, *first.ifs, *others], ast.Load) - own
    own = {each.arg for each in node.args.args} if isinstance(node, ast.Lambda) else set()
    return _names_in([node], ast.Load) - own


def _expression(text: str) -> ast.expr:
    tree = ast.parse(text, mode="eval").body
    for each in ast.walk(tree):
        for name in each._attributes:
            delattr(each, name)  # It takes the place of the code that it stands in.
    return tree
