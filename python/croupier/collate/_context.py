"""What Croupier's loader and its collate functions tell each other.

A context variable carries it, so it works through any function that the user wraps them in.
"""

import warnings
from collections.abc import Callable, Container, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import get_worker_info

from croupier._torch.memory import Allocator, for_leaving_a_worker, on_heap


@dataclass(slots=True)
class Collation:
    """What the loader and the collate function share while one batch is collated."""

    allocate: Allocator | None
    samples: Any
    # The dataset's index for each sample, where there is one.
    keys: Sequence[Any] | None
    # The options that the loader applies afterwards: `batch_transform`, `device`, or both.
    later_options: Container[str] = ()
    # Each message under its topic, of which the loader gives only the first.
    warnings: dict[str, str] = field(default_factory=dict)
    # How many samples `SkipNone` left out, and whether those were all.
    skipped: int = 0
    has_nothing_left: bool = False
    # Collates the samples that `SkipNone` kept a second time, if there are any.
    make_again: Callable[[], Any] | None = None


CURRENT: ContextVar[Collation | None] = ContextVar("collation", default=None)


def current_allocator() -> Allocator:
    collation = CURRENT.get()
    if collation is not None and collation.allocate is not None:
        return collation.allocate
    return on_heap if get_worker_info() is None else for_leaving_a_worker


def warn(message: str, topic: str | None = None) -> None:
    """Warns now or, under the loader, once for each topic in the main process."""
    collation = CURRENT.get()
    if collation is None:
        warnings.warn(message, stacklevel=2)
    else:
        collation.warnings.setdefault(topic or message, message)


def describe_sample(batch: Sequence[Any], position: int) -> str:
    """Names a sample by its place in `batch` and, under the loader, by its index."""
    collation = CURRENT.get()
    if collation is not None and collation.keys is not None:
        if batch is collation.samples and position < len(collation.keys):
            return f"sample {position} (index {collation.keys[position]!r})"
        pairs = list(zip(collation.keys, collation.samples, strict=False))
        # Samples may have been left out, so the search goes on from the sample's own place.
        for key, sample in pairs[position:]:
            if sample is batch[position]:
                return f"sample {position} (index {key!r})"
    return f"sample {position}"
