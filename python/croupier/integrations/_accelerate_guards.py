"""What Croupier's classes answer when accelerate, or the `Trainer`, is given them directly."""

import sys
from functools import cache
from typing import Any

from croupier._index.native import BEFORE_EACH_PASS, FollowsEpochs, StreamBatchSampler
from croupier.dataloader import DataLoader
from croupier.dataloader._plan import SEEDING_FUNCTIONS
from croupier.distributed import ShardedSampler

_IS_PREPARED = "_is_accelerate_prepared"


def attach() -> None:
    for cls, name, member in (
        (DataLoader, _IS_PREPARED, _Default(_refuse_unless_harmless)),
        (DataLoader, "__dir__", _names_of),
        # accelerate keeps the ranks in step through `batch_sampler.sampler.generator`.
        (StreamBatchSampler, "sampler", _Default(lambda sampler: sampler)),
        (ShardedSampler, "generator", property(lambda _: None, _refuse_generator)),
    ):
        setattr(cls, name, member)
    BEFORE_EACH_PASS.append(_follow_skipping_loader)
    SEEDING_FUNCTIONS.add(("transformers.trainer_utils", "seed_worker"))


class _Default:
    """A computed attribute that, unlike a property, an instance can overwrite."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else self._function(instance)


def _refuse_unless_harmless(loader: DataLoader[Any]) -> bool:
    """accelerate reads this before it builds a loader of torch's in this one's place."""
    sharded = (each for each in loader._croupier_source().within() if each.is_sharded)
    if loader._croupier_epochs.is_resumable:
        loss = "lose this loader's position"
    elif any(each.sampler.num_replicas > 1 for each in sharded):
        loss = "shard the ShardedSampler a second time"
    else:
        return False
    raise TypeError(
        f"accelerator.prepare would {loss}; use croupier.prepare(accelerator, loader) for it"
    )


def _names_of(loader: object) -> list[str]:
    """`dir(loader)` without the guard, since debuggers and mocks read every listed attribute."""
    return [name for name in object.__dir__(loader) if name != _IS_PREPARED]


def _refuse_generator(sampler: object, generator: object) -> None:
    """accelerate sets a sampler's generator just before it shards that sampler."""
    raise TypeError(
        "ShardedSampler takes its order from seed=, and has no generator. If accelerate is "
        "setting one, it would shard a second time; use croupier.prepare(accelerator, loader)"
    )


def _follow_skipping_loader(sampler: FollowsEpochs) -> None:
    """After `skip_first_batches` on several ranks, `set_epoch` stops one wrapper short of it."""
    if (module := sys.modules.get("accelerate.data_loader")) is None:
        return
    loader = module.GradientState().active_dataloader
    batches: Any = getattr(loader, "batch_sampler", None)
    if batches is None or type(batches) is not _skipping_class(module):
        return
    while hasattr(batches, "batch_sampler"):
        batches = batches.batch_sampler
    if getattr(batches, "sampler", None) is sampler:
        sampler.set_epoch(loader.iteration)


@cache
def _skipping_class(module: Any) -> type:
    """The batch sampler of `skip_first_batches`, found by example to avoid a private name."""
    example = module.skip_first_batches(module.DataLoader(range(1)), 1)
    return type(example.batch_sampler)
