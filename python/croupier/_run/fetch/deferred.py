"""Reading samples whose last operations are left for the whole batch. See `front/tail.py`."""

import ast
import math
import operator
from collections import deque
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import torch

from croupier._core import ColumnBuilder
from croupier._graph.examples import ARRAY_TYPES, dtype_of, form_of, shape_of
from croupier._graph.front import tail_syntax as syntax
from croupier._graph.front.tail import Keep, Seen, Slot, Tail, plan_tail
from croupier._graph.nodes import SourceLine
from croupier._graph.probes import replay
from croupier._images.datasets import with_fused_callees
from croupier._inspect.rewriting import HOOK, bound, compiled, is_rewritable
from croupier._inspect.source_code import Definition, definition_of, is_installed
from croupier._torch.collate_rules import first_with_custom_rule
from croupier._torch.memory import on_heap
from croupier._torch.private import Need, lack_of
from croupier._torch.tensors import default_device_type, intercepts_operations
from croupier.collate._columnar import Form, Packed

Reader = Callable[[Any, Any], Any]

# Each column adds as much to a batch's time as this many operations on one sample take.
_OPERATIONS_FOR_A_COLUMN = 7
# Making a tensor of a list takes as long as one more operation for each so many items.
_ITEMS_FOR_AN_OPERATION = 16
# In one pass: how often the types are seen anew after a batch in which most samples did not fit.
_MOST_OBSERVATIONS = 3
_MOST_FOR_A_METHOD = 16
_DEFERRED = object()
_TAILS: WeakKeyDictionary[FunctionType, dict[Hashable, Tail | None]] = WeakKeyDictionary()
# From then on, a number that the method reads from a setting is not taken for a constant.
_WITH_MISFITS: WeakSet[FunctionType] = WeakSet()


class DeferringReader:
    """For one pass over one class. `read` is its method, and `hidden` is set if that is fused."""

    def __init__(self, method: Any, read: Reader, hidden: dict[str, Any], is_ragged: bool) -> None:
        self._method, self._read, self._hidden, self._is_ragged = method, read, hidden, is_ragged
        self._seen: dict[int, Seen] = {}
        self._observations = 0
        self._batch: _TailBatch | None = None
        self._definition = _definition_with_tail(method)

    def reader(self, count: int) -> Reader:
        """For the next batch, whose samples then go to `finished`."""
        if self._definition is None:
            return self._read
        if self._batch is None and self._seen:
            self._plan(self._definition)
        if self._batch is None:
            return self._observe if self._definition else self._read
        return self._batch.begin() if self._batch.is_worthwhile(count) else self._read

    def finished(self, samples: list[Any], batched_lines: list[SourceLine]) -> Any:
        if self._batch is None or not self._batch.has_begun:
            return samples
        batched_lines += self._batch.lines
        finished, count = self._batch.finish(samples)
        if 2 * count < len(samples):
            self._batch = None
            _WITH_MISFITS.add(self._method)
            if self._observations == _MOST_OBSERVATIONS:
                self._definition = None
        return finished

    def _observe(self, dataset: Any, key: Any) -> Any:
        if self._seen or self._definition is None:
            return self._read(dataset, key)
        seen: dict[int, Seen] = {}
        nodes, model = (
            syntax.expressions_in(syntax.tail_of(self._definition)),
            self._method.__code__,
        )

        parents = {each: node for node in nodes for each in syntax.inputs_of(node)}

        def note(number: int, value: Any) -> Any:
            seen[number] = Seen.of(
                value,
                nodes[number],
                parents.get(nodes[number]),
                model,
                numbers_vary=self._method in _WITH_MISFITS,
            )
            return value

        code = _code(model, self._definition, None, HOOK in self._hidden)
        sample = bound(code, self._method, {**self._hidden, syntax.NOTE: note})(dataset, key)
        self._seen = seen
        return sample

    def _plan(self, definition: Definition) -> None:
        method, seen = self._method, [each for _, each in sorted(self._seen.items())]
        self._seen, self._observations = {}, self._observations + 1
        nodes = syntax.expressions_in(syntax.tail_of(definition))
        keys = (each.key for each in seen)
        key, tails = (definition, self._is_ragged, *keys), _TAILS.setdefault(method, {})
        if key not in tails or ((old := tails[key]) and replay(old.probes, None) is None):
            if len(tails) >= _MOST_FOR_A_METHOD:
                tails.clear()
            tails[key] = plan_tail(method, definition, seen, is_ragged=self._is_ragged)
        if (tail := tails.get(key)) is None:
            self._definition = None
        else:
            slots = tuple(each.node for each in tail.slots)
            code = _code(method.__code__, definition, slots, HOOK in self._hidden)
            # A constant may be another object in this pass than when the tail was planned.
            constants = dict(zip(nodes, (each.constant for each in seen), strict=True))
            self._batch = _TailBatch(tail, constants, partial(bound, code, method), self._hidden)


def _definition_with_tail(method: Any) -> Definition | None:
    if type(method) is not FunctionType or is_installed(method.__code__):
        return None
    if lack_of(Need.TENSORS, Need.COLLATE) or (definition := definition_of(method)) is None:
        return None
    return definition if _has_tail(method.__code__, definition) else None


@lru_cache(maxsize=256)
def _has_tail(code: CodeType, definition: Definition) -> bool:
    nodes = syntax.deferrable(syntax.tail_of(definition), code, set())
    # Picking rows alone gives only views.
    computes = any(isinstance(each, ast.Call | ast.BinOp | ast.UnaryOp) for each in nodes)
    return computes and is_rewritable(code, definition)


@lru_cache(maxsize=256)
def _code(
    model: CodeType, definition: Definition, slots: tuple[ast.expr, ...] | None, is_fused: bool
) -> CodeType:
    """The method's code, rewritten to defer to these slots or, without any, to observe."""
    tail = syntax.tail_of(definition)
    tree = (
        syntax.deferring(definition, tail, slots) if slots else syntax.observing(definition, tail)
    )
    return compiled(with_fused_callees(tree) if is_fused else tree, definition, model)


class _TailBatch:
    """The slots, with the values of the batch that is being read."""

    def __init__(
        self,
        tail: Tail,
        constants: dict[ast.expr, Any],
        bind: Callable[[dict[str, Any]], Reader],
        hidden: dict[str, Any],
    ) -> None:
        self._tail, self.has_begun = tail, False
        self._stores = [_store_for(each, constants[each.node]) for each in tail.slots]
        offers = {f"{syntax.SLOT}{at}": each.refuses for at, each in enumerate(self._stores)}
        others = {syntax.DEFERRED: _DEFERRED, syntax.IN_HAND: partial(_in_hand, self._stores)}
        dtype = self._dtype = torch.get_default_dtype()
        others[syntax.IS_AS_PLANNED] = lambda: torch.get_default_dtype() is dtype
        self._read = bind(hidden | offers | others)
        # Those that `explain()` has yet to hear of.
        self.lines = tail.lines
        items = sum(len(each.example) for each in tail.slots if type(each.example) is list)
        saved = len(tail.lines) + items / _ITEMS_FOR_AN_OPERATION
        self._fewest_samples = _OPERATIONS_FOR_A_COLUMN * (len(tail.program.inputs) + 1) / saved

    def is_worthwhile(self, count: int) -> bool:
        tail, self.has_begun = self._tail, False
        return (
            count >= self._fewest_samples
            and default_device_type() == "cpu"
            and not intercepts_operations()
            and first_with_custom_rule(tail.sample_types) is None
            and replay(tail.probes, None) is not None
        )

    def begin(self) -> Reader:
        for store in self._stores:
            store.clear()  # A batch that failed has left its values.
        self.has_begun = True
        return self._read

    def finish(self, samples: list[Any]) -> tuple[Any, int]:
        """The samples, and how many of them were deferred."""
        self.has_begun, self.lines = False, []
        is_deferred = [each is _DEFERRED for each in samples]
        if not (count := sum(is_deferred)):
            return samples, 0
        columns = [each for store in self._stores for each in store.columns()]
        # The dataset's code may have changed it since.
        if (present := torch.get_default_dtype()) is self._dtype:
            made = self._tail.program((), columns)
        else:
            torch.set_default_dtype(self._dtype)
            try:
                made = self._tail.program((), columns)
            finally:
                torch.set_default_dtype(present)
        if count < len(samples):
            rest = iter(made)
            made = [next(rest) if each is _DEFERRED else each for each in samples]
        return made, count


class _Store:
    """A slot's values. `refuses` takes the next, and says if it does not fit."""

    def __init__(self, *, is_column: bool) -> None:
        self._objects: deque[Any] = deque(maxlen=None if is_column else 1)
        self._is_column = is_column
        self.refuses: Callable[[Any], object] = self._objects.append
        self.pop: Callable[[], Any] = self._objects.pop
        self.clear: Callable[[], None] = self._objects.clear

    def columns(self) -> list[Any]:
        objects = list(self._objects)
        self.clear()
        return [objects] if self._is_column else []


class _Numbers(_Store):
    def __init__(self, example: Any, is_ragged: bool) -> None:
        self._example, self._is_ragged = example, is_ragged
        self._builder = ColumnBuilder(example, is_ragged)
        self.refuses, self.pop, self.clear = self._builder.refuses, self._last, self._builder.clear
        self._dtype = self._stored_as = dtype_of(example)
        if type(example) not in ARRAY_TYPES:
            self._stored_as = torch.float64 if self._dtype.is_floating_point else torch.int64
        self._row_shape = shape_of(example)[is_ragged:]
        self._row_bytes = math.prod(self._row_shape) * self._stored_as.itemsize

    def columns(self, first: int = 0) -> list[Any]:
        lengths = self._builder.sizes(first) // self._row_bytes
        rows = int(lengths.sum()) if self._is_ragged else len(lengths)
        self._builder.move_into(values := on_heap((rows, *self._row_shape), self._stored_as), first)
        values = values if self._dtype is self._stored_as else values.to(self._dtype)
        return [values, lengths] if self._is_ragged else [values]

    def _last(self) -> Any:
        values, *lengths = self.columns(len(self._builder.sizes(0)) - 1)
        example = self._example
        form = Form.NUMPY_WITHOUT_AXES if isinstance(example, np.ndarray) else form_of(example)
        return Packed(values, lengths[0] if lengths else None, form)[0]


def _store_for(slot: Slot, constant: Any) -> _Store:
    if slot.keep is Keep.NUMBERS:
        return _Numbers(slot.example, slot.is_ragged)
    store = _Store(is_column=slot.keep is Keep.OBJECT)
    if slot.keep is Keep.CONSTANT:
        store.refuses, store.pop = partial(operator.is_not, *constant), lambda: constant[0]
    return store


def _in_hand(stores: list[_Store], count: int, misfit: Any) -> list[Any]:
    """Takes back the values that a sample has given to the first slots."""
    return [*(each.pop() for each in stores[:count]), misfit]
