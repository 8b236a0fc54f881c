"""A pass of a `ResumableDataLoader`: its order, its seeds, and its state at any batch."""

from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist

from croupier._index.group import is_group_live
from croupier._index.replayed import ReplayedOrder
from croupier._index.rounds import give_epoch, has_set_epoch
from croupier._index.seeding import hash_key
from croupier._index.side_effects import SideEffects
from croupier._index.source import IndexSource
from croupier._index.torch_draws import seeded_generator
from croupier._resume.checkpoint import Checkpoint, HeldStates
from croupier._resume.held_states import Holders, replay, start_order
from croupier._resume.identity import Identity
from croupier._resume.passes import EpochPass, Fetching, Place
from croupier._resume.schedule import RankSchedule, rank_schedule
from croupier._run.executor import Work
from croupier._run.result import Result


class ResumablePass(EpochPass):
    """`saved` is the loader's state as the pass begins."""

    schedule: RankSchedule

    def __init__(
        self,
        start: Place,
        saved: Checkpoint,
        source: IndexSource,
        datasets: list[Any],
        fetching: Fetching,
    ) -> None:
        self.holders = holders = Holders(source, datasets)
        replayed = [each.sampler for each in source.within() if not each.is_native]
        self._effects = SideEffects(replayed, holders.datasets) if replayed or holders.all else None
        # Fetching ahead in this process would move the dataset's state past the position.
        self.may_look_ahead = not holders.datasets or fetching.processes > 0

        states = saved.states or HeldStates()
        now = states["now"] if "at_start" in states else None
        self._at_start = states.get("at_start") or states.get("now") or holders.states()
        self.worker_states: list[list[Any] | None] = []
        if holders.datasets:
            self.worker_states = holders.worker_states(states, fetching.processes)
        self._first_worker = self._next_worker = states.get("next_worker", 0)
        if now is not None:
            holders.load_between_passes(self._at_start)
        if start.loaded is not None:
            saved = saved._replace(**Identity.of(source, datasets)._asdict())
        self._saved = saved

        items = source.unbatched()[0]
        if items is not source and has_set_epoch(source.sampler) and saved.first_version > 1:
            give_epoch(source, start.sampler_epoch)  # The order reaches only the sampler inside.
        order_epoch = start.epoch if saved.first_version == 1 else start.sampler_epoch
        key = hash_key("epoch", saved.key, order_epoch)
        order = items.later_order(key, start.sampler_epoch, start.round_number)
        self._replayed = order if isinstance(order, ReplayedOrder) else None
        if self._replayed is not None:
            self._replayed.seeds_every_generator = saved.first_version > 1
            self._replayed.rounds.heeds_seeding = saved.first_version > 2
            start_order(self._replayed, holders)
        rank = _rank(items, saved) if fetching.dealing is None else fetching.dealing.shard.rank
        seed_parts = saved.key, saved.epoch, str(saved.sampler_epoch), rank
        schedule = rank_schedule(
            fetching.dealing,
            source,
            order,
            saved.position,
            as_arrays=fetching.as_arrays,
            seed_parts=seed_parts if fetching.needs_seeds else None,
            seeds_held=saved.first_version > 1,
        )
        super().__init__(start, schedule)
        self._own_rank = _rank_attribute(items)
        if self._replayed is not None and saved.position:
            # Lightning saves only rank 0's state, whose checksum that rank alone can check.
            if saved.replay_rank not in (None, self._own_rank) and saved.states is None:
                saved = saved._replace(replay_checksum=None)
            replay(self._replayed, saved, holders, now)
        elif now is not None:
            schedule.begin_now(saved.position)
            holders.load(now)

    def work(self, generator: torch.Generator | None, dataset_epoch: int | None) -> Work:
        # torch sends the first task to worker 0, which so needs the state of the one that was next.
        self._first_worker = first = self._next_worker
        states = self.worker_states[first:] + self.worker_states[:first]
        # Drawing the workers' seed must leave the user's generators alone.
        generator = seeded_generator(hash_key("workers", self._saved.key, self._saved.epoch))
        return replace(super().work(generator, dataset_epoch), worker_states=states or None)

    def advance(self, result: Result, position: int) -> None:
        super().advance(result, position)
        if result.worker_state is not None:
            number = (result.worker_state[0] + self._first_worker) % len(self.worker_states)
            self.worker_states[number] = result.worker_state[1]
            self._next_worker = (number + 1) % len(self.worker_states)

    def checkpoint(self) -> Checkpoint:
        order, position = self._replayed, self.position
        checksum = None if order is None else order.checksum(position)
        states = None
        if self.holders.all:
            states = HeldStates(now=self.holders.states(), at_start=self._at_start)
            if self.holders.samplers and (order := self.schedule.open_ended) is not None:
                states["drawn_ahead"] = order.drawn_ahead(position)
                states["has_ended"] = order.is_complete and not order.has_failed
            if self.worker_states:
                states["workers"], states["next_worker"] = [*self.worker_states], self._next_worker
        rank = None if order is None else self._own_rank
        return self._saved._replace(
            position=position, replay_checksum=checksum, replay_rank=rank, states=states
        )

    def seal(self) -> None:
        if self._effects is not None:
            self._effects.seal()

    def undo(self) -> None:
        if self._effects is not None:
            self._effects.undo()

    def keep(self) -> None:
        self._effects = None


def _rank(items: IndexSource, saved: Checkpoint) -> int:
    """Each rank needs its own augmentations, also where the user's sampler does the sharding."""
    if items.is_distributed or saved.first_version == 1:
        return items.shard().rank
    if (rank := _rank_attribute(items)) is not None:
        return rank
    if not is_group_live() or dist.get_world_size() == 1:
        return 0
    # Ranks that are known to read the same samples, as under tensor parallelism, draw alike.
    return (
        hash_key(saved.sampler, str(saved.subset_checksum)) if items.is_native else dist.get_rank()
    )


def _rank_attribute(items: IndexSource) -> int | None:
    """The rank of a sampler that shards by its own code."""
    ranks = (getattr(each.sampler, "rank", None) for each in items.within())
    return None if items.is_distributed else next((r for r in ranks if isinstance(r, int)), None)
