"""A batch that a worker makes before its pass begins, and whether it still holds by then."""

import os
import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from croupier._files.stamps import READ_FOR_BATCH, Stamps, noting, stamps_of
from croupier._run.fetch.tasks import Task
from croupier._run.result import Result

_COUNTERS = Path("/proc/self/io")
# Reading the counters counts too.
_SLACK_BYTES = 256


class EarlyTask(NamedTuple):
    """A task of the next pass, which a worker does while it would otherwise be idle."""

    task: Task


class EarlyResult(NamedTuple):
    task: Task
    result: Result
    files: Stamps

    @staticmethod
    def of(task: Task, answer: Callable[[Task], Result]) -> "EarlyResult | None":
        """Runs the task. None if that fails, or reads more than the files that it opens."""
        if not os.access(_COUNTERS, os.R_OK):
            return None
        _watch_opened_files()
        before = _bytes_read()
        with noting(READ_FOR_BATCH) as files:
            result = answer(task)
        seen = sum(os.path.getsize(path) for path in files if os.path.isfile(path))
        is_known = _bytes_read() - before <= seen + _SLACK_BYTES and all(files.values())
        return EarlyResult(task, result, files) if is_known and result.error is None else None

    def answers(self, task: Any) -> bool:
        """Whether it is the result of `task`, and none of its files has changed since."""
        is_same = pickle.dumps(self.task) == pickle.dumps(task)
        return is_same and stamps_of(list(self.files)) == list(self.files.values())


def _bytes_read() -> int:
    return int(_COUNTERS.read_bytes().split()[1])


@cache
def _watch_opened_files() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "os.listdir", "os.scandir") and READ_FOR_BATCH.get() is not None:
            is_written = event == "open" and arguments[2] & os.O_WRONLY
            if isinstance(arguments[0], str | bytes | os.PathLike) and not is_written:
                stamps_of([os.fsdecode(arguments[0])])

    sys.addaudithook(note)
