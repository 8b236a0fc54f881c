"""Rewriting a `collate_fn` so that it can take its samples field by field.

Only the ways in which it picks, measures, sorts and joins fields change. The rest of its code stays
as it is, and runs once. Each way in which it uses a field is noted, so that a field which other
code could see is given as real samples. The new code reaches `ops/fields.py` through its hook.
"""

import ast
from collections.abc import Iterable, Mapping
from typing import Any

from croupier._graph.front.collate_fields import (
    ANY_KEY,
    Callee,
    FieldFinder,
    Look,
    Path,
    Use,
    dotted_name,
    hook_call,
)
from croupier._graph.front.syntax import (
    assignment,
    expression,
    has_node,
    loaded_in,
    names_in,
    names_read_outside,
    nodes_in,
    replaced,
)
from croupier._graph.ops.stackers import COLLATE, Stacker
from croupier._inspect.rewriting import HOOK, RUNS_LATER

_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp)
_MAY_SKIP = (ast.IfExp, ast.BoolOp, ast.comprehension, ast.NamedExpr, ast.Lambda)


def rewrite(
    function: ast.FunctionDef, batch: str, callees: Mapping[str, Stacker | Callee]
) -> list[Use]:
    """Edits the tree, whose parameter `batch` has the samples, and returns its uses of them."""
    rewriter = _Rewriter(function, callees)
    rewriter.bind(batch, ())
    function.body = rewriter.block(function.body)
    return rewriter.uses


class _Rewriter(FieldFinder, ast.NodeTransformer):
    def __init__(self, function: ast.FunctionDef, callees: Mapping[str, Stacker | Callee]) -> None:
        super().__init__(callees)
        self._function, self._loaded = function, loaded_in([function])
        later = (each for each in nodes_in(function.body) if isinstance(each, RUNS_LATER))
        # The variables that other code can read, so that they have to hold real samples.
        self._captured = set().union(*map(_read_later_in, later))
        for each in ast.walk(function):
            self._captured.update(each.names if isinstance(each, ast.Global | ast.Nonlocal) else ())
        # How many loops the present node is in.
        self._loops = 0

    def bind(self, name: str, path: Path) -> None:
        if name in self._captured:
            self.note(path)
        elif name in self._loaded:
            self.paths[name] = path

    def _give_up(self, names: Iterable[str]) -> None:
        """Stops following these variables, which therefore need real samples."""
        for name in self.paths.keys() & names:
            self.note(self.paths.pop(name))

    # Statements

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [ast.copy_location(self._statement(each), each) for each in statements]

    def _statement(self, node: ast.stmt) -> Any:
        if isinstance(node, ast.Assign):
            self._give_up(names_in([node.value], ast.Store))
            return self._assignment(node)
        self._give_up(names_in([node], ast.Store, ast.Del))
        match node:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name) as owner, "sort"), []) as call) if (
                self.paths.get(name) == () and (order := self.order("sort", owner, call))
            ):
                self.note((), Look.SORT)
                return assignment(name, order)
            case ast.If() | ast.For():
                head = "test" if isinstance(node, ast.If) else "iter"
                setattr(node, head, self._looked_at(getattr(node, head)))
                self._loops += isinstance(node, ast.For)
                node.body, node.orelse = map(self._inner_block, (node.body, node.orelse))
                self._loops -= isinstance(node, ast.For)
                return node
        return self.visit(node)

    def _inner_block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        outer = self.paths.copy()
        read_outside = names_read_outside(self._function, statements, may_repeat=False)
        # In a loop, a name may also be read before the statement that assigns it.
        for at, each in enumerate(statements if self._loops else ()):
            read_outside |= names_in([each], ast.Store) & names_in(statements[: at + 1], ast.Load)
        captured = self._captured
        if has_node(statements, ast.Break, ast.Continue):
            self._captured = captured | read_outside  # The block may end at any statement.
        statements, self._captured = self.block(statements), captured
        self._give_up((self.paths.keys() - outer.keys()) & read_outside)
        self.paths = {name: path for name, path in outer.items() if name in self.paths}
        return statements

    def _assignment(self, node: ast.Assign) -> ast.stmt:
        bound: dict[str, Path] = {}
        cls, inner = self._around_zip(node.value)
        match node.targets, node.value, inner:
            case [ast.Name(name)], value, _ if not isinstance(value, ast.Name) and (
                field := self.field(value)
            ):
                node.value, bound[name] = field
            case [ast.Tuple(names)], _, ast.Call(callee, [ast.Starred(value)], options) if (
                self.is_builtin(callee, "zip")
                and all(isinstance(each, ast.Name) for each in names)
                and (field := self.field(value))
            ):
                node.value = hook_call("transposed", field.node, keywords=map(self.visit, options))
                node.value = hook_call("each_listed", cls, node.value) if cls else node.value
                bound = {each.id: (*field.path, at) for at, each in enumerate(names)}  # type: ignore[attr-defined]
                self.note((*field.path, ANY_KEY), Look.PARTS)
            case _:
                node = self.visit(node)
        for name in names_in(node.targets, ast.Store):
            self.paths.pop(name, None)
        for name, path in bound.items():
            self.bind(name, path)
        return node

    def _around_zip(self, node: ast.expr) -> tuple[ast.expr | None, ast.expr]:
        """Unwraps `map(list, inner)` to `list` and `inner`, and `list(inner)` to `inner` alone."""
        match node:
            case ast.Call(callee, [inner], []) if self.is_builtin(callee, "list", "tuple"):
                return None, inner
            case ast.Call(callee, [cls, inner], []) if self.is_builtin(callee, "map"):
                return (cls, inner) if self.is_builtin(cls, "list") else (None, node)
        return None, node

    # Any other expression

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) and (field := self.field(node)):
            self.note(field.path)
            return ast.copy_location(field.node, node)
        if isinstance(node, ast.ListComp | ast.GeneratorExp) and (loop := self._over_parts(node)):
            return ast.copy_location(loop, node)
        if isinstance(node, RUNS_LATER):
            for name in self.paths.keys() & names_in([node], ast.Load):
                self.note(self.paths[name])
            return node
        self._loops += isinstance(node, _LOOPS)
        result = super().visit(node)
        self._loops -= isinstance(node, _LOOPS)
        return ast.copy_location(result, node)

    def _over_parts(self, node: ast.ListComp | ast.GeneratorExp) -> ast.expr | None:
        """A loop over the samples, as one over only the parts and lengths that it reads."""
        names = self.loop_names(node.generators[0]) if len(node.generators) == 1 else None
        if names is None or has_node([node.elt], *_MAY_SKIP):
            return None
        columns: dict[ast.AST, ast.expr] = {}
        paths: list[Path] = []

        def find_columns(part: Any) -> None:
            if lengths := self.lengths(part, names):
                columns[part] = lengths
            elif field := self.part(part, names):
                columns[part] = field.node
                paths.append(field.path)
            else:
                for each in ast.iter_child_nodes(part):
                    find_columns(each)

        find_columns(node.elt)
        hidden = {part: f"{HOOK}_{at}" for at, part in enumerate(columns)}
        body = replaced(node.elt, {part: expression(name) for part, name in hidden.items()})
        # Code that has a whole sample could change a part of it, which is read later.
        is_nested = any(a != b and b[: len(a)] == a for a in paths for b in paths)
        if not columns or is_nested or names_in([body], ast.Load) & names.keys():
            return None
        self.uses += [Use(path, None) for path in paths]
        targets = ast.Tuple([ast.Name(name, ast.Store()) for name in hidden.values()], ast.Store())
        rows = hook_call("transposed", ast.Tuple(list(columns.values()), ast.Load()))
        self._loops += 1
        body = self.visit(body)
        self._loops -= 1
        return type(node)(body, [ast.comprehension(targets, rows, [], 0)])

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        """A join that is a value here does not repeat: no code sees one until all are made."""
        callee = dotted_name(node.value.func) if isinstance(node.value, ast.Call) else None
        is_join = isinstance(self.callees.get(callee or ""), Stacker)
        is_plain = is_join and isinstance(node.key, ast.Name)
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
            ) if name in self.paths:
                self.note(self.paths[name], Look.KEYS)
                return node
        return self.visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        name = dotted_name(node.func) or ""
        callee = self.callees.get(name)
        if not node.args or isinstance(node.args[0], ast.Starred) or callee is None:
            return self.generic_visit(node)
        field, rest = self.field(node.args[0]), node.args[1:]
        by: Stacker | Look | str
        if isinstance(callee, Stacker) and (callee.has_options or _has_only_first_axis(node)):
            by = callee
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
            return ast.Call(expression(f"{HOOK}.helpers[{name!r}]"), arguments, keywords)
        return hook_call("join", node.func, *arguments, keywords=keywords)


def _has_only_first_axis(call: ast.Call) -> bool:
    options = [*call.args[1:], *(each.value for each in call.keywords)]
    is_axis = all(each.arg in ("dim", "axis") for each in call.keywords)
    return is_axis and [ast.dump(each) for each in options] in ([], [ast.dump(ast.Constant(0))])


def _read_later_in(node: ast.AST) -> set[str]:
    """The names that it reads when it runs. A generator reads its first iterable earlier."""
    if isinstance(node, ast.GeneratorExp):
        first, *others = node.generators
        own = names_in([first.target], ast.Store)
        return names_in([node.elt, *first.ifs, *others], ast.Load) - own
    own = {each.arg for each in node.args.args} if isinstance(node, ast.Lambda) else set()
    return names_in([node], ast.Load) - own
