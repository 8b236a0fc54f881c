"""The record of a proof: what it asked of the dataset, and the steps that make a batch."""

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._core import StalePlanError
from croupier._graph.examples import ARRAY_TYPES
from croupier._graph.layouts import RowLayout
from croupier._graph.lower.builder import Context
from croupier._graph.nodes import Mode, Node, Register, SourceLine
from croupier._graph.probes import (
    MISSING,
    MOST_ITEMS,
    Answer,
    Guard,
    Probe,
    Summary,
    is_constant,
    signature,
)
from croupier._graph.symbols import (
    Affine,
    Array,
    Memory,
    Positions,
    Shared,
    Transform,
    UnprovenError,
    is_per_sample,
    value_of,
)

# Up to here, arithmetic on the index cannot overflow.
MOST_INDICES = 2**40
_CODE = (FunctionType, ModuleType, type, Summary)


class Input(NamedTuple):
    """A column that the gather gives to the steps."""

    # An array, a list, or None for the index itself. The last two give picks.
    source: Answer | None
    layout: RowLayout | None = None
    name: str = ""
    keeps_memory_format: bool = False
    # Set if the samples are not of the array's own type.
    gives_tensors: bool | None = None


@dataclass(eq=False)
class Findings:
    """The part of a trace that a proof keeps. It holds none of the dataset's objects."""

    context: Context
    probes: list[Probe] = field(default_factory=list)
    inputs: dict[Input, Register] = field(default_factory=dict)
    # The dataset's objects that steps use, and the arrays whose layout they rely on.
    operands: dict[Answer, Register] = field(default_factory=dict)
    watched_arrays: set[Answer] = field(default_factory=set)
    sample_types: set[type] = field(default_factory=set)
    # Below this many samples, the steps' fixed cost outweighs what they save.
    fewest_samples: int = 1
    # Set if the proof holds only for the indices from 0 up to this.
    index_limit: int | None = None
    needs_index_type: bool = False
    is_memory_mapped: bool = False
    # Whether a step decodes images, or computes with their pixels.
    is_slow_to_read: bool = False
    # Set if only real workers are sure to give the workers' batches: a clause that says why.
    need_for_workers: str | None = None

    def findings(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Findings)}


class Trace(Findings):
    """A graph that is being built, with the dataset's answers so far."""

    def __init__(self, dataset: Any, context: Context) -> None:
        super().__init__(context)
        self.dataset = Shared(dataset, Answer(0), "{dataset}")
        self.answers: list[Any] = [dataset]
        self.registers: list[Any] = [None]
        self.nodes: list[Node] = []
        # These run once for each pass.
        self.setup: list[Node] = []
        # The line of the user's that is being read.
        self.line: SourceLine | None = None
        # For each new array that a sample's code makes, its bytes.
        self.array_bytes: list[int] = []
        self.step_keys: dict[Hashable, Register] = {}
        # Reads that are put off until their values are used. Each can raise, so if nothing uses
        # it, its function adds the step that would.
        self.unread: dict[object, Callable[[], object]] = {}
        # What can be checked only once all the code has been read.
        self.final_checks: list[Callable[[], object]] = []
        self.transforms: list[Transform] = []
        # The dicts that stand for a tokenizer's results. Each has a function that adds the node for
        # the first sample's real one, or None.
        self.encodings: list[tuple[dict[str, Any], Callable[[], Register] | None]] = []
        # The outputs of the nodes that read files, or are as slow. Chains start from these.
        # For each: whether a cache would save its time.
        self.costly: dict[Register, bool] = {}
        # For the result of a fragment, the bytes that the first sample has.
        self.sizes: dict[Register, int] = {}
        # What some registers held for the first samples.
        self.rehearsed: dict[tuple[Any, ...], dict[Register, Any]] = {}
        # Whether torch may split a sum of one sample between its threads.
        self.depends_on_threads = False
        # Whether any draw was met, even in an attempt that was taken back.
        self.has_met_draw = False
        self._edited: list[Memory | Shared] = []
        self._symbols: dict[Hashable, Any] = {}
        self._literals: dict[Hashable, Register] = {}
        self._numbers: dict[Any, int] = {}
        self._viewed: dict[Register, Register] = {}

    # What is the same for every sample

    def ask(self, guard: Guard, function: Callable[..., Any], *given: Any, name: str = "") -> Any:
        """`function(*given)`, as a constant or a `Shared`. The function has no side effects."""
        arguments = tuple(each.answer if type(each) is Shared else each for each in given)
        key = function, guard, *((type(each), _identity(each)) for each in arguments)
        if key in self._symbols:
            return self._symbols[key]
        if guard is not Guard.NONE and any(getattr(each, "register", None) for each in given):
            guard = Guard.RECOMPUTED
        value = function(*map(value_of, given))
        self.probes.append(probe := Probe(function, arguments, guard, signature(value)))
        self.answers.append(value)
        register = None
        if guard is Guard.RECOMPUTED:
            for each in given:
                if type(each) is Shared and not is_constant(value):
                    each.is_fresh = False  # The answer may be a view of it.
            register = self.step(_recompute, function, probe.expected, *given)
        answer = Shared(value, Answer(len(self.probes)), name or "a value", register)
        self._symbols[key] = value if is_constant(value) else answer
        return self._symbols[key]

    def from_outside(self, found: Any) -> Any:
        """Notes a value that is read from a global, a closure or a class, and returns it."""
        value = value_of(found)
        if not (isinstance(value, _CODE) or (is_constant(value) and callable(value))):
            self.need_for_workers = "__getitem__ reads data that the dataset does not hold"
        return found

    def skip_code(self) -> None:
        """Notes code that no planned batch runs. It could do anything in a batch that does."""
        self.need_for_workers = "__getitem__ has a handler or a branch for unusual samples"

    def shape(self, array: Shared) -> Any:
        return self.ask(Guard.EQUAL, getattr, array, "shape")

    def items(self, sequence: Shared) -> list[Any]:
        """The symbols of the items of a list or a tuple."""
        if (length := self.ask(Guard.EQUAL, len, sequence)) > MOST_ITEMS:
            raise UnprovenError(f"it goes through all {length} items of {sequence.name}")
        return [self.item(sequence, position) for position in range(length)]

    def item(self, container: Shared, key: Any) -> Any:
        name = f"{container.name}[{key!r}]"
        return self.ask(Guard.SAME_OBJECT, operator.getitem, container, key, name=name)

    def entry(self, namespace: Any, key: Any, name: str | None = None) -> Any:
        """The dict's value for the key, or `MISSING`."""
        return self.ask(Guard.SAME_OBJECT, dict.get, namespace, key, MISSING, name=name or key)

    def constant(self, value: Any, *, is_key: bool = False) -> Any:
        """The value, as plain constants in tuples, lists and slices.

        With `is_key` it is a subscript or a shape, for which an array's dtype does not matter.
        """
        if type(value) is Shared and type(value.value) in (list, tuple):
            value = type(value.value)(self.items(value))
        elif is_key and type(value) is Shared and type(value.value) in ARRAY_TYPES:
            numbers = self.ask(Guard.RECOMPUTED, _positions_in, value)
            value = list(numbers) if type(numbers) is tuple else numbers
        if type(value) is slice:
            return slice(*self.constant((value.start, value.stop, value.step), is_key=is_key))
        if type(value) in (list, tuple):
            return type(value)(self.constant(part, is_key=is_key) for part in value)
        if not is_constant(value):
            where = "differs between samples" if is_per_sample(value) else "is an object"
            raise UnprovenError(f"a value {where} where only a constant is known")
        return value

    # What each batch does

    def step(
        self,
        function: Callable[..., Any],
        *given: Any,
        is_view: bool = False,
        is_setup: bool = False,
        mode: Mode = Mode.BATCH,
        batched: Callable[..., Any] | None = None,
        rows: Sequence[Register] = (),
    ) -> Register:
        """`function(*given)` for each batch. With `is_view`, the result may lie in the first."""
        inputs = tuple(map(self.register_for, given))
        self.has_met_draw |= mode.draws
        # Two draws are never the same one.
        if (key := (function, inputs, mode.draws and len(self.nodes))) not in self.step_keys:
            output = self.step_keys[key] = self.new_register()
            node = Node(function, inputs, output, mode, self.line, batched, tuple(rows))
            (self.setup if is_setup else self.nodes).append(node)
            if is_view:
                self._viewed[output] = self.owner_of(inputs[0])
        return self.step_keys[key]

    def map(self, function: Callable[..., Any], objects: Register, *given: Any) -> Register:
        """A step from a list to a list, in which each result depends on its own sample alone."""
        return self.step(function, objects, *given, rows=[objects])

    def note_edit(self, edited: Memory | Shared) -> None:
        edited.edits += 1
        self._edited.append(edited)

    def note_costly(self, register: Register, *, is_worth_keeping: bool = True) -> None:
        self.costly[register] = is_worth_keeping
        self.note_slow("each sample's own work")

    def note_slow(self, work: str) -> None:
        self.need_for_workers = f"{work} takes a while"

    def is_encoding(self, value: Any) -> bool:
        return any(value is each for each, _ in self.encodings)

    def draw_count(self) -> int:
        return sum(node.mode.draws for node in self.nodes)

    def after_draws(self, mode: Mode | None = None) -> set[Register]:
        """The registers that depend on a draw of this family, or of any."""
        modes = [mode] if mode else [each for each in Mode if each.draws]
        return self.after(node.output for node in self.nodes if node.mode in modes)

    def after(self, registers: Iterable[Register]) -> set[Register]:
        """These registers, and all that depend on them."""
        found = set(registers)
        for node in self.nodes:
            if not found.isdisjoint(node.inputs):
                found.add(node.output)
        return found

    def checkpoint(self) -> Callable[[], None]:
        """Returns the function that takes back every node that is added from now on."""
        growing: list[Any] = [self.nodes, self.setup, self.array_bytes, self.step_keys]
        growing += [self.inputs, self.operands, self._symbols]
        growing += [self.final_checks, self.transforms, self.costly]
        lengths, unread = list(map(len, growing)), self.unread.copy()
        edits, need = len(self._edited), self.need_for_workers

        def go_back() -> None:
            self.unread, self.need_for_workers = unread.copy(), need
            while len(self._edited) > edits:
                self._edited.pop().edits -= 1
            for container, length in zip(growing, lengths, strict=True):
                while len(container) > length:
                    container.popitem() if type(container) is dict else container.pop()

        return go_back

    def check_unread(self) -> None:
        while self.unread:
            self.unread.pop(next(iter(self.unread)))()

    def batch_size(self) -> Register:
        return self.step(len, next(iter(self.inputs.values()), None) or self.input(Input(None)))

    def number_of(self, symbol: Any) -> int:
        """A number that identifies the symbol."""
        return self._numbers.setdefault(symbol, len(self._numbers))

    def owner_of(self, register: Register) -> Register:
        return self._viewed.get(register, register)

    def input(self, column: Input) -> Register:
        if column not in self.inputs:
            self.inputs[column] = self.new_register()
        return self.inputs[column]

    def program_key(self) -> Hashable:
        """A key that is equal for two proofs whose steps do the same with the same operands."""
        steps, literals = tuple(self.step_keys.items()), tuple(self._literals.items())
        return steps, literals, tuple(self.inputs.values()), tuple(self.operands.values())

    def new_register(self, value: Any = None) -> Register:
        self.registers.append(value)
        return Register(len(self.registers) - 1)

    def register_for(self, value: Any) -> Register:
        if type(value) is Register:
            return value
        if type(value) is not Shared:
            if (key := _identity(value)) not in self._literals:
                self._literals[key] = self.new_register(value)
            return self._literals[key]
        if value.register is None and value.answer not in self.operands:
            self.operands[value.answer] = self.new_register()
            if type(value.value) in ARRAY_TYPES:
                self.watched_arrays.add(value.answer)
        return value.register or self.operands[value.answer]

    # The index

    def limit_index(self, limit: int = MOST_INDICES) -> None:
        self.index_limit = min(limit, self.index_limit or MOST_INDICES)

    def indices(self) -> Register:
        """The batch's indices, as an int64 array."""
        self.limit_index()
        return self.step(_rows_of_picks, self.input(Input(None)))

    @cached_property
    def index(self) -> Array:
        def load() -> Register:
            return self.step(torch.from_numpy, self.indices())

        return Array(self._index_example, load, Memory(is_fresh=False), affine=Affine(None))

    def _index_example(self) -> Any:
        self.needs_index_type = True
        if (index_type := self.context.index_type) is torch.int64:
            return torch.tensor(1)
        if index_type is int or index_type is np.int64:
            return index_type(1)
        raise index_type_error(f"of type {index_type}")


def index_type_error(what: str) -> UnprovenError:
    return UnprovenError(f"an index is {what}")


def _identity(value: Any) -> Hashable:
    """A key that is equal for two interchangeable constants."""
    if type(value) is Answer:
        return int(value)
    if is_constant(value):
        return signature(value)
    if type(value) is list or isinstance(value, tuple):
        return type(value), *map(_identity, value)
    if isinstance(value, torch.Tensor):
        return value.device, value.dtype, value.shape, value.cpu().numpy().tobytes()
    return (type(value), value) if isinstance(value, Hashable) else id(value)


def _recompute(function: Callable[..., Any], expected: Hashable, *arguments: Any) -> Any:
    if signature(value := function(*arguments)) != expected:
        raise StalePlanError
    return value


def _positions_in(array: Any) -> Any:
    """A small array that is used as a subscript or a shape."""
    # A uint8 tensor is a mask, and NumPy takes a tensor of one element for an integer.
    is_odd = isinstance(array, torch.Tensor) and (array.dtype == torch.uint8 or array.shape == (1,))
    is_plain = array.ndim <= 1 and sum(array.shape) <= MOST_ITEMS and not is_odd
    if not is_plain:
        return array
    return tuple(array.tolist()) if array.ndim else array.item()


def _rows_of_picks(picks: Positions) -> Positions:
    return picks[:, 1].copy()
