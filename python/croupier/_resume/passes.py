"""One pass whose position is followed."""

from typing import NamedTuple

import torch

from croupier._resume.checkpoint import Checkpoint
from croupier._resume.dealing import Dealing
from croupier._resume.ranks import RankPass
from croupier._resume.schedule import Schedule
from croupier._run.executor import Work
from croupier._run.result import Result


class Place(NamedTuple):
    """Where a pass begins."""

    epoch: int
    # It decides the order. It stays behind `epoch` when the caller counts, and sets no new one.
    sampler_epoch: int
    # The state that was loaded, if the pass begins in mid-epoch.
    loaded: Checkpoint | None = None
    # How many passes of this `sampler_epoch` came before, where each of them has its own order.
    round_number: int = 0

    @property
    def position(self) -> int:
        return 0 if self.loaded is None else self.loaded.position


class Fetching(NamedTuple):
    """What a pass needs to know of how its tasks are fetched."""

    as_arrays: bool = False
    needs_seeds: bool = False
    processes: int = 0
    # Whether an iterator other than Croupier's draws from the sampler.
    is_drawn_elsewhere: bool = False
    dealing: Dealing | None = None
    # See `StreamStart.interval`.
    state_every: int | None = None


class EpochPass:
    may_look_ahead = True

    def __init__(self, start: Place, schedule: Schedule) -> None:
        self.start, self.schedule, self.position = start, schedule, start.position
        self.batches = 0
        self.is_open = True
        self.is_used = False
        self.token: object = None
        self.on_ranks: RankPass | None = None

    def work(self, generator: torch.Generator | None, dataset_epoch: int | None) -> Work:
        """What is left to do."""
        schedule, position = self.schedule, self.position
        return Work(lambda: schedule.tasks(position), generator, dataset_epoch, None, position > 0)

    def advance(self, result: Result, position: int) -> None:
        self.position = position
        self.schedule.release(position)

    def checkpoint(self) -> Checkpoint:
        """The state after the last batch that was handed over, for a loader that has one."""
        raise NotImplementedError

    def seal(self) -> None:
        """Marks the end of what `undo` reverts."""

    def undo(self) -> None:
        """Reverts what a peek did to the user's objects."""

    def keep(self) -> None:
        """The pass turned out not to be a peek."""
