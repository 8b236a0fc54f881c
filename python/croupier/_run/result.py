"""What every fetcher, executor and stage hands on."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from croupier._run.streams.place import StreamPlace
from croupier._run.timing import Timing
from croupier._torch.warnings import warn_caller
from croupier._torch.workers import WorkerFailure


@dataclass(slots=True)
class StreamNews:
    """What one worker of an iterable dataset reports with a result."""

    worker: int
    # How many samples were asked for, and how many of the last ones `drop_last` left out.
    size: int
    dropped: int = 0
    # The fingerprint of the worker's first batches, once they are complete.
    opening: int | None = None
    # See `StreamPlace.followed_by`.
    step: StreamPlace | None = None


class Result:
    """A batch with its warnings, or its error.

    The defaults are the class's, since setting each would add a tenth to a small batch's time.
    """

    # The position in the epoch once this has been handed over.
    after: int | None = None
    error: Exception | WorkerFailure | None = None
    # Each message under its topic.
    warnings: Mapping[str, str] | None = None
    # Whether `collate_fn` left out every sample. `batch` is then None, or a spare one.
    is_skipped = False
    # The worker's number, and the states of its `Holders` after this batch.
    worker_state: tuple[int, list[Any]] | None = None
    # Its task, and `sketch_of` the batch.
    sketch: tuple[Any, Any] | None = None
    stream: StreamNews | None = None
    # Whether this stands for no batch at all, and only brings news. It is skipped too.
    is_notice = False
    # What `Timing.take` gave in a worker, and the seconds spent on the way from there.
    timing: tuple[Any, ...] | None = None
    transport_seconds = 0.0

    def __init__(self, batch: Any = None) -> None:
        self.batch = batch

    @classmethod
    def failure(cls, error: Exception | WorkerFailure, after: int | None = None) -> Self:
        result = cls()
        result.error, result.after = error, after
        return result

    @classmethod
    def notice(cls, news: StreamNews | None = None) -> Self:
        result = cls()
        result.stream, result.is_skipped, result.is_notice = news, True, True
        return result

    @property
    def is_good(self) -> bool:
        return self.error is None and not self.is_skipped

    def add_warning(self, topic: str, message: str) -> None:
        self.warnings = {**(self.warnings or {}), topic: message}

    def raise_or_warn(self, warnings_given: set[str]) -> None:
        for topic, message in (self.warnings or {}).items():
            if topic not in warnings_given:
                warnings_given.add(topic)
                warn_caller(message)
        if self.error is not None:
            raise self._take_error()

    def _take_error(self) -> Exception:
        # Frames in the traceback hold this result. With a cycle, the workers would outlive a break.
        error, self.error = self.error, None
        assert error is not None
        return error.as_exception() if isinstance(error, WorkerFailure) else error


def apply_to_batch(function: Callable[[Any], Any], result: Result) -> Result:
    """An error takes the batch's place, and keeps its position."""
    if result.is_good:
        try:
            result.batch = _call(function, result.batch)
        except Exception as error:
            result.batch, result.error = None, error
    return result


def _call(function: Callable[[Any], Any], batch: Any) -> Any:
    try:
        return function(batch)
    except StopIteration as error:
        raise RuntimeError("StopIteration was raised while a batch was transformed") from error


def timed_stage(
    timing: Timing, stage: str, function: Callable[[Any], Any], results: Iterator[Result]
) -> Iterator[Result]:
    """Applies `function` to each batch, and counts its time under `stage`."""
    return map(partial(apply_to_batch, partial(timing.timed, stage, function)), results)
