"""Fetching a batch with one gather."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from croupier._core import DirectFetch, StalePlanError, has_only_type
from croupier._graph.errors import NotGatherableError
from croupier._graph.front.containers import compile_dataset
from croupier._graph.lower.builder import BatchLayout, CompiledDataset
from croupier._graph.lower.structure import is_computed
from croupier._graph.nodes import GuardFailedError
from croupier._images.kernel import GENERATOR
from croupier._inputs.numbers import IndexArray, as_index_array, index_type_of
from croupier._run.fetch.collator import Collator
from croupier._run.fetch.per_sample import PerSampleFetcher
from croupier._torch.memory import Allocator

# What a step raises for a batch that it cannot make. A signal handler's timeout is not among them.
_DATA_ERRORS = (
    *(GuardFailedError, LookupError, TypeError, ValueError, RuntimeError),
    *(ArithmeticError, AttributeError, Warning),
)


class WholeBatchFetcher:
    """Gathers each batch that it can, and leaves any other, with its errors, to `per_sample`.

    If the datasets are edited in mid-pass, it compiles them again. For `gives_arrays`, see
    `IndexSource`.
    """

    def __init__(
        self, compiled: CompiledDataset, per_sample: PerSampleFetcher, *, gives_arrays: bool = False
    ) -> None:
        self._per_sample = per_sample
        self._gives_arrays = gives_arrays
        self._as_indices = as_index_array if per_sample.is_batched else _as_one_subscript
        self._is_compiled = True
        self._adopt(compiled)

    def _adopt(self, compiled: CompiledDataset) -> None:
        self._compiled, self._gather = compiled, compiled.gather.columns
        self._assemble = compiled.assembler()
        self._is_padded = compiled.context.layout is BatchLayout.PADDED
        self._allocate = allocate = self._per_sample.collate.allocate
        # Only a column that is delivered as it is gains from pinned or shared memory.
        if allocate is not None and (self._is_padded or is_computed(compiled.structure)):
            assert self._assemble is not None
            self._allocate, self._assemble = None, Collator(self._assemble, allocate)

    def fastest_fetch(self) -> Callable[[Any], Any]:
        """`fetch`, with no Python in the way where the gather's list of columns is the batch."""
        if self._gives_arrays and self._allocate is None and self._assemble is None:
            return DirectFetch(self._compiled.gather, self.fetch).fetch
        return self.fetch

    def fetch(self, keys: Any, may_recompile: bool = True) -> Any:
        is_index_array = self._gives_arrays and type(keys) is not list
        indices = keys if is_index_array else self._as_indices(keys)
        generator = GENERATOR.get()
        if self._is_compiled and indices is not None:
            state = generator.get_state() if self._compiled.draws else None
            try:
                if not is_index_array and self._compiled.needs_index_type:
                    self._require_index_type(keys)
                if self._allocate is None:
                    tensors = self._gather(indices)
                else:
                    tensors = self._gather(indices, self._outputs(len(indices), self._allocate))
                if tensors is not None:
                    batch = tensors if self._assemble is None else self._assemble(tensors)
                    return self._per_sample.collate(batch) if self._is_padded else batch
                is_stale = False
            except (StalePlanError, *_DATA_ERRORS) as error:
                is_stale = isinstance(error, StalePlanError)
            if state is not None:
                generator.set_state(state)
            if is_stale and may_recompile:
                self._recompile(int if is_index_array else index_type_of(keys))
                return self.fetch(keys, may_recompile=False)
        return self._fall_back(keys.tolist() if is_index_array else keys)

    def _fall_back(self, keys: Any) -> Any:
        """The dataset's own code gives the batch, or the error that torch would."""
        with _as_global(GENERATOR.get()):
            return self._per_sample.fetch(keys)

    def _require_index_type(self, keys: Any) -> None:
        if type(keys) in (list, tuple) and keys and not has_only_type(list(keys), type(keys[0])):
            raise GuardFailedError
        if index_type_of(keys) is not self._compiled.context.index_type:
            raise StalePlanError

    def _outputs(self, rows: int, allocate: Allocator) -> list[torch.Tensor | None]:
        return [column.allocate(rows, allocate) for column in self._compiled.columns]

    def _recompile(self, index_type: Any) -> None:
        layout = self._compiled.context.layout
        try:
            self._adopt(compile_dataset(self._per_sample.dataset, layout, index_type))
        except NotGatherableError:
            self._is_compiled = False


@contextmanager
def _as_global(generator: torch.Generator) -> Iterator[None]:
    """Lets the dataset's own code draw from a worker's generator."""
    if generator is torch.default_generator:
        yield
        return
    token = GENERATOR.set(torch.default_generator)
    with torch.random.fork_rng([]):
        torch.set_rng_state(generator.get_state())
        try:
            yield
        finally:
            generator.set_state(torch.get_rng_state())
            GENERATOR.reset(token)


def _as_one_subscript(keys: Any) -> IndexArray | None:
    """`array[keys]` reads a tuple, and a list of tensors, as one index for each axis."""
    if type(keys) is tuple or (type(keys) is list and torch.Tensor in set(map(type, keys))):
        return None
    return as_index_array(keys)
