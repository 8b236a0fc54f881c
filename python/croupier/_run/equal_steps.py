"""Keeping a rank's number of steps when `SkipNone` leaves nothing of a batch."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Self

from croupier._run.result import Result


class EqualSteps:
    """Gives each skipped batch a copy of the next good one, or at the end of the pass its spare.

    A rank that took a step fewer would leave the others waiting in their collectives. The next
    batch is preferred because a resumed pass finds the same one. A pass that was resumed after its
    last good batch has no spare, and takes the first good one of `reserve`.
    """

    def __init__(self, results: Iterator[Result], reserve: Iterable[Result]) -> None:
        self._results, self._reserve = results, reserve
        self._ahead: deque[Result] = deque()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        ahead = self._ahead
        if not ahead:
            ahead.append(next(self._results))
        if ahead[0].is_skipped and not ahead[0].is_notice:
            self._replace(ahead[0])
        return ahead.popleft()

    def _replace(self, skipped: Result) -> None:
        ahead = self._ahead
        while not ahead[-1].is_good and (result := next(self._results, None)) is not None:
            ahead.append(result)
        candidates = chain([ahead[-1]], self._reserve if skipped.batch is None else ())
        if (good := next((each for each in candidates if each.is_good), None)) is not None:
            skipped.batch = copy.deepcopy(good.batch)
        elif skipped.batch is None:
            skipped.error = RuntimeError(
                "SkipNone left nothing of this rank's last batches, and there is no other to take "
                "their place, so the ranks would fall out of step; leave those samples out with a "
                "Subset"
            )
        skipped.is_skipped = False
