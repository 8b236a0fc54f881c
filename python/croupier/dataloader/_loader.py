import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Never, TypeVar, cast

import torch
import torch.utils.data as torch_data

from croupier._cache.cache import Cache, cache_for
from croupier._images.per_batch import refuse_one_draw_for_a_batch
from croupier._index.adapter import source_of
from croupier._index.rounds import give_epoch
from croupier._index.source import IndexSource
from croupier._inputs.numbers import Indexable, integer, to_python_scalar
from croupier._inspect.datasets import give_epoch_to_datasets
from croupier._resume.blocks import Blocks
from croupier._resume.epochs import Epochs
from croupier._resume.passes import Parts
from croupier._run.device.delivery import checked_device
from croupier._run.result import Result
from croupier._run.workers_copy import WorkersCopy
from croupier._torch.drop_in import DropIn
from croupier._torch.dynamo import untraced
from croupier._torch.loader import HookedLoader, TorchIterator, index_sampler_of, iterator_override
from croupier._torch.warnings import warn_caller
from croupier.collate import SkipNone, default_collate
from croupier.dataloader._carrier import (
    CollateWithOptions,
    Options,
    WorkerMethod,
    options_of,
    unwrapped,
)
from croupier.dataloader._explain import explained
from croupier.dataloader._iterator import (
    BareBatches,
    ForwardingIterator,
    LoaderIterator,
    SubclassIterator,
)
from croupier.dataloader._pipeline import Pipeline
from croupier.dataloader._plan import PassPlan, plan_pass, require_usable_workers
from croupier.dataloader._stats import Measurement, PassStats
from croupier.dataloader._subclasses import (
    OPTION_NAMES,
    is_option,
    note_assignment,
    notes_options,
    take_as_option,
)

T_co = TypeVar("T_co", covariant=True)

_CARRIED = OPTION_NAMES | {"collate_fn", "seed", "state_every"}
_NO_OPTIONS = Options()


class DataLoader(HookedLoader[T_co], DropIn):
    """torch's `DataLoader`, with its arguments and, from the same seed, its batches.

    Datasets made of arrays are fetched a whole batch at a time. `explain()` says if yours is.
    With `device`, batches arrive there; on CUDA, each is copied while the model works on the last.
    `batch_transform` is then applied to each, in the main process. `worker_method="thread"` makes
    the workers threads. With a `cache` such as "16GB", no file is decoded and no text is tokenised
    twice; with `cache_dir` too, not in a later run either.

    >>> list(DataLoader(torch.arange(5), batch_size=3))
    [tensor([0, 1, 2]), tensor([3, 4])]
    """

    device: torch.device | str | int | None = None
    batch_transform: Callable[[Any], Any] | None = None
    worker_method: WorkerMethod = "multiprocessing"
    cache: int | str | None = None
    cache_dir: str | os.PathLike[str] | None = None
    _croupier_cache: Cache | None = None
    # While an iterator of torch's or of a subclass is at work. See `_croupier_bare_collate_fn`.
    __is_collate_fn_bare = False
    # Set on the copy that `croupier.prepare` makes.
    _croupier_blocks: Blocks | None = None
    _croupier_measurement: Measurement | None = None

    @notes_options
    def __init__(
        self,
        dataset: Indexable[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: torch_data.Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: torch_data.Sampler[list[Any]] | Iterable[list[Any]] | None = None,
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
        worker_method: WorkerMethod | None = None,
        cache: int | str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        **newer_options: Never,
    ) -> None:
        carried, collate_fn = options_of(collate_fn), unwrapped(collate_fn)
        device = carried.device if device is None else device
        batch_transform = carried.batch_transform if batch_transform is None else batch_transform
        if not (batch_transform is None or callable(batch_transform)):
            raise TypeError(
                f"batch_transform is of type {type(batch_transform).__name__}, not a function"
            )
        options: dict[str, Any] = {"device": device, "batch_transform": batch_transform}
        options["cache"] = carried.cache if cache is None else cache
        options["cache_dir"] = carried.cache_dir if cache_dir is None else cache_dir
        if (worker_method := worker_method or carried.worker_method) != "multiprocessing":
            # torch's constructor asks for it, through `check_worker_number_rationality`.
            vars(self)["worker_method"] = options["worker_method"] = worker_method
        if collate_fn is None and (batch_size is not None or batch_sampler is not None):
            collate_fn = default_collate
        super().__init__(
            cast(torch_data.Dataset[T_co], dataset),
            batch_size=to_python_scalar(batch_size),
            shuffle=to_python_scalar(shuffle),
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=to_python_scalar(num_workers),
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=to_python_scalar(drop_last),
            timeout=to_python_scalar(timeout),
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            prefetch_factor=to_python_scalar(prefetch_factor),
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
            **newer_options,
        )
        if batch_sampler is not None and source_of(batch_sampler).is_sharded:
            # torch leaves an unused sampler here, where frameworks look for the one that shards.
            vars(self)["sampler"] = batch_sampler
        for name, value in options.items():
            if value is not None:
                take_as_option(self, name)
                setattr(self, name, checked_device(value) if name == "device" else value)
        require_usable_workers(self, worker_method)
        if batch_size is not None and source_of(sampler).is_batch_sampler:
            warn_caller(
                f"sampler= is a {type(sampler).__name__}, whose batches are batched again and so "
                "get an extra dimension; pass it as batch_sampler="
            )
        self.__warnings_given: set[str] = set()
        self._croupier_epochs = Epochs()
        self._croupier_update_collate_fn()
        self.__cache()

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            super().__setattr__(name, value)
            if name in OPTION_NAMES:
                note_assignment(self, name)
            if name in _CARRIED and "_croupier_epochs" in vars(self):
                carried = options_of(value)
                for option in carried.applied_to_batches:
                    if getattr(self, option) is None:
                        take_as_option(self, option)
                        super().__setattr__(option, getattr(carried, option))
                self._croupier_update_collate_fn()

    @cached_property
    def _croupier_epochs(self) -> Epochs:
        """For a subclass that does not call `__init__`, as torchdata's does under `install()`."""
        return Epochs()

    def _croupier_update_collate_fn(self) -> None:
        collate_fn, options = unwrapped(self.collate_fn), self._croupier_options()
        refuse_one_draw_for_a_batch(options.batch_transform)
        needs_carrier = isinstance(collate_fn, SkipNone) or options != _NO_OPTIONS
        if needs_carrier and not self.__is_collate_fn_bare:
            collate_fn = CollateWithOptions(collate_fn, options)
        vars(self)["collate_fn"] = collate_fn

    def _croupier_options(self) -> Options:
        given = {
            name: value
            for name in OPTION_NAMES
            if (value := getattr(self, name)) is not getattr(_NO_OPTIONS, name)
            and is_option(self, name)
        }
        return Options(**given) if given else _NO_OPTIONS

    def __cache(self) -> Cache | None:
        options = self._croupier_options()
        cache = cache_for(options.cache, options.cache_dir, self._croupier_cache)
        if options.cache is not None:
            vars(self)["_croupier_cache"] = cache
        return cache

    def _croupier_warn_once(self, topic: str, message: str) -> None:
        (notice := Result()).add_warning(topic, message)
        notice.raise_or_warn(self.__warnings_given)

    def check_worker_number_rationality(self) -> None:
        # torch's warning is of more processes than cores.
        if self.worker_method != "thread":
            super().check_worker_number_rationality()

    def __len__(self) -> int:
        blocks = self._croupier_blocks
        return super().__len__() if blocks is None else blocks.steps(self._croupier_source())

    def set_epoch(self, epoch: int) -> None:
        """Tells the sampler, inside any wrapper, and the dataset, in every worker, the next epoch.

        From the first call on, the caller counts the epochs and the loader does not.
        """
        parts, epochs = self._croupier_parts(), self._croupier_epochs

        def give(epoch: int) -> None:
            give_epoch(parts.source, epoch)
            give_epoch_to_datasets(self.dataset, epoch)
            epochs.dataset_epoch = epoch

        epochs.set_epoch(parts, integer("epoch", epoch), give)

    def stats(self) -> PassStats:
        """Where the time of the last pass went, or that of the current one so far."""
        last = self._croupier_measurement
        return PassStats() if last is None else last.stats(self.__cache())

    def explain(self) -> str:
        """How the next pass would run. After a pass, also what it cost and what to change."""
        text = explained(self._croupier_plan(), self._croupier_measurement)
        if name := iterator_override(self):
            text += f"\nnote: {type(self).__name__} overrides {name}; this holds if it calls ours"
        return text

    @untraced
    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        iterator = self._croupier_bare_collate_fn(super().__iter__)
        if isinstance(iterator, LoaderIterator):
            return iterator.for_one_pass() if self.persistent_workers else iterator
        if self._croupier_has_made_iterator:
            return iterator  # type: ignore[no-any-return]
        if isinstance(iterator, TorchIterator) or not self.__has_work_after_fetching():
            return self._croupier_iterator(iterator)  # type: ignore[no-any-return]
        return SubclassIterator(self, iterator)

    def _croupier_bare_collate_fn(self, call: Callable[[], Any]) -> Any:
        """Runs `call` with the user's own function as `collate_fn`.

        Whatever it collates then lacks the options, which are applied to its batches afterwards.
        """
        attributes, carrier = vars(self), self.collate_fn
        if type(carrier) is not CollateWithOptions:
            return call()
        attributes["collate_fn"], options = carrier.__wrapped__, self._croupier_options()
        self.__is_collate_fn_bare = True
        try:
            return call()
        finally:
            del self.__is_collate_fn_bare
            if self.collate_fn is carrier.__wrapped__ and self._croupier_options() == options:
                attributes["collate_fn"] = carrier
            else:
                self._croupier_update_collate_fn()

    def __has_work_after_fetching(self) -> bool:
        return bool(self._croupier_options().applied_to_batches) or self._croupier_plan().is_counted

    def _croupier_iterator(self, batches: Iterator[Any] | None = None) -> Any:
        # torch's iterators have read `collate_fn` already. Any other may read it at each batch.
        is_foreign = batches is not None and not isinstance(batches, TorchIterator)
        pipeline = self._croupier_pipeline(BareBatches(self, batches) if is_foreign else batches)
        plan = pipeline.plan
        if batches is None and not plan.starts_workers:
            return LoaderIterator(pipeline, self.__warnings_given)
        if batches is None or plan.is_counted or plan.options.applied_to_batches:
            return ForwardingIterator(pipeline, self.__warnings_given)
        return batches

    def _croupier_pipeline(
        self, batches: Iterator[Any] | None, last: PassPlan | None = None
    ) -> Pipeline:
        """`last` is the plan of the pass before, if its workers persist."""
        kept_copy = last and last.workers_copy
        if kept_copy and kept_copy.given_collate_fn is not unwrapped(self.collate_fn):
            kept_copy = None
        measurement, plan = Measurement(), self._croupier_plan(kept_copy)
        if kept_copy is not None and not plan.workers.stands_in:
            plan = self._croupier_plan()
        if plan.workers.stands_in and last and last.workers.processes == plan.workers.asked:
            plan = plan._replace(workers=last.workers)
        if plan.workers.stands_in and plan.workers_copy is None and batches is None:
            assert plan.compiled is not None
            plan = self._croupier_plan(WorkersCopy.of(self.dataset, plan.collate_fn, plan.compiled))
        try:
            # A dataset that is given whole batches may count batches, and not samples.
            is_comparable = plan.is_batched or not plan.source.is_batch_sampler
            mismatch = plan.source.length_mismatch(self.dataset) if is_comparable else None
        except Exception:
            # A subclass need not keep its base's attributes, nor a dataset know its length.
            mismatch = None
        if mismatch is not None:
            raise ValueError(mismatch)
        vars(self)["_croupier_measurement"] = measurement
        return Pipeline(self, plan, measurement, batches)

    def _croupier_source(self) -> IndexSource:
        return source_of(index_sampler_of(self))

    def _croupier_parts(self, source: IndexSource | None = None) -> Parts:
        return Parts(
            source or self._croupier_source(),
            self.dataset,
            unwrapped(self.collate_fn),
            self._croupier_blocks,
            self.num_workers,
            self.persistent_workers,
        )

    def _croupier_plan(self, workers_copy: WorkersCopy | None = None) -> PassPlan:
        return plan_pass(
            self,
            unwrapped(self.collate_fn),
            self._croupier_options(),
            self._croupier_blocks,
            self.__cache(),
            is_resumable=self._croupier_epochs.is_resumable,
            workers_copy=workers_copy,
        )
