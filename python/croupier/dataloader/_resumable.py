import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypedDict, TypeVar, Unpack
from weakref import WeakSet

import torch
import torch.utils.data as torch_data

from croupier._index.held_generators import generators_of_samplers
from croupier._index.seeding import claim_global_generators, hash_key, key_from
from croupier._index.source import IndexSource
from croupier._inputs.numbers import Indexable, integer, positive
from croupier._inspect.objects import Reach
from croupier._resume.progress import Progress
from croupier._resume.stream_progress import StreamProgress
from croupier._torch.dynamo import untraced
from croupier._torch.loader import lack_for, why_torch_fetches
from croupier._torch.private import version_error
from croupier.dataloader._carrier import Options, WorkerMethod, options_of
from croupier.dataloader._iterator import LoaderIterator
from croupier.dataloader._loader import DataLoader
from croupier.dataloader._pipeline import Pipeline
from croupier.dataloader._subclasses import notes_options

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
    """A `DataLoader` that can be saved and resumed at any batch.

    Each epoch's order, and each batch's random augmentation, comes from one root key and not from
    torch's generators. The key is made from `seed`, or else drawn once.

    >>> old, new = (ResumableDataLoader(torch.arange(6), 2) for _ in range(2))
    >>> batches = iter(old)
    >>> next(batches)
    tensor([0, 1])
    >>> new.load_state_dict(old.state_dict())
    >>> list(new)
    [tensor([2, 3]), tensor([4, 5])]
    """

    seed: int | None = None
    state_every: int | None = None

    # Frameworks rebuild a loader from the names of these parameters, and of torch's.
    @notes_options
    def __init__(
        self,
        dataset: Indexable[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: torch_data.Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: torch_data.Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        *options: Any,
        seed: int | None = None,
        state_every: int | None = None,
        device: torch.device | str | int | None = None,
        batch_transform: Callable[[Any], Any] | None = None,
        worker_method: WorkerMethod | None = None,
        cache: int | str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        **named_options: Unpack[_Options],
    ) -> None:
        if isinstance(dataset, torch_data.IterDataPipe):
            raise TypeError(
                "ResumableDataLoader cannot follow a DataPipe, which torch shards and seeds; "
                "write it as an IterableDataset"
            )
        carried = options_of(named_options.get("collate_fn", options[0] if options else None))
        seed = carried.seed if seed is None else seed
        state_every = carried.state_every if state_every is None else state_every
        # Passing one on as None would take the name away from a subclass.
        given = {
            "device": device,
            "batch_transform": batch_transform,
            "worker_method": worker_method,
            "cache": cache,
            "cache_dir": cache_dir,
        }
        passed: dict[str, Any] = {name: each for name, each in given.items() if each is not None}
        passed.update(named_options)
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            *options,
            **passed,
        )
        self.__require_order()
        claim_global_generators()
        self.seed = self.__keyed_seed = None if seed is None else integer("seed", seed)
        self.state_every = None if state_every is None else positive("state_every", state_every)
        progress = StreamProgress if isinstance(dataset, torch_data.IterableDataset) else Progress
        self._croupier_epochs: Progress = progress(self.__root_key(), self._croupier_parts())
        if self.worker_method == "thread":
            self._croupier_plan()  # It refuses threads that would draw.
        LIVE_LOADERS.add(self)

    def _croupier_options(self) -> Options:
        return super()._croupier_options()._replace(seed=self.seed, state_every=self.state_every)

    def __root_key(self) -> int:
        source = self._croupier_source()
        if self.seed is not None:
            return hash_key("root", integer("seed", self.seed))
        if (distributed := first_distributed(source)) is not None:
            # Any rank's state must do for all, whatever their own random states.
            return hash_key("ranks", getattr(distributed.sampler, "seed", 0))
        held = generators_of_samplers((each.sampler for each in source.within()), Reach.NEAR)
        return hash_key("root", key_from(self.generator or next(iter(held), None)))

    def __progress(self) -> Progress:
        if self.seed != self.__keyed_seed:
            self._croupier_epochs.key, self.__keyed_seed = self.__root_key(), self.seed
        return self._croupier_epochs

    def __require_order(self) -> None:
        if not self.in_order:
            raise ValueError(
                "ResumableDataLoader needs in_order=True, to know which batches were delivered"
            )

    @property
    def epoch(self) -> int:
        """The number of the epoch that is under way, or else of the next one."""
        return self.__progress().epoch(self._croupier_parts())

    def state_dict(self) -> dict[str, Any]:
        """A few plain values that say which batch comes next.

        They include the `state_dict` of each sampler, dataset and transform that has one.
        """
        for check in BEFORE_SAVING:
            check(self)
        return self.__progress().state_dict(self._croupier_parts())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass continue from there. A state that does not fit changes nothing."""
        self.__progress().load_state_dict(self._croupier_parts(), state_dict)

    @untraced
    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        iterator = super().__iter__()
        if isinstance(iterator, LoaderIterator):
            self._croupier_epochs.await_pass(iterator)
        return iterator

    def _croupier_pipeline(self, batches: Iterator[Any] | None, last: Any = None) -> Pipeline:
        self.__require_order()
        self.__progress()
        if batches is not None:
            if lack := lack_for(self):
                raise version_error("ResumableDataLoader", lack)
            reason = why_torch_fetches(self) or "torch's _get_iterator is patched or replaced"
            raise RuntimeError(f"ResumableDataLoader cannot follow its position, since {reason}")
        return super()._croupier_pipeline(batches, last)


# For integrations: every loader, and functions that may refuse to save one's state.
LIVE_LOADERS: WeakSet[ResumableDataLoader[Any]] = WeakSet()
BEFORE_SAVING: list[Callable[[ResumableDataLoader[Any]], None]] = []


def first_distributed(source: IndexSource) -> IndexSource | None:
    return next(
        (each for each in source.within() if each.is_distributed or each.has_distributed_base), None
    )
