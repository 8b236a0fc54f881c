"""Answering a task under its seed, so that random augmentation depends on the position alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from croupier._index.held_generators import held_generators
from croupier._index.holders import Holders
from croupier._index.seeding import Generators
from croupier._inspect.datasets import datasets_within
from croupier._inspect.objects import Reach
from croupier._inspect.samples import is_plain_data
from croupier._inspect.sketch import checksums_of, sketch_of
from croupier._run.result import Result
from croupier._torch.collate_rules import DEFAULT_COLLATE, DEFAULT_CONVERT
from croupier.collate import default_collate
from croupier.collate._pad import takes_columns


class Seeding(NamedTuple):
    """How the tasks of a pass are fetched under their seeds."""

    # Of the search for the generators that the dataset and `collate_fn` hold.
    reach: Reach
    # Whether each result needs a sketch of its batch.
    is_checked: bool
    # Whether a run that was not broken off would have read a batch in this process before.
    is_continued: bool


class Check(NamedTuple):
    """What a batch was before a resume, and the states of `Holders` that it was fetched with."""

    fields: dict[str, int]
    states: list[Any] | None


@dataclass(slots=True)
class Task:
    keys: Any
    # For the random generators, while the batch is fetched.
    seed: int | None = None
    # The position in the epoch once this batch has been handed over.
    after: int | None = None
    seeding: Seeding | None = None
    # If set, the batch is only compared.
    check: Check | None = None


class TaskFetcher:
    """In the main process, the generators are left as they were: the training loop uses them."""

    def __init__(
        self, fetch: Callable[[Any], Result], dataset: Any, collate_fn: object, *, is_main: bool
    ) -> None:
        self._fetch, self._is_main = fetch, is_main
        self._dataset, self._collate_fn = dataset, collate_fn
        self._generators: dict[Reach, Generators] = {}

    def answer(self, task: Task) -> Result:
        if task.check is not None:
            return self._compared(task, task.check)
        try:
            result = self._fetch(task.keys) if task.seed is None else self._fetch_seeded(task)
        except Exception as error:
            return Result.failure(error, task.after)
        result.after = task.after
        return result

    def _fetch_seeded(self, task: Task) -> Result:
        assert task.seed is not None
        assert task.seeding is not None
        if (generators := self._generators.get(task.seeding.reach)) is None:
            return self._fetch_first(task, task.seeding)
        outside = generators.states() if self._is_main else None
        try:
            generators.seed(task.seed)
            result = self._fetch(task.keys)
        finally:
            if outside:
                generators.restore(outside)
        if task.seeding.is_checked and not result.is_skipped:
            result.sketch = task, sketch_of(result.batch)
        return result

    def _fetch_first(self, task: Task, seeding: Seeding) -> Result:
        """A dataset may make its generator at its first read, whose draws were then not seeded.

        A run's very first batch stays so. Any other is read again, as a run that went on has it.
        """
        holders, reach = [*datasets_within(self._dataset), self._collate_fn], seeding.reach
        self._generators[reach] = Generators(held := held_generators(holders, reach))
        stateful = Holders.of_fetching(self._dataset, self._collate_fn, reach)
        before, result = stateful.states(), self._fetch_seeded(task)
        if len(now_held := held_generators(holders, reach)) > len(held):
            self._generators[reach], result.sketch = Generators(now_held), None
            if seeding.is_continued or not self._is_main:
                stateful.load(before)
                return self._fetch_seeded(task)
        return result

    def _compared(self, task: Task, check: Check) -> Result:
        assert task.seeding is not None
        holders = Holders.of_fetching(self._dataset, self._collate_fn, task.seeding.reach)
        present, notice = holders.states(), Result.notice()
        try:
            holders.load(check.states or present)
            sketch = self._fetch_seeded(task).sketch
        except Exception:  # That batch is past, so its error is not the loop's.
            return notice
        finally:
            holders.load(present)
        fields = checksums_of(sketch and sketch[1])
        if names := [name for name, crc in check.fields.items() if fields.get(name) != crc]:
            notice.add_warning(
                "resume",
                "the resume has the right rows, but other values: when the last batch was read "
                f"again, it differed in {' and '.join(names[:3])}. If the data is unchanged, the "
                "dataset, a transform or collate_fn depends on something that the state lacks; "
                "give it state_dict and load_state_dict, and make it before the first read",
            )
        return notice


def is_builtin_collate(collate_fn: object) -> bool:
    builtins = default_collate, DEFAULT_COLLATE, DEFAULT_CONVERT
    return any(collate_fn is each for each in builtins) or takes_columns(collate_fn)


def may_draw(dataset: Any, collate_fn: object) -> bool:
    """Whether fetching can run code of the user's. Seeding takes longer than many a batch."""
    is_sequence = type(dataset) in (list, tuple, range)
    # Collating gives all samples the rule of the first.
    is_plain = is_sequence and all(map(is_plain_data, dataset[:1]))
    return not (is_plain and is_builtin_collate(collate_fn))
