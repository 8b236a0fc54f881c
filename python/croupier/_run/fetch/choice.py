"""The one place that chooses how a task's keys become its batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

from croupier._graph.errors import NotGatherableError
from croupier._graph.front.batches import compile_batches
from croupier._graph.front.containers import TooManyPartsError
from croupier._graph.lower.builder import BatchLayout, CompiledDataset
from croupier._run.fetch.per_sample import PerSampleFetcher
from croupier._run.fetch.whole_batch import WholeBatchFetcher
from croupier._run.fetch.with_cache import WithCache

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
        dataset: Any,
        collate_fn: Any,
        layout: BatchLayout | None,
        *,
        caches: bool,
        is_urgent: bool = True,
    ) -> "FetchPlan":
        if layout is None:
            return FetchPlan(None)
        try:
            return FetchPlan(
                layout,
                compile_batches(dataset, collate_fn, layout, is_urgent=is_urgent, caches=caches),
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
        fetch: Callable[[Any], Any] = per_sample.fetch
        if self.layout is not None and self.refusal is None:
            wait = 0 if self.compiled else _BATCHES_BEFORE_MANY_PARTS
            whole = cls(
                self.compiled, self.layout, per_sample, gives_arrays=gives_arrays, wait=wait
            )
            fetch = whole.fastest_fetch()
        if per_sample.cache is None:
            return fetch
        return WithCache(fetch, per_sample.cache, per_sample.collate.timing, self.refusal)
