"""Every private name of torch that Croupier uses, so that a change in torch lands in one file.

The one exception is `_cdata`, which `tensor_header.rs` reads and explains.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch
from torch.autograd import forward_ad, profiler
from torch.utils._device import DeviceContext
from torch.utils.data import DataLoader
from torch.utils.data._utils import collate, fetch
from torch.utils.data.dataloader import (
    _BaseDataLoaderIter,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)

from croupier._stock import stock

T_co = TypeVar("T_co", covariant=True)

# The public `from_dlpack` wraps this in Python code that takes as long again.
from_dlpack_capsule = torch._C._from_dlpack

DEFAULT_COLLATE = stock(collate, "default_collate")
_COLLATE_TENSORS = stock(collate, "collate_tensor_fn")
_COLLATE_NUMPY = (
    stock(collate, "collate_numpy_array_fn"),
    stock(collate, "collate_numpy_scalar_fn"),
)


def has_stock_collate_rule(sample_type: type) -> bool:
    """Whether `default_collate_fn_map` still treats this array or container as torch ships it."""
    rules = collate.default_collate_fn_map
    rule = rules.get(sample_type) or next(
        (rule for kind, rule in rules.items() if issubclass(sample_type, kind)), None
    )
    if sample_type in (tuple, dict):
        return rule is None
    if sample_type is torch.Tensor:
        return rule is _COLLATE_TENSORS
    # The rule for arrays turns them into tensors, and hands those to their rule.
    return rule in _COLLATE_NUMPY and has_stock_collate_rule(torch.Tensor)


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
    modes = torch.overrides._get_current_function_mode_stack()
    return (
        any(type(mode) is not DeviceContext for mode in modes)
        or torch._C._len_torch_dispatch_stack() > 0
        or forward_ad._current_level >= 0
    )


class Fetcher(Protocol):
    def fetch(self, keys: Any, /) -> Any:
        """The batch for one item of the index sampler."""


def per_sample_fetcher(dataset: Any, collate_fn: Callable[[Any], Any]) -> Fetcher:
    return fetch._MapDatasetFetcher(dataset, True, collate_fn, False)


@dataclass(frozen=True)
class Route:
    """What stands in for parts of torch's loader during a pass."""

    indices: Iterable[Any]
    fetcher: Fetcher | None = None


class _RoutedView:
    """The loader as torch's iterators see it. The user's loader keeps its own attributes."""

    def __init__(self, loader: DataLoader[Any], route: Route) -> None:
        self._loader = loader
        self._index_sampler = route.indices

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class _WholeBatchIterator(_SingleProcessDataLoaderIter):
    def __init__(self, view: Any, fetcher: Any) -> None:
        super().__init__(view)
        self._dataset_fetcher = fetcher

    def __next__(self) -> Any:
        # torch's version opens a profiler range, which costs more than the whole batch.
        if profiler._is_profiler_enabled or self._pin_memory:
            return super().__next__()
        batch = self._dataset_fetcher.fetch(next(self._sampler_iter))
        self._num_yielded += 1
        return batch


class RoutedLoader(DataLoader[T_co]):
    """torch's loader, with torch's iterators running over a `Route`."""

    def _croupier_route(self, index_sampler: Iterable[Any]) -> Route:
        raise NotImplementedError

    def _get_iterator(self) -> _BaseDataLoaderIter:
        if patched_method(self) is not None:
            return super()._get_iterator()
        route = self._croupier_route(self._index_sampler)
        view: Any = _RoutedView(self, route)
        if self.num_workers > 0:
            self.check_worker_number_rationality()
            return _MultiProcessingDataLoaderIter(view)
        if route.fetcher is None:
            return _SingleProcessDataLoaderIter(view)
        return _WholeBatchIterator(view, route.fetcher)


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
    changed = (name for owner, name, own in _REPLACED_METHODS if getattr(owner, name) is not own)
    return next(changed, None)


def iterator_override(loader: RoutedLoader[Any]) -> str | None:
    """The name of a method by which the loader's class makes its own iterator, if it has one."""
    for name in ("__iter__", "_get_iterator"):
        if getattr(type(loader), name) is not getattr(RoutedLoader, name):
            return name
    return None
