"""Cutting an iterable dataset into batches."""

from collections.abc import Iterator
from itertools import islice, repeat
from typing import Any, NamedTuple

from croupier._inspect.fingerprint import fingerprint
from croupier._run.fetch.collator import Collator
from croupier._run.fetch.failed_files import name_files
from croupier._run.fetch.tasks import Task
from croupier._run.result import Result, StreamNews

# Compare at least this much, or two workers could match by chance.
_OPENING_BATCHES, _OPENING_SAMPLES = 2, 4


class StreamBatching(NamedTuple):
    is_batched: bool
    drop_last: bool


def samples_of(iterator: Iterator[Any]) -> Iterator[Any]:
    """Items safe from `islice`, whose `iter()` restarts a dataset that is its own iterator."""
    return map(next, repeat(iterator))


class StreamFetcher:
    """One pass over one copy of the dataset. `worker` is None in the main process."""

    def __init__(self, collate: Collator, batching: StreamBatching, worker: int | None) -> None:
        self._collate, self._worker = collate, worker
        self._is_batched, self._drop_last = batching
        self._samples: Iterator[Any] = iter(())
        self._is_exhausted = False
        # The fingerprints of the first samples, until they have been reported.
        self._opening: list[int] | None = None if worker is None else []

    def open(self, dataset: Any) -> None:
        self._samples = samples_of(iter(dataset))

    def answer(self, task: Any) -> Result:
        """The next batch, of the task's size. Raises `StopIteration` after the last."""
        if self._is_exhausted:
            raise StopIteration
        size = len(task.keys if type(task) is Task else task) if self._is_batched else 1
        try:
            result: Result = self._collate.timing.make(self._fetch, size)
        except Exception as error:
            name_files(error)
            return Result.failure(error)
        return result

    def _fetch(self, size: int) -> Result:
        samples, news = self._read(size), StreamNews(self._worker or 0, size)
        self._is_exhausted = len(samples) < size
        if self._opening is not None:
            news.opening = self._follow_opening(self._opening, samples, size)
        if not samples or (self._is_exhausted and self._drop_last):
            news.dropped = len(samples)
            return Result.notice(news)
        self._collate.timing.samples += len(samples)
        try:
            result = self._collated(samples if self._is_batched else samples[0])
        except StopIteration:  # As in torch, `collate_fn` may end a stream.
            self._is_exhausted = True
            return Result.notice(news)
        except Exception as error:
            result = Result.failure(error)
        result.stream = news
        return result

    def _read(self, size: int) -> list[Any]:
        return list(islice(self._samples, size))

    def _collated(self, samples: Any) -> Result:
        return self._collate(samples)

    def _follow_opening(self, opening: list[int], samples: list[Any], size: int) -> int | None:
        opening += map(fingerprint, samples)
        if len(opening) < max(_OPENING_BATCHES * size, _OPENING_SAMPLES) and not self._is_exhausted:
            return None
        self._opening = None
        # Samples that all look alike say nothing of who read them.
        return fingerprint(opening) if len(set(opening)) > 1 else None
