"""The epochs and the state of a `ResumableDataLoader` over an iterable dataset."""

from dataclasses import replace
from typing import Any

import torch

from croupier._index.adapter import ReplayedSource
from croupier._index.given_epoch import watch_set_epoch
from croupier._index.holders import Holders
from croupier._index.seeding import hash_key
from croupier._index.source import IndexSource
from croupier._index.torch_draws import seeded_generator
from croupier._inspect.datasets import datasets_with_epochs, datasets_within, give_epoch_to_datasets
from croupier._resume.checkpoint import Checkpoint, HeldStates, StreamState
from croupier._resume.formats import ALL_RANKS
from croupier._resume.identity import Identity
from croupier._resume.owner import Rank, rank_of_process
from croupier._resume.passes import EpochPass, Fetching, Parts
from croupier._resume.position import Start
from croupier._resume.progress import Progress
from croupier._resume.schedule import StreamSchedule
from croupier._run.executor import StreamWork, Work
from croupier._run.result import Result
from croupier._run.streams.copy import StreamCopy
from croupier._run.streams.hugging_face import hugging_face_streams
from croupier._run.streams.place import StreamPlace
from croupier._run.streams.resumable import StreamStart


class StreamPass(EpochPass):
    """A pass over a stream. Its offset counts all workers' batches, from the starts in `work`."""

    def __init__(
        self, saved: Checkpoint, source: IndexSource, work: StreamWork, state: StreamState
    ) -> None:
        super().__init__(StreamSchedule(source, saved.start.order, as_arrays=False))
        self._saved, self._work, self.state, self.can_restart = saved, work, state, True
        self.places = [each.place for each in work.starts]
        self._next_worker = state["next_worker"]

    def work(
        self, offset: int, generator: torch.Generator | None, dataset_epoch: int | None
    ) -> Work:
        starts = [
            start._replace(place=place, skips_first_turn=at < self._next_worker)
            for at, (start, place) in enumerate(zip(self._work.starts, self.places, strict=True))
        ]
        work = super().work(offset, seeded_generator(self._work.pool_seed), None)
        return replace(work, streams=self._work._replace(starts=starts))

    def offset_after(self, result: Result) -> int | None:
        if (news := result.stream) is None or news.step is None:
            return None
        before = sum(each.batches for each in self.places)
        return before + news.step.batches - self.places[news.worker].batches

    def advance(self, result: Result) -> None:
        if (news := result.stream) is not None and news.step is not None:
            self.places[news.worker] = self.places[news.worker].followed_by(news.step)
            self._next_worker = (news.worker + 1) % len(self.places)

    def is_complete(self, offset: int) -> bool:
        return all(each.is_exhausted for each in self.places)

    def checkpoint(self, offset: int) -> Checkpoint:
        if offset == self._saved.position:
            return self._saved
        places = [each.to_state() for each in self.places]
        state: StreamState = {**self.state, "places": places, "next_worker": self._next_worker}
        return self._saved._replace(position=offset, states=self._saved.states | {"stream": state})


class StreamProgress(Progress):
    def __init__(self, key: int, parts: Parts) -> None:
        super().__init__(key, parts)
        self._copy = StreamCopy(parts.dataset)
        # The workers of the last pass that was used, and where each is or was left.
        self._workers = 0
        self._places: list[StreamPlace] = []

    def _keeper_of_epoch(self, parts: Parts) -> IndexSource | None:
        """The stream takes the sampler's part: the loader notices a call of its `set_epoch`."""
        for stream in datasets_with_epochs(parts.dataset):
            watch_set_epoch(stream)
            return ReplayedSource(stream)
        return None

    def _may_skip(self, start: Start) -> bool:
        """Only reading a stream shows that it has ended, so the rest of an epoch may be empty."""
        return False

    def _warn_of_repeat(self, epoch: int) -> None:
        if self._in_sampler.source is not None:
            super()._warn_of_repeat(epoch)

    def _pass_from(self, start: Start, fetching: Fetching) -> StreamPass:
        workers, saved = fetching.processes, self._checkpoint_at(start)
        seed = hash_key("stream", self.key, start.epoch, start.order)
        state = self._state(workers, [])
        if start.offset:
            places = self._fitting_places(saved.states["stream"], workers)
            state["next_worker"] = saved.states["stream"]["next_worker"]
        else:
            left = self._left_behind() if workers == self._workers else []
            places = [StreamPlace(seed, previous=each) for each in left or [None] * max(workers, 1)]
        give_epoch_to_datasets(self.parts.dataset, start.order)
        interval, reach = fetching.state_every, saved.rules.reach
        starts = [StreamStart(place, start.order, False, interval, reach) for place in places]
        # Persistent workers start once, in whichever epoch the run was resumed.
        pool_seed = hash_key("workers", self.key if self.parts.is_persistent else seed)
        work = StreamWork(starts, self._copy, pool_seed)
        return StreamPass(saved, self.parts.source, work, state)

    def _keep(self, work: EpochPass) -> None:
        assert isinstance(work, StreamPass)
        self._workers, self._places = work.state["workers"], work.places

    def _left_behind(self) -> list[StreamPlace | None]:
        """Where the last pass left each copy of the stream. Empty if the next starts afresh."""
        left = [each.left_behind() for each in self._places]
        return left if any(left) and (self.parts.is_persistent or not self._workers) else []

    def _states_between_passes(self, holders: Holders | None) -> HeldStates:
        if places := [StreamPlace(0, previous=each) for each in self._left_behind()]:
            return HeldStates(stream=self._state(self._workers, places))
        origin = self._copy.origin()
        return HeldStates() if origin is None else HeldStates(origin=origin)

    def _state(self, workers: int, places: list[StreamPlace]) -> StreamState:
        states = [each.to_state() for each in places]
        return StreamState(rank=str(self._rank()), workers=workers, next_worker=0, places=states)

    def _present_states(self) -> HeldStates:
        return HeldStates(rank=str(self._rank()))

    def _owner(self) -> str:
        rank = self._rank()
        return ALL_RANKS if rank == Rank(0, 1) else f"rank {rank.number}"

    def _identity(self) -> Identity:
        return Identity(None, f"the stream {type(self.parts.dataset).__name__}", None)

    def _restore(self, saved: Checkpoint) -> None:
        self._identity().require_same(saved)
        states, workers = saved.states, self.parts.workers
        places = self._fitting_places(states["stream"], workers) if "stream" in states else []
        # Where another rank's stream began says nothing of this one.
        if "origin" in states and states["rank"] == str(self._rank()):
            self._copy.set_origin(states["origin"])
        self._workers, self._places = workers, places

    def _fitting_places(self, state: StreamState, workers: int) -> list[StreamPlace]:
        if state["rank"] != str(rank := self._rank()):
            raise ValueError(
                f"the state is that of a stream on {state['rank']}, but this is {rank}; save and "
                "load each rank's own state, with the same number of ranks"
            )
        if state["workers"] != workers:
            raise ValueError(
                f"the state holds a stream's place in each of {state['workers']} workers, but this "
                f"loader has {workers}; resume with num_workers={state['workers']}"
            )
        return list(map(StreamPlace.from_state, state["places"]))

    def _rank(self) -> Rank:
        """The stream's own rank if it has one, since some processes may read the same data."""
        dataset, process = self.parts.dataset, rank_of_process()
        split: list[Any] = [getattr(x, "_distributed", None) for x in hugging_face_streams(dataset)]
        for each in (*split, *datasets_within(dataset)):
            if isinstance(own := getattr(each, "rank", None), int):
                return Rank(own, getattr(each, "world_size", process.ranks))
        return process
