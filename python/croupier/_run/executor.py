"""What every way of running a pass has in common."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch

from croupier._inspect.objects import Reach
from croupier._run.streams.copy import StreamCopy
from croupier._run.streams.resumable import StreamStart


class StreamWork(NamedTuple):
    """One pass of a `ResumableDataLoader` over an iterable dataset."""

    # One for each worker, or one for the main process.
    starts: list[StreamStart]
    inline_copy: StreamCopy
    # Workers that were started from another cannot be used again.
    pool_seed: int


@dataclass(slots=True)
class Work:
    """One pass, for an executor."""

    # Called as often, and as early, as torch calls `iter()` on a sampler.
    tasks: Callable[[], Iterator[Any]]
    # The workers' seed is drawn from it, even where no worker starts.
    generator: torch.Generator | None
    # What `loader.set_epoch` last gave the dataset in the main process.
    dataset_epoch: int | None = None
    # For each worker, the states that its datasets start from. None stands for the main process's.
    worker_states: Sequence[list[Any] | None] | None = None
    is_mid_epoch: bool = False
    streams: StreamWork | None = None
    # Set if the workers are to report the states of what they find within this reach.
    reach: Reach | None = None
    # Gives the tasks that the next pass will most likely have, if they can be done early.
    next_tasks: Callable[[], Iterator[Any]] | None = None


@dataclass(slots=True)
class WorkerSlot:
    """What lasts from one pass to the next when an iterator is reset, as persistent ones are."""

    has_drawn_seed: bool = False
    # Those of the workers whose work the main process does.
    generators: Sequence[torch.Generator] = ()
    # Of processes or of threads.
    pool: Any = None
    # The loader's options that the pool's workers were started with.
    pool_options: object = None
    # Waits for what the threads have left of the last pass, if the next one depends on its draws.
    finish_last_pass: Callable[[], None] | None = None
    # Returns the pass that reads from the pool, if it is still alive.
    reader: Callable[[], object] | None = None


class Executor(Protocol):
    def run(self, work: Work, slot: WorkerSlot) -> Iterator[Any]:
        """The tasks' results. Like torch's iterators, it goes on after an error."""
