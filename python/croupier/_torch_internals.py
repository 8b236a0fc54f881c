"""Every private name of torch that Croupier uses, so that a change in torch lands in one file.

The one exception is `_cdata`, which `tensor_header.rs` reads and explains.
"""

import contextlib
import math
import multiprocessing.process
import os
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch._utils import ExceptionWrapper
from torch.autograd import forward_ad, profiler
from torch.utils._device import DeviceContext
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torch.utils.data._utils import collate, fetch
from torch.utils.data.dataloader import (
    _BaseDataLoaderIter,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)

from croupier._stock import stock

T_co = TypeVar("T_co", covariant=True)


# Collate rules

DEFAULT_COLLATE = stock(collate, "default_collate")
DEFAULT_CONVERT = stock(collate, "default_convert")


class STOCK_RULES:  # noqa: N801  (a group of constants)
    tensors = stock(collate, "collate_tensor_fn")
    arrays = stock(collate, "collate_numpy_array_fn")
    numpy_scalars = stock(collate, "collate_numpy_scalar_fn")
    ints = stock(collate, "collate_int_fn")
    floats = stock(collate, "collate_float_fn")


def collate_rule(sample_type: type) -> Callable[..., Any] | None:
    """The entry of `default_collate_fn_map` that torch would use."""
    rules = collate.default_collate_fn_map
    if sample_type in rules:
        return rules[sample_type]
    for kind, rule in rules.items():
        if issubclass(sample_type, kind):
            return rule
    return None


def apply_collate_rule(rule: Callable[..., Any], samples: Any) -> Any:
    return rule(samples, collate_fn_map=collate.default_collate_fn_map)


def has_stock_collate_rule(sample_type: type) -> bool:
    """Whether `default_collate_fn_map` still treats this array or container as torch ships it."""
    rule = collate_rule(sample_type)
    if sample_type is torch.Tensor:
        return rule is STOCK_RULES.tensors
    if issubclass(sample_type, Mapping | Sequence):
        return rule is None
    # The rule for arrays turns them into tensors, and hands those to their rule.
    is_stock = rule is STOCK_RULES.arrays or rule is STOCK_RULES.numpy_scalars
    return is_stock and has_stock_collate_rule(torch.Tensor)


# Tensors

# The public `from_dlpack` wraps this in Python code that takes as long again.
from_dlpack_capsule = torch._C._from_dlpack


def shared_empty(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A tensor that is born in shared memory. `share_memory_` would copy one there."""
    storage = torch.UntypedStorage._new_shared(math.prod(shape) * dtype.itemsize)
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage).view(shape)


def times_written(value: object) -> int:
    """Counts the in-place writes to a tensor. An inference tensor, like anything else, gives 0."""
    return value._version if isinstance(value, torch.Tensor) and not value.is_inference() else 0


def is_ordinary_tensor(tensor: torch.Tensor) -> bool:
    """Whether its bytes are its values: it is no wrapper, and has no lazy transform or names."""
    return not (
        tensor.is_conj()
        or tensor.is_neg()
        or tensor._is_zerotensor()
        or torch._is_functional_tensor(tensor)
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        or any(getattr(tensor, "names", ()))
    )


def intercepts_operations() -> bool:
    """Whether something is active that would see, or change, each sample's operations."""
    for depth in range(torch._C._len_torch_function_stack()):
        if type(torch._C._get_function_stack_at(depth)) is not DeviceContext:
            return True
    return torch._C._len_torch_dispatch_stack() > 0 or forward_ad._current_level >= 0


def is_default_device_cpu() -> bool:
    # `set_default_device` works through a mode. `get_default_device` takes twenty times as long.
    if torch._C._len_torch_function_stack() > 0:
        return torch.empty(0).is_cpu
    return torch._C._get_default_device() == "cpu"


# Workers


def set_worker_dataset(dataset: object) -> None:
    object.__setattr__(get_worker_info(), "dataset", dataset)


def sendable_failure(unsendable: object) -> ExceptionWrapper:
    """What a worker sends for a result that would not pickle. Call it while handling that error."""
    if not isinstance(unsendable, ExceptionWrapper):
        return ExceptionWrapper(where="while a DataLoader worker pickled a batch")
    # An exception class that was defined inside a function gives way to its nearest built-in base.
    bases = getattr(unsendable.exc_type, "__mro__", ())
    unsendable.exc_type = next(base for base in bases if base.__module__ == "builtins")
    return unsendable


# Iterators


class Remarked(NamedTuple):
    """A batch with something to say about it. As a tuple, it gets pinned like any other."""

    batch: Any
    is_skipped: bool
    warnings: list[str]
    error: Exception | None = None
    # Some exceptions lose their notes in pickling.
    notes: Sequence[str] = ()


class Fetcher(Protocol):
    def fetch(self, keys: Any, /) -> Any:
        """The batch for one item of the index sampler."""


class Channel(Protocol):
    is_torn: bool

    def release_sender(self) -> None: ...
    def close(self) -> None: ...


@dataclass(slots=True)
class Route:
    """What stands in for parts of torch's loader during a pass."""

    indices: Iterable[Any]
    # Public attributes of the loader, with the values that torch's iterator should see.
    options: dict[str, Any]
    fetcher: Fetcher | None = None
    # Set if, and only if, worker processes are to start.
    channel: Channel | None = None
    hear: Callable[[Remarked], None] = field(kw_only=True)


# Fetching these at once takes a tenth as long as fetching each through `__getattr__`.
_ALWAYS_READ = (
    *("dataset", "drop_last", "generator", "num_workers", "persistent_workers", "timeout"),
    *("pin_memory_device", "_auto_collation", "_dataset_kind", "_IterableDataset_len_called"),
)
_read_those = attrgetter(*_ALWAYS_READ)


class _RoutedView:
    """The loader as torch's iterators see it. The user's loader keeps its own attributes."""

    def __init__(self, loader: DataLoader[Any], route: Route, **options: Any) -> None:
        own = vars(self)
        own.update(zip(_ALWAYS_READ, _read_those(loader), strict=True))
        own.update(route.options, _loader=loader, _index_sampler=route.indices, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class _RoutedIterator(_BaseDataLoaderIter):
    is_reusable = True
    # Batches of indices that gave the user nothing, because they failed or were skipped.
    num_lost = 0

    def __init__(self, loader: DataLoader[Any], route: Route, **options: Any) -> None:
        self._hear = route.hear
        view: Any = _RoutedView(loader, route, **options)
        super().__init__(view)

    def _next_data(self) -> Any:
        return self._settle(self._next_or_lost())

    def _next_or_lost(self) -> Any:
        try:
            return super()._next_data()
        except Exception as error:
            self.num_lost += not isinstance(error, StopIteration)
            raise

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        self.num_lost = 0
        super()._reset(loader, first_iter)

    def _settle(self, batch: Any) -> Any:
        while type(batch) is Remarked:
            self._hear(batch)
            self.num_lost += batch.is_skipped
            batch = self._next_or_lost() if batch.is_skipped else batch.batch
        return batch


class _InProcessIterator(_RoutedIterator, _SingleProcessDataLoaderIter):
    def __init__(self, loader: DataLoader[Any], route: Route, **options: Any) -> None:
        super().__init__(loader, route, **options)
        if route.fetcher is not None:
            self._dataset_fetcher = route.fetcher
        self._fetch = self._dataset_fetcher.fetch
        self._is_plain = not (self._pin_memory or isinstance(loader.dataset, IterableDataset))

    def __next__(self) -> Any:
        # torch's version opens a profiler range, which costs more than a whole batch.
        if not self._is_plain or profiler._is_profiler_enabled:
            return super().__next__()
        keys = next(self._sampler_iter)
        try:
            batch = self._fetch(keys)
        except Exception:
            self.num_lost += 1
            raise
        if type(batch) is Remarked:
            batch = self._settle(batch)
        self._num_yielded += 1
        return batch


class _WorkerlessIterator(_InProcessIterator):
    """Fetches in this process, but uses the sampler and the generators as workers would."""

    # Programs' clean-up code reads this.
    _workers = ()

    def __init__(self, loader: DataLoader[Any], route: Route) -> None:
        super().__init__(loader, route, num_workers=0, timeout=0)
        self._depth = max(loader.prefetch_factor or 0, 1) * loader.num_workers
        self._reset(loader, first_iter=True)

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        super()._reset(loader, first_iter)
        self._sampler_iter = _drawn_ahead(self._sampler_iter, self._depth)
        next(self._sampler_iter)

    def _shutdown_workers(self) -> None:
        """Programs call this on a persistent loader's iterator."""


def _drawn_ahead(batches: Iterator[Any], depth: int) -> Iterator[Any]:
    """Draws `depth` batches and yields None. Then yields each batch, having drawn one more."""
    drawn: deque[Any] = deque([None])
    with contextlib.suppress(StopIteration):
        while True:
            batch = next(batches)
            # A sampler may refill one list again and again.
            drawn.append(batch.copy() if type(batch) is list else batch)
            if len(drawn) > depth:
                yield drawn.popleft()
    yield from drawn


class _WorkerIterator(_RoutedIterator, _MultiProcessingDataLoaderIter):
    def __init__(self, loader: DataLoader[Any], route: Route, channel: Channel) -> None:
        self._channel, self._owner = channel, os.getpid()
        kept = _KEPT_UNTIL_SHUTDOWN.setdefault(id(self), [channel])
        self._shutdown = True  # Until torch has made what it would shut down.
        try:
            super().__init__(loader, route)
        finally:
            channel.release_sender()
        self._dataset = loader.dataset
        kept += self._index_queues
        _WORKER_ITERATORS.add(self)

    @property
    def is_reusable(self) -> bool:  # type: ignore[override]
        return self._owner == os.getpid() and not self._channel.is_torn

    def _next_data(self) -> Any:
        if self._owner != os.getpid():
            raise RuntimeError(
                "this iterator's workers belong to the parent process; call iter() again"
            )
        try:
            return super()._next_data()
        except Exception as error:
            # The frame that raised a worker's error holds it: a cycle that would keep the workers.
            traceback.clear_frames(error.__traceback__)
            raise

    def _shutdown_workers(self) -> None:
        # A forked copy shares the event that tells the parent's workers to stop.
        if self._owner == os.getpid():
            super()._shutdown_workers()
        if self._shutdown or self._owner != os.getpid():
            self._channel.close()
            _KEPT_UNTIL_SHUTDOWN.pop(id(self), None)


# When an iterator dies in a cycle, the collector would close its pipes before it can use them to
# stop its workers.
_KEPT_UNTIL_SHUTDOWN: dict[int, list[Any]] = {}
_WORKER_ITERATORS: weakref.WeakSet[_WorkerIterator] = weakref.WeakSet()


def _disown_workers() -> None:
    """Else a child of `os.fork` would kill the parent's workers when it exits."""
    for iterator in _WORKER_ITERATORS:
        vars(multiprocessing.process)["_children"].difference_update(iterator._workers)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_workers)


def index_sampler_of(loader: DataLoader[Any]) -> Any:
    """Whichever of the batch sampler and the sampler gives one item for each step."""
    return loader._index_sampler


def batches_used(iterator: Any) -> int:
    """How many batches of indices an iterator of torch's, or of ours, has finished with."""
    if isinstance(iterator, _MultiProcessingDataLoaderIter) and iterator._in_order:
        return int(iterator._rcvd_idx)  # A timeout, unlike other errors, uses up no batch.
    return int(getattr(iterator, "_num_yielded", 0) + getattr(iterator, "num_lost", 0))


class RoutedLoader(DataLoader[T_co]):
    """torch's loader, with torch's iterators running over a `Route`."""

    def _croupier_route(self) -> Route:
        raise NotImplementedError

    def __iter__(self) -> _BaseDataLoaderIter:
        if not getattr(self._iterator, "is_reusable", True):
            self._iterator = None
        return super().__iter__()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iterator": None}

    def _get_iterator(self) -> _BaseDataLoaderIter:
        if patched_method(self) is not None:
            return super()._get_iterator()
        route = self._croupier_route()
        if route.channel is not None:
            self.check_worker_number_rationality()
            return _WorkerIterator(self, route, route.channel)
        return (_WorkerlessIterator if self.num_workers > 0 else _InProcessIterator)(self, route)


# What our iterators stand in for. Profilers and the like hook in by patching these.
_REPLACED_METHODS = [
    (owner, name, stock(owner, name))
    for owner, name in (
        (_BaseDataLoaderIter, "__next__"),
        (_SingleProcessDataLoaderIter, "_next_data"),
        (fetch._MapDatasetFetcher, "fetch"),
    )
]
_GET_ITERATOR = stock(DataLoader, "_get_iterator")


def patched_method(loader: RoutedLoader[Any]) -> str | None:
    """A method of torch's that was patched or mixed in, so that only torch's iterators will do."""
    if super(RoutedLoader, type(loader))._get_iterator is not _GET_ITERATOR:
        return "_get_iterator"
    for owner, name, own in _REPLACED_METHODS:
        if getattr(owner, name) is not own:
            return name
    return None


def iterator_override(loader: RoutedLoader[Any]) -> str | None:
    """The name of a method by which the loader's class makes its own iterator, if it has one."""
    for name in ("__iter__", "_get_iterator"):
        owner = next(cls for cls in type(loader).__mro__ if name in vars(cls))
        if owner.__module__.partition(".")[0] != "croupier":
            return name
    return None
