"""Refusing to freeze a random augmentation, however few samples it changes."""

from dataclasses import dataclass
from typing import Any, NoReturn

from croupier._index.held_generators import GeneratorWatch
from croupier._inspect.datasets import datasets_within
from croupier._materialize.fields import Part, StrictCollate
from croupier._run.fetch.collator import Collator
from croupier._run.fetch.per_sample import PerSampleFetcher
from croupier.collate._context import CURRENT
from croupier.collate._walk import Field, Path

# If a draw changes half the samples, this many reads all miss it once in a million times.
REREADS_OF_RARE_DRAWS = 20


def watch_of(dataset: Any) -> GeneratorWatch:
    return GeneratorWatch(datasets_within(dataset))


@dataclass(eq=False)
class RereadingCollate:
    """Reads a batch that drew random numbers again, in the same process, and compares."""

    dataset: Any
    collate: StrictCollate
    rereads: int

    def start(self, _worker: int = 0) -> None:
        """Call it before the first read in each process."""
        self._watch = watch_of(self.dataset)

    def __call__(self, samples: list[Any]) -> dict[Path, Part]:
        parts, keys = self.collate(samples), list(getattr(CURRENT.get(), "keys", ()))
        if self._watch.has_moved():
            fetcher = PerSampleFetcher(self.dataset, Collator(self.collate), is_batched=True)
            for _ in range(self.rereads):
                for path, again in fetcher.fetch(keys).batch.items():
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
