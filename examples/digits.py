"""Trains one classifier twice on scikit-learn's handwritten digits, changing only the import."""

import sys
import time
from dataclasses import dataclass
from types import ModuleType

import croupier
import torch
import torch.utils.data
from sklearn.datasets import load_digits
from torch import nn
from tqdm import trange

EPOCHS = 60


@dataclass
class Run:
    losses: list[float]
    accuracy: float
    loading_seconds: float
    total_seconds: float


def train(data: ModuleType, images: torch.Tensor, labels: torch.Tensor, epochs: int) -> Run:
    """`data` is `torch.utils.data`, or `croupier` in its place."""
    torch.manual_seed(0)
    train_set, test_set = data.random_split(data.TensorDataset(images, labels), [0.8, 0.2])
    loader = data.DataLoader(train_set, batch_size=128, shuffle=True)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)

    losses, loading = [], 0.0
    start = time.perf_counter()
    for _ in trange(epochs, desc=f"{data.__name__:16}", unit="epoch", disable=epochs == 1):
        asked = time.perf_counter()
        for x, y in loader:
            loading += time.perf_counter() - asked
            loss = nn.functional.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            asked = time.perf_counter()
    total = time.perf_counter() - start

    x, y = next(iter(data.DataLoader(test_set, batch_size=len(test_set))))
    accuracy = (model(x).argmax(dim=1) == y).float().mean().item()
    return Run(losses, accuracy, loading, total)


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
    train(
        torch.utils.data, images, labels, epochs=1
    )  # Neither side should pay for torch's start-up.
    runs = {
        data.__name__: train(data, images, labels, EPOCHS) for data in (torch.utils.data, croupier)
    }

    print(f"\n{'':16} {'accuracy':>9} {'loading':>9} {'total':>9}")
    for name, run in runs.items():
        print(
            f"{name:16} {run.accuracy:9.1%} {run.loading_seconds:7.3f} s {run.total_seconds:7.3f} s"
        )
    theirs, ours = runs.values()
    if ours.losses != theirs.losses:
        sys.exit("The losses differ.")
    first, *_, last = ours.losses
    print(f"\nAll {len(ours.losses)} losses are identical, from {first:.4f} to {last:.4f}.")


if __name__ == "__main__":
    main()
