"""Running an iterable dataset, and watching what its workers report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch

from croupier._index.seeding import Generators, hash_key, python_generator_keys
from croupier._index.torch_draws import draw_seed
from croupier._run.executor import Work, WorkerSlot
from croupier._run.fetch.collator import Collator
from croupier._run.result import Result
from croupier._run.streams.copy import StreamCopy
from croupier._run.streams.fetcher import StreamBatching, StreamFetcher
from croupier._run.streams.resumable import ResumableStreamFetcher, StreamStart
from croupier._run.worker import WORKER, sent_from_worker
from croupier._torch.workers import set_worker_info, worker_info


@dataclass(eq=False)
class InlineStreamExecutor:
    dataset: Any
    collate: Collator
    batching: StreamBatching

    def run(self, work: Work, slot: WorkerSlot) -> Iterator[Any]:
        tasks = work.tasks()
        if work.streams is None:
            draw_seed(work.generator)
            fetcher = StreamFetcher(self.collate, self.batching, None)
            fetcher.open(self.dataset)
        else:
            (start,), copy = work.streams.starts, work.streams.inline_copy
            seed = partial(Generators().seed, start.place.seed)
            fetcher = ResumableStreamFetcher(copy, start, seed, self.collate, self.batching, None)
        return map(fetcher.answer, tasks)


@dataclass(eq=False)
class WorkerStream:
    """Stands in for an iterable dataset in a worker. Its items are results."""

    dataset: Any
    collate: Collator
    batching: StreamBatching
    is_resumable: bool

    def __iter__(self) -> Iterator[Result]:
        if self.is_resumable:
            return self._resumed_results()
        fetcher = StreamFetcher(self.collate, self.batching, worker_info().id)
        fetcher.open(self.dataset)
        return self._results(fetcher)

    def _results(self, fetcher: StreamFetcher) -> Iterator[Result]:
        # torch passes no task to an iterable.
        timing = self.collate.timing
        return iter(lambda: sent_from_worker(fetcher.answer(WORKER.task), timing), None)

    def _resumed_results(self) -> Iterator[Result]:
        """A generator, since a new worker gets its setup only after torch has called `iter()`."""
        start: StreamStart = WORKER.setup.stream
        seed, worker = partial(self._seed_pass, start.place.seed), worker_info().id
        yield from self._results(
            ResumableStreamFetcher(self._copy, start, seed, self.collate, self.batching, worker)
        )

    @cached_property
    def _copy(self) -> StreamCopy:
        return StreamCopy(self.dataset)

    @cached_property
    def _seed_pass(self) -> Callable[[int], None]:
        """Moves on the seeds that torch and `worker_init_fn` gave, by the same step in all workers.

        So workers that were seeded alike stay alike, and `seed - id` stays the same in all.
        """
        in_info, of_torch = worker_info().seed, torch.initial_seed()
        of_others = python_generator_keys()

        def seed_pass(step: int) -> None:
            set_worker_info(seed=(in_info + step) % 2**63)
            torch.default_generator.manual_seed((of_torch + step) % 2**63)
            for generator, key in of_others:
                generator.seed(hash_key(key, step))

        return seed_pass


@dataclass(slots=True)
class StreamWatch:
    """Adds to a pass's results the warnings that only all workers' news together can give."""

    name: str
    # What `len(loader)` has read from the dataset, if it was called.
    claimed_len: int | None
    _openings: dict[int, int] = field(default_factory=dict)
    _batches: int = 0
    _dropped: int = 0

    def __call__(self, result: Result) -> Result:
        if (news := result.stream) is None:
            return result
        self._batches += not result.is_notice
        self._dropped += news.dropped
        if news.opening is not None:
            first = self._openings.setdefault(news.opening, news.worker)
            if first != news.worker:
                result.add_warning(
                    "same stream",
                    f"workers {first} and {news.worker} begin with the same batches, so "
                    f"{self.name} gives each sample once in every worker. Split its samples by "
                    "get_worker_info().id, or pass num_workers=1",
                )
        if news.dropped and self._dropped >= news.size:
            result.add_warning(
                "dropped tails",
                f"drop_last has dropped {self._dropped} samples of {self.name}, which would fill a "
                f"batch of {news.size}, since each worker drops its own last batch. Give each "
                "worker a multiple of batch_size, or use fewer workers",
            )
        if self.claimed_len is not None and self._batches > self.claimed_len:
            result.add_warning(
                "longer stream",
                f"Length of IterableDataset {self.name} was given as {self.claimed_len}, but it "
                "has yielded more. With workers, split its samples by get_worker_info().id",
            )
        return result
