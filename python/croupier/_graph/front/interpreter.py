"""Running a function's syntax tree on symbols. Whatever is not listed here ends the proof."""

import ast
import io
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import torch

from croupier._graph.errors import NotGatherableError
from croupier._graph.examples import ARRAY_TYPES
from croupier._graph.front.calls import MAPPING_METHODS, Builtins
from croupier._graph.front.fragments import FragmentBuilder
from croupier._graph.front.frames import (
    Frame,
    containers_in,
    frame_for,
    identities_in,
    namespaces_of,
    saved_contents,
)
from croupier._graph.front.objects import Objects, Super, class_attribute
from croupier._graph.front.per_sample import (
    DependentDrawError,
    drawn_at_once,
    forbid_edits,
    run_for_each,
    tokenizer_for_each,
    transform_as_fragment,
)
from croupier._graph.front.syntax import loaded_in, names_read_outside, operands_of
from croupier._graph.ops import arithmetic, branches, images, pictures, text
from croupier._graph.ops.numbers import as_array
from croupier._graph.ops.table import FUNCTIONS, operate
from croupier._graph.probes import MISSING, Guard, is_constant
from croupier._graph.symbols import (
    PER_SAMPLE,
    Array,
    BoundFunction,
    Method,
    Picture,
    Shared,
    UnprovenError,
    is_per_sample,
    value_of,
)
from croupier._graph.trace import Trace
from croupier._inspect.samples import is_builtin_container, leaves_of
from croupier._inspect.source_code import is_installed
from croupier._text.tokenizers import is_tokenizer

_MOST_NODES = 20_000
_OPEN = io.open
_MUTABLE = (dict, list)
# Using one of these can change what no snapshot shows.
_STATEFUL = (Iterator, Method)
_BRANCHES = "a branch differs between samples"

_OPERATORS: dict[type, arithmetic.Operator] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class _Jump(Enum):
    RETURN = auto()
    BREAK = auto()
    CONTINUE = auto()


class Interpreter:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.objects = Objects(trace, self.call)
        self._builtins = Builtins(self.objects)
        self._nodes = 0
        self._frames: list[Frame] = []

    # Calls

    def call(self, callee: Any, /, *arguments: Any, **options: Any) -> Any:
        if type(callee) is BoundFunction:
            if not (is_constant(callee.function) and callee.function in MAPPING_METHODS):
                return self.call(callee.function, callee.receiver, *arguments, **options)
            callee = Method(callee.receiver, MAPPING_METHODS[callee.function])
        if type(callee) is Method and type(callee.owner) is Picture:
            return pictures.converted(self._trace, callee.owner, *arguments, **options)
        if is_tokenizer(value_of(callee)):
            callee = self.objects.attribute(callee, "__call__")
        if type(callee) is Method and is_tokenizer(value_of(callee.owner)):
            go_back = self._trace.checkpoint()
            with suppress(UnprovenError, TypeError):
                if callee.name in text.BATCHED_METHODS:
                    return text.tokenized(self._trace, *callee, *arguments, **options)
            go_back()
            return tokenizer_for_each(self._trace, callee, arguments, options, self._frames)
        if images.is_transform(callee):
            return self._transformed(callee, *arguments, **options)
        if images.is_transform_class(callee):
            forbid_edits(self._trace, [*arguments, *options.values()])
            return images.constructed(self._trace, callee, *arguments, **options)
        if (function := pictures.function_for(callee)) is not None:
            return function(self._trace, *arguments, **options)
        if type(callee) is Method:
            return self._builtins.call_method(callee, list(arguments), options)
        if callee is _OPEN:
            return pictures.open_file(self._trace, *arguments, **options)
        if is_constant(callee) and callee in FUNCTIONS:
            return operate(self._trace, callee, list(arguments), options)
        if is_constant(callee) and callee in self._builtins.functions:
            return self._builtins.functions[callee](*arguments, **options)
        if type(value := value_of(callee)) is FunctionType:
            return self._run(callee, arguments, options)
        if type(callee) is Shared and type(class_attribute(value, "__call__")) is FunctionType:
            return self.call(self.objects.special(callee, "__call__"), *arguments, **options)
        raise UnprovenError(f"{getattr(value, '__name__', 'a call')} is not a known operation")

    def _transformed(self, transform: Shared, image: Any, *others: Any) -> Any:
        trace, go_back = self._trace, self._trace.checkpoint()
        if others:
            raise UnprovenError("a transform is given more than an image")
        if (parts := images.parts_around_own_code(trace, transform)) is not None:
            for part in parts:
                image = self.call(part, image)
            return image
        try:
            forbid_edits(trace, [image])  # A crop of a tensor, for one, is a view.
            return images.transformed(trace, transform, image)
        except UnprovenError:
            go_back()
            if (fragment := transform_as_fragment(trace, transform, image)) is None:
                raise
        return run_for_each(trace, fragment, self._frames)[""]

    def _run(self, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        frame = frame_for(function, self._frames)
        frame.bind(self.objects, arguments, options)
        self._frames.append(frame)
        try:
            return self._returned(frame)
        except UnprovenError as error:
            error.lines.append(frame.source_line())
            raise
        finally:
            self._frames.pop()
            if self._frames:
                self._go_to(self._frames[-1], self._frames[-1].line)

    def _returned(self, frame: Frame) -> Any:
        try:
            if isinstance(body := frame.definition.node.body, ast.expr):
                return self._value(frame, body)
            self._block(frame, body)
            return frame.returned
        except (NotGatherableError, UnprovenError):
            raise
        except Exception as cause:
            raise UnprovenError(f"it would raise {type(cause).__name__}") from cause

    # Statements

    def _block(self, frame: Frame, statements: list[ast.stmt]) -> _Jump | None:
        # A draw that needs an earlier one goes back to the block's first draw, and all the
        # statements from there on become one fragment.
        first, go_back = 0, self._checkpoint(frame)
        for at, statement in enumerate(statements):
            draws = self._trace.draw_count()
            try:
                if jump := self._attempt(frame, statement, self._batched_statement):
                    return jump  # type: ignore[no-any-return]
            except DependentDrawError:
                go_back()
                self._statements_for_each(frame, statements[first : at + 1])
            if first == at and self._trace.draw_count() == draws:
                first, go_back = at + 1, self._checkpoint(frame)
        return None

    # Batched if it can be, and otherwise for each sample

    def _attempt(self, frame: Frame, node: Any, batched: Callable[[Frame, Any], Any]) -> Any:
        """Runs the node for the whole batch or, failing that, as a fragment for each sample.

        If both fail, the node around it tries the same, and so on up to the whole call.
        """
        self._enter(frame, node)
        if isinstance(node, ast.Constant | ast.Name | ast.Slice | ast.Return | ast.Pass):
            return batched(frame, node)
        rollbacks = [self._checkpoint(frame)]
        operands = operands_of(node, partial(frame.is_lazy, self._trace))
        # The statement around it may have evaluated one, and need it again.
        operands = [each for each in operands if each not in frame.known]
        try:
            for operand in operands:
                frame.known[operand] = self._value(frame, operand)
            self._go_to(frame, node.lineno)
            rollbacks += [self._checkpoint(frame)] if operands else []
            nodes, result = len(self._trace.nodes), batched(frame, node)
            is_new = type(result) is Array and result.memory.is_fresh and not result.picture
            if is_new and len(self._trace.nodes) > nodes:
                self._trace.array_bytes.append(getattr(result.example, "nbytes", 0))
            return result
        except (NotGatherableError, RecursionError):
            raise
        except Exception as error:
            return self._for_each(frame, node, rollbacks, error)
        finally:
            for operand in operands:
                frame.known.pop(operand, None)

    def _for_each(
        self, frame: Frame, node: Any, rollbacks: list[Callable[[], None]], error: Exception
    ) -> Any:
        """Makes the node a fragment: first of its evaluated operands, then with their code too."""
        line = frame.line
        try:
            for go_back in reversed(rollbacks):
                go_back()
                self._go_to(frame, node.lineno)
                try:
                    if isinstance(node, ast.stmt):
                        return self._statements_for_each(frame, [node])
                    return self._expression_for_each(frame, node)
                except UnprovenError as refusal:
                    # The first error names what is unknown, unless it only says that a branch or a
                    # loop has no batched form. A dependent draw has to reach `_block`.
                    is_control = isinstance(node, ast.If | ast.For | ast.While)
                    is_at_head = line == node.lineno and not getattr(error, "lines", ())
                    if isinstance(refusal, DependentDrawError) or (is_control and is_at_head):
                        error = refusal
                    elif isinstance(error, UnprovenError) and refusal.remedy is None:
                        error.remedy = None
            frame.line = line
            raise error
        finally:
            del error  # This frame is in its traceback, and the cycle would keep the dataset.

    def _expression_for_each(self, frame: Frame, node: ast.expr) -> Any:
        fragment = FragmentBuilder(self.objects, frame, self._frames).expression(node)
        if isinstance(node, ast.Call) and (
            drawn := drawn_at_once(self._trace, fragment, node, frame.known)
        ):
            return drawn
        return run_for_each(self._trace, fragment, [*self._frames, frame])[""]

    def _statements_for_each(self, frame: Frame, nodes: list[ast.stmt]) -> None:
        self._go_to(frame, nodes[0].lineno)
        read_later = names_read_outside(frame.definition.node, nodes, may_repeat=frame.loops > 0)
        fragment = FragmentBuilder(self.objects, frame, self._frames).statements(nodes, read_later)
        frame.variables.update(run_for_each(self._trace, fragment, self._frames))

    def _checkpoint(self, frame: Frame) -> Callable[[], None]:
        put_back = saved_contents(namespaces_of([*self._frames, frame]))
        go_back, loops = self._trace.checkpoint(), frame.loops

        def go_back_with_variables() -> None:
            go_back()
            put_back()
            frame.loops = loops

        return go_back_with_variables

    def _branch(self, frame: Frame, node: ast.If | ast.IfExp, run: Callable[..., Any]) -> Any:
        """If the test differs between samples, both ways run, and each sample keeps its own."""
        trace, test = self._trace, self._value(frame, node.test)
        if not isinstance(test, PER_SAMPLE):
            return run(frame, node.body if self.objects.truth(test) else node.orelse)
        mask, before = branches.mask_of(trace, test), frame.variables.copy()
        # Neither way may change what the code has built, since all samples would see the change.
        read = [before.get(frame.mangled(name)) for name in loaded_in([node])]
        if any(isinstance(each, _STATEFUL) for each in leaves_of(read, is_builtin_container)):
            raise UnprovenError(_BRANCHES)
        containers, start = containers_in(before.values()), len(trace.nodes)
        snapshot, results, variables = identities_in(containers), [], []
        for way in (node.body, node.orelse):
            results.append(run(frame, way))
            if identities_in(containers) != snapshot or type(results[-1]) is _Jump:
                raise UnprovenError(_BRANCHES)
            variables.append(frame.variables.copy())
            frame.variables.clear()
            frame.variables.update(before)
        if not all(each.function in branches.HARMLESS for each in trace.nodes[start:]):
            raise UnprovenError(_BRANCHES)
        for name in filter(variables[1].__contains__, variables[0]):
            frame.variables[name] = branches.either(
                trace, mask, *(each[name] for each in variables)
            )
        return branches.either(trace, mask, *results)

    def _batched_statement(self, frame: Frame, node: ast.stmt) -> _Jump | None:
        match node:
            case ast.Return(value):
                frame.returned = value and self._value(frame, value)
                return _Jump.RETURN
            case ast.Assign(targets, value):
                result = self._consumed(frame, value, isinstance(targets[0], ast.Tuple))
                for target in targets:
                    self._assign(frame, target, result)
            case ast.AnnAssign(target, _, value) if value is not None:
                self._assign(frame, target, self._value(frame, value))
            case ast.AugAssign(ast.Name() | ast.Subscript(ast.Name()) as target, op, value):
                left, right = self._value(frame, target), self._value(frame, value)
                self._assign(frame, target, self._augmented(op, left, right))
            case ast.Expr(value):
                self._value(frame, value)
            case ast.If():
                return self._branch(frame, node, self._block)  # type: ignore[no-any-return]
            case ast.For(target, parts, body, orelse):
                for part in self.objects.iterate(self._value(frame, parts)):
                    self._assign(frame, target, part)
                    frame.loops += 1
                    jump = self._block(frame, body)
                    frame.loops -= 1
                    if jump in (_Jump.RETURN, _Jump.BREAK):
                        return jump if jump is _Jump.RETURN else None
                return self._block(frame, orelse)
            case ast.Try(body, _, orelse, []):
                # A batch in which anything raises is made sample by sample, so no handler runs.
                self._trace.skip_code()
                return self._block(frame, body) or self._block(frame, orelse)
            case ast.With([ast.withitem(value, target)], body):
                file = pictures.entered(opened := self._value(frame, value))
                if target is not None:
                    self._assign(frame, target, opened)
                jump, file.is_closed = self._block(frame, body), True
                return jump
            case ast.Import([ast.alias(name, alias)]) if alias or "." not in name:
                self._assign(frame, ast.Name(alias or name), self._module(name))
            case ast.ImportFrom(str(module), names, 0):
                for each in names:
                    found = self.objects.attribute(self._module(module), each.name)
                    self._assign(frame, ast.Name(each.asname or each.name), found)
            case ast.Assert(test) if self._holds(frame, test):
                pass
            case ast.Assert() | ast.Raise():
                raise UnprovenError("it raises an error")
            case ast.Break() | ast.Continue():
                return _Jump.BREAK if isinstance(node, ast.Break) else _Jump.CONTINUE
            case ast.Pass() | ast.AnnAssign(ast.Name()):
                pass
            case ast.AugAssign() | ast.Delete():
                raise UnprovenError("it changes an object", None)
            case _:
                raise UnprovenError("this kind of statement is not known")
        return None

    def _module(self, name: str) -> Any:
        if (module := self._trace.entry(sys.modules, name)) is MISSING:
            raise UnprovenError(f"{name} is not imported yet", None)
        return module

    def _enter(self, frame: Frame, node: ast.stmt | ast.expr) -> None:
        self._go_to(frame, node.lineno)
        self._nodes += 1
        if self._nodes > _MOST_NODES:
            raise UnprovenError("it runs for too long")

    def _go_to(self, frame: Frame, line: int) -> None:
        frame.line = line
        if not is_installed(frame.code):
            self._trace.line = frame.source_line()

    def _holds(self, frame: Frame, test: ast.expr) -> bool:
        return self.objects.truth(self._value(frame, test))

    def _assign(self, frame: Frame, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                name = frame.mangled(name)
                if not (frame.is_comprehension or frame.is_local(name)):
                    raise UnprovenError("it changes a global", None)
                frame.variables[name] = value
            case ast.Tuple(targets) | ast.List(targets):
                parts = list(self.objects.iterate(value))
                for at, each in enumerate(targets):
                    end = len(parts) - len(targets) + at + 1
                    if isinstance(each, ast.Starred) and end >= at:
                        parts[at:end] = [parts[at:end]]
                for each, part in zip(targets, parts, strict=True):
                    self._assign(frame, each.value if isinstance(each, ast.Starred) else each, part)
            case ast.Subscript(owner, key) if type(local := self._value(frame, owner)) in _MUTABLE:
                key = self._trace.constant(self._value(frame, key))
                local[key] = list(self.objects.iterate(value)) if type(key) is slice else value
            case _:
                raise UnprovenError(
                    "it assigns to an attribute, or into an array or a shared object", None
                )

    def _augmented(self, op: ast.operator, left: Any, right: Any) -> Any:
        if type(left) is list and isinstance(op, ast.Add):
            left.extend(self.objects.iterate(right))
            return left
        if type(left) in (Shared, list, dict):
            raise UnprovenError("it changes an object in place", None)
        if isinstance(left, PER_SAMPLE):
            left = as_array(self._trace, left)
            if type(left.example) in ARRAY_TYPES:
                return arithmetic.calculate_in_place(self._trace, _OPERATORS[type(op)], left, right)
        return self._calculated(op, left, right)

    # Expressions

    def _value(self, frame: Frame, node: ast.expr) -> Any:
        if node in frame.known:
            return frame.known[node]
        return self._attempt(frame, node, self._batched_value)

    def batched(self, frame: Frame, node: ast.expr) -> Any:
        """One operation, on the operands in `frame.known`. It is never run for each sample."""
        self._go_to(frame, node.lineno)
        return self._batched_value(frame, node)

    def _batched_value(self, frame: Frame, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return frame.look_up(self._trace, name)
            case ast.Attribute(owner, name):
                return self.objects.attribute(self._value(frame, owner), frame.mangled(name))
            case ast.Subscript(owner, key):
                return self.objects.subscript(self._value(frame, owner), self._value(frame, key))
            case ast.Slice():
                bounds = node.lower, node.upper, node.step
                return slice(*(each and self._value(frame, each) for each in bounds))
            case ast.Tuple(parts):
                return tuple(self._values(frame, parts))
            case ast.List(parts):
                return self._values(frame, parts)
            case ast.Dict(keys, values):
                return self._dict(frame, keys, values)
            case ast.Call():
                return self._called(frame, node)
            case ast.BinOp(left, op, right):
                return self._calculated(op, self._value(frame, left), self._value(frame, right))
            case ast.UnaryOp(ast.Not(), operand):
                return not self._holds(frame, operand)
            case ast.UnaryOp(op, operand):
                return self._calculated(op, self._value(frame, operand))
            case ast.BoolOp(op, [*firsts, last]):
                for each in firsts:
                    result = self._value(frame, each)
                    if self.objects.truth(result) == isinstance(op, ast.Or):
                        return result
                return self._value(frame, last)
            case ast.Compare(first, ops, others):
                right, result = self._value(frame, first), True
                for comparison, other in zip(ops, others, strict=True):
                    if not self.objects.truth(result):
                        break
                    left, right = right, self._value(frame, other)
                    result = self._compared(comparison, left, right)
                return result
            case ast.IfExp():
                return self._branch(frame, node, self._value)
            case ast.ListComp(part, loops):
                return [self._value(inner, part) for inner in self._loop(frame, loops)]
            case ast.DictComp(key, value, loops):
                dicts = [self._dict(inner, [key], [value]) for inner in self._loop(frame, loops)]
                return {name: part for each in dicts for name, part in each.items()}
            case ast.JoinedStr(parts):
                # A piece is no expression by itself, so none can be a fragment.
                return "".join(self._batched_value(frame, each) for each in parts)
            case ast.FormattedValue(value, -1, None):
                return format(self._trace.constant(self._value(frame, value)))
        raise UnprovenError("this kind of expression is not known")

    def _consumed(self, frame: Frame, node: ast.expr, is_consumed: bool) -> Any:
        """Like `_value`. It also takes a generator expression, if that is consumed at once."""
        if is_consumed and isinstance(node, ast.GeneratorExp):
            return iter(
                [self._value(inner, node.elt) for inner in self._loop(frame, node.generators)]
            )
        return self._value(frame, node)

    def _values(self, frame: Frame, nodes: list[ast.expr], is_consumed: bool = False) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += self.objects.iterate(self._consumed(frame, node.value, True))
            else:
                values.append(self._consumed(frame, node, is_consumed))
        return values

    def _dict(self, frame: Frame, keys: list[Any], values: list[ast.expr]) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value in zip(keys, values, strict=True):
            if key is None:
                result |= self.objects.mapping(self._value(frame, value))
            else:
                name = self._trace.constant(self._value(frame, key))
                result[name] = self._value(frame, value)
        return result

    def _loop(self, frame: Frame, loops: list[ast.comprehension]) -> Iterator[Frame]:
        """The frame for each iteration of a comprehension."""
        if not loops:
            yield frame
            return
        parts = self.objects.iterate(self._value(frame, loops[0].iter))
        inner = replace(frame, variables=dict(frame.variables), is_comprehension=True)
        for part in parts:
            self._assign(inner, loops[0].target, part)
            if all(self._holds(inner, test) for test in loops[0].ifs):
                yield from self._loop(inner, loops[1:])

    def _called(self, frame: Frame, node: ast.Call) -> Any:
        # A method is no value that a fragment could return.
        is_method = isinstance(node.func, ast.Attribute)
        callee = (self._batched_value if is_method else self._value)(frame, node.func)
        if callee is super and not node.args:
            receiver = frame.variables[frame.code.co_varnames[0]]
            return Super(frame.look_up(self._trace, "__class__"), receiver)
        consumes = any(callee is each for each in (tuple, list, dict))
        arguments = self._values(frame, node.args, consumes)
        options: dict[str, Any] = {}
        for each in node.keywords:
            value = self._value(frame, each.value)
            more = {each.arg: value} if each.arg else self.objects.mapping(value)
            options = dict(**options, **more)  # It raises for a repeated keyword, as the call does.
        self._go_to(frame, node.func.end_lineno or node.lineno)
        return self.call(callee, *arguments, **options)

    def _calculated(self, op: ast.AST, *operands: Any) -> Any:
        trace = self._trace
        if (function := _OPERATORS.get(type(op))) is None:
            raise UnprovenError("an operator is not known")
        if _joins_or_repeats(op, operands):
            # The result holds the very same items, which the code may go on to edit.
            return function(*map(self._with_items, operands))
        if any(map(is_per_sample, operands)):
            trace.ask(Guard.SAME_OBJECT, torch.get_default_dtype)
            return arithmetic.calculate(trace, function, *operands)
        return self._same_for_all(function, operands)

    def _with_items(self, value: Any) -> Any:
        return type(value.value)(self._trace.items(value)) if type(value) is Shared else value

    def _same_for_all(self, function: arithmetic.Operator, operands: tuple[Any, ...]) -> Any:
        given = [
            each if type(value_of(each)) in ARRAY_TYPES else self._trace.constant(each)
            for each in operands
        ]
        if Shared in map(type, given):
            return self._trace.ask(Guard.RECOMPUTED, function, *given)
        return function(*given)

    def _compared(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(op, ast.In | ast.NotIn):
            return self.objects.contains(right, left) == isinstance(op, ast.In)
        if isinstance(op, ast.Is | ast.IsNot):
            return self._is_same(left, right) == isinstance(op, ast.Is)
        if is_per_sample(left) or is_per_sample(right):
            return arithmetic.compare(self._trace, _OPERATORS[type(op)], left, right)
        is_by_identity = (
            each is None or self._is_equal_only_to_itself(each) for each in (left, right)
        )
        if isinstance(op, ast.Eq | ast.NotEq) and all(is_by_identity):
            return self._is_same(left, right) == isinstance(op, ast.Eq)
        return self._same_for_all(_OPERATORS[type(op)], (left, right))

    def _is_equal_only_to_itself(self, value: Any) -> bool:
        return type(value) is Shared and self._trace.ask(Guard.NONE, _has_plain_equality, value)

    def _is_same(self, left: Any, right: Any) -> bool:
        if any(each is None for each in (left, right)):
            other = right if left is None else left
            is_unsure = isinstance(other, PER_SAMPLE)
            return self.objects.type_of(other) is type(None) if is_unsure else other is None
        # Two equal numbers or strings need not be one object.
        singular = [
            type(each) in (bool, Shared) or isinstance(each, type) for each in (left, right)
        ]
        if not any(singular) or is_per_sample((left, right)):
            raise UnprovenError("it compares two values by identity")
        if Shared in (type(left), type(right)):
            return bool(self._trace.ask(Guard.SAME_OBJECT, operator.is_, left, right))
        return left is right


def _joins_or_repeats(op: ast.AST, operands: tuple[Any, ...]) -> bool:
    """Whether it is `+` of two lists or tuples, or `*` of one and an integer."""
    if Shared in map(type, operands) and is_per_sample(operands):
        return False  # A fragment takes the dataset's list whole, and not as a step for each item.
    types = {type(value_of(each)) for each in operands}
    if isinstance(op, ast.Add):
        return types in ({list}, {tuple})
    has_count = any(isinstance(each, int | np.integer) for each in operands)
    return isinstance(op, ast.Mult) and has_count and not types.isdisjoint((list, tuple))


def _has_plain_equality(value: Any) -> bool:
    cls: Any = type(value)
    return cls.__eq__ is object.__eq__ and cls.__ne__ is object.__ne__
