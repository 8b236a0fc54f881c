"""The sampler's own epoch, through which the loader learns of `sampler.set_epoch`."""

from collections.abc import Callable

from croupier._index.given_epoch import epoch_of
from croupier._index.source import IndexSource
from croupier._resume.position import EpochSet


class SamplerEpoch:
    """Remembers the value that the loader left there, so any other is someone else's doing."""

    def __init__(self) -> None:
        self.source: IndexSource | None = None
        self.known: int | None = None
        # What a `ShardedSampler` was told to take once the pass under way is dropped.
        self._promised: int | None = None

    @property
    def sharded(self) -> IndexSource | None:
        return self.source if self.source is not None and self.source.is_sharded else None

    def news(self, *, caller_counts: bool) -> EpochSet | None:
        """The event, if someone else has set the epoch since the last look."""
        if (source := self.source) is None or (epoch := epoch_of(source.sampler)) is None:
            return None
        is_changed, self.known = epoch != self.known, epoch
        # Another loader that shares a `ShardedSampler` changes its epoch without setting it.
        is_set = source.sampler.is_epoch_set if source.is_sharded else is_changed
        is_news = is_changed and (is_set or epoch != self._promised)
        return EpochSet(epoch, is_set) if is_news or (is_set and not caller_counts) else None

    def accept(self) -> None:
        """Takes the present value for the loader's own doing."""
        self.known = None if self.source is None else epoch_of(self.source.sampler)

    def write(self, epoch: int) -> None:
        """Sets a sharding sampler's epoch. Any other gets `set_epoch` when it is run."""
        if self.source is not None and (self.source.is_distributed or self.source.is_sharded):
            self.source.sampler.epoch = self.known = epoch
            self._promised = None

    def promise(self, current_pass: Callable[[], object], epoch: int) -> None:
        if (sharded := self.sharded) is not None:
            sharded.sampler._move_on_after(current_pass, epoch)
            self._promised = epoch
