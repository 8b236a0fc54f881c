"""What the loader hands to torch's iterators, and what it gets back through them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol


class Remarked(NamedTuple):
    """A batch with something to say about it. As a tuple, it gets pinned like any other."""

    batch: Any
    is_skipped: bool
    warnings: list[str]
    error: Exception | None = None
    # Some exceptions lose their notes in pickling.
    notes: Sequence[str] = ()


class Fetcher(Protocol):
    def fetch(self, keys: Any, /) -> Any:
        """The batch for one item of the index sampler."""


class Channel(Protocol):
    is_torn: bool

    def release_sender(self) -> None: ...
    def close(self) -> None: ...


@dataclass(slots=True)
class Route:
    """What stands in for parts of torch's loader during a pass."""

    indices: Iterable[Any]
    # Public attributes of the loader, with the values that torch's iterator should see.
    options: dict[str, Any]
    fetcher: Fetcher | None = None
    # Set if, and only if, worker processes are to start.
    channel: Channel | None = None
    hear: Callable[[Remarked], None] = field(kw_only=True)
