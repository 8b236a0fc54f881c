"""One process's copy of an iterable dataset: taking its state, and putting it back."""

import contextlib
import copy
import pickle
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import IterableDataset

from croupier._index.held_generators import held_generators
from croupier._index.holders import Holders, other_holders
from croupier._index.seeding import Generators, Seedable, as_seedable
from croupier._index.user_state import is_same, is_stateful, load_state, state_of
from croupier._inspect.datasets import datasets_within
from croupier._inspect.objects import Reach, has_type
from croupier._inspect.samples import map_leaves
from croupier._run.streams.fetcher import samples_of
from croupier._run.streams.hugging_face import (
    forget_loaded_state,
    hugging_face_streams,
    why_state_is_partial,
)
from croupier._run.streams.place import Snapshot, StreamPlace

_UNLIKELY_SEED = 2_718_281_828


class StreamHolder(NamedTuple):
    """An object's `state_dict` behind a generator's methods, so that both are saved alike."""

    stream: Any

    def get_state(self) -> Any:
        with contextlib.suppress(AttributeError):  # `state_dict` may need what `__iter__` sets up.
            return state_of(self.stream)

    def set_state(self, state: Any) -> None:
        if is_same(present := self.get_state(), state):
            return
        load_state(self.stream, state)
        if isinstance(self.stream, IterableDataset) and not is_same(self.get_state(), state):
            # It starts over at each `iter()` except the one after a load, so that one is used up.
            load_state(self.stream, state if present is None else present)
            next(iter(self.stream), None)


class StreamCopy:
    """One process's stream. It outlives a pass, since a dataset may carry something over."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self._is_state_whole = why_state_is_partial(dataset) is None
        self.has_own_state = is_stateful(dataset) and self._is_state_whole
        # Where the last read left the dataset. None if that is not a place of any pass.
        self.place: StreamPlace | None = None
        # Counts the calls of `iter(dataset)`, so that a pass notices those of another.
        self.openings = 0
        # What else has a state: generators, and the streams inside one that has none of its own.
        self._held: list[Seedable | StreamHolder] = []
        self._initial: dict[str, Any] = {}
        self._has_loaded = False
        self.of_collate = Holders([], {})
        self._initial_of_collate: list[Any] | None = None

    def has_stateful(self, iterator: object) -> bool:
        return is_stateful(iterator) and iterator is not self.dataset and self._is_state_whole

    def held_states(self) -> tuple[Any, ...]:
        return tuple(_without_arrays(each.get_state()) for each in self._held)

    def snapshot(self, place: StreamPlace, iterator: Any, **states: Any) -> Snapshot:
        if self.has_own_state:
            states["dataset"] = self.dataset.state_dict()
        if self.has_stateful(iterator):
            states["iterator"] = iterator.state_dict()
        states["held"] = self.held_states()
        return Snapshot(place.samples, place.checksum, pickle.dumps(states))

    def snapshot_before_opening(self, place: StreamPlace) -> Snapshot | None:
        with contextlib.suppress(Exception):  # `state_dict` may need what `__iter__` sets up.
            return self.snapshot(place, None)
        return None

    def open(self, snapshot: Snapshot | None = None) -> Iterator[Any]:
        self.place, self.openings = None, self.openings + 1
        states = {} if snapshot is None else snapshot.states()
        held = states.get("held", ())
        if "dataset" in states:
            self._set_held(held)
            self._load(states)
            # The dataset has the last word on a generator that its own load has moved.
            pairs = zip(held, self.held_states(), strict=False)
            held = [saved if is_same(saved, now) else None for saved, now in pairs]
        iterator: Any = iter(self.dataset)
        if iterator is self.dataset and snapshot is not None and snapshot.samples:
            self._load(snapshot.states())  # Its `__iter__` may have gone back to the start.
        elif "iterator" in states:
            iterator.load_state_dict(states["iterator"])
        self._set_held(held)
        return iterator  # type: ignore[no-any-return]

    def get_ready(self, place: StreamPlace, collate_fn: object, reach: Reach) -> None:
        """Finds the objects whose states a pass saves. Call it first in each pass."""
        last, dataset = place if place.samples else place.previous, self.dataset
        datasets = datasets_within(dataset)
        others = other_holders(datasets, reach, _is_stream).values()
        count = None if last is None else len(last.held) - len(others)
        generators = _generators_outside_state(dataset, self.has_own_state, reach, count)
        self._held = list(filter(None, map(as_seedable, generators)))
        if not self.has_own_state:
            self._held += map(StreamHolder, _stateful_streams_within(dataset))
        self._held += map(StreamHolder, others)
        known = set(map(id, (*others, *datasets)))
        in_collate = other_holders([[collate_fn]], reach, lambda x: id(x) in known)
        self.of_collate = Holders([], in_collate)
        if self.openings == 0:
            self._initial_of_collate = self.of_collate.states()
            if initial := self.snapshot_before_opening(StreamPlace(0)):
                self._initial = initial.states()
        self.of_collate.load((last and last.of_collate) or self._initial_of_collate or [{}])

    def origin(self) -> Any:
        """The dataset's own state before its first pass. None if it has none that says where."""
        if not self.has_own_state or hugging_face_streams(self.dataset):
            return None
        if self.openings:
            return self._initial.get("dataset")
        return StreamHolder(self.dataset).get_state()

    def set_origin(self, state: Any) -> None:
        if self.openings:
            self._initial["dataset"] = state
        else:
            StreamHolder(self.dataset).set_state(state)

    def restore_to_pass_start(self, previous: StreamPlace | None) -> None:
        """Leaves the dataset as the pass before left it, or else as it was before the first."""
        if previous is None:
            if self.openings:
                self._load(pickle.loads(pickle.dumps(self._initial)))
                self._set_held(self._initial.get("held", ()))
        elif self.place is None or not self.place.is_at(previous):
            if self.has_own_state:
                self._replay_end_of(previous)
            self._set_held(previous.held)
        self.forget_load()

    def _replay_end_of(self, place: StreamPlace) -> None:
        """Reads the end of a pass again, from its older snapshot.

        A dataset may take a loaded last state for the start of its next pass, and give nothing.
        """
        older, newest = place.snapshots[0], place.snapshots[-1]
        # The last read also runs what follows the dataset's loop.
        reads = None if place.is_exhausted else place.samples - older.samples
        try:
            deque(islice(samples_of(self.open(older)), reads), maxlen=0)
        except Exception:
            if not place.has_failed:
                raise
        # A state that lags its samples leads elsewhere, but is all that the next pass has.
        if newest.samples == place.samples and not place.is_exhausted:
            StreamHolder(self.dataset).set_state(newest.states()["dataset"])

    def _load(self, states: dict[str, Any]) -> None:
        if "dataset" in states:
            self._has_loaded = True
            self.dataset.load_state_dict(states["dataset"])

    def _set_held(self, states: Sequence[Any]) -> None:
        for holder, state in zip(self._held, states, strict=False):
            if state is not None:
                holder.set_state(state)

    def forget_load(self) -> None:
        """Clears a loaded state. Call it once the dataset has acted on that."""
        if self._has_loaded:
            self._has_loaded = False
            forget_loaded_state(self.dataset)


def _is_stream(value: object) -> bool:
    return has_type(value, IterableDataset)


def _stateful_streams_within(dataset: Any) -> list[Any]:
    start_over = set(map(id, hugging_face_streams(dataset)))
    streams = (each for each in datasets_within(dataset)[1:] if isinstance(each, IterableDataset))
    return [each for each in streams if is_stateful(each) and id(each) not in start_over]


def _generators_outside_state(
    dataset: Any, has_own_state: bool, reach: Reach, count: int | None
) -> list[Any]:
    """The dataset's generators that its own state does not cover.

    They stay the same throughout a run: `count` is how many the last place has states for.
    """
    streams = hugging_face_streams(dataset)  # They draw from copies of their generators.
    reach = max(reach, Reach.NEAR)
    if not has_own_state:
        return held_generators([[dataset]], reach, lambda x: any(x is each for each in streams))
    if streams[:1] == [dataset]:
        return []
    attributes = [*getattr(dataset, "__dict__", {}).values()]
    near = held_generators([attributes], Reach.NEAR)
    far = held_generators([attributes, type(dataset)]) if reach > Reach.NEAR else []
    generators = list({id(each): each for each in near + far}.values())
    is_covered = [_is_in_state(dataset, each) for each in generators]
    # Older checkpoints also leave out a generator that only `load_state_dict` sets.
    is_short = count is not None and count < is_covered.count(False)
    is_loaded = [is_short and _is_set_by_load(dataset, each) for each in generators]
    uncovered_first = sorted(range(len(generators)), key=lambda at: (is_covered[at], is_loaded[at]))
    chosen = uncovered_first[: is_covered.count(False) if count is None else count]
    return [generators[at] for at in sorted(chosen)]


def _is_in_state(dataset: Any, generator: Any) -> bool:
    """Whether `dataset.state_dict()` changes with the generator, which is left as it was."""
    seedable = as_seedable(generator)
    assert seedable is not None
    original, states = seedable.get_state(), []
    try:
        for seed in range(2):
            seedable.seed(seed)
            states.append(pickle.dumps(dataset.state_dict()))
    except Exception:  # `state_dict` may need what `__iter__` sets up.
        return False
    finally:
        seedable.set_state(original)
    return not is_same(*map(pickle.loads, states))


def _is_set_by_load(dataset: Any, generator: Any) -> bool:
    """Whether `load_state_dict` sets the generator. Tried on a shallow copy, and undone."""
    twin, seedable = copy.copy(dataset), as_seedable(generator)
    assert seedable is not None
    with Generators(held_generators([dataset])).restored(), contextlib.suppress(Exception):
        state = dataset.state_dict()
        seedable.seed(_UNLIKELY_SEED)
        before = seedable.get_state()
        twin.load_state_dict(state)
        is_kept = any(each is generator for each in held_generators([twin]))
        return not (is_kept and is_same(before, seedable.get_state()))
    return False


def _without_arrays(state: Any) -> Any:
    """`state` with lists for NumPy's arrays, which `torch.load` refuses."""
    if not isinstance(state, dict):
        return state
    return map_leaves(lambda leaf: leaf.tolist() if type(leaf) is np.ndarray else leaf, state)
