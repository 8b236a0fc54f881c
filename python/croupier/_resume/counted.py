"""The results of a pass whose position is tracked."""

from collections.abc import Callable, Iterator
from typing import Self

from croupier._resume.epochs import Epochs
from croupier._resume.passes import EpochPass, Fetching, Parts
from croupier._resume.position import Asked, Dropped, Failed, Finished
from croupier._run.result import Result


class CountedResults:
    """Begins the pass at its first result, and turns all that happens to it into events.

    `run` gives the results of a pass from an offset on.
    """

    def __init__(
        self,
        epochs: Epochs,
        parts: Parts,
        fetching: Fetching,
        run: Callable[[EpochPass, int], Iterator[Result]],
    ) -> None:
        self._epochs, self._setup, self._run = epochs, (parts, fetching), run
        self._pass: EpochPass | None = None
        self._results: Iterator[Result] | None = None
        # The pass goes on from its own offset, even after a state is loaded.
        self._number = self._offset = 0
        # Whether the loop has had a batch or an error, and whether it has asked for more since.
        self._has_answered = self._is_steady = False
        self._failure: Result | None = None

    def start(self) -> tuple[EpochPass, Iterator[Result]]:
        if self._pass is None:
            begun, self._pass = self._epochs.begin(*self._setup, self)
            self._number, self._offset = begun.number, begun.offset
            self._epochs.note_last_step(self._pass, None)
        if self._results is None:
            self._results = self._run(self._pass, self._offset)
        return self._pass, self._results

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        epochs, work, results = self._epochs, self._pass, self._results
        if work is not None:
            epochs.before_drawing()
            if not self._is_steady:
                self._ask(work)
        elif epochs.before_draw is not None:
            epochs.before_draw()
        try:
            if work is None or results is None:
                work, results = self.start()
            result = next(results, None)
        except BaseException:
            # Ctrl-C, or a worker's death, may have cost batches that were on their way.
            if work is not None and work.can_restart:
                self._results = results = None
            raise
        finally:
            epochs.after_drawing()
            if work is not None and not self._has_answered:
                work.seal()
        if result is None:
            self._results = iter(())
            epochs.apply((Finished if work.is_complete(self._offset) else Dropped)(self._number))
            raise StopIteration
        self._hand_over(work, result)
        return result

    def _ask(self, work: EpochPass) -> None:
        if (failure := self._failure) is not None:
            self._failure, self._offset = None, work.offset_after(failure) or self._offset
            work.advance(failure)
        self._is_steady = self._has_answered
        self._epochs.apply(Asked(self._number))

    def _hand_over(self, work: EpochPass, result: Result) -> None:
        offset = work.offset_after(result)
        self._has_answered |= not result.is_skipped
        if offset is None and result.error is None:
            return
        offset = self._offset if offset is None else offset
        if is_last := work.schedule.is_over(offset):
            self._epochs.note_last_step(work, offset)
        if result.error is not None:
            self._failure, self._is_steady = result, False
            self._epochs.apply(Failed(self._number, offset, is_last))
            return
        self._offset = offset
        work.advance(result)
        self._epochs.deliver(self._number, offset, is_last, result.is_skipped)
        if work.on_ranks is not None:
            work.on_ranks.step()
