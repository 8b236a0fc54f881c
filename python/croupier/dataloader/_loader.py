from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
import torch.utils.data as theirs

from croupier._drop_in import DropIn
from croupier._inputs import plain
from croupier._torch_internals import Route, RoutedLoader
from croupier.collate import default_collate
from croupier.dataloader._device import checked_device, deliver_on
from croupier.dataloader._explain import explain
from croupier.dataloader._routing import route_for

T_co = TypeVar("T_co", covariant=True)


class DataLoader(RoutedLoader[T_co], DropIn):
    """torch's `DataLoader`, with its arguments and, from the same seed, its batches.

    Datasets made of arrays are fetched a whole batch at a time. `explain()` says if yours is.
    With `device`, batches arrive there; on CUDA, each is copied while the model works on the last.
    """

    device: torch.device | str | int | None = None
    __was_given_device = False

    def __init__(
        self,
        dataset: theirs.Dataset[T_co],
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
    ) -> None:
        if collate_fn is None and (batch_size is not None or batch_sampler is not None):
            collate_fn = default_collate
        super().__init__(
            dataset,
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
        if device is not None:
            self.device, self.__was_given_device = checked_device(device), True
        self.__warnings_given: set[str] = set()

    def explain(self) -> str:
        """A few lines on how the next pass would run, and on what would make it faster."""
        return explain(self, self.__destination())

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        device, batches = self.__destination(), super().__iter__()
        return batches if device is None else deliver_on(device, batches)

    def __destination(self) -> torch.device | None:
        # Subclasses written for torch's loader often keep a `device` of their own.
        is_ours = self.__was_given_device or type(self) is DataLoader
        return torch.device(self.device) if is_ours and self.device is not None else None

    def _croupier_route(self, index_sampler: Iterable[Any]) -> Route:
        return route_for(self, index_sampler, self.__destination(), self.__warnings_given)
