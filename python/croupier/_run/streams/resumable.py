"""Reading a stream so that every batch comes with the place after it."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

from croupier._index.held_generators import held_generators
from croupier._index.seeding import Generators, hash_key, mark_of_global_generators
from croupier._index.user_state import is_same
from croupier._inspect.datasets import give_epoch_to_datasets
from croupier._inspect.fingerprint import fingerprint
from croupier._inspect.objects import Reach
from croupier._inspect.sketch import sketch_of
from croupier._run.fetch.collator import Collator
from croupier._run.fetch.tasks import is_builtin_collate
from croupier._run.result import Result, StreamNews
from croupier._run.streams.copy import StreamCopy
from croupier._run.streams.fetcher import StreamBatching, StreamFetcher, samples_of
from croupier._run.streams.hugging_face import hugging_face_streams
from croupier._run.streams.place import Snapshot, StreamPlace

# By default, a snapshot is taken every `1 + size // _BYTES_FOR_A_BATCH` batches.
_BYTES_FOR_A_BATCH = 2**16
_LONGEST_INTERVAL = 100


class StreamStart(NamedTuple):
    """Where one worker begins a pass."""

    place: StreamPlace
    epoch: int
    # torch asks worker 0 first, so those before the one whose turn it is give no batch at first.
    skips_first_turn: bool
    # The batches from one snapshot to the next. None lets the state's size decide.
    interval: int | None
    # The reach of the search for generators and for objects with a state.
    reach: Reach


class ResumableStreamFetcher(StreamFetcher):
    """One pass over one copy of a stream, from any place.

    `seed_stream` seeds the global generators once, and the stream has their sequence to itself.
    Seeding each batch anew would break streams whose workers draw alike to split the data.
    """

    def __init__(
        self,
        copy: StreamCopy,
        start: StreamStart,
        seed_stream: Callable[[], object],
        collate: Collator,
        batching: StreamBatching,
        worker: int | None,
    ) -> None:
        super().__init__(collate, batching, worker)
        self._copy, self._start, self._seed_stream = copy, start, seed_stream
        self._place, self._is_exhausted = start.place, start.place.is_exhausted
        self._skips_turn = start.skips_first_turn
        self._opening = None if start.place.samples else self._opening
        self._collate_draws = not is_builtin_collate(collate.collate_fn)
        self._globals, self._stored_globals = Generators(), Generators(for_checkpoints=True)
        # The states in which the stream left the global generators.
        self._global_states: dict[int, Any] = {}
        # The stream's generators as the pass began, to tell whether it has drawn.
        self._first_mark: object = None
        self._first_held: tuple[Any, ...] = ()
        self._has_drawn = start.place.generators_checksum is not None
        self._iterator: Iterator[Any] | None = None
        self._openings = -1
        self._unsent: tuple[Snapshot, ...] = ()
        self._has_just_failed = False

    def _fetch(self, size: int) -> Result:
        if self._skips_turn:
            self._skips_turn = False
            return Result.notice(StreamNews(self._worker or 0, size))
        of_training_loop = self._globals.states() if self._worker is None else {}
        has_failed, self._has_just_failed = self._has_just_failed, True
        try:
            result = super()._fetch(size)
        finally:
            self._globals.restore(of_training_loop)
        self._has_just_failed = False
        if has_failed and result.is_notice:
            return result  # The error has ended the stream, and its epoch is not over.
        of_collate = self._copy.of_collate.states() if self._copy.of_collate else None
        self._place = self._place._replace(is_exhausted=self._is_exhausted, of_collate=of_collate)
        self._copy.place = self._place
        assert result.stream is not None
        result.stream.step = self._place._replace(snapshots=self._unsent, previous=None)
        self._unsent = ()
        return result

    def _collated(self, samples: Any) -> Result:
        if self._collate_draws:
            place = self._place
            self._for_collating.seed(hash_key(place.seed, self._worker or 0, place.samples))
        return self._collate(samples)

    @cached_property
    def _for_collating(self) -> Generators:
        of_stream = set(map(id, held_generators([self._copy.dataset], self._start.reach)))
        held = held_generators([self._collate.collate_fn], self._start.reach)
        return Generators(each for each in held if id(each) not in of_stream)

    # Reading, and noting the place

    def _read(self, size: int) -> list[Any]:
        self._ensure_positioned()
        samples: list[Any] = []
        try:
            samples.extend(islice(self._samples, size))
        except Exception:
            place = self._with_checksum(samples)
            self._place = place._replace(samples=place.samples + len(samples) + 1, has_failed=True)
            raise
        finally:
            self._copy.forget_load()
            held = self._copy.held_states()
            self._note_draws(held)
        self._advance(samples, held, is_last=len(samples) < size)
        return samples

    def _note_draws(self, held: tuple[Any, ...]) -> None:
        if not self._has_drawn:
            has_moved_held = self._copy.has_own_state and not is_same(held, self._first_held)
            self._has_drawn = has_moved_held or mark_of_global_generators() != self._first_mark
        if self._has_drawn:
            self._global_states = self._globals.states()

    def _advance(self, samples: list[Any], held: tuple[Any, ...], *, is_last: bool) -> None:
        place = self._place
        is_checked = place.can_seek and self._has_drawn
        global_states = self._stored_globals.states() if is_checked else {}
        # After the end, a dataset's state may already be that of its next pass.
        takes_snapshot = place.can_seek and not is_last and place.batches % self._interval() == 0
        if not place.can_seek:
            place = self._with_checksum(samples)
        elif samples:
            place = place._replace(last_batch=(place.samples, _batch_checksum(samples)))
        self._place = place._replace(
            samples=place.samples + len(samples),
            batches=place.batches + (1 if samples else 0),
            held=held,
            generators_checksum=fingerprint((global_states, held)) if is_checked else None,
        )
        if takes_snapshot:
            more = {"global": global_states} if is_checked else {}
            self._keep(self._copy.snapshot(self._place, self._iterator, **more))

    def _interval(self) -> int:
        size = sum(len(each.pickled) for each in self._place.snapshots[-1:])
        return self._start.interval or min(1 + size // _BYTES_FOR_A_BATCH, _LONGEST_INTERVAL)

    def _with_checksum(self, samples: list[Any]) -> StreamPlace:
        checksum = self._place.checksum
        for sample in samples:
            checksum = fingerprint(sample, checksum)
        return self._place._replace(checksum=checksum)

    def _keep(self, snapshot: Snapshot) -> None:
        self._unsent += (snapshot,)
        self._place = self._place.followed_by(self._place._replace(snapshots=(snapshot,)))

    # Finding the place again

    def _ensure_positioned(self) -> None:
        copy, place = self._copy, self._place
        has_lost_dataset = self._openings != copy.openings
        if self._iterator is None or (has_lost_dataset and (place.can_seek or place.held)):
            try:
                copy.get_ready(place, self._collate.collate_fn, self._start.reach)
                (self._seek if place.samples else self._begin)()
            except BaseException:
                self._iterator, self._is_exhausted = None, True
                raise
        else:
            if has_lost_dataset:
                give_epoch_to_datasets(copy.dataset, self._start.epoch)
            if self._worker is None or self._collate_draws:
                self._globals.restore(self._global_states)
        self._openings = copy.openings

    def _begin(self) -> None:
        copy = self._copy
        copy.restore_to_pass_start(self._place.previous)
        self._set_epoch_and_seed()
        first = copy.snapshot_before_opening(self._place) if copy.has_own_state else None
        self._open(None)
        can_seek = copy.has_own_state or copy.has_stateful(self._iterator)
        self._place = self._place._replace(can_seek=can_seek)
        if first is not None:
            self._keep(first)

    def _seek(self) -> None:
        copy, place, anchor = self._copy, self._place, self._place.anchor()
        if anchor is not None:
            if not copy.has_own_state:
                copy.restore_to_pass_start(place.previous)
            self._set_epoch_and_seed()
            self._open(anchor)
            self._stored_globals.restore(anchor.states().get("global", {}))
            if self._has_taken_state() and self._replay(anchor.samples, anchor):
                return
        copy.restore_to_pass_start(place.previous)
        self._set_epoch_and_seed()
        self._open(None)
        if not self._replay(0, anchor):
            raise RuntimeError(
                f"{type(copy.dataset).__name__} gave other samples when it was replayed to sample "
                f"{place.samples}. If its data is unchanged, derive its order from set_epoch, or "
                "give it a state_dict and a load_state_dict that cover that order"
            )

    def _has_taken_state(self) -> bool:
        """Whether the state has loaded. A Hugging Face stream fails only at its first sample."""
        if hugging_face_streams(self._copy.dataset):
            try:
                self._samples = chain(list(islice(self._samples, 1)), self._samples)
            except Exception:
                return False
        return True

    def _set_epoch_and_seed(self) -> None:
        give_epoch_to_datasets(self._copy.dataset, self._start.epoch)
        self._seed_stream()
        self._global_states = self._globals.states()
        self._first_mark, self._first_held = mark_of_global_generators(), self._copy.held_states()

    def _open(self, snapshot: Snapshot | None) -> None:
        self._iterator = self._copy.open(snapshot)
        self._samples = samples_of(self._iterator)
        if snapshot is not None:
            self._first_held = self._copy.held_states()

    def _replay(self, first: int, anchor: Snapshot | None) -> bool:
        """Reads from sample `first` to the place, and says whether the last ones match."""
        place = self._place
        checked_from, checksum = (0, 0) if anchor is None else (anchor.samples, anchor.checksum)
        last_batch = []
        for position in range(first, place.samples):
            try:
                sample = next(self._samples)
            except StopIteration:
                return False
            except Exception:
                if not place.has_failed:
                    raise
            else:
                if place.last_batch is None and position >= checked_from:
                    checksum = fingerprint(sample, checksum)
                elif place.last_batch is not None and position >= place.last_batch[0]:
                    last_batch.append(sample)
        if place.last_batch is None:
            is_alike = checksum == place.checksum
        else:
            is_alike = bool(last_batch) and _batch_checksum(last_batch) == place.last_batch[1]
        generators = fingerprint((self._stored_globals.states(), self._copy.held_states()))
        return is_alike and place.generators_checksum in (None, generators)


def _batch_checksum(samples: list[Any]) -> int:
    """A checksum of both ends: one differs if the place is lost, and all would take too long."""
    return fingerprint(sketch_of([samples[0], samples[-1]]))
