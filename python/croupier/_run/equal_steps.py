"""Keeping a rank's number of steps when `SkipNone` leaves nothing of a batch."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Self

from croupier._run.result import Result

_END = object()


class EqualSteps:
    """Gives each skipped batch a copy of the next good one, or at the end of the pass its spare.

    A rank that took a step fewer would leave the others waiting in their collectives. The next
    batch is preferred because a resumed pass finds the same one. A pass that was resumed after its
    last good batch has no spare, and takes the first good one of `reserve`.
    """

    def __init__(self, results: Iterator[Any], reserve: Iterable[Any]) -> None:
        self._results, self._reserve = results, reserve
        self._ahead: deque[Any] = deque()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not self._ahead:
            result = next(self._results)
            if not _is_skipped(result):
                return result
            self._ahead.append(result)
        if _is_skipped(self._ahead[0]):
            self._replace(self._ahead[0])
        return self._ahead.popleft()

    def _replace(self, skipped: Result) -> None:
        ahead = self._ahead
        while not _is_good(ahead[-1]) and (result := next(self._results, _END)) is not _END:
            ahead.append(result)
        skipped.is_skipped = False
        good = _END if ahead[-1] is skipped or not _is_good(ahead[-1]) else ahead[-1]
        if good is _END and skipped.batch is None:
            good = next(filter(_is_good, self._reserve), _END)
        if good is not _END:
            skipped.batch = copy.deepcopy(good.batch if type(good) is Result else good)
        elif skipped.batch is None:
            skipped.error = RuntimeError(
                "SkipNone left nothing of this rank's last batches, and there is no other to take "
                "their place, so the ranks would fall out of step; leave those samples out with a "
                "Subset"
            )


def _is_skipped(result: Any) -> bool:
    return type(result) is Result and result.is_skipped and not result.is_notice


def _is_good(result: Any) -> bool:
    return type(result) is not Result or not (result.is_skipped or result.error is not None)
