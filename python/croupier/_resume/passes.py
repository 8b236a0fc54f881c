"""The base class of a pass whose position is tracked, and the inputs that it is built from."""

from typing import Any, NamedTuple

import torch

from croupier._index.source import IndexSource
from croupier._resume.blocks import Blocks
from croupier._resume.checkpoint import Checkpoint
from croupier._resume.ranks import RankPass
from croupier._resume.schedule import Schedule
from croupier._run.executor import Work
from croupier._run.result import Result


class Parts(NamedTuple):
    """A loader's present attributes. Each call brings them anew, since users replace them."""

    source: IndexSource
    dataset: Any
    collate_fn: Any
    blocks: Blocks | None
    workers: int
    is_persistent: bool

    @property
    def items(self) -> IndexSource:
        """The source of single items, inside any batching."""
        return self.source.unbatched()[0]


class Fetching(NamedTuple):
    """What a pass needs to know of how its tasks are fetched."""

    as_arrays: bool = False
    needs_seeds: bool = False
    # Whether code runs that could depend on more than the index and the seed.
    is_unproved: bool = False
    processes: int = 0
    threads: int = 0
    # Whether an iterator other than Croupier's draws from the sampler.
    is_drawn_elsewhere: bool = False
    # See `StreamStart.interval`.
    state_every: int | None = None


class EpochPass:
    """The work of one pass. `Position` tracks how far it has come."""

    may_look_ahead = True
    on_ranks: RankPass | None = None

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        # Whether it can begin again at the last batch that was handed over.
        self.can_restart = schedule.can_seek

    def work(
        self, offset: int, generator: torch.Generator | None, dataset_epoch: int | None
    ) -> Work:
        """The tasks from `offset` on, for an executor."""
        schedule = self.schedule
        return Work(lambda: schedule.tasks(offset), generator, dataset_epoch, None, offset > 0)

    def offset_after(self, result: Result) -> int | None:
        """The offset once `result` is delivered. None if it is no batch of the schedule."""
        return result.after

    def advance(self, result: Result) -> None:
        """Notes that `result` was delivered, or passed over."""
        if result.after is not None:
            self.schedule.release(result.after)

    def is_complete(self, offset: int) -> bool:
        """Whether its epoch is over, now that it has no more results."""
        return self.schedule.is_over(offset) or not self.schedule.can_seek

    def checkpoint(self, offset: int) -> Checkpoint:
        raise NotImplementedError

    def seal(self) -> None:
        """Marks the end of what `undo` reverts."""

    def undo(self) -> None:
        """Reverts what a peek did to the user's objects."""
