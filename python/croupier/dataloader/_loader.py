import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar, cast

import torch
import torch.utils.data as theirs

from croupier._drop_in import DropIn
from croupier._inputs import Indexable, plain
from croupier._torch_internals.loader import RoutedLoader, index_sampler_of
from croupier._torch_internals.route import Route
from croupier.collate import default_collate
from croupier.dataloader._device import Mapped, checked_device, deliver_on
from croupier.dataloader._explain import explain
from croupier.dataloader._indices import is_batch_sampler
from croupier.dataloader._routing import Indexing, plain_indexing, route_for
from croupier.dataloader._tracking import (
    Deferred,
    EpochKeeper,
    Listener,
    Tracked,
    distributed_within,
)
from croupier.dataloader._workers import unchanged
from croupier.distributed import ShardedSampler

T_co = TypeVar("T_co", covariant=True)


class DataLoader(RoutedLoader[T_co], DropIn):
    """torch's `DataLoader`, with its arguments and, from the same seed, its batches.

    Datasets made of arrays are fetched a whole batch at a time. `explain()` says if yours is.
    With `device`, batches arrive there; on CUDA, each is copied while the model works on the last.
    `batch_transform` is then applied to each, in the main process.
    """

    device: torch.device | str | int | None = None
    batch_transform: Callable[[Any], Any] | None = None
    __given_options: frozenset[str] = frozenset()

    def __init__(
        self,
        dataset: Indexable[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: theirs.Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: theirs.Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device: torch.device | str | int | None = None,
        batch_transform: Callable[[Any], Any] | None = None,
    ) -> None:
        if collate_fn is None and (batch_size is not None or batch_sampler is not None):
            collate_fn = default_collate
        super().__init__(
            cast(theirs.Dataset[T_co], dataset),
            batch_size=plain(batch_size),
            shuffle=plain(shuffle),
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=plain(num_workers),
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=plain(drop_last),
            timeout=plain(timeout),
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            prefetch_factor=plain(prefetch_factor),
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        if isinstance(batch_sampler, ShardedSampler):
            # torch leaves an unused sampler here, where Lightning looks for the one that shards.
            vars(self)["sampler"] = batch_sampler
        if device is not None:
            self.device = checked_device(device)
            self.__given_options |= {"device"}
        if batch_transform is not None:
            if not callable(batch_transform):
                raise TypeError(
                    f"batch_transform is of type {type(batch_transform).__name__}, not a function"
                )
            self.batch_transform = batch_transform
            self.__given_options |= {"batch_transform"}
        if batch_size is not None and is_batch_sampler(sampler):
            warnings.warn(
                f"sampler= is a {type(sampler).__name__}, whose batches are batched again and so "
                "get an extra dimension; pass it as batch_sampler=",
                stacklevel=2,
            )
        self.__warnings_given: set[str] = set()
        self.__epochs = EpochKeeper()

    def explain(self) -> str:
        """A few lines on how the next pass would run, and on what would make it faster."""
        return explain(self, self.__destination())

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if self._croupier_starts_late():
            return Deferred(self.__begin, self.__len__)
        return self.__begin()

    def _croupier_starts_late(self) -> bool:
        """Lightning calls `set_epoch` after `iter`, when workers would have their indices."""
        return isinstance(distributed_within(index_sampler_of(self)), ShardedSampler)

    def __begin(self) -> Iterator[Any]:
        device, transform = self.__destination(), self.__option("batch_transform")
        deliver = unchanged if device is None else partial(deliver_on, device)
        listener, batches = self._croupier_listener(), super().__iter__()
        if listener is not None:
            return Tracked(
                batches, deliver, unchanged if transform is None else transform, listener
            )
        delivered: Iterator[Any] = deliver(batches)
        return delivered if transform is None else Mapped(delivered, transform)

    def _croupier_listener(self) -> Listener | None:
        """Whoever must know what the pass that is about to begin delivers."""
        return self.__epochs.listener(index_sampler_of(self))

    def _croupier_indexing(self) -> Indexing:
        return plain_indexing(index_sampler_of(self))

    def __option(self, name: str) -> Any:
        # A subclass that was written for torch's loader may use the name for its own purpose.
        return (
            getattr(self, name)
            if name in self.__given_options or type(self) is DataLoader
            else None
        )

    def __destination(self) -> torch.device | None:
        return None if (device := self.__option("device")) is None else torch.device(device)

    def _croupier_route(self) -> Route:
        return route_for(
            self, self._croupier_indexing(), self.__destination(), self.__warnings_given
        )
