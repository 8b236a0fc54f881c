"""The results of a pass whose position is followed."""

from collections.abc import Callable, Iterator
from typing import Self

from croupier._resume.epochs import Epochs
from croupier._resume.passes import EpochPass
from croupier._run.result import Result
from croupier._torch.dynamo import untraced


class CountedResults:
    """Begins the pass at its first result, commits each on hand-over, and reports a drop."""

    def __init__(
        self,
        epochs: Epochs,
        begin: Callable[[], EpochPass],
        run: Callable[[EpochPass], Iterator[Result]],
    ) -> None:
        self._epochs, self._begin, self._run = epochs, begin, run
        self._pass: EpochPass | None = None
        self._results: Iterator[Result] | None = None

    def start(self) -> tuple[EpochPass, Iterator[Result]]:
        if self._pass is None:
            self._pass = self._begin()
        if self._results is None:
            self._results = self._run(self._pass)
        return self._pass, self._results

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        epochs, epoch_pass, results = self._epochs, self._pass, self._results
        epochs.before_drawing()
        try:
            if epoch_pass is None or results is None:
                epoch_pass, results = self.start()
            result = next(results, None)
        except BaseException as error:
            # Ctrl-C may have cost a batch that was on its way, so the rest is fetched anew.
            if epoch_pass and epoch_pass.schedule.can_seek and not isinstance(error, Exception):
                self._results = results = None
            raise
        finally:
            epochs.after_drawing()
            if epoch_pass is not None and epoch_pass.batches == 0:
                epoch_pass.seal()
        if result is None:
            self._results = iter(())
            epochs.end(epoch_pass)
            raise StopIteration
        epochs.commit(epoch_pass, result)
        return result

    @untraced
    def __del__(self) -> None:
        if self._pass is not None:
            self._epochs.close(self._pass)
