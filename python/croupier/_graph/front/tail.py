"""Batching what follows unknown code.

Such code may have any effect, so it can neither be tried out nor run again. The types of its values
are therefore seen in one real sample, and every later value is checked and copied as it is made.
Only operations that cannot fail are deferred, so each error still comes in its sample's turn.
"""

import ast
from collections.abc import Sequence
from enum import Enum, auto
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._core import ColumnBuilder
from croupier._graph.examples import ARRAY_TYPES, dtype_of, example_like, shape_of
from croupier._graph.front import tail_syntax as syntax
from croupier._graph.front.frames import Frame
from croupier._graph.front.interpreter import Interpreter
from croupier._graph.front.objects import class_attribute
from croupier._graph.front.outputs import Outputs
from croupier._graph.lower.builder import BatchLayout, Context
from croupier._graph.lower.tape import Profile, Program, lowered
from croupier._graph.nodes import Node, Register, SourceLine
from croupier._graph.ops import arithmetic, casts, items, rounded, shapes
from croupier._graph.probes import MISSING, Answer, Probe, is_constant, signature
from croupier._graph.symbols import Array, Item, Memory, UnprovenError
from croupier._graph.trace import Input, Trace
from croupier._inspect.arrays import stacks_channels_last
from croupier._inspect.samples import leaves_of
from croupier._inspect.source_code import Definition

# On tensors, these raise and warn for no value.
_INFALLIBLE = frozenset(
    {arithmetic.in_torch, rounded.on_elements, torch.Tensor.reshape, *casts.PLAIN_CASTS}
    | {shapes.copy_view, shapes.copy_elements, shapes.side_by_side}
)
_INERT_TYPES = (int, float, str, list, tuple, dict, ModuleType, np.int64, *ARRAY_TYPES)


class Seen(NamedTuple):
    """What an expression gave for one sample. It holds none of the user's data."""

    # At most one is set: the value, if it is likely the same for all, or else numbers like it.
    constant: tuple[Any] | None = None
    example: Any = None
    # Whether taking an attribute or a subscript of it, as the code does, runs none of the user's.
    is_inert: bool = False

    @staticmethod
    def of(
        value: Any, node: ast.expr, parent: ast.expr | None, code: CodeType, *, numbers_vary: bool
    ) -> "Seen":
        is_inert = type(value) in _INERT_TYPES or (
            isinstance(parent, ast.Attribute) and _is_stored(value, parent.attr)
        )
        may_vary = numbers_vary and type(value) in (int, float)
        if is_constant(value) and _is_setting(node, code) and not may_vary:
            return Seen((value,), None, is_inert)
        return Seen(None, _example_for(value), is_inert)

    @property
    def key(self) -> object:
        """A key that is equal for two values that lead to the same graph."""
        if (example := self.example) is None:
            return signature(self.constant), self.is_inert
        return type(example), dtype_of(example), shape_of(example)


def _is_setting(node: ast.expr, code: CodeType) -> bool:
    """Whether it is a global, or an attribute of one or of `self`."""
    variables = code.co_varnames[1:] if isinstance(node, ast.Attribute) else code.co_varnames
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name) and node.id not in variables


def _is_stored(owner: Any, name: str) -> bool:
    """Whether the attribute lies on the object or its class, with no descriptor in between."""
    in_class = class_attribute(owner, name)
    return items.is_stored(owner, name) or not (in_class is MISSING or hasattr(in_class, "__get__"))


def _example_for(value: Any) -> Any:
    if type(value) is list and len(kinds := set(map(type, value))) == 1 and kinds <= {int, float}:
        return [kinds.pop()(1)] * len(value)
    try:
        if type(value) in ARRAY_TYPES:
            fits = value.nbytes > 0 and items.is_small(value) and items.is_contiguous(value)
        else:
            fits = type(value) in (int, float) or isinstance(value, np.integer | np.floating)
        if fits and getattr(value, "is_cpu", True):
            ColumnBuilder(example := example_like(value), False)
            return example
    except Exception:  # No batch can hold it.
        pass
    return None


class Keep(Enum):
    """What a slot does with each sample's value."""

    # It copies the numbers, which a deferred operation reads.
    NUMBERS = auto()
    # It checks that the value is still this constant.
    CONSTANT = auto()
    # It keeps the object, which is a field of the sample.
    OBJECT = auto()
    # The value goes to a variable.
    NOTHING = auto()


class Slot(NamedTuple):
    node: ast.expr
    keep: Keep
    example: Any = None
    is_ragged: bool = False


class Tail(NamedTuple):
    """A planned tail. Its program takes the slots' columns, and gives the samples by field."""

    slots: tuple[Slot, ...]
    program: Program
    probes: list[Probe]
    sample_types: frozenset[type]
    # The source line of each deferred operation.
    lines: list[SourceLine]


class _RefusedError(Exception):
    """The operation has to run in its turn."""


def plan_tail(
    function: FunctionType, definition: Definition, seen: Sequence[Seen], *, is_ragged: bool
) -> Tail | None:
    """Defers all that it can, or returns None. `seen` is in the order of `expressions_in`."""
    statements, refused = syntax.tail_of(definition), set[ast.expr]()
    by_node = dict(zip(syntax.expressions_in(statements), seen, strict=True))
    while deferred := syntax.deferrable(statements, function.__code__, refused):
        try:
            return _Tracer(Frame(function, definition), by_node, deferred, is_ragged).tail()
        except _RefusedError as refusal:
            refused.add(refusal.args[0])
        except UnprovenError:  # No batch can hold what it returns.
            break
    return None


class _Tracer:
    def __init__(
        self, frame: Frame, seen: dict[ast.expr, Seen], deferred: set[ast.expr], is_ragged: bool
    ) -> None:
        self._frame, self._seen, self._deferred, self._is_ragged = frame, seen, deferred, is_ragged
        self._trace = Trace(None, Context(BatchLayout.COLUMNAR))
        self._interpreter = Interpreter(self._trace)
        self._slots: list[Slot] = []
        # The variables that hold deferred results, and the operation that gave each result.
        self._variables: dict[str | None, Any] = {}
        self._origins: dict[Array, ast.expr] = {}
        self._lines: list[SourceLine] = []
        # For each operand that code could edit, how many slots there were once it was copied.
        self._copied_at: dict[Memory | None, int] = {}
        self._small_ints: set[Register] = set()

    def tail(self) -> Tail | None:
        trace = self._trace
        for statement in syntax.tail_of(self._frame.definition):
            name, value = syntax.target_of(statement), syntax.value_in(statement)
            if name is None or value in self._deferred:
                self._variables[name] = self._field(value)
            else:
                self._variables.pop(name, None)
                self._slots.append(Slot(value, Keep.NOTHING))
        if not self._origins:
            return None
        # torch reads a view only as it collates, when later samples may have changed it.
        for field in leaves_of(self._variables[None]):
            if type(field) is Array and (
                not field.memory.is_fresh or stacks_channels_last(field.example)
            ):
                raise _RefusedError(self._origins[field])
        output, _ = Outputs(trace).of(self._variables[None])
        steps, inputs = lowered(trace.nodes, output), list(trace.inputs.values())
        program = Program(None, steps, trace.registers, inputs, output, Profile(trace.nodes))
        types = frozenset(trace.sample_types)
        return Tail(tuple(self._slots), program, trace.probes, types, self._lines)

    def _field(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name) and node.id in self._variables:
            return self._variables[node.id]
        if node not in self._deferred:
            self._slots.append(Slot(node, Keep.OBJECT))
            return Item.of([0], self._new_input())  # It is collated by its real type.
        if not (fields := list(map(self._field, syntax.fields_of(node)))):
            return self._result(node)
        if isinstance(node, ast.Dict):
            return dict(zip(map(ast.literal_eval, node.keys), fields, strict=True))  # type: ignore[arg-type]
        return tuple(fields) if isinstance(node, ast.Tuple) else fields

    def _result(self, node: ast.expr) -> Array:
        trace = self._trace
        operands = {each: self._operand(each, node) for each in syntax.inputs_of(node)}
        # torch reads an operand only now, so no code may have run since its copy was taken.
        for operand in operands.values():
            first = self._copied_at.get(getattr(operand, "memory", None), len(self._slots))
            if not all(self._runs_no_code(each.node) for each in self._slots[first:]):
                raise _RefusedError(node)
        self._frame.known, start = operands, len(trace.nodes)
        try:
            result = self._interpreter.batched(self._frame, node)
            is_tensor = type(result) is Array and torch.is_tensor(result.example)
            is_loaded = is_tensor and result.register  # Loading it may add nodes.
            is_infallible = is_loaded and all(map(self._is_infallible, trace.nodes[start:]))
        except Exception:
            is_infallible = False
        if not is_infallible or trace.operands or trace.unread:
            raise _RefusedError(node)
        self._origins[result] = node
        self._lines.append(self._frame.source_line())
        return result  # type: ignore[no-any-return]

    def _runs_no_code(self, node: ast.expr) -> bool:
        inputs = syntax.inputs_of(node)
        is_read = bool(inputs) and not isinstance(node, ast.Call)
        return isinstance(node, ast.Name | ast.Constant) or (
            is_read
            and all(self._seen[each].is_inert and self._runs_no_code(each) for each in inputs)
        )

    def _is_infallible(self, node: Node) -> bool:
        if node.function is casts.within:
            limit = self._trace.registers[node.inputs[-1]]
            return node.inputs[0] in self._small_ints and limit >= casts.EXACT_INTEGERS
        return node.function in _INFALLIBLE

    def _operand(self, node: ast.expr, operation: ast.expr) -> Any:
        if node in self._deferred or getattr(node, "id", "") in self._variables:
            return self._field(node)
        constant, example, _ = self._seen[node]
        if constant:
            self._slots.append(Slot(node, Keep.CONSTANT))
            return constant[0]
        if example is None:
            raise _RefusedError(operation)
        is_ragged = self._is_ragged and bool(shape_of(example))
        self._slots.append(Slot(node, Keep.NUMBERS, example, is_ragged))
        values, lengths = self._new_input(), self._new_input() if is_ragged else None
        if type(example) not in ARRAY_TYPES and dtype_of(example) == torch.int64:
            self._small_ints.add(values)
        memory = Memory(is_fresh=False)
        if type(example) in (list, *ARRAY_TYPES):
            self._copied_at[memory] = len(self._slots)
        return Array.of(example, values, memory=memory, lengths=lengths)

    def _new_input(self) -> Register:
        return self._trace.input(Input(Answer(len(self._trace.inputs))))
