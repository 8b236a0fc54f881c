"""A pass of a `ResumableDataLoader`: its order, its seeds, and its state at any batch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import torch
import torch.distributed as dist

from croupier._index.group import is_group_live
from croupier._index.orders import Order
from croupier._index.replayed import ReplayedOrder
from croupier._index.rounds import give_epoch, has_set_epoch
from croupier._index.seeding import hash_key, may_seed_global_generators
from croupier._index.source import IndexSource
from croupier._index.torch_draws import seeded_generator
from croupier._index.trial import Trial
from croupier._inspect.datasets import datasets_within
from croupier._inspect.shared import holds_shared_memory
from croupier._resume.checkpoint import Checkpoint, HeldStates
from croupier._resume.fetch_states import FetchStates
from croupier._resume.held_states import LoaderHolders, carries_over, replay, start_order
from croupier._resume.identity import Identity
from croupier._resume.owner import rank_attribute
from croupier._resume.passes import EpochPass, Fetching, Parts
from croupier._resume.position import Start
from croupier._resume.schedule import RankSchedule, rank_schedule
from croupier._run.executor import Work
from croupier._run.fetch.tasks import Seeding, Task
from croupier._run.result import Result
from croupier._torch.warnings import warn_caller
from croupier.sampler._priority import LiveOrder


class ResumablePass(EpochPass):
    """`saved` is the loader's state as the pass begins, and `is_loaded` if it comes from a file."""

    schedule: RankSchedule

    def __init__(
        self,
        start: Start,
        saved: Checkpoint,
        parts: Parts,
        holders: LoaderHolders,
        fetching: Fetching,
        is_loaded: bool,
    ) -> None:
        source, states, items = parts.source, saved.states, parts.items
        self.holders = holders
        replayed = [each.sampler for each in source.within() if not each.is_native]
        self._own_rank = rank_attribute(items)
        if is_loaded and replayed and not holders.sampling:
            saved = self._checked(saved, items, replayed, start)
        self._trial = Trial(replayed, holders.all) if replayed or holders else None

        self._at_start = states.get("at_start") or states.get("now") or holders.states()
        if "at_start" in states:
            # The loop may have changed what it shares with the loader since the load.
            states = states | {"now": [*states["now"][:-1], holders.states()[-1]]}
            saved = saved._replace(states=states)
            holders.load_between_passes(self._at_start)
        if start.offset:
            saved = saved._replace(**Identity.of(source, datasets_within(parts.dataset))._asdict())
        self._saved = saved

        order = _order_of(source, start, saved)
        self._live = order if isinstance(order, LiveOrder) else None
        if self._live is not None:
            self._live.adopt(saved.position, states.get("drawn_ahead", []))
        self._replayed = order if isinstance(order, ReplayedOrder) else None
        if self._replayed is not None:
            start_order(self._replayed, holders)
        # A background thread cannot seed the global generators.
        is_seeded = fetching.processes or fetching.threads or may_seed_global_generators()
        is_checked = fetching.is_unproved or not is_seeded
        rank = _rank(items, saved) if parts.blocks is None else parts.blocks.shard.rank
        schedule = _schedule_of(parts, order, saved, fetching, rank, is_checked)
        self._next_tasks = None
        if fetching.processes and parts.is_persistent and not (holders or replayed or self._live):
            self._next_tasks = partial(_next_tasks, parts, start, saved, fetching, rank)
        super().__init__(schedule)
        if self._replayed is not None and saved.position:
            replay(self._replayed, saved, holders)
        elif "at_start" in states:
            schedule.begin_now(saved.position)
            holders.load(states["now"])
        self._fetches = FetchStates(holders, states, fetching, rank)
        # Fetching ahead in this process would miss what the loop does to the dataset's state.
        self.may_look_ahead = not holders.fetching or fetching.processes > 0

    def _checked(
        self, saved: Checkpoint, items: IndexSource, replayed: list[Any], start: Start
    ) -> Checkpoint:
        """For a sampler without a state, where no checksum can show that it needs one."""
        is_foreign = saved.position > 0 and saved.replay_rank not in (None, self._own_rank)
        is_unchecked = is_foreign or not saved.position
        may_carry = saved.states.get("has_edited_sampler") and saved.epoch > 0
        own = items.wrapped()[0] if items.is_sharded else items
        if is_unchecked and may_carry and carries_over(own, replayed, start.order):
            message = (
                f"{type(own.sampler).__name__} carries something from one epoch to the next, "
                "which the state lacks, so the resumed run has other orders. Give it state_dict "
                "and load_state_dict"
            )
            if is_foreign:
                raise RuntimeError(message)
            warn_caller(message)
        return saved._replace(replay_checksum=None) if is_foreign else saved

    def work(
        self, offset: int, generator: torch.Generator | None, dataset_epoch: int | None
    ) -> Work:
        # Drawing the workers' seed must leave the user's generators alone.
        generator = seeded_generator(hash_key("workers", self._saved.key, self._saved.epoch))
        work, fetches = super().work(offset, generator, dataset_epoch), self._fetches
        check, worker_states = fetches.begin(self._saved.rules.reach)
        tasks = partial(_tasks, work.tasks, check, fetches)
        return replace(
            work,
            tasks=tasks,
            worker_states=worker_states,
            reach=self._saved.rules.reach,
            next_tasks=self._next_tasks,
        )

    def advance(self, result: Result) -> None:
        if result.after is not None:
            self.schedule.release(result.after)
            self._fetches.advance(result)
            if self._live is not None:
                self._live.forget(result.after)

    def checkpoint(self, offset: int) -> Checkpoint:
        order, states = self._replayed, self._fetches.saved()
        if self.holders:
            states["at_start"] = self._at_start
            if self.holders.sampling and (open_ended := self.schedule.open_ended) is not None:
                states["drawn_ahead"] = open_ended.drawn_ahead(offset)
                states["has_ended"] = open_ended.is_complete and not open_ended.has_failed
        if self._live is not None:
            states["drawn_ahead"] = self._live.drawn_ahead(offset)
        if self._saved.states.get("has_edited_sampler"):
            states["has_edited_sampler"] = True
        return self._saved._replace(
            position=offset,
            replay_checksum=None if order is None else order.checksum(offset),
            replay_rank=None if order is None else self._own_rank,
            states=states,
        )

    def seal(self) -> None:
        if self._trial is not None:
            self._trial.seal()

    def undo(self) -> None:
        if self._trial is not None:
            self._trial.undo()

    def keep(self) -> HeldStates:
        """It is no peek. Returns what the next pass takes over, as of this one's end."""
        has_edited = self._saved.states.get("has_edited_sampler", False)
        if self._trial is not None and self._replayed is not None and not self.holders.sampling:
            has_edited = has_edited or self._trial.has_changed()
        self._trial = None
        return HeldStates(workers=self._fetches.in_workers, has_edited_sampler=has_edited)


def _schedule_of(
    parts: Parts, order: Order, saved: Checkpoint, fetching: Fetching, rank: int, is_checked: bool
) -> RankSchedule:
    seed_parts = saved.key, saved.epoch, str(saved.sampler_epoch), rank
    return rank_schedule(
        parts.blocks,
        parts.source,
        order,
        saved.position,
        as_arrays=fetching.as_arrays,
        seed_parts=seed_parts if fetching.needs_seeds else None,
        seeding=Seeding(saved.rules.reach, is_checked, saved.epoch + saved.position > 0),
    )


def _next_tasks(
    parts: Parts, start: Start, saved: Checkpoint, fetching: Fetching, rank: int
) -> Iterator[Task]:
    """A worker uses its early result only for the very same task, so a wrong guess is harmless."""
    datasets, source = list(datasets_within(parts.dataset)), parts.source
    has_epochs = any(hasattr(type(each), "set_epoch") for each in datasets)
    if has_epochs or (parts.items is not source and has_set_epoch(source.sampler)):
        return iter(())
    if holds_shared_memory([*datasets, parts.collate_fn]):
        return iter(())
    start = Start(start.epoch + 1, start.order + 1)
    sampler_epoch = None if saved.sampler_epoch is None else start.order
    saved = saved._replace(epoch=start.epoch, position=0, sampler_epoch=sampler_epoch)
    order = _order_of(source, start, saved)
    return _schedule_of(parts, order, saved, fetching, rank, fetching.is_unproved).tasks(0)


def _tasks(scheduled: Any, check: list[Task], fetches: FetchStates) -> Iterator[Task]:
    tasks = fetches.noting(scheduled())
    return chain(check, tasks) if check else tasks


def _order_of(source: IndexSource, start: Start, saved: Checkpoint) -> Order:
    items, rules = source.unbatched()[0], saved.rules
    if items is not source and has_set_epoch(source.sampler) and rules.tells_batch_sampler:
        give_epoch(source, start.order)  # The order reaches only the sampler inside.
    key = hash_key("epoch", saved.key, start.epoch if rules.counts_passes else start.order)
    order = items.later_order(key, start.order, start.round_number)
    if isinstance(order, ReplayedOrder):
        order.reach, order.rounds.heeds_seeding = rules.reach, rules.heeds_seeding
    return order


def _rank(items: IndexSource, saved: Checkpoint) -> int:
    """Each rank needs its own augmentations, also where the user's sampler does the sharding."""
    if items.is_distributed or not saved.rules.seeds_own_shards:
        return items.shard().rank
    if (rank := rank_attribute(items)) is not None:
        return rank
    if not is_group_live() or dist.get_world_size() == 1:
        return 0
    # Ranks that are known to read the same samples, as under tensor parallelism, draw alike.
    return (
        hash_key(saved.sampler, str(saved.subset_checksum)) if items.is_native else dist.get_rank()
    )
