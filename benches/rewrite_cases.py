"""Code that people write today, on torch's loader, against its whole-batch form on ours."""

import tempfile
from pathlib import Path
from typing import Any

import croupier
import numpy as np
import torch
import torch.utils.data as torch_data
from harness import Peer, compare, exhaust
from loader_cases import BATCH, loaders, table_columns
from PIL import Image
from results import Result

MEAN, STD = 0.1307, 0.3081


class Pairs(torch_data.Dataset[Any]):
    def __init__(self, x: torch.Tensor, y: torch.Tensor) -> None:
        self.x, self.y = x, y

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, i: int) -> Any:
        return self.x[i], self.y[i]


class Digits(Pairs):
    """Stored and transformed as torchvision's MNIST is."""

    def __init__(self) -> None:
        from torchvision import transforms  # Only this case needs it.

        super().__init__(
            torch.randint(256, (60_000, 28, 28), dtype=torch.uint8), torch.randint(10, (60_000,))
        )
        self.transform = transforms.Compose(
            [transforms.ToTensor(), transforms.Normalize([MEAN], [STD])]
        )

    def __getitem__(self, i: int) -> Any:
        return self.transform(Image.fromarray(self.x[i].numpy())), int(self.y[i])


def unedited_class() -> list[Result]:
    dataset = Pairs(*table_columns())
    work = "Loader, a class that returns `self.x[i], self.y[i]`"
    return loaders(work, 60, lambda data: data.DataLoader(dataset, BATCH, shuffle=True))


def mnist() -> list[Result]:
    digits = Digits()

    def normalise(batch: list[torch.Tensor]) -> list[torch.Tensor]:
        images, labels = batch
        return [images.unsqueeze(1).float().div_(255).sub_(MEAN).div_(STD), labels]

    def against_torch(work: str, target: float, dataset: Any, **options: Any) -> list[Result]:
        ours = croupier.DataLoader(dataset, BATCH, shuffle=True, **options)
        theirs = torch_data.DataLoader(digits, BATCH, shuffle=True)
        return loaders(
            f"MNIST-shaped images, {work}",
            target,
            lambda data: ours if data is croupier else theirs,
        )

    arrays = croupier.ArrayDataset(digits.x, digits.y)
    return [
        *against_torch("after `materialize`", 100, croupier.materialize(digits)),
        *against_torch(
            "`ArrayDataset` and `batch_transform`", 50, arrays, batch_transform=normalise
        ),
    ]


def windows() -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "tokens.bin"
        np.random.default_rng(0).integers(50_000, size=100_000_000, dtype=np.uint16).tofile(path)
        return _windows(np.memmap(path, np.uint16, "r"), length=1024, batch=32, steps=2000)


def _windows(tokens: Any, length: int, batch: int, steps: int) -> list[Result]:
    dataset = croupier.WindowDataset(tokens, length)

    def ours() -> Any:
        generator = torch.Generator().manual_seed(0)
        sampler = croupier.RandomSampler(dataset, True, steps * batch, generator)
        return iter(
            croupier.DataLoader(dataset, batch, sampler=sampler, batch_transform=torch.Tensor.long)
        )

    def by_hand() -> Any:
        generator = torch.Generator().manual_seed(0)
        for _ in range(steps):
            starts = torch.randint(len(dataset), (batch,), generator=generator).tolist()
            yield torch.stack(
                [torch.from_numpy(tokens[i : i + length].astype(np.int64)) for i in starts]
            )

    torch.testing.assert_close(next(ours()), next(by_hand()))
    peer = Peer("slices and `torch.stack`", lambda: exhaust(by_hand()), 5)
    work = "Windows of 1,024 from a 200 MB uint16 memmap, as int64, batch 32"
    return compare(work, steps * batch, lambda: exhaust(ours()), peer)


CASES = [unedited_class, mnist, windows]
