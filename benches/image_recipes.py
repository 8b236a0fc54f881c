"""Transforms and image datasets, in the shapes that well-known training scripts use."""

import os
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import torch.utils.data as torch_data
from PIL import Image
from torchvision import transforms
from torchvision.transforms import InterpolationMode, v2

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def compose(*steps: Any) -> Any:
    return transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])


TRAINING = compose(transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip())
EVALUATION = compose(transforms.Resize(256), transforms.CenterCrop(224))


class Preset:
    def __init__(self, *, is_strong: bool = False) -> None:
        steps = [v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()]
        steps += [v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR)] * is_strong
        steps += [v2.PILToTensor(), v2.ToDtype(torch.float, scale=True), v2.Normalize(MEAN, STD)]
        self.inner = v2.Compose([*steps, *[v2.RandomErasing(0.1)] * is_strong, v2.ToPureTensor()])

    def __call__(self, image: Any) -> Any:
        return self.inner(image)


class TwoViews:
    def __init__(self, side: int) -> None:
        steps = [transforms.RandomResizedCrop(side), transforms.RandomHorizontalFlip()]
        steps += [transforms.RandomApply([transforms.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8)]
        blur = [transforms.RandomApply([transforms.GaussianBlur(23)])] * (side > 32)
        self.transform = compose(*steps, transforms.RandomGrayscale(0.2), *blur)

    def __call__(self, image: Any) -> list[Any]:
        return [self.transform(image) for _ in range(2)]


class Listed(torch_data.Dataset[Any]):
    def __init__(self, root: Path) -> None:
        files = [str(path.relative_to(root)) for path in sorted(root.glob("*/*"))]
        self.root, self.columns = str(root), list("abc")
        self.frame = pd.DataFrame({"file": files} | dict.fromkeys(self.columns, 1))
        steps = [transforms.Resize((224, 224)), transforms.RandomHorizontalFlip()]
        self.transform = compose(*steps, transforms.RandomRotation(10))

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, i: int) -> Any:
        path = os.path.join(self.root, self.frame.iloc[i]["file"])
        try:
            image = Image.open(path).convert("RGB")
        except FileNotFoundError:
            print("missing:", path)
            raise
        labels = torch.FloatTensor(self.frame.loc[i, self.columns].values.astype(float))
        return self.transform(image), labels


class Counted(torch_data.Dataset[Any]):
    """Counting its reads keeps it from being compiled."""

    def __init__(self, folder: Any) -> None:
        self.samples, self.transform, self.reads = folder.samples, folder.transform, 0

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, i: int) -> Any:
        self.reads += 1
        path, label = self.samples[i]
        return self.transform(Image.open(path).convert("RGB")), label
