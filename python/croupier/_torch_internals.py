"""Every private name of torch that Croupier uses, so that a change in torch lands in one file.

The one exception is `_cdata`, which `tensor_header.rs` reads and explains.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch
from torch.autograd import profiler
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

    def _route(self, index_sampler: Iterable[Any]) -> Route:
        raise NotImplementedError

    def _get_iterator(self) -> _BaseDataLoaderIter:
        route = self._route(self._index_sampler)
        view: Any = _RoutedView(self, route)
        if self.num_workers > 0:
            self.check_worker_number_rationality()
            return _MultiProcessingDataLoaderIter(view)
        if route.fetcher is None:
            return _SingleProcessDataLoaderIter(view)
        return _WholeBatchIterator(view, route.fetcher)


def iterator_override(loader: RoutedLoader[Any]) -> str | None:
    """The name of a method by which the loader's class makes its own iterator, if it has one."""
    for name in ("__iter__", "_get_iterator"):
        if getattr(type(loader), name) is not getattr(RoutedLoader, name):
            return name
    return None
