"""The states of the user's samplers and datasets: saving them, and resuming an order with them."""

from collections.abc import Iterable
from typing import Any

from croupier._index.held_generators import is_dataset
from croupier._index.holders import Holders, other_holders
from croupier._index.replayed import ReplayedOrder
from croupier._index.seeding import Generators
from croupier._index.source import IndexSource
from croupier._index.trial import Trial
from croupier._index.user_state import is_same, is_stateful, load_state, state_of
from croupier._inspect.objects import Reach
from croupier._resume.checkpoint import Checkpoint, HeldStates
from croupier._resume.passes import Parts

_OF_SAMPLER = "sampler's "
# The items to compare of a sampler with no length, which may be endless.
_MOST_TRIED = 4096


def live_sampler(source: IndexSource) -> Any:
    """The sampler, if its order reads its present state at each draw, and so needs no replay."""
    items = source.unbatched()[0]
    return items.sampler if items.is_live and items.count() is not None else None


class LoaderHolders(Holders):
    """Objects with a state: the samplers', and then the datasets', which workers copy."""

    def __init__(self, parts: Parts, reach: Reach) -> None:
        live, within = live_sampler(parts.source), parts.source.within()
        self.samplers = [
            x.sampler for x in within if is_stateful(x.sampler) and x.sampler is not live
        ]
        self.fetching = fetching = Holders.of_fetching(parts.dataset, parts.collate_fn, reach)
        known = {*map(id, fetching.all), *(id(each.sampler) for each in within if each.is_native)}
        replayed = [each.sampler for each in within if not each.is_native]
        others = other_holders(
            replayed, reach, lambda x: is_dataset(x) or id(x) in known, _OF_SAMPLER
        )
        self.sampling = Holders(self.samplers, others)
        super().__init__(self.samplers + fetching.listed, others | fetching.others)

    def of_sampling(self, states: list[Any]) -> list[Any]:
        others = {name: each for name, each in states[-1].items() if name.startswith(_OF_SAMPLER)}
        return [*states[: len(self.samplers)], others]

    def of_fetches(self, states: list[Any]) -> list[Any]:
        others = {name: x for name, x in states[-1].items() if not name.startswith(_OF_SAMPLER)}
        return [*states[len(self.samplers) : -1], others]

    def states_with(self, fetching: list[Any]) -> list[Any]:
        """The present states of the sampling, joined to the given ones of the fetching."""
        sampling = self.sampling.states()
        return [*sampling[:-1], *fetching[:-1], sampling[-1] | fetching[-1]]

    def load_between_passes(self, states: list[Any]) -> None:
        """Loads `states` so that the next pass begins at its first item.

        Some samplers skip items at the first `iter()` after a load, so that one is used up here.
        """
        if len(states) - 1 != len(self.listed):
            raise ValueError(
                f"the state holds the state_dict of {len(states) - 1} samplers and datasets, but "
                f"this loader has {len(self.listed)} with that method"
            )
        before = list(map(state_of, self.samplers))
        self.load(states)
        for sampler, old, new in zip(self.samplers, before, states, strict=False):
            if is_same(sampler.state_dict(), old) and not is_same(old, new):
                with Generators().restored():
                    next(iter(sampler), None)

    def worker_states(self, saved: HeldStates, workers: int) -> list[list[Any] | None]:
        """The saved states of the workers' copies, for a loader with this many workers."""
        if len(states := saved.get("workers", [])) == workers:
            return list(states)
        in_main = [self.of_fetches(x) for x in (saved.get("now"), saved.get("at_start")) if x]
        if not all(any(is_same(each, main) for main in in_main) for each in filter(None, states)):
            raise ValueError(
                f"the state holds the dataset's state in each of {len(states)} workers, but this "
                f"loader has {workers}; resume with num_workers={len(states)}"
            )
        return [None] * workers


def start_order(order: ReplayedOrder, holders: LoaderHolders) -> None:
    """Skips the empty pass that a sampler may give after loading the state of a pass's end."""
    if holders.samplers and order.count(1) == 0:
        order.iterate_again()


def carries_over(items: IndexSource, samplers: Iterable[Any], order: int) -> bool:
    """Whether a second run under the same seeds gives other items. Both are then taken back."""
    trial, count = Trial(samplers), _MOST_TRIED
    if hasattr(items.sampler, "__len__"):
        count = max(count, min(items.sampler.__len__() + 1, _MOST_TRIED**2))
    try:
        return len({ReplayedOrder(items, 0, order).checksum(count) for _ in range(2)}) > 1
    finally:
        trial.undo()


def replay(order: ReplayedOrder, saved: Checkpoint, holders: LoaderHolders) -> None:
    """Brings `order` to the saved position, and the holders from their first states to the last."""
    states = saved.states
    ahead, has_ended = states.get("drawn_ahead"), states.get("has_ended", False)
    after_first_item = list(map(state_of, holders.samplers))
    if ahead is not None:
        order.forget(saved.position)
        order.count(saved.position + len(ahead) + has_ended)
    elif not order.is_complete:
        order.forget(saved.position)
    checksum = order.checksum(saved.position)
    keeps_position = not is_same(after_first_item, [each.state_dict() for each in holders.samplers])
    if "at_start" in states:
        holders.load(states["now"])
    if saved.replay_checksum in (None, checksum) and (
        ahead is None or order.drawn_ahead(saved.position) == ahead
    ):
        return
    if ahead is None or is_same(*(holders.of_sampling(states[x]) for x in ("at_start", "now"))):
        raise RuntimeError(
            f"{type(order.source.sampler).__name__} gave other indices when it was replayed: their "
            f"checksum was {saved.replay_checksum}, and is now {checksum}. If it keeps state "
            "between passes, give it state_dict and load_state_dict. If it shards, load each "
            "rank's own state, or put a ShardedSampler outside it"
        )
    # The training loop changed the sampler in mid-epoch, so its early items cannot be had again.
    assert saved.replay_checksum is not None
    has_run_out = order.drawn < saved.position + len(ahead)
    order.adopt(saved.position, saved.replay_checksum, ahead, is_complete=has_ended)
    if (keeps_position or has_run_out) and not has_ended:
        for sampler, state in zip(holders.samplers, states["now"], strict=False):
            load_state(sampler, state)
        order.iterate_again()
