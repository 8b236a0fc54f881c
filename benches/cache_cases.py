"""What a cache costs, and worker processes."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path as Folder
from statistics import median
from typing import Any

import croupier
import numpy as np
import recipe_data
import torch
import torch.utils.data as torch_data
import transformers
from harness import Peer, compare, count_text, exhaust
from loaders import Path, loaders, require_path, shuffled, workers_of
from recipes import EVALUATION, TRAINING, Reviews
from results import Against, Result
from torchvision.datasets import ImageFolder


def _first_pass(dataset: Any, **options: Any) -> None:
    exhaust(croupier.DataLoader(dataset, 64, True, **options))


def _tokenizer() -> Any:
    return transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")


def filling() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        root = recipe_data.photographs(Folder(name, "files"))
        for work, dataset in (
            ("ImageNet training", training := ImageFolder(root, TRAINING)),
            ("ImageNet evaluation", ImageFolder(root, EVALUATION)),
            ("Tokenising", Reviews(recipe_data.sentences(8192, 10, 100), _tokenizer())),
        ):
            peers = [
                Peer("torch", partial(exhaust, torch_data.DataLoader(dataset, 64, True))),
                Peer("no cache", partial(_first_pass, dataset)),
            ]
            ours = partial(_first_pass, dataset, cache="1GB")
            yield from compare(f"{work}, the pass that fills it", len(dataset), ours, *peers)

        def in_folder(data: Any) -> Any:
            own = {"cache": "1GB", "cache_dir": Folder(name, "cache")} if data is croupier else {}
            return shuffled(training, 64, **own)(data)

        yield from loaders("ImageNet training, from `cache_dir`", in_folder)


def many_entries() -> Iterator[Result]:
    for count in (10_000, 1_000_000):
        dataset = Reviews([f"Review number {at}" for at in range(count)], _tokenizer())
        exhaust(loader := croupier.DataLoader(dataset, 256, True, cache=400 * count))
        work = f"{count_text(count)} short texts"
        yield from compare(f"{work}, cached", count, partial(exhaust, loader))
        require_path(loader, Path.WHOLE_BATCH)
        assert not loader.stats().cache_misses
        yield Result("Their memory", "B", loader.stats().cache_bytes / count)


class _Floats(torch_data.Dataset[Any]):
    """Code that is not known, and takes about as long as decoding a photograph."""

    pixels = np.random.default_rng(0).random((3, 224, 224), np.float32)

    def __len__(self) -> int:
        return 1024

    def __getitem__(self, index: int) -> Any:
        self.last = index
        return torch.from_numpy(np.sort(self.pixels + index, axis=1)), index


def worker_processes() -> Iterator[Result]:
    make = shuffled(_Floats(), 16, num_workers=2)
    assert workers_of(make(croupier)) == ["process"] * 2
    yield from loaders(
        "Unknown code that gives float images, 2 workers", make, path=Path.PER_SAMPLE
    )


def _first_waits(loader: Any, step: float) -> Iterator[float]:
    for _ in range(6):
        start = time.perf_counter()
        batches = iter(loader)
        next(batches)
        yield time.perf_counter() - start
        exhaust(time.sleep(step) for _ in batches)
        time.sleep(step)


def next_epoch() -> list[Result]:
    """The step takes as long as one worker does for a batch."""
    dataset = torch_data.Subset(_Floats(), range(512))
    alone = croupier.DataLoader(dataset, 32)
    (one_batch,) = compare("", len(alone), partial(exhaust, alone))
    ours, theirs = (
        median(
            _first_waits(
                cls(dataset, 32, True, num_workers=2, persistent_workers=True), one_batch.cost
            )
        )
        for cls in (croupier.ResumableDataLoader, torch_data.DataLoader)
    )
    peers = [Against("torch", theirs), Against("making one batch", one_batch.cost)]
    return [Result("The wait as an epoch of `ResumableDataLoader` begins", "s", ours, peers)]


CASES = [filling, many_entries, worker_processes, next_epoch]
