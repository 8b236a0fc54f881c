"""The epochs of a `ResumableDataLoader`, with saving and loading."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any

from croupier._index.given_epoch import epoch_of, watch_set_epoch
from croupier._index.holders import IS_ON_TRIAL, Holders
from croupier._index.rounds import has_set_epoch
from croupier._index.source import IndexSource
from croupier._inspect.datasets import datasets_within
from croupier._resume.checkpoint import Checkpoint, HeldStates
from croupier._resume.epochs import Epochs
from croupier._resume.formats import ALL_RANKS, from_state, to_state
from croupier._resume.held_states import LoaderHolders, live_sampler
from croupier._resume.identity import Identity
from croupier._resume.loading import dataset_epochs, restore_objects
from croupier._resume.owner import Rank, rank_attribute, rank_of
from croupier._resume.passes import EpochPass, Fetching, Parts
from croupier._resume.position import PEEKS_THAT_MOVE_ON, Loaded, Moved, Pass, Start
from croupier._resume.resumable_pass import ResumablePass


class Progress(Epochs):
    """Epochs that can be saved. Integrations may read `loaded` and `has_begun`, and set `key`."""

    is_resumable = True
    # The last state that was loaded.
    loaded: Checkpoint | None = None
    # Whether its epoch has no batch left for this loader, once that has been tried.
    _is_rest_empty: bool | None = None

    def __init__(self, key: int, parts: Parts) -> None:
        super().__init__()
        self.key = key
        # What the last pass that was used has left for the next.
        self._carried = HeldStates()
        # Returns the newest iterator, unless it has been dropped or has begun its pass.
        self._awaited: Callable[[], object] | None = None
        self._follow(parts)
        if not (self._in_sampler.sharded or self.position.caller_counts):
            # Its epoch may be a default or the caller's choice, so counting starts there.
            self._in_sampler.accept()
            self.apply(Moved(Start(0, max(self._in_sampler.known or 0, 0))))

    @property
    def has_begun(self) -> bool:
        return self._begun > 0

    def _keeper_of_epoch(self, parts: Parts) -> IndexSource | None:
        settable = [each for each in parts.source.within() if has_set_epoch(each.sampler)]
        settable.sort(key=lambda each: (not each.is_sharded, epoch_of(each.sampler) is None))
        if settable and not settable[0].is_native:
            watch_set_epoch(settable[0].sampler)
        return settable[0] if settable else None

    def await_pass(self, iterator: object) -> None:
        """While this iterator waits for its first `next()`, a dropped pass counts as over."""
        self._awaited = weakref.ref(iterator)

    def _followed(self) -> Pass | None:
        return self.position.followed(
            is_awaited=bool(self._awaited and self._awaited() is not None)
        )

    def epoch(self, parts: Parts) -> int:
        position = self.sync(parts)
        start = position.current()
        if not self._may_skip(start) or any(each.is_open for each in position.passes):
            return start.epoch
        if self._is_rest_empty is None:
            self._undo_peeks()
            workers = len(self._carried.get("workers", ()))
            trial = self._pass_from(start, Fetching(processes=workers))
            self._is_rest_empty = _is_empty(trial, start)
            trial.undo()
            self._in_sampler.accept()
        return (position.after(start) if self._is_rest_empty else start).epoch

    def _may_skip(self, start: Start) -> bool:
        """Whether the rest of a loaded epoch is passed over, if it has no batch.

        If the user calls `set_epoch`, the pass is empty instead: their loop would count the next
        epoch as this one. With an uneven tail, other ranks may have a batch left.
        """
        is_even = self.parts.items.shard().tail != "uneven"
        return start.offset > 0 and is_even and not self.position.caller_counts

    def _open(self, start: Start, fetching: Fetching) -> EpochPass:
        self._awaited, work = None, self._pass_from(start, fetching)
        if self._may_skip(start) and _is_empty(work, start):
            self._keep(work)
            self.apply(Moved(self.position.after(start)))
            return self._pass_from(self.position.next, fetching)
        return work

    def _pass_from(self, start: Start, fetching: Fetching) -> EpochPass:
        if start.offset or not self.position.caller_counts:
            self._in_sampler.write(start.order)
        is_loaded = self.loaded is not None and start == self.position.loaded
        holders = LoaderHolders(self.parts, self.position.rules.reach)
        saved = self._checkpoint_at(start, holders)
        return ResumablePass(start, saved, self.parts, holders, fetching, is_loaded)

    def _keep(self, work: EpochPass) -> None:
        assert isinstance(work, ResumablePass)
        self._carried = work.keep()

    # Saving

    def state_dict(self, parts: Parts) -> dict[str, Any]:
        if IS_ON_TRIAL.get():
            raise RuntimeError("an object that the loader holds has asked for the loader's state")
        checkpoint, owner = self._checkpoint(parts), self._owner()
        if owner != ALL_RANKS:
            checkpoint.states["rank"] = str(self._rank())
        return to_state(checkpoint, owner)

    def _checkpoint(self, parts: Parts) -> Checkpoint:
        position = self.sync(parts)
        self._undo_peeks()
        if (own := self._followed()) is not None:
            ahead = max(position.next.epoch - own.start.epoch - 1, 0) if own.is_used else 0
            state = self._live[own.number].work.checkpoint(own.offset)
            state = state._replace(epochs_ahead=max(ahead, state.epochs_ahead))
        else:
            start = position.next
            is_used = position.used_order == start.order < start.epoch and not start.offset
            state = self._checkpoint_at(start)._replace(is_order_used=is_used)
        return state._replace(
            dataset_epoch=self.dataset_epoch,
            is_peeking=position.peeks >= PEEKS_THAT_MOVE_ON,
            states=state.states | self._present_states(),
        )

    def _present_states(self) -> HeldStates:
        states = HeldStates()
        if (live := live_sampler(self.parts.source)) is not None:
            states["live"] = live.state_dict()
        if epochs := dataset_epochs(self.parts):
            states["dataset_epochs"] = epochs
        return states

    def _rank(self) -> Rank:
        return rank_of(self.parts)

    def _owner(self) -> str:
        """The key of this rank's part of a state. It stays the same as the loader advances."""
        rank = self._rank()
        if rank.shares_order:
            is_shared = rank.ranks == 1 or not self._fetching_holders()
        else:
            is_shared = rank.ranks == 1 and rank_attribute(self.parts.items) is None
        return ALL_RANKS if is_shared else f"rank {rank.number}"

    def _fetching_holders(self) -> Holders:
        for work, _ in self._live.values():
            if isinstance(work, ResumablePass):
                return work.holders.fetching
        dataset, collate_fn = self.parts.dataset, self.parts.collate_fn
        return Holders.of_fetching(dataset, collate_fn, self.position.rules.reach)

    def _checkpoint_at(self, start: Start, holders: Holders | None = None) -> Checkpoint:
        """The state before a pass from `start` has delivered anything."""
        if start.offset and self.loaded is not None and start == self.position.loaded:
            return self.loaded
        has_own_order = self.parts.items.is_distributed or start.order != start.epoch
        return Checkpoint(
            self._states_between_passes(holders),
            key=self.key,
            epoch=start.epoch,
            position=start.offset,
            sampler_epoch=start.order if has_own_order else None,
            replay_checksum=None,
            first_version=self.position.rules.edition,
            round_number=start.round_number,
            **self._identity()._asdict(),
        )

    def _states_between_passes(self, holders: Holders | None) -> HeldStates:
        states, carried = HeldStates(), self._carried
        if holders is None:
            holders = LoaderHolders(self.parts, self.position.rules.reach)
        if holders:
            states["now"] = holders.states()
            if self.parts.is_persistent and carried.get("workers"):
                states["workers"] = [*carried["workers"]]
        if carried.get("has_edited_sampler"):
            states["has_edited_sampler"] = True
        return states

    def _identity(self) -> Identity:
        return Identity.of(self.parts.source, datasets_within(self.parts.dataset))

    # Loading

    def load_state_dict(self, parts: Parts, state: Mapping[str, Any]) -> None:
        self.sync(parts)
        saved = from_state(state, self._owner())
        self._undo_peeks()
        self._restore(saved)
        self._follow(parts)
        self._resume_at(saved)
        self._in_sampler.accept()
        self._in_sampler.write(self.position.next.order)

    def _restore(self, saved: Checkpoint) -> None:
        self._carried = HeldStates(
            workers=restore_objects(saved, self.parts, self.key),
            has_edited_sampler=saved.states.get("has_edited_sampler", False),
        )

    def _resume_at(self, saved: Checkpoint) -> None:
        self.key, self.dataset_epoch, self.loaded = saved.key, saved.dataset_epoch, saved
        self.apply(Loaded(saved.start, saved.is_order_used, saved.is_peeking, saved.rules))
        self._awaited = self._is_rest_empty = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy resumes where this is."""
        saved, twin = self._checkpoint(self.parts), object.__new__(type(self))
        vars(twin).update(super().__getstate__(), _awaited=None)
        if saved.position:
            twin._resume_at(saved)
        return vars(twin)


def _is_empty(work: EpochPass, start: Start) -> bool:
    return work.schedule.is_over(start.offset, may_draw=True)
