from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack

import torch
import torch.utils.data as theirs

from croupier._inputs import Indexable, integer
from croupier._torch_internals.loader import index_sampler_of, patched_method
from croupier.dataloader._checkpoint import from_state, to_state
from croupier.dataloader._indices import item_sampler
from croupier.dataloader._loader import DataLoader
from croupier.dataloader._progress import EpochIndices, Progress
from croupier.dataloader._routing import Indexing
from croupier.dataloader._tracking import Listener
from croupier.distributed import is_stock_distributed
from croupier.sampler._generators import draw_key
from croupier.sampler._seeding import hash_key

T_co = TypeVar("T_co", covariant=True)


class _Options(TypedDict, total=False):
    """The arguments that go straight to `DataLoader`."""

    collate_fn: Callable[[list[Any]], Any] | None
    pin_memory: bool
    drop_last: bool
    timeout: float
    worker_init_fn: Callable[[int], None] | None
    multiprocessing_context: Any
    generator: torch.Generator | None
    prefetch_factor: int | None
    persistent_workers: bool
    pin_memory_device: str
    in_order: bool


class ResumableDataLoader(DataLoader[T_co]):
    """A `DataLoader` for map-style datasets that can be saved and resumed at any batch.

    Each epoch's order, and each batch's random augmentation, comes from one root key and not from
    torch's generators. The key is made from `seed`, or else drawn once.
    """

    # Lightning rebuilds a loader from the names of these parameters, and of torch's.
    def __init__(
        self,
        dataset: Indexable[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: theirs.Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: theirs.Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        *options: Any,
        seed: int | None = None,
        device: torch.device | str | int | None = None,
        batch_transform: Callable[[Any], Any] | None = None,
        **named_options: Unpack[_Options],
    ) -> None:
        if isinstance(dataset, theirs.IterableDataset):
            raise TypeError("ResumableDataLoader needs a map-style dataset, not an IterableDataset")
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            *options,
            device=device,
            batch_transform=batch_transform,
            **named_options,
        )
        self.__require_order()
        self.seed = None if seed is None else integer("seed", seed)
        items = item_sampler(index_sampler := index_sampler_of(self))
        is_distributed = is_stock_distributed(items)
        if self.seed is not None:
            key = hash_key("root", self.seed)
        elif is_distributed:
            # Any rank's state must do for all, whatever their own random states.
            key = hash_key("ranks", items.seed)
        else:
            key = hash_key("root", draw_key(self.generator))
        self.__progress = Progress(key, self.dataset, index_sampler)
        if sampler is None and not is_distributed:
            # After a whole epoch Lightning restores no loader. It only tells the sampler the epoch.
            vars(self.sampler)["set_epoch"] = self.__progress.set_epoch

    def __require_order(self) -> None:
        if not self.in_order:
            raise ValueError(
                "ResumableDataLoader needs in_order=True, to know which batches were delivered"
            )

    @property
    def epoch(self) -> int:
        """The number of the epoch that is under way, or else of the next one."""
        return self.__progress.epoch

    def state_dict(self) -> dict[str, Any]:
        """A few plain values that say which batch comes next."""
        return to_state(self.__progress.checkpoint())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass continue from there. A state that does not fit changes nothing."""
        self.__progress.load(from_state(state_dict))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self.__progress.abandon()
        return super().__iter__()

    def _croupier_starts_late(self) -> bool:
        return True

    def _croupier_listener(self) -> Listener:
        self.__require_order()
        if name := patched_method(self):
            raise RuntimeError(f"ResumableDataLoader cannot work while torch's {name} is patched")
        return self.__progress.begin()

    def _croupier_indexing(self) -> Indexing:
        progress = self.__progress
        # torch's iterator draws its workers' seed, which must leave the user's generators alone.
        generator = torch.Generator(torch.get_default_device()).manual_seed(
            hash_key("workers", *progress.checkpoint()[:2])
        )
        return Indexing(
            partial(EpochIndices, progress), is_seeded=True, options={"generator": generator}
        )
