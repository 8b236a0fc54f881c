"""Calling a `collate_fn` for the loader, and hearing what it had to say."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from croupier._memory import Allocator
from croupier._torch_internals.route import Remarked
from croupier.collate._context import CURRENT, Collation
from croupier.dataloader._warning import warn_caller


@dataclass(slots=True, eq=False)
class Collator:
    """The user's `collate_fn`, run so that Croupier's collate functions can see the loader."""

    collate_fn: Callable[[Any], Any]
    allocate: Allocator | None = None

    def __call__(self, samples: Any, keys: Sequence[Any] | None = None) -> Any:
        collation = Collation(self.allocate, samples, keys)
        token = CURRENT.set(collation)
        try:
            batch = self.collate_fn(samples)
        finally:
            CURRENT.reset(token)
        is_skipped = batch is None and collation.has_nothing_left
        if collation.warnings or is_skipped:
            return Remarked(batch, is_skipped, list(dict.fromkeys(collation.warnings)))
        return batch


def hear(given: set[str], remarked: Remarked) -> None:
    """Raises a batch's error, and gives those of its warnings that are not yet in `given`."""
    if remarked.error is not None:
        remarked.error.__notes__ = list(remarked.notes)
        raise remarked.error
    for message in remarked.warnings:
        if message not in given:
            given.add(message)
            warn_caller(message)
