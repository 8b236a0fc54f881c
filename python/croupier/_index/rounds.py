"""Telling the samplers inside any wrapper which epoch it is."""

from collections import Counter
from contextvars import ContextVar
from typing import Any

from croupier._index.given_epoch import EpochHook
from croupier._index.source import IndexSource


def has_set_epoch(sampler: Any) -> bool:
    """Whether it has a `set_epoch` of its own, and not only a loader's hook."""
    set_epoch = getattr(sampler, "set_epoch", None)
    is_hook = isinstance(set_epoch, EpochHook)
    return hasattr(type(sampler), "set_epoch") if is_hook else callable(set_epoch)


def give_epoch(source: IndexSource, epoch: int) -> None:
    """Calls every `set_epoch` within the source, without counting as a call of the user's."""
    sources = source.within()
    sharded = [(each.sampler, each.sampler.is_epoch_set) for each in sources if each.is_sharded]
    token = CURRENT_ROUNDS.set(CURRENT_ROUNDS.get() or Rounds(epoch))
    try:
        # The outermost goes last, so a wrapper that passes on another number has the last word.
        for each in reversed(sources):
            if has_set_epoch(each.sampler):
                each.sampler.set_epoch(epoch)
    finally:
        CURRENT_ROUNDS.reset(token)
    for sampler, is_epoch_set in sharded:
        sampler.is_epoch_set = is_epoch_set


class Rounds:
    """Counts how often one pass of a loader has iterated each `ShardedSampler`.

    A wrapper may repeat its sampler for ever, and every round then needs a new order.
    """

    def __init__(self, epoch: int) -> None:
        self.epoch = epoch
        # Whether a wrapper that seeds one of Croupier's samplers gets the indices of that seed.
        self.heeds_seeding: bool = getattr(CURRENT_ROUNDS.get(), "heeds_seeding", True)
        self.begun: Counter[tuple[int, int]] = Counter()


# Set while a loader draws from its sampler, or tells it the epoch.
CURRENT_ROUNDS: ContextVar[Rounds | None] = ContextVar("rounds", default=None)


def next_round(sampler: Any) -> tuple[int, int]:
    """The epoch for an iteration of a `ShardedSampler`, and how many came before it in the pass."""
    if (rounds := CURRENT_ROUNDS.get()) is None:
        return sampler.epoch, 0
    epoch = sampler.epoch if sampler.is_epoch_set else rounds.epoch
    rounds.begun[id(sampler), epoch] += 1
    return epoch, rounds.begun[id(sampler), epoch] - 1
