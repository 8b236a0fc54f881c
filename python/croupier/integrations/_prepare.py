"""`accelerator.prepare`, with Croupier's loader inside."""

import copy
import inspect
from typing import Any

import torch
import torch.utils.data as torch_data

from croupier._index.native import FollowsEpochs
from croupier._torch.loader import iterator_override
from croupier._torch.private import lacks, version_error
from croupier.collate import SkipNone
from croupier.dataloader import DataLoader, ResumableDataLoader
from croupier.dataloader._carrier import unwrapped
from croupier.integrations._install import TORCH_LOADER

# The options that choose the indices. accelerate replaces these, and keeps all others.
_INDEX_OPTIONS = ("dataset", "sampler", "batch_sampler", "batch_size", "drop_last", "generator")


def prepare(accelerator: Any, loader: torch_data.DataLoader[Any]) -> Any:
    """What `accelerator.prepare(loader)` returns, with Croupier's loader doing the work.

    `accelerator.save_state` and `load_state` include the position of a `ResumableDataLoader`.

    >>> from accelerate import Accelerator
    >>> list(prepare(Accelerator(cpu=True), DataLoader(torch.arange(4), batch_size=2)))
    [tensor([0, 1]), tensor([2, 3])]
    """
    if not hasattr(accelerator, "prepare_data_loader") or not isinstance(loader, DataLoader):
        raise TypeError(
            f"prepare takes an Accelerator and one DataLoader, not {type(accelerator).__name__} "
            f"and {type(loader).__name__}; give the model and the optimizer to accelerator.prepare"
        )
    if "base_dataloader" in vars(loader):
        return accelerator.prepare_data_loader(loader)
    is_iterable = isinstance(loader.dataset, torch_data.IterableDataset)
    if is_iterable and ResumableDataLoader in type(loader).__mro__:
        raise TypeError(
            "accelerate would read this stream ahead of its state. Leave the loader unprepared, "
            "give it device=accelerator.device, shard the stream itself, and save each rank's "
            "loader.state_dict()"
        )
    if accelerator.use_stateful_dataloader and not is_iterable:
        ours = _rebuilt_as(ResumableDataLoader, loader)
    else:
        ours = _rebuilt_as(DataLoader, loader)
    items = ours._croupier_source().unbatched()[0]
    holds_sharding = any(each.is_distributed or each.is_sharded for each in items.within())
    if holds_sharding and not items.is_distributed:
        raise ValueError(
            f"{type(items.sampler).__name__} holds a sampler that shards, so its batches would be "
            "sharded twice; give it the plain sampler, since prepare does the sharding"
        )
    if items.is_distributed or isinstance(ours, ResumableDataLoader):
        from croupier.integrations._accelerated_loader import prepare_accelerated

        return prepare_accelerated(accelerator, ours)
    if accelerator.use_seedable_sampler and isinstance(items.sampler, FollowsEpochs):
        _seed_alike(items.sampler, accelerator.dataloader_config.data_seed)
    prepared = accelerator.prepare_data_loader(ours)
    # XLA's wrapper has no base, and torchdata's loader resumes an iterable that accelerate shards.
    base = vars(prepared).get("base_dataloader")
    if base is not None and not hasattr(base, "state_dict"):
        prepared.base_dataloader = copy.copy(ours)
        vars(prepared.base_dataloader).update({x: getattr(base, x) for x in _INDEX_OPTIONS})
        if accelerator.num_processes == 1:
            # Nothing is padded, so `gather_for_metrics` has nothing to cut from the last batch.
            # It would count on full batches, which `SkipNone` does not give.
            skips = isinstance(unwrapped(ours.collate_fn), SkipNone)
            if skips and "_drop_last" not in vars(prepared):
                raise version_error("SkipNone under prepare", lacks("accelerate", "_drop_last"))
            prepared._drop_last = True
    return prepared


def _seed_alike(sampler: FollowsEpochs, seed: int | None) -> None:
    """Gives all ranks one seed. accelerate does that only for a `RandomSampler`."""
    from accelerate.utils import broadcast_object_list

    own = (sampler.generator or torch.default_generator).initial_seed() if seed is None else seed
    sampler.generator = torch.Generator().manual_seed(broadcast_object_list([own])[0])


def _rebuilt_as(cls: type[DataLoader[Any]], loader: Any) -> DataLoader[Any]:
    if cls in type(loader).__mro__:
        return loader  # type: ignore[no-any-return]
    if DataLoader in type(loader).__mro__ and (name := iterator_override(loader)):
        raise TypeError(
            f"use_stateful_dataloader would lose the {name} of {type(loader).__name__}; derive "
            "that class from ResumableDataLoader"
        )
    # `shuffle` is not stored, and shows in the sampler.
    names = inspect.signature(TORCH_LOADER).parameters
    options = {
        name: getattr(loader, name) for name in names if name != "shuffle" and hasattr(loader, name)
    }
    if loader.batch_sampler is not None and loader.batch_size is None:
        options |= {"sampler": None, "batch_size": 1}
    else:
        options["batch_sampler"] = None
    if isinstance(loader.dataset, torch_data.IterableDataset):
        options["sampler"] = None
    return cls(**options)
