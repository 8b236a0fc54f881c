"""Refusing to freeze a random augmentation, however few samples it changes."""

import pickle
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from croupier._index.held_generators import held_generators
from croupier._index.seeding import as_seedable, mark_of_global_generators
from croupier._inspect.datasets import datasets_within
from croupier._materialize.fields import Part, Path, StrictCollate
from croupier._run.fetch.collator import Collator
from croupier._run.fetch.per_sample import PerSampleFetcher
from croupier.collate._context import CURRENT
from croupier.collate._walk import Field

# So many more reads of a rare draw miss a coin flip once in a million times.
REREADS_OF_RARE_DRAWS = 20


class GeneratorWatch:
    """Follows the global generators, and those that the dataset holds."""

    def __init__(self, dataset: Any) -> None:
        self._held = held_generators(datasets_within(dataset))
        self._mark = self._new_mark()

    def _new_mark(self) -> object:
        states = [each.get_state() for each in filter(None, map(as_seedable, self._held))]
        held = pickle.dumps([each.tolist() if torch.is_tensor(each) else each for each in states])
        return mark_of_global_generators(), held

    def has_moved(self) -> bool:
        """Since the last call."""
        before, self._mark = self._mark, self._new_mark()
        return before != self._mark


@dataclass(eq=False)
class RereadingCollate:
    """Reads a batch that drew random numbers again, in the same process, and compares."""

    dataset: Any
    collate: StrictCollate
    rereads: int

    def start(self, _worker: int = 0) -> None:
        """Call it before the first read in each process."""
        self._watch = GeneratorWatch(self.dataset)

    def __call__(self, samples: list[Any]) -> dict[Path, Part]:
        parts, keys = self.collate(samples), list(getattr(CURRENT.get(), "keys", ()))
        if self._watch.has_moved():
            fetcher = PerSampleFetcher(self.dataset, Collator(self.collate), is_batched=True)
            for _ in range(self.rereads):
                for path, again in fetcher.fetch(keys).items():
                    if (position := parts[path].first_difference(again)) is not None:
                        refuse_random(keys[position], path)
            self._watch.has_moved()
        return parts


def refuse_random(index: int, path: Path) -> NoReturn:
    raise ValueError(
        f"two reads of sample {index} differ in {Field((), path)}, and materialize would freeze "
        "that augmentation. Materialize the deterministic steps, and do the random ones in a "
        "TransformedDataset or the loader's batch_transform="
    )
