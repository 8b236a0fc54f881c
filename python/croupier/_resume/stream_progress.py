"""The epochs and the state of a `ResumableDataLoader` over an iterable dataset."""

import os
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist

from croupier._index.adapter import ReplayedSource
from croupier._index.group import is_group_live
from croupier._index.seeding import hash_key
from croupier._index.source import IndexSource
from croupier._index.torch_draws import seeded_generator
from croupier._inspect.datasets import datasets_within, give_epoch_to_datasets
from croupier._resume.checkpoint import Checkpoint, HeldStates, StreamState
from croupier._resume.identity import Identity
from croupier._resume.passes import EpochPass, Fetching, Place
from croupier._resume.progress import Progress
from croupier._resume.schedule import StreamSchedule
from croupier._run.executor import StreamWork, Work
from croupier._run.result import Result
from croupier._run.streams.copy import StreamCopy
from croupier._run.streams.hugging_face import hugging_face_streams
from croupier._run.streams.place import StreamPlace
from croupier._run.streams.resumable import StreamStart


class StreamPass(EpochPass):
    """Its position counts the batches of all workers."""

    def __init__(
        self,
        start: Place,
        saved: Checkpoint,
        source: IndexSource,
        work: StreamWork,
        state: StreamState,
    ) -> None:
        super().__init__(start, StreamSchedule(source, start.sampler_epoch, as_arrays=False))
        self._saved, self._work, self._state = saved, work, state
        self.places = [each.place for each in work.starts]
        self._next_worker = state["next_worker"]

    def work(self, generator: torch.Generator | None, dataset_epoch: int | None) -> Work:
        generator = seeded_generator(self._work.pool_seed)
        return replace(super().work(generator, None), streams=self._work)

    def advance(self, result: Result, position: int) -> None:
        if result.stream is None or result.stream.step is None:
            return
        worker, places = result.stream.worker, self.places
        places[worker] = places[worker].followed_by(result.stream.step)
        self._next_worker = (worker + 1) % len(places)
        self.position = sum(each.batches for each in places)

    def checkpoint(self) -> Checkpoint:
        if self.position == self.start.position:
            return self._saved
        places = [each.to_state() for each in self.places]
        state: StreamState = {**self._state, "places": places, "next_worker": self._next_worker}
        return self._saved._replace(position=self.position, states=HeldStates(stream=state))


class StreamProgress(Progress):
    def __init__(self, key: int, dataset: Any, source: IndexSource, *, is_persistent: bool) -> None:
        super().__init__(key, dataset, source, is_persistent=is_persistent)
        self._copy = StreamCopy(dataset)
        # The workers of the last pass that was used, and where each is or was left.
        self._workers = 0
        self._places: list[StreamPlace] = []
        # The epoch, and the same two, of the pass that began last.
        self._newest: tuple[int, int, list[StreamPlace]] | None = None

    def _follow(self, source: IndexSource) -> None:
        """The stream takes the sampler's part: the loader notices a call of its `set_epoch`."""
        settable = (
            each for each in datasets_within(self._dataset) if hasattr(type(each), "set_epoch")
        )
        self._source, self._in_sampler.source = source, next(map(ReplayedSource, settable), None)

    def _skips_empty_loaded_epoch(self) -> bool:
        """Only reading a stream shows that it has ended, so the rest of an epoch may be empty."""
        return False

    def _place_for(self, epoch: int) -> Place:
        """A pass of one batch was no peek if the caller goes on from it to a later epoch."""
        if self._newest is not None and self._newest[0] < epoch:
            _, self._workers, self._places = self._newest
        return super()._place_for(epoch)

    def _warn_of_repeat(self, epoch: int) -> None:
        if self._in_sampler.source is not None:
            super()._warn_of_repeat(epoch)

    def _pass_from(self, start: Place, fetching: Fetching) -> StreamPass:
        workers, saved = fetching.processes, self._checkpoint_at(start, [])
        seed = hash_key("stream", self.key, start.epoch, start.sampler_epoch)
        state = self._state(workers, [])
        if start.loaded is not None:
            places = self._fitting_places(saved, workers)
            state["next_worker"] = (saved.states or {})["stream"]["next_worker"]
        else:
            left = self._left_behind() if workers == self._workers else []
            places = [StreamPlace(seed, previous=each) for each in left or [None] * max(workers, 1)]
        give_epoch_to_datasets(self._dataset, start.sampler_epoch)
        starts = [
            StreamStart(place, start.sampler_epoch, at < state["next_worker"], fetching.state_every)
            for at, place in enumerate(places)
        ]
        # Persistent workers start once, in whichever epoch the run was resumed.
        pool_seed = hash_key("workers", self.key if self._is_persistent else seed)
        work = StreamWork(starts, self._copy, pool_seed)
        epoch_pass = StreamPass(start, saved, self._source, work, state)
        self._newest = start.epoch, workers, epoch_pass.places
        return epoch_pass

    def _use(self, epoch_pass: EpochPass) -> None:
        assert isinstance(epoch_pass, StreamPass)
        self._workers, self._places = epoch_pass._state["workers"], epoch_pass.places
        super()._use(epoch_pass)

    def _left_behind(self) -> list[StreamPlace | None]:
        """Empty if the next pass depends on no earlier one, as when it starts new workers."""
        left = [each.left_behind() for each in self._places]
        return left if any(left) and (self._is_persistent or not self._workers) else []

    def _states_between_passes(self, datasets: list[Any]) -> HeldStates | None:
        places = [StreamPlace(0, previous=each) for each in self._left_behind()]
        return HeldStates(stream=self._state(self._workers, places)) if places else None

    def _state(self, workers: int, places: list[StreamPlace]) -> StreamState:
        states = [each.to_state() for each in places]
        return StreamState(
            rank=_rank_of(self._dataset), workers=workers, next_worker=0, places=states
        )

    def _identity(self, datasets: list[Any]) -> Identity:
        return Identity(None, f"the stream {type(self._dataset).__name__}", None)

    def _restore(self, saved: Checkpoint, workers: int) -> None:
        self._identity([]).require_same(saved)
        places = self._fitting_places(saved, workers) if saved.states else []
        self._workers, self._places, self._newest = workers, places, None

    def _fitting_places(self, saved: Checkpoint, workers: int) -> list[StreamPlace]:
        state = (saved.states or {})["stream"]
        if state["rank"] != (rank := _rank_of(self._dataset)):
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


def _rank_of(dataset: Any) -> str:
    """By the stream's own settings if it has any, since not every rank need read other data."""
    split = [getattr(each, "_distributed", None) for each in hugging_face_streams(dataset)]
    if is_group_live():
        rank, ranks = dist.get_rank(), dist.get_world_size()
    else:
        rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    for each in (*split, *datasets_within(dataset)):
        if isinstance(own := getattr(each, "rank", None), int):
            return f"rank {own} of {getattr(each, 'world_size', ranks)}"
    return f"rank {rank} of {ranks}"
