"""Fetching a batch with the dataset's own code, in torch's order, and naming what fails."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Integral
from operator import getitem, length_hint
from time import perf_counter
from typing import Any

import torch.utils.data as torch_data

from croupier._cache.cache import Cache
from croupier._cache.opened import after_kept_load, load_kept, loads_its_image
from croupier._cache.results import kept_read
from croupier._core import index_array, locate_one, pick
from croupier._files.readers import is_decoder
from croupier._images.datasets import Fuser
from croupier._images.loading import is_load
from croupier._index.held_generators import GeneratorWatch
from croupier._inspect.datasets import datasets_within
from croupier._run.fetch.collator import Collator
from croupier._run.fetch.deferred import DeferringReader, Reader
from croupier._run.fetch.failed_files import name_files
from croupier._run.fetch.line_times import read_by_line
from croupier._run.result import Result
from croupier._run.timing import Timing
from croupier._torch.settings import new_settings
from croupier._torch.unpatched import unpatched
from croupier.collate import default_collate
from croupier.collate._pad import takes_columns
from croupier.dataset import ConcatDataset, Subset
from croupier.dataset._subset import keys_of

# Watching takes some tens of microseconds, and so under 1% of this.
_SECONDS_BETWEEN_WATCHES = 0.005
# It serves only advice, so its search must not hold up a pass.
_MOST_WATCHED = 200
# Timing a quicker sample by line would show mostly the timing.
_SLOW_SAMPLE_SECONDS, _TIMED_SAMPLES = 100e-6, 4


@dataclass
class PerSampleFetcher:
    dataset: Any
    collate: Collator
    is_batched: bool
    cache: Cache | None = None
    # When the last watched batch began. The first batch of a pass is left to start quickly.
    _watched_at: float = field(default_factory=perf_counter)
    _watch: GeneratorWatch | None = None

    @cached_property
    def _readers(self) -> "_Readers":
        collate_fn = self.collate.collate_fn
        pads = takes_columns(collate_fn)
        return _Readers(
            self.is_batched and (pads or collate_fn is default_collate),
            pads,
            self.cache is not None,
        )

    def fetch(self, keys: Any) -> Result:
        """Now and then it watches for a first draw, which `explain()` must not advise freezing."""
        now, timing = perf_counter(), self.collate.timing
        if now - self._watched_at < _SECONDS_BETWEEN_WATCHES or timing.drawing_batches:
            return self._fetch(keys)
        self._watched_at = now
        if self._watch is None:
            self._watch = GeneratorWatch(
                [*datasets_within(self.dataset), self.collate.collate_fn], _MOST_WATCHED
            )
        self._watch.has_moved()
        batch = self._fetch(keys)
        timing.watched_batches += 1
        timing.drawing_batches += self._watch.has_moved()
        return batch

    def _fetch(self, keys: Any) -> Result:
        timing = self.collate.timing
        if not self.is_batched:
            (samples,) = _read_each(self.dataset, [keys], [keys], timing, self._readers)
            known_keys = None
        else:
            known_keys = keys if type(keys) is list else None
            try:
                samples = _read(self.dataset, keys, known_keys, timing, self._readers)
            except TypeError as error:
                if isinstance(keys, Integral):
                    error.add_note("batch_sampler= gave a single index; pass it as sampler=")
                raise
        try:
            batch = self.collate(samples, known_keys)
        except StopIteration as error:
            blame(error, f"collate_fn, for the indices {keys!r}")
            raise
        except Exception as error:
            name_files(error)  # Pillow reads a file only when its pixels are needed.
            raise
        timing.per_sample_batches += 1
        return batch


class _Readers(Fuser):
    """The ways to read each class in one pass. Only Croupier's collates take deferred samples."""

    def __init__(
        self, may_defer: bool = False, is_ragged: bool = False, caches: bool = False
    ) -> None:
        super().__init__(reads_every_class=caches)
        self.may_defer, self._is_ragged = may_defer, is_ragged
        self._slow_batches = 0
        self._deferring: dict[Any, DeferringReader] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Readers, (self.may_defer, self._is_ragged, self.reads_every_class)

    def fused(self, callee: Any, *, serves_many: bool = False) -> Any:
        if self.reads_every_class and is_decoder(callee):
            return partial(kept_read, callee)
        fused = super().fused(callee, serves_many=serves_many)
        is_kept = self.reads_every_class and loads_its_image(callee)
        return partial(after_kept_load, fused) if is_kept else fused

    def fused_load(self, method: Any) -> Any:
        if self.reads_every_class and is_load(method):
            load_kept(method.__self__)
        return super().fused_load(method)

    def note_batch(self, longest_read: float) -> None:
        self._slow_batches += longest_read > _SLOW_SAMPLE_SECONDS

    def take_samples_to_time(self) -> int:
        """One more than are to be timed by line. By the third batch, all else is warm."""
        if self._slow_batches != 2:
            return 0
        self._slow_batches += 1
        return 1 + _TIMED_SAMPLES

    def deferring(self, dataset: Any) -> DeferringReader:
        method = getattr(type(dataset), "__getitem__", None)
        if method not in self._deferring:
            read = self.reader_for(dataset)
            hidden = {} if read is getitem else self.hidden
            self._deferring[method] = DeferringReader(method, read, hidden, self._is_ragged)
        return self._deferring[method]


def _read(
    dataset: Any, keys: Any, outer_keys: list[Any] | None, timing: Timing, readers: _Readers
) -> Any:
    """The samples at `keys`, which the loader asked for as `outer_keys`."""
    # Going through torch's containers here shows which index failed, and needs no recursion.
    while (getitems := _getitems_of(dataset)) is not None:
        methods = getattr(type(dataset), "__getitem__", None), getattr(getitems, "__func__", None)
        is_bound = type(keys) is list and getattr(getitems, "__self__", None) is dataset
        if is_bound and methods in _SUBSET_METHODS:
            dataset, keys = dataset.dataset, _keys_in_parent(dataset, keys)
        elif is_bound and methods == _STACK_METHODS:
            return _read_stack(dataset, keys, outer_keys, timing, readers)
        else:
            timing.samples += length_hint(keys)
            if (twin := readers.for_batches(dataset)) is not dataset:
                getitems = twin.__getitems__
            try:
                return getitems(keys)
            except Exception as error:
                blame(error, f"{type(dataset).__name__}.__getitems__, for the indices {keys!r}")
                raise
    return _read_each(dataset, keys, outer_keys, timing, readers)


def _getitems_of(dataset: Any) -> Any:
    """The dataset's `__getitems__`, unless it would bypass the dataset's own `__getitem__`."""
    if not (getitems := getattr(dataset, "__getitems__", None)):
        return None
    cls = type(dataset)
    if not hasattr(cls, "__getitems__"):
        # If the instance has none either, a `__getattr__` took it from a dataset inside.
        return getitems if "__getitems__" in getattr(dataset, "__dict__", ()) else None
    known_getitem = _GETITEM_BESIDE.get(getattr(getitems, "__func__", None))
    return getitems if known_getitem in (None, getattr(cls, "__getitem__", None)) else None


def _read_each(
    dataset: Any, keys: Any, outer_keys: list[Any] | None, timing: Timing, readers: _Readers
) -> Any:
    read: Reader
    deferring = None
    if getattr(type(dataset), "__getitem__", None) in _LOOKUPS:
        read = partial(_read_nested, readers)
    elif readers.may_defer:
        read = (deferring := readers.deferring(dataset)).reader(length_hint(keys))
    else:
        read = readers.reader_for(dataset)
    samples: list[Any] = []
    longest, slowest, before = -1.0, None, perf_counter()
    usual, timed = read, readers.take_samples_to_time()
    for key in keys:
        if timed:
            timed -= 1
            read = partial(read_by_line, usual, timing.lines) if timed else usual
        try:
            samples.append(dataset[key] if read is getitem else read(dataset, key))
        except Exception as error:
            place = f"{type(dataset).__name__}.__getitem__, at index {key!r}"
            if outer_keys is not None and (outer := outer_keys[len(samples)]) is not key:
                place += f", which is index {outer!r} of the loader's dataset"
            blame(error, place, dataset, key)
            raise
        if (now := perf_counter()) - before > longest:
            longest, slowest = now - before, outer_keys[len(samples) - 1] if outer_keys else key
        before = now
    if samples:
        timing.samples += len(samples)
        timing.note_read(longest, slowest)
        readers.note_batch(longest)
    return samples if deferring is None else deferring.finished(samples, timing.batched_lines)


def _read_nested(fuser: Fuser, dataset: Any, key: Any) -> Any:
    """`dataset[key]` by a loop, since repeated `+` nests deeper than Python can recurse."""
    while look_up := _LOOKUPS.get(getattr(type(dataset), "__getitem__", None)):
        if (inner := look_up(dataset, key)) is None:
            break
        dataset, key = inner
    return fuser.reader_for(dataset)(dataset, key)


def _in_concat(concat: Any, key: Any) -> tuple[Any, Any] | None:
    if (place := locate_one(concat.cumulative_sizes, key)) is None:
        return None
    return concat.datasets[place[0]], place[1]


def _in_subset(subset: Any, key: Any) -> tuple[Any, Any] | None:
    return (subset.dataset, keys_of(subset)[key]) if type(key) is int else None


def _keys_in_parent(subset: Any, keys: list[Any]) -> list[Any]:
    table = keys_of(subset)
    positions = index_array(keys) if type(table) is list else None
    try:
        # `pick` leaves the pages of a list of indices shared among forked workers.
        return [table[key] for key in keys] if positions is None else pick(table, positions)
    except Exception as error:
        blame(error, f"Subset.indices, of length {len(table)}, for the indices {keys!r}")
        raise


def _read_stack(
    stack: Any, keys: list[Any], outer_keys: list[Any] | None, timing: Timing, readers: _Readers
) -> list[Any]:
    is_dict = isinstance(stack.datasets, dict)
    columns = []
    for part in stack.datasets.values() if is_dict else stack.datasets:
        columns.append(_read(part, keys, outer_keys, timing, readers))
        if len(columns[-1]) != len(keys):
            raise ValueError(
                f"{type(part).__name__}.__getitems__ gave {len(columns[-1])} samples "
                f"for {len(keys)} indices"
            )
    rows = zip(*columns, strict=True)
    return [dict(zip(stack.datasets, row, strict=True)) for row in rows] if is_dict else list(rows)


def _known(cls: type, method: str) -> object:
    """A class with a setting that Croupier does not know is read by its own code."""
    return object() if new_settings(cls) else unpatched(cls, method)


def _methods_of(cls: type) -> tuple[object, object]:
    return _known(cls, "__getitem__"), _known(cls, "__getitems__")


_SUBSET_METHODS = [_methods_of(torch_data.Subset), _methods_of(Subset)]
_STACK_METHODS = _methods_of(torch_data.StackDataset)
_GETITEM_BESIDE = {many: one for one, many in [*_SUBSET_METHODS, _STACK_METHODS]}
_LOOKUPS: dict[object, Callable[[Any, Any], tuple[Any, Any] | None]] = {
    _known(cls, "__getitem__"): look_up
    for cls, look_up in (
        (torch_data.ConcatDataset, _in_concat),
        (ConcatDataset, _in_concat),
        (torch_data.Subset, _in_subset),
        (Subset, _in_subset),
    )
}


def blame(error: Exception, place: str, dataset: Any = None, key: Any = None) -> None:
    # Let out as it is, StopIteration would just end the epoch.
    if isinstance(error, StopIteration):
        raise RuntimeError(f"StopIteration was raised in {place}") from error
    error.add_note(f"Raised in {place}")
    name_files(error, dataset, key)
