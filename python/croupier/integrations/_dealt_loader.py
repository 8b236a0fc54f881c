"""accelerate's loader, over one of Croupier's that deals the batches and counts the epochs itself.

accelerate's own would read a batch ahead and repeat the order of a pass that was cut short, and its
sharding has no position that is the same on all ranks.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch.utils.data as torch_data
from accelerate import data_loader
from accelerate.utils import broadcast_object_list, send_to_device

from croupier._index.source import Shard
from croupier._inspect.datasets import give_epoch_to_datasets
from croupier._resume.dealing import Dealing
from croupier._resume.passes import EpochPass, Fetching
from croupier._resume.progress import Progress
from croupier._resume.schedule import BlockSchedule
from croupier._torch.private import lacks, version_error
from croupier.dataloader import DataLoader

_FEATURE = "prepare, for a ResumableDataLoader or a sampler that shards,"
if not hasattr(data_loader, "DataLoaderShard"):
    raise version_error(_FEATURE, lacks("accelerate", "DataLoaderShard"))


def prepare_dealt(accelerator: Any, loader: DataLoader[Any]) -> Any:
    dealt = DealtLoader(accelerator, loader)
    # This registers it for checkpoints. Any other result would shard it a second time.
    if accelerator.prepare_data_loader(dealt) is not dealt:
        raise version_error(_FEATURE, lacks("accelerate", "_is_accelerate_prepared"))
    return dealt


class DealtLoader(data_loader.DataLoaderShard):  # type: ignore[misc]
    _is_accelerate_prepared = True

    def __init__(self, accelerator: Any, loader: DataLoader[Any]) -> None:
        items, batching = loader._croupier_source().unbatched()
        if accelerator.dispatch_batches or (accelerator.split_batches and batching is None):
            raise ValueError(
                "with a ResumableDataLoader or a sampler that shards, prepare cannot do "
                "dispatch_batches, and needs a batch_size for split_batches"
            )
        template = _prepared_empty_loader(accelerator, 1 if batching is None else batching.size)
        if "base_dataloader" not in vars(template):
            raise version_error(_FEATURE, lacks("accelerate", "base_dataloader"))
        self.__dict__.update(vars(template))
        self._croupier_is_non_blocking = accelerator.non_blocking
        dealer = template.batch_sampler
        tail = items.shard().tail if accelerator.even_batches else "uneven"
        shard = Shard(
            getattr(dealer, "process_index", 0), getattr(dealer, "num_processes", 1), tail
        )

        base = copy.copy(loader)
        self.base_dataloader: Any = base
        base._croupier_dealing = Dealing(shard, accelerator.split_batches)
        self.batch_sampler = _EpochBatches(base)
        self.sampler = self.batch_sampler if loader.batch_sampler is None else loader.sampler
        self.rng_types, self._is_epoch_set = None, False
        self.use_stateful_dataloader = isinstance(progress := base._croupier_epochs, Progress)
        if isinstance(progress, Progress):
            progress.key = broadcast_object_list([progress.key])[0]

    def __iter__(self) -> Iterator[Any]:
        self._start_epoch()
        self.begin()
        try:
            epochs = self.base_dataloader._croupier_epochs
            for batch in self.base_dataloader:
                if epochs.last_step is not None:
                    self.end_of_dataloader, self.remainder = True, epochs.last_step
                yield (
                    batch
                    if self.device is None
                    else send_to_device(batch, self.device, self._croupier_is_non_blocking)
                )
        finally:
            self.end()

    def _start_epoch(self) -> None:
        base, epochs = self.base_dataloader, self.base_dataloader._croupier_epochs
        self.batch_sampler.settle()
        source = base._croupier_source()
        place, items = epochs.upcoming(source), source.unbatched()[0]
        if items.is_distributed and not (items.is_sharded or self._is_epoch_set or place.loaded):
            base.set_epoch(place.epoch)  # As accelerate does for a `DistributedSampler`.
        elif place.loaded is None:
            give_epoch_to_datasets(base.dataset, place.sampler_epoch)
            epochs.dataset_epoch = place.sampler_epoch

    @property
    def iteration(self) -> int:
        base = self.base_dataloader
        return int(base._croupier_epochs.upcoming(base._croupier_source()).sampler_epoch)

    def set_epoch(self, epoch: int) -> None:
        self._is_epoch_set = True
        self.batch_sampler.settle()
        self.base_dataloader.set_epoch(epoch)

    def state_dict(self) -> Any:
        if not self.gradient_state.in_dataloader or self.gradient_state.end_of_dataloader:
            self.batch_sampler.settle()
        return self.base_dataloader.state_dict()

    @property
    def total_batch_size(self) -> int | None:
        size = self.batch_sampler.batch_size
        return None if size is None else int(size * self.batch_sampler.num_processes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _empty, (), vars(self)


def _prepared_empty_loader(accelerator: Any, batch_size: int) -> Any:
    """It shows the ranks and the device that accelerate chooses, also under tensor parallelism."""
    # This copy needs no torchdata, and keeps the loader out of the accelerator's checkpoints.
    twin = copy.copy(accelerator)
    twin.dataloader_config = replace(twin.dataloader_config, use_stateful_dataloader=False)
    vars(twin).update(
        {name: each.copy() for name, each in vars(twin).items() if type(each) is list}
    )
    return twin.prepare_data_loader(torch_data.DataLoader(range(0), batch_size))  # type: ignore[arg-type]


def _empty() -> DealtLoader:
    return object.__new__(DealtLoader)


class _EpochBatches(torch_data.BatchSampler):
    """This rank's batches of the next pass's whole epoch, for `skip_first_batches`.

    That builds a loader of torch's over these, and drops the first few.
    """

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        self._read: EpochPass | None = None
        source, dealing = loader._croupier_source(), loader._croupier_dealing
        assert dealing is not None
        self.batch_size: Any = source.unbatched()[1] and dealing.block(source)
        self.num_processes, self.even_batches = dealing.shard.ranks, dealing.shard.tail != "uneven"

    def __len__(self) -> int:
        return len(self._loader)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[list[int]]:
        loader = self._loader
        fetching = Fetching(dealing=loader._croupier_dealing)
        epoch_pass = loader._croupier_epochs.begin(loader._croupier_source(), fetching)
        assert isinstance(epoch_pass.schedule, BlockSchedule)
        yield from (task.keys for task in epoch_pass.schedule.tasks(0))
        self._read = epoch_pass

    def settle(self) -> None:
        """Ends the epoch that was read. Doing so at once would run ahead of the prefetching."""
        if self._read is not None:
            self._loader._croupier_epochs.finish(self._read)
        self._read = None
