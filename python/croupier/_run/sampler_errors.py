"""Making a sampler's error wait behind the batches that were prefetched before it."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any

from croupier._run.result import Result


class Placeholder(Enum):
    """A task that is its own batch. It is the same object in every process."""

    SAMPLER_ERROR = auto()


SAMPLER_ERROR = Placeholder.SAMPLER_ERROR


class SamplerErrors:
    """For one pass. The errors stay here, while a placeholder for each takes its turn."""

    def __init__(self, tasks: Callable[[], Iterator[Any]]) -> None:
        self._tasks = tasks
        self._errors: deque[Exception] = deque()

    def tasks(self) -> Iterator[Any]:
        return _with_placeholders(self._tasks(), weakref.proxy(self._errors))

    def restore(self, result: Result) -> Result:
        return Result.failure(self._errors.popleft()) if result.batch is SAMPLER_ERROR else result


def _with_placeholders(tasks: Iterator[Any], errors: deque[Exception]) -> Iterator[Any]:
    """`errors` is a weak proxy, since this frame is in the traceback of each."""
    while True:
        try:
            task = next(tasks)
        except StopIteration:
            return
        except Exception as error:
            errors.append(error)
            task = SAMPLER_ERROR
        yield task
