"""Letting a batch's steps find the loader's cache, and saying so if none uses it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from croupier._cache.cache import USE, Cache, Use
from croupier._graph.errors import NotGatherableError
from croupier._run.result import Result
from croupier._run.timing import Timing

# The first batches may be odd ones.
_PATIENCE = 2


@dataclass(slots=True)
class WithCache:
    fetch: Callable[[Any], Result]
    cache: Cache
    timing: Timing
    refusal: NotGatherableError | None
    _batches: int = 0
    _is_used: bool = False

    def __call__(self, keys: Any) -> Result:
        token = USE.set(use := Use(self.cache, self.cache.store()))
        try:
            result = self.fetch(keys)
        finally:
            USE.reset(token)
        self.timing.cache_hits += use.hits
        self.timing.cache_misses += use.misses
        self._is_used |= bool(use.hits or use.misses)
        self._batches += 1
        if self._batches == _PATIENCE and not self._is_used:
            reason = use.refusal or (self.refusal and self.refusal.reason)
            reason = reason or "no step decodes a file, tokenises or takes long"
            result.add_warning("cache", f"the cache keeps nothing of this dataset: {reason}")
        return result
