"""Trains one classifier on JPEG files three times, changing only the loader."""

import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import croupier
import torch
import torch.utils.data
from PIL import Image
from sklearn.datasets import load_sample_images
from torch import nn
from torchvision import datasets, transforms
from tqdm import trange

FILES, EPOCHS = 256, 6

AUGMENT = transforms.Compose(
    [
        transforms.RandomResizedCrop(128),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.5] * 3, [0.25] * 3),
    ]
)


def write_photos(folder: Path) -> Path:
    """Parts of the two photographs that scikit-learn ships: a temple, and a flower."""
    for at, photograph in enumerate(load_sample_images().images * (FILES // 2)):
        top, left, label = at % 52, at % 140, folder / str(at % 2)
        label.mkdir(exist_ok=True)
        part = Image.fromarray(photograph[top : top + 375, left : left + 500])
        part.save(label / f"{at}.jpg", quality=90)
    return folder


class Run(NamedTuple):
    losses: list[float]
    seconds: float
    loader: Any


def train(folder: Path, data: ModuleType, *, is_quiet: bool = False, **options: Any) -> Run:
    """`data` is `torch.utils.data`, or `croupier` in its place."""
    torch.manual_seed(0)
    loader = data.DataLoader(datasets.ImageFolder(folder, AUGMENT), 32, shuffle=True, **options)
    model = nn.Sequential(nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(4096, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.003)
    losses, start = [], time.perf_counter()
    for _ in trange(EPOCHS, unit="epoch", leave=False, disable=is_quiet):
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return Run(losses, time.perf_counter() - start, loader)


def main() -> None:
    torch.set_num_threads(1)  # So each loader has one core.
    with tempfile.TemporaryDirectory() as name:
        folder = write_photos(Path(name))
        train(folder, croupier)  # No loader should pay for torch's start-up.
        runs = {
            "torch": train(folder, torch.utils.data),
            "Croupier": train(folder, croupier),
            'Croupier, cache="1GB"': train(folder, croupier, cache="1GB"),
        }
    expected = runs["torch"]
    for name, run in runs.items():
        print(f"{name:22} {run.seconds:5.2f} s {expected.seconds / run.seconds:5.1f}x")
    if any(run.losses != expected.losses for run in runs.values()):
        sys.exit("The losses differ.")
    first, *_, last = expected.losses
    print(f"\nAll {len(expected.losses)} losses are identical, from {first:.4f} to {last:.4f}.")


if __name__ == "__main__":
    main()
