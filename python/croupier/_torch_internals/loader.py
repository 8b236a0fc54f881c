"""The hooks by which torch's loader makes its iterators."""

from typing import Any, TypeVar

from torch.utils.data import DataLoader
from torch.utils.data._utils import fetch
from torch.utils.data.dataloader import (
    _BaseDataLoaderIter,
    _SingleProcessDataLoaderIter,
)

from croupier._stock import stock
from croupier._torch_internals.iterators import (
    InProcessIterator,
    WorkerIterator,
    WorkerlessIterator,
)
from croupier._torch_internals.route import Route

T_co = TypeVar("T_co", covariant=True)


def index_sampler_of(loader: DataLoader[Any]) -> Any:
    """Whichever of the batch sampler and the sampler gives one item for each step."""
    return loader._index_sampler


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
            return WorkerIterator(self, route, route.channel)
        return (WorkerlessIterator if self.num_workers > 0 else InProcessIterator)(self, route)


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
