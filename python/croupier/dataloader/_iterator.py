"""The iterator that the loaders return."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, Self

from croupier._run.executor import WorkerSlot
from croupier._run.result import Result
from croupier._torch.dynamo import untraced
from croupier._torch.loader import INLINE_RANGE, PROFILER, TorchIterator
from croupier.dataloader._pipeline import Pipeline


class LoaderIterator(TorchIterator):
    """Hands over a pipeline's results. Like torch's iterators, it goes on after an error.

    Its underscored names are those that programs use on torch's iterators.
    """

    def __init__(
        self, pipeline: Pipeline, warnings_given: set[str], slot: WorkerSlot | None = None
    ) -> None:
        self._slot, self._warnings_given = slot or WorkerSlot(), warnings_given
        self._start(pipeline)

    def _start(self, pipeline: Pipeline) -> None:
        # The old pass lets go of the workers first.
        self._results: Iterator[Result] = iter(())
        self._pipeline, self._count_offset, plan = pipeline, 0, pipeline.plan
        self._dataset, self._index_sampler = pipeline.dataset, plan.source.sampler
        self._num_workers = plan.workers.asked
        self._results = pipeline.results(self._slot)

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._index_sampler)

    @untraced
    def __next__(self) -> Any:
        if PROFILER._is_profiler_enabled and self._pipeline.opens_profiler_range:
            with PROFILER.record_function(INLINE_RANGE):
                return self._hand_over(next(self._results))
        result = next(self._results)
        if result.error is None and not (result.is_skipped or result.warnings):
            return result.batch
        return self._hand_over(result)

    def _hand_over(self, result: Result) -> Any:
        while True:
            self._pipeline.measurement.undelivered += not result.is_good
            result.raise_or_warn(self._warnings_given)
            if not result.is_skipped:
                return result.batch
            result = next(self._results)

    @property
    def _num_yielded(self) -> int:
        return self._pipeline.measurement.batches + self._count_offset

    @_num_yielded.setter
    def _num_yielded(self, count: int) -> None:
        self._count_offset = count - self._pipeline.measurement.batches

    def for_one_pass(self) -> "LoaderIterator":
        """With persistent workers the loader keeps this iterator, so its drop cannot be seen.

        A pass whose drop matters therefore gets an iterator of its own, with the same workers.
        """
        if not self._pipeline.plan.begins_late:
            return self
        return type(self)(self._pipeline, self._warnings_given, self._slot)

    @untraced
    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        given: Any = self._pipeline.given_batches
        if given is not None:
            given._reset(loader, first_iter)
        self._start(loader._croupier_pipeline(given, self._pipeline.plan))

    @property
    def _workers(self) -> Sequence[Any]:
        return getattr(self._inner, "_workers", ())

    def _shutdown_workers(self) -> None:
        if hasattr(self._inner, "_shutdown_workers"):
            self._inner._shutdown_workers()

    @property
    def _inner(self) -> Any:
        given = self._pipeline.given_batches
        return self._slot.pool if given is None else given


class ForwardingIterator(LoaderIterator):
    """It also has the attributes of the torch iterator inside, which monitoring code reads.

    This is a class of its own because `__getattr__` slows every attribute of a class.
    """

    def __getattr__(self, name: str) -> Any:
        if "_pipeline" not in vars(self) or not hasattr(self._inner, name):
            raise AttributeError(f"the loader's iterator has no attribute {name!r}")
        return getattr(self._inner, name)


class BareBatches:
    """A subclass's iterator, which sees `loader.collate_fn` without Croupier's options in it."""

    def __init__(self, loader: Any, batches: Any) -> None:
        self._croupier_loader, self._croupier_batches = loader, batches

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self._croupier_loader._croupier_bare_collate_fn(
            partial(next, self._croupier_batches)
        )

    def __len__(self) -> int:
        return len(self._croupier_loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_croupier_batches"), name)


class SubclassIterator(BareBatches):
    """Applies the options to the batches of a subclass's iterator, unless that wraps Croupier's.

    A generator shows only at its first batch whether it does.
    """

    _croupier_rest: Iterator[Any] | None = None

    def __next__(self) -> Any:
        if self._croupier_rest is None:
            loader, batches = self._croupier_loader, self._croupier_batches
            rest = chain(list(islice(BareBatches(loader, batches), 1)), map(next, repeat(batches)))
            is_done = loader._croupier_has_made_iterator
            checked = map(partial(_unless_done_twice, loader), rest)
            self._croupier_rest = rest if is_done else loader._croupier_iterator(checked)
        return next(self._croupier_rest)


def _unless_done_twice(loader: Any, batch: Any) -> Any:
    if loader._croupier_has_made_iterator:
        raise RuntimeError(
            f"{type(loader).__name__} gave batches of its own before it began Croupier's iterator, "
            "whose batches would get the loader's options twice; begin that iterator first"
        )
    return batch
