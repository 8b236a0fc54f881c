"""Fetching a batch with one gather."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from croupier._core import DirectFetch, StalePlanError, has_only_type
from croupier._graph.errors import NotGatherableError
from croupier._graph.front.batches import compile_batches
from croupier._graph.lower.builder import BatchLayout, CompiledDataset
from croupier._graph.lower.pieces import in_pieces
from croupier._graph.lower.structure import is_computed
from croupier._graph.nodes import GuardFailedError
from croupier._images.drawing import GENERATOR, as_global
from croupier._index.seeding import as_seedable, rewinder
from croupier._inputs.numbers import IndexArray, as_index_array, index_type_of
from croupier._run.fetch.collator import Collator
from croupier._run.fetch.per_sample import PerSampleFetcher, blame
from croupier._run.result import Result
from croupier._torch.memory import Allocator, on_heap

# What a step raises for a batch that it cannot make. A signal handler's timeout is not among them.
DATA_ERRORS = (
    *(GuardFailedError, LookupError, TypeError, ValueError, RuntimeError, NameError),
    *(ArithmeticError, AttributeError, AssertionError, Warning),
)
# After this many wasted attempts in a row, the fetcher waits ever longer before the next.
_PATIENCE = 4
_COST_OF_COMPILING = 2


class WholeBatchFetcher:
    """Gathers each batch that it can, and leaves any other, with its errors, to `per_sample`.

    If the datasets are edited in mid-pass, it compiles them again. Without `compiled`, it first
    compiles them after `wait` batches. For `gives_arrays`, see `IndexSource`.
    """

    def __init__(
        self,
        compiled: CompiledDataset | None,
        layout: BatchLayout,
        per_sample: PerSampleFetcher,
        *,
        gives_arrays: bool = False,
        wait: int = 0,
    ) -> None:
        self._per_sample, self._layout, self._gives_arrays = per_sample, layout, gives_arrays
        self._as_indices = as_index_array if per_sample.is_batched else _as_one_subscript
        self._wait: float = wait
        self._failures = 0
        self._compiled: CompiledDataset | None = None
        if compiled is not None:
            self._adopt(compiled)

    def _adopt(self, compiled: CompiledDataset) -> None:
        self._compiled, self._gather = compiled, compiled.gather.columns
        self._assemble = compiled.assembler()
        is_columnar = compiled.context.layout is BatchLayout.COLUMNAR
        self._finish: Callable[..., Result] | None = None
        if compiled.collate is not None:
            self._collate = replace(self._per_sample.collate, collate_fn=compiled.collate)
            self._finish = WholeBatchFetcher._collated_by_user
        elif is_columnar:
            self._finish = WholeBatchFetcher._padded
        self._allocate = allocate = self._per_sample.collate.allocate
        self._held = list(filter(as_seedable, compiled.operands)) if compiled.draws else []
        # Only a column that is delivered as it is gains from pinned or shared memory.
        if allocate is not None and (is_columnar or is_computed(compiled.structure)):
            assert self._assemble is not None
            self._assemble = partial(_with_allocator, allocate, self._assemble)
            self._allocate = None

    def fastest_fetch(self) -> Callable[[Any], Result]:
        """`fetch`, with no Python in the way where the gather's list of columns is the batch."""
        compiled = self._compiled
        if (
            compiled
            and self._gives_arrays
            and not (self._allocate or self._assemble or self._finish)
        ):
            return DirectFetch(compiled.gather, Result, self.fetch).fetch
        return self.fetch

    def fetch(self, keys: Any, may_compile: bool = True) -> Result:
        is_index_array = self._gives_arrays and type(keys) is not list
        indices = keys if is_index_array else self._as_indices(keys)
        compiled = self._compiled
        if self._wait:
            self._wait -= 1
        elif (
            compiled is not None and indices is not None and len(indices) >= compiled.fewest_samples
        ):
            rewind = rewinder(GENERATOR.get(), *self._held) if compiled.draws else None
            try:
                if not is_index_array and compiled.needs_index_type:
                    self._require_index_type(keys, compiled)
                if len(indices) > 2 * compiled.piece_rows:
                    batch = self._in_pieces(indices, compiled)
                else:
                    if (allocate := self._allocate) is None:
                        batch = self._gather(indices)
                    else:
                        batch = self._gather(indices, _outputs(compiled, len(indices), allocate))
                    if self._assemble is not None and batch is not None:
                        batch = self._assemble(batch)
            except StalePlanError:
                self._compiled = compiled = None
            except DATA_ERRORS:
                self._note_failure()
            else:
                if batch is not None:
                    if may_compile:  # Right after compiling, a success shows too little.
                        self._failures = 0
                    return (
                        self._finish(self, batch, keys, rewind) if self._finish else Result(batch)
                    )
            if rewind is not None:
                rewind()
        if compiled is None and indices is not None and may_compile and not self._wait:
            self._compile(int if is_index_array else index_type_of(keys))
            batch = self.fetch(keys, may_compile=False)
            self._note_failure(_COST_OF_COMPILING)
            return batch
        return self._fall_back(keys)

    def _in_pieces(self, indices: IndexArray, compiled: CompiledDataset) -> Any:
        assemble = compiled.assembler()

        def piece(indices: IndexArray) -> Any:
            if (columns := self._gather(indices)) is None or assemble is None:
                raise GuardFailedError
            return _with_allocator(on_heap, assemble, columns)

        allocate = self._per_sample.collate.allocate or on_heap
        return in_pieces(piece, indices, compiled.piece_rows, allocate)

    def _note_failure(self, cost: int = 1) -> None:
        self._failures += cost
        if self._failures >= _PATIENCE:
            self._wait += 4 ** (1 + self._failures - _PATIENCE)

    def _collated_by_user(self, batch: Any, keys: Any, _: object) -> Result:
        """The user's code may have effects, so it never runs again."""
        try:
            return self._collate(batch)
        except StopIteration as error:
            blame(error, f"collate_fn, for the indices {keys!r}")
            raise

    def _padded(self, columns: Any, keys: Any, rewind: Callable[[], object] | None) -> Result:
        """An error of `PadCollate` is raised again from real samples, to name their index."""
        try:
            return self._per_sample.collate(columns)
        except DATA_ERRORS:
            if rewind is not None:
                rewind()
        return self._fall_back(keys)

    def _fall_back(self, keys: Any) -> Result:
        """The dataset's own code gives the batch, or the error that torch would."""
        is_index_array = self._gives_arrays and type(keys) is not list
        with as_global(GENERATOR.get()):
            return self._per_sample.fetch(keys.tolist() if is_index_array else keys)

    def _require_index_type(self, keys: Any, compiled: CompiledDataset) -> None:
        if type(keys) in (list, tuple) and keys and not has_only_type(list(keys), type(keys[0])):
            raise GuardFailedError
        if index_type_of(keys) is not compiled.context.index_type:
            raise StalePlanError

    def _compile(self, index_type: Any) -> None:
        try:
            dataset, collate_fn = self._per_sample.dataset, self._per_sample.collate.collate_fn
            caches = self._per_sample.cache is not None
            self._adopt(
                compile_batches(dataset, collate_fn, self._layout, index_type, caches=caches)
            )
        except NotGatherableError:
            self._wait = math.inf


def _with_allocator(allocate: Allocator, assemble: Callable[[Any], Any], columns: Any) -> Any:
    return Collator(assemble, allocate)(columns).batch


def _outputs(
    compiled: CompiledDataset, rows: int, allocate: Allocator
) -> list[torch.Tensor | None]:
    return [column.allocate(rows, allocate) for column in compiled.columns]


def _as_one_subscript(keys: Any) -> IndexArray | None:
    """`array[keys]` reads a tuple, and a list of tensors, as one index for each axis."""
    if type(keys) is tuple or (type(keys) is list and torch.Tensor in set(map(type, keys))):
        return None
    return as_index_array(keys)
