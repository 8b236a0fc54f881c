"""The one place that chooses how a task's keys become its batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

from croupier._graph.errors import NotGatherableError
from croupier._graph.front.batches import compile_batches
from croupier._graph.front.containers import TooManyPartsError
from croupier._graph.lower.builder import BatchLayout, CompiledDataset
from croupier._run.fetch.per_sample import PerSampleFetcher
from croupier._run.fetch.whole_batch import WholeBatchFetcher

# A peek, or the start of a pass, does not wait for thousands of parts to be planned.
_BATCHES_BEFORE_MANY_PARTS = 4


class FetchPlan(NamedTuple):
    # None if the loader's options rule a gather out. A worker plans again with it.
    layout: BatchLayout | None
    # Neither is set if the dataset has so many parts that it is compiled only later.
    compiled: CompiledDataset | None = None
    refusal: NotGatherableError | None = None

    @staticmethod
    def of(
        dataset: Any, collate_fn: Any, layout: BatchLayout | None, *, is_urgent: bool = True
    ) -> "FetchPlan":
        if layout is None:
            return FetchPlan(None)
        try:
            return FetchPlan(
                layout, compile_batches(dataset, collate_fn, layout, is_urgent=is_urgent)
            )
        except TooManyPartsError:
            return FetchPlan(layout)
        except NotGatherableError as error:
            # A new one, since the traceback would keep the dataset.
            return FetchPlan(layout, None, NotGatherableError(error.reason, error.remedy))

    @staticmethod
    def refused(reason: str) -> "FetchPlan":
        return FetchPlan(None, None, NotGatherableError(reason))

    def fetcher(
        self,
        per_sample: PerSampleFetcher,
        *,
        gives_arrays: bool = False,
        cls: type[WholeBatchFetcher] = WholeBatchFetcher,
    ) -> Callable[[Any], Any]:
        if self.layout is None or self.refusal is not None:
            return per_sample.fetch
        wait = 0 if self.compiled else _BATCHES_BEFORE_MANY_PARTS
        return cls(
            self.compiled, self.layout, per_sample, gives_arrays=gives_arrays, wait=wait
        ).fastest_fetch()
