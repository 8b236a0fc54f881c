"""Fetching from a dataset of so many parts that planning them all would hold up the first batch."""

from collections.abc import Callable
from typing import Any

from croupier._graph.errors import NotGatherableError
from croupier._graph.front.containers import Planning
from croupier._run.fetch.per_sample import PerSampleFetcher
from croupier._run.fetch.whole_batch import WholeBatchFetcher


class GradualFetcher:
    """Reads sample by sample, and plans some more parts after each batch, until it can gather."""

    def __init__(self, planning: Planning, per_sample: PerSampleFetcher) -> None:
        self._planning: Planning | None = planning
        self._per_sample = per_sample
        self._fetch: Callable[[Any], Any] = per_sample.fetch
        self._has_fetched = False

    def fetch(self, keys: Any) -> Any:
        if self._planning is not None and self._has_fetched:
            planning, self._planning = self._planning, None
            try:
                compiled = planning.go_on()
            except NotGatherableError:
                return self._fetch(keys)
            if compiled is None:
                self._planning = planning
            else:
                self._fetch = WholeBatchFetcher(compiled, self._per_sample).fetch
        self._has_fetched = True
        return self._fetch(keys)
