"""Answering a task under its seed, so that random augmentation depends on the position alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from croupier._index.held_generators import held_generators
from croupier._index.seeding import Generators
from croupier._inspect.datasets import datasets_within
from croupier._inspect.samples import is_plain_data
from croupier._run.result import Result
from croupier._torch.collate_rules import DEFAULT_COLLATE, DEFAULT_CONVERT
from croupier.collate import default_collate
from croupier.collate._pad import takes_columns


@dataclass(slots=True)
class Task:
    keys: Any
    # For the random generators, while the batch is fetched.
    seed: int | None = None
    # The position in the epoch once this batch has been handed over.
    after: int | None = None
    # A run that began in checkpoint format 1 seeds only the global generators.
    seeds_held: bool = True


class TaskFetcher:
    """With `restores`, the generators are left as they were, since the training loop uses them."""

    def __init__(
        self, fetch: Callable[[Any], Result], dataset: Any, collate_fn: object, *, restores: bool
    ) -> None:
        self._fetch, self._restores = fetch, restores
        self._dataset, self._collate_fn = dataset, collate_fn
        self._generators: Generators | None = None

    def answer(self, task: Task) -> Result:
        try:
            if task.seed is None:
                batch = self._fetch(task.keys)
            elif self._generators is not None:
                batch = self._fetch_seeded(task, self._generators)
            else:
                batch = self._fetch_first(task)
        except Exception as error:
            return Result.failure(error, task.after)
        batch.after = task.after
        return batch

    def _fetch_first(self, task: Task) -> Result:
        held = self._held_generators() if task.seeds_held else []
        batch = self._fetch_seeded(task, generators := Generators(held))
        # A dataset may make its generator at its first read, whose draws were then not seeded.
        if task.seeds_held and len(now_held := self._held_generators()) > len(held):
            batch = self._fetch_seeded(task, generators := Generators(now_held))
        self._generators = generators
        return batch

    def _held_generators(self) -> list[Any]:
        return held_generators([*datasets_within(self._dataset), self._collate_fn])

    def _fetch_seeded(self, task: Task, generators: Generators) -> Result:
        assert task.seed is not None
        outside = generators.states() if self._restores else {}
        try:
            generators.seed(task.seed)
            return self._fetch(task.keys)
        finally:
            generators.restore(outside)


def is_builtin_collate(collate_fn: object) -> bool:
    builtins = default_collate, DEFAULT_COLLATE, DEFAULT_CONVERT
    return any(collate_fn is each for each in builtins) or takes_columns(collate_fn)


def may_draw(dataset: Any, collate_fn: object) -> bool:
    """Whether fetching can run code of the user's. Seeding takes longer than many a batch."""
    is_sequence = type(dataset) in (list, tuple, range)
    # Collating gives all samples the rule of the first.
    is_plain = is_sequence and all(map(is_plain_data, dataset[:1]))
    return not (is_plain and is_builtin_collate(collate_fn))
