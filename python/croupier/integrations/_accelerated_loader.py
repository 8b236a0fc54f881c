"""accelerate's loader, over one of Croupier's that shards the batches and counts the epochs itself.

accelerate's own would read a batch ahead and repeat the order of a pass that was cut short, and its
sharding has no position that is the same on all ranks.
"""

import copy
import sys
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import torch.utils.data as torch_data
from accelerate import data_loader
from accelerate.utils import broadcast_object_list, send_to_device, synchronize_rng_states

from croupier._index.seeding import hash_key
from croupier._index.source import Shard
from croupier._inspect.datasets import give_epoch_to_datasets
from croupier._resume.blocks import Blocks, batch_size_of
from croupier._resume.passes import Fetching
from croupier._resume.progress import Progress
from croupier._torch.private import lacks, version_error
from croupier.dataloader import DataLoader
from croupier.integrations._skipping import is_skipping, skipping_stand_in

_FEATURE = "prepare, for a ResumableDataLoader or a sampler that shards,"
if not hasattr(data_loader, "DataLoaderShard"):
    raise version_error(_FEATURE, lacks("accelerate", "DataLoaderShard"))

_HONOURED = frozenset(
    {"split_batches", "even_batches", "use_seedable_sampler", "data_seed", "non_blocking"}
    | {"use_stateful_dataloader"}
)


def prepare_accelerated(accelerator: Any, loader: DataLoader[Any]) -> Any:
    _refuse_other_settings(accelerator, loader)
    accelerated = AcceleratedLoader(accelerator, loader)
    # This registers it for checkpoints. Any other result would shard it a second time.
    if accelerator.prepare_data_loader(accelerated) is not accelerated:
        raise version_error(_FEATURE, lacks("accelerate", "_is_accelerate_prepared"))
    return accelerated


def _refuse_other_settings(accelerator: Any, loader: DataLoader[Any]) -> None:
    settings = accelerator.dataloader_config
    refused = []
    for field in fields(settings):
        value = getattr(settings, field.name)
        if field.name not in _HONOURED and value != field.default and (value or field.default):
            refused.append(field.name)
    if settings.split_batches and loader._croupier_source().unbatched()[1] is None:
        refused.append("split_batches without a batch_size")
    if accelerator.distributed_type == "XLA":
        refused.append("XLA")
    if refused:
        raise ValueError(f"{_FEATURE} cannot do {' or '.join(refused)}")


class AcceleratedLoader(data_loader.DataLoaderShard):  # type: ignore[misc]
    _is_accelerate_prepared = True
    # While accelerate reads one batch ahead: the state before that batch.
    lagging_state: dict[str, Any] | None = None

    def __init__(self, accelerator: Any, loader: DataLoader[Any]) -> None:
        source = loader._croupier_source()
        template = _prepared_empty_loader(accelerator, batch_size_of(source))
        if "base_dataloader" not in vars(template):
            raise version_error(_FEATURE, lacks("accelerate", "base_dataloader"))
        self.__dict__.update(vars(template))
        self._croupier_is_non_blocking, self._is_epoch_set = accelerator.non_blocking, False
        sharding, base = template.batch_sampler, copy.copy(loader)
        rank, ranks = getattr(sharding, "process_index", 0), getattr(sharding, "num_processes", 1)
        shard = Shard(rank, ranks, source.unbatched()[0].shard().tail)
        base._croupier_blocks = Blocks(shard, accelerator.split_batches)
        self.base_dataloader: Any = base
        self._batches = _RankBatches(base, even_batches=accelerator.even_batches)
        # The order comes from the loader's key, and not from a generator.
        self.rng_types = [x for x in accelerator.rng_types or () if x != "generator"] or None
        self.use_stateful_dataloader = isinstance(progress := base._croupier_epochs, Progress)
        if isinstance(progress, Progress):
            seed = accelerator.dataloader_config.data_seed
            has_own_seed = vars(base).get("seed") is not None
            if accelerator.use_seedable_sampler and seed is not None and not has_own_seed:
                progress.key = hash_key("root", seed)
            progress.key = broadcast_object_list([progress.key])[0]

    def __getattr__(self, name: str) -> Any:
        if "base_dataloader" not in vars(self):
            raise AttributeError(name)
        if is_skipping(sys._getframe(1)):
            return getattr(skipping_stand_in(self, self._batches), name)
        is_unbatched = self.base_dataloader.batch_sampler is None
        if name == "batch_sampler" or (name == "sampler" and is_unbatched):
            return self._batches
        return getattr(self.base_dataloader, name)

    def __iter__(self) -> Iterator[Any]:
        if self.rng_types is not None:
            synchronize_rng_states(self.rng_types, None)
        self.start_epoch()
        self.begin()
        try:
            epochs = self.base_dataloader._croupier_epochs
            for batch in self.base_dataloader:
                if epochs.unpadded_in_last_step is not None:
                    self.end_of_dataloader, self.remainder = True, epochs.unpadded_in_last_step
                if self.device is not None:
                    batch = send_to_device(batch, self.device, self._croupier_is_non_blocking)
                yield batch
        finally:
            self.end()

    def start_epoch(self) -> None:
        base, self.lagging_state = self.base_dataloader, None
        parts, epochs = base._croupier_parts(), base._croupier_epochs
        start, items = epochs.sync(parts).next, parts.items
        if items.is_distributed and not (items.is_sharded or self._is_epoch_set or start.offset):
            base.set_epoch(start.epoch)  # As accelerate does for a `DistributedSampler`.
        elif not start.offset:
            give_epoch_to_datasets(base.dataset, start.order)
            epochs.dataset_epoch = start.order

    @property
    def iteration(self) -> int:
        base = self.base_dataloader
        return int(base._croupier_epochs.sync(base._croupier_parts()).next.order)

    def set_epoch(self, epoch: int) -> None:
        self._is_epoch_set, self.lagging_state = True, None
        self.base_dataloader.set_epoch(epoch)

    def state_dict(self) -> Any:
        return self.lagging_state or self.base_dataloader.state_dict()

    def load_state_dict(self, state_dict: Any) -> None:
        self.base_dataloader.load_state_dict(state_dict)
        self.lagging_state = None

    @property
    def total_batch_size(self) -> int | None:
        size = self._batches.batch_size
        return None if size is None else int(size * self._batches.num_processes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _empty, (), vars(self)


def _prepared_empty_loader(accelerator: Any, batch_size: int) -> Any:
    """A loader that shows the ranks and device which accelerate chooses, on any device mesh."""
    # This copy needs no torchdata, and keeps the loader out of the accelerator's checkpoints.
    twin = copy.copy(accelerator)
    twin.dataloader_config = replace(twin.dataloader_config, use_stateful_dataloader=False)
    vars(twin).update({name: x.copy() for name, x in vars(twin).items() if type(x) is list})
    return twin.prepare_data_loader(torch_data.DataLoader(range(0), batch_size))  # type: ignore[arg-type]


def _empty() -> AcceleratedLoader:
    return object.__new__(AcceleratedLoader)


class _RankBatches(torch_data.BatchSampler):
    """What accelerate takes for its sharded batch sampler."""

    def __init__(self, loader: Any, *, even_batches: bool) -> None:
        self._loader, blocks, source = loader, loader._croupier_blocks, loader._croupier_source()
        self.batch_size: Any = source.unbatched()[1] and blocks.block(source)
        self.num_processes, self._own_tail = blocks.shard.ranks, blocks.shard.tail
        self.even_batches = even_batches

    @property
    def even_batches(self) -> bool:
        """Whether all ranks take equal steps. `join_uneven_inputs` changes it for a while."""
        return bool(self._loader._croupier_blocks.shard.tail != "uneven")

    @even_batches.setter
    def even_batches(self, is_even: bool) -> None:
        blocks = self._loader._croupier_blocks
        shard = blocks.shard._replace(tail=self._own_tail if is_even else "uneven")
        self._loader._croupier_blocks = blocks._replace(shard=shard)

    def __len__(self) -> int:
        return len(self._loader)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[list[int]]:
        """The indices of the next pass. Like a peek, this changes nothing."""
        loader, reader = self._loader, torch_data.Dataset[Any]()
        begun, work = loader._croupier_epochs.begin(loader._croupier_parts(), Fetching(), reader)
        return iter([task.keys for task in work.schedule.tasks(begun.offset)])
