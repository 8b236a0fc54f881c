"""Trains on a long-tailed cut of the digits, with and without balancing the classes.

It writes the class counts that each sampler drew to class_counts.png.
"""

from collections.abc import Iterable

import torch
from croupier import ClassBalancedSampler, DataLoader, RandomSampler, TensorDataset, random_split
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import nn

KEPT = [120, 80, 50, 35, 20, 15, 10, 6, 4, 3]
RARE = [7, 8, 9]
EPOCHS = 20


def train(dataset: TensorDataset, sampler: Iterable[int]) -> tuple[nn.Module, torch.Tensor]:
    """The model, and the mean number of draws of each class in an epoch."""
    torch.manual_seed(0)
    model, drawn = nn.Linear(64, 10), torch.zeros(10)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    loader = DataLoader(dataset, batch_size=32, sampler=sampler)
    for _ in range(EPOCHS):
        for x, y in loader:
            drawn += torch.bincount(y, minlength=10)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    return model, drawn / EPOCHS


def main() -> None:
    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
    pool, test = (
        torch.tensor(split.indices) for split in random_split(images, [0.7, 0.3], stratify=labels)
    )
    cut = torch.cat([pool[labels[pool] == digit][:count] for digit, count in enumerate(KEPT)])
    dataset = TensorDataset(images[cut], labels[cut])

    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="digit", ylabel="draws in an epoch", xticks=range(10))
    print("recall of", *(f"{digit:>5}" for digit in RARE), "  mean")
    samplers = {"natural": RandomSampler(dataset), "balanced": ClassBalancedSampler(labels[cut])}
    for shift, (name, sampler) in zip((-0.2, 0.2), samplers.items(), strict=True):
        model, drawn = train(dataset, sampler)
        axes.bar(torch.arange(10) + shift, drawn, width=0.4, label=name)
        guesses = model(images[test]).argmax(dim=1)
        recalls = [(guesses[labels[test] == digit] == digit).float().mean() for digit in RARE]
        print(
            f"{name:9}",
            *(f"{recall:5.0%}" for recall in recalls),
            f"{sum(recalls) / len(RARE):6.0%}",
        )
    axes.legend()
    figure.savefig("class_counts.png")
    print("The class counts are plotted in class_counts.png.")


if __name__ == "__main__":
    main()
