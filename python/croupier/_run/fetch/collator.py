"""Calling a `collate_fn` for the loader, and collecting its warnings."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from croupier._graph.front.collators import stand_in_for
from croupier._run.result import Result
from croupier._run.timing import Timing
from croupier._torch.memory import Allocator
from croupier.collate._context import CURRENT, Collation


@dataclass(slots=True, eq=False)
class Collator:
    """The user's `collate_fn`, run so that Croupier's collate functions can see the loader."""

    collate_fn: Callable[[Any], Any]
    allocate: Allocator | None = None
    # See `Collation`.
    later_options: Container[str] = ()
    # Whether a batch of which nothing is left should come with a spare.
    needs_spare: bool = False
    timing: Timing = field(default_factory=Timing)
    _make_spare: Callable[[], Any] | None = None
    _call: Callable[[Any], Any] = field(init=False)

    def __post_init__(self) -> None:
        self._call = stand_in_for(self.collate_fn) or self.collate_fn

    def __call__(self, samples: Any, keys: Sequence[Any] | None = None) -> Result:
        collation = Collation(self.allocate, samples, keys, self.later_options)
        token, timing, start = CURRENT.set(collation), self.timing, perf_counter()
        try:
            batch = self._call(samples)
        finally:
            CURRENT.reset(token)
        timing.collate += perf_counter() - start
        timing.skipped += collation.skipped
        is_skipped = batch is None and collation.has_nothing_left
        if self.needs_spare:
            self._make_spare = collation.make_again or self._make_spare
            if is_skipped and self._make_spare is not None:
                batch = self._make_spare()
        result = Result(batch)
        if collation.warnings or is_skipped:
            result.warnings, result.is_skipped = collation.warnings, is_skipped
        return result
