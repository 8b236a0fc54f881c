from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
import torch.utils.data as theirs

from croupier._drop_in import DropIn
from croupier._inputs import plain
from croupier._torch_internals import (
    DEFAULT_COLLATE,
    Route,
    RoutedLoader,
    iterator_override,
    patched_method,
)
from croupier.dataloader._indices import LoaderIndices, describe_indices, warn_of_mismatched_weights
from croupier.dataloader._obstacle import Obstacle
from croupier.dataloader._planner import Plan, plan_for
from croupier.dataloader._whole_batch import WholeBatchFetcher

T_co = TypeVar("T_co", covariant=True)


class DataLoader(RoutedLoader[T_co], DropIn):
    """torch's `DataLoader`, with its arguments and, from the same seed, its batches.

    Datasets made of arrays are fetched a whole batch at a time. `explain()` says if yours is.
    """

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
    ) -> None:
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

    def explain(self) -> str:
        """A few lines on how the next pass would run, and on what would make it faster."""
        if isinstance(self.dataset, theirs.IterableDataset):
            lines = ["indices: none, since the dataset is iterable"]
        else:
            sampler = self.sampler if self.batch_sampler is None else self.batch_sampler
            lines = [f"indices: {describe_indices(sampler)}"]
        try:
            lines += [f"fetch: whole-batch, one gather in Rust of {self.__plan().structure}"]
        except Obstacle as obstacle:
            lines += [
                "fetch: per-sample",
                f"because: {obstacle.reason}",
                f"change: {obstacle.remedy}",
            ]
        if name := iterator_override(self):
            lines += [f"note: {type(self).__name__} overrides {name}; this holds if it calls ours"]
        return "\n".join(lines)

    def __plan(self) -> Plan:
        if name := patched_method(self):
            raise Obstacle(f"torch's {name} is patched or overridden", "leave it as it is")
        if isinstance(self.dataset, theirs.IterableDataset):
            raise Obstacle("the dataset is iterable", "use a map-style dataset of arrays")
        if self.batch_sampler is None:
            raise Obstacle("batch_size is None", "pass a batch_size or a batch_sampler")
        if self.collate_fn is not DEFAULT_COLLATE:
            raise Obstacle(
                "collate_fn is not the default", "drop it, and do its work on each batch"
            )
        plan = plan_for(self.dataset)
        if self.num_workers > 0:
            raise Obstacle(f"num_workers is {self.num_workers}", "pass num_workers=0")
        return plan

    def _croupier_route(self, index_sampler: Iterable[Any]) -> Route:
        warn_of_mismatched_weights(index_sampler, self.dataset)
        try:
            plan = self.__plan()
        except Obstacle:
            return Route(LoaderIndices(index_sampler))
        indices = LoaderIndices(index_sampler, compact=True)
        fetcher = WholeBatchFetcher(
            plan, self.dataset, self.collate_fn, arrays_are_ours=indices.is_compact
        )
        return Route(indices, fetcher)
