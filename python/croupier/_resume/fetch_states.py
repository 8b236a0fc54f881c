"""What fetching has done to the dataset's objects, as of the last batch that was delivered."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from croupier._index.replayed import as_builtin
from croupier._inspect.objects import Reach
from croupier._inspect.samples import leaves_of
from croupier._inspect.sketch import checksums_of
from croupier._resume.checkpoint import HeldStates, LastBatch
from croupier._resume.held_states import LoaderHolders
from croupier._resume.passes import Fetching
from croupier._run.fetch.tasks import Check, Seeding, Task
from croupier._run.result import Result

States = list[Any]


class FetchStates:
    """For one pass, which begins with `saved`."""

    def __init__(
        self, holders: LoaderHolders, saved: HeldStates, fetching: Fetching, rank: int
    ) -> None:
        self._holders, self._rank = holders, rank
        self.in_workers = (
            holders.worker_states(saved, fetching.processes) if holders.fetching else []
        )
        self._first_worker = self._next_worker = saved.get("next_worker", 0)
        # In this process: the states before each fetch that has begun, but is not yet delivered.
        self._pending: deque[States] | None = None
        if holders.fetching and fetching.is_unproved and not fetching.processes:
            self._pending = deque()
        # The last batch of the loaded state, until this pass delivers one and has its sketch.
        self._loaded = (
            saved.get("last_batch") if fetching.needs_seeds and not fetching.threads else None
        )
        self._last: tuple[Any, States | None] | None = None
        self._workers_heard: set[int] = set()

    def begin(self, reach: Reach) -> tuple[list[Task], list[States | None] | None]:
        """The task that checks a resume, if any, and the states that the workers start from."""
        if self._pending:  # The pass begins again, so a fetch that was cut short is taken back.
            self._holders.fetching.load(self._pending[0])
            self._pending.clear()
        checks = []
        if (last := self._loaded) is not None and last["rank"] == self._rank:
            check = Check(last["fields"], last["states"])
            checks = [Task(last["keys"], last["seed"], None, Seeding(reach, True, True), check)]
        # torch sends the first task to worker 0, which so needs the state of the one that is due.
        self._first_worker = first = (self._next_worker - len(checks)) % max(
            len(self.in_workers), 1
        )
        return checks, self.in_workers[first:] + self.in_workers[:first] or None

    def noting(self, tasks: Iterator[Task]) -> Iterator[Task]:
        """In this process each task is fetched as soon as it is drawn."""
        return tasks if self._pending is None else map(self._note, tasks)

    def _note(self, task: Task) -> Task:
        assert self._pending is not None
        self._pending.append(self._holders.fetching.states())
        return task

    def advance(self, result: Result) -> None:
        before = self._pending.popleft() if self._pending else None
        if result.worker_state is not None and (workers := self.in_workers):
            number = (result.worker_state[0] + self._first_worker) % len(workers)
            # Before its first batch, `set_epoch` may have changed what the worker began with.
            before = workers[number] if number in self._workers_heard else None
            workers[number], self._next_worker = result.worker_state[1], (number + 1) % len(workers)
            self._workers_heard.add(number)
        is_repeatable = result.sketch is not None and (before or not self._holders.fetching.all)
        self._loaded, self._last = None, (result.sketch, before) if is_repeatable else None

    def saved(self) -> HeldStates:
        states, holders = HeldStates(), self._holders
        if holders:
            states["now"] = (
                holders.states_with(self._pending[0]) if self._pending else holders.states()
            )
        if self.in_workers:
            states["workers"], states["next_worker"] = [*self.in_workers], self._next_worker
        if self._loaded is not None:
            states["last_batch"] = self._loaded
        elif self._last is not None:
            (task, batch), before = self._last
            keys = as_builtin(task.keys)
            # A state holds only plain values.
            if all(type(each) in (int, str) for each in leaves_of(keys)):
                fields = checksums_of(batch)
                states["last_batch"] = LastBatch(
                    keys=keys, seed=task.seed, rank=self._rank, fields=fields, states=before
                )
        return states
