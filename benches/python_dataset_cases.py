"""Datasets that run Python code for each sample."""

import io
from functools import partial
from typing import Any

import croupier
import numpy as np
import torch
import torch.utils.data as torch_data
from harness import Peer, compare
from loader_cases import BATCH, loaders
from PIL import Image
from results import Result
from torch.nn.utils.rnn import pad_sequence


class Dicts(torch_data.Dataset[dict[str, Any]]):
    """Three small NumPy arrays, an int and a float."""

    def __init__(self, rows: int = 100_000) -> None:
        random = np.random.default_rng(0)
        self.features = random.random((rows, 32), dtype=np.float32)
        self.ids = random.integers(1000, size=(rows, 16))
        self.mask = random.random((rows, 16)) < 0.5

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, index: int) -> dict[str, Any]:
        self.last = index  # This keeps it from being compiled.
        return {
            "features": self.features[index],
            "ids": self.ids[index],
            "mask": self.mask[index],
            "label": index & 7,  # `&` is not compiled, so the class is read sample by sample.
            "weight": index / 7,
        }


class Magnitudes(torch_data.Dataset[tuple[torch.Tensor, torch.Tensor]]):
    def __init__(self, rows: int = 50_000) -> None:
        self.x, self.y = torch.randn(rows, 32), torch.randint(10, (rows,))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.x[index].abs(), self.y[index]


class Jpegs(torch_data.Dataset[tuple[torch.Tensor, int]]):
    def __init__(self) -> None:
        noise = np.random.default_rng(0).integers(256, size=(28, 28, 3), dtype=np.uint8)
        file = io.BytesIO()
        Image.fromarray(noise).resize((224, 224)).save(file, "JPEG")
        self.jpeg = file.getvalue()

    def __len__(self) -> int:
        return 2048

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        pixels = np.array(Image.open(io.BytesIO(self.jpeg)))
        return torch.from_numpy(pixels).permute(2, 0, 1), index


def repeatedly(collate: Any, samples: list[Any], times: int) -> None:
    for _ in range(times):
        collate(samples)


def collate() -> list[Result]:
    samples = list(Dicts(BATCH))
    ours, theirs = croupier.default_collate, torch_data.default_collate
    torch.testing.assert_close(ours(samples), theirs(samples), rtol=0, atol=0)
    peer = Peer("torch", partial(repeatedly, theirs, samples, 100), 20)
    return compare(
        "`default_collate`, dicts", 100 * BATCH, partial(repeatedly, ours, samples, 100), peer
    )


def pad() -> list[Result]:
    lists = [
        torch.randint(50_000, (n,)).tolist() for n in torch.randint(10, 501, (BATCH,)).tolist()
    ]
    ours = croupier.PadCollate()

    def by_hand(samples: list[list[int]]) -> torch.Tensor:
        return pad_sequence([torch.tensor(sample) for sample in samples], batch_first=True)

    torch.testing.assert_close(ours(lists), by_hand(lists))
    peer = Peer("`torch.tensor`, `pad_sequence`", partial(repeatedly, by_hand, lists, 20), 8)
    work = "`PadCollate`, token lists of 10 to 500"
    return compare(work, 20 * BATCH, partial(repeatedly, ours, lists, 20), peer)


def _epochs(
    work: str, target: float, dataset: Any, batch: int = BATCH, workers: int = 0
) -> list[Result]:
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    work = f"Loader, {work}" + (f", {workers} persistent workers" if workers else "")
    return loaders(work, target, lambda data: data.DataLoader(dataset, batch, True, **options))


def dicts() -> list[Result]:
    return _epochs("dicts", 4, Dicts()) + _epochs("dicts", 6, Dicts(), workers=2)


def tensor_samples() -> list[Result]:
    return [row for n in (0, 2) for row in _epochs("tensor samples", 1, Magnitudes(), workers=n)]


def jpeg() -> list[Result]:
    return [row for n in (0, 2) for row in _epochs("224-pixel JPEGs, batch 32", 1, Jpegs(), 32, n)]


CASES = [collate, pad, dicts, tensor_samples, jpeg]
