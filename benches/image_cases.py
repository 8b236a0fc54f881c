"""torchvision's datasets and transforms, against torch's loader on the same dataset."""

import os
import tarfile
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import croupier
import datasets as hugging_face
import numpy as np
import torch
import torch.utils.data as torch_data
from harness import Peer, exhaust, is_installed, on_one_core
from image_recipes import (
    EVALUATION,
    MEAN,
    STD,
    TRAINING,
    Counted,
    Listed,
    Preset,
    TwoViews,
    compose,
)
from loader_cases import BATCH, loaders
from PIL import Image
from results import Result
from sklearn.datasets import load_sample_images
from timm.data import create_transform
from torchvision import datasets, transforms
from torchvision.transforms import v2
from transformers import AutoTokenizer

FILES, FILE_BATCH = 512, 64


def _without_download(cls: type, images: Any, labels: Any, transform: Any) -> Any:
    dataset = object.__new__(cls)
    vars(dataset).update(data=images, targets=labels, transform=transform, target_transform=None)
    return dataset


def _shuffled(dataset: Any, batch: int, **options: Any) -> Callable[[Any], Any]:
    return lambda data: data.DataLoader(dataset, batch, shuffle=True, **options)


def images_in_memory() -> list[Result]:
    digits, labels = (
        torch.randint(256, (20_000, 28, 28), dtype=torch.uint8),
        torch.randint(10, (20_000,)),
    )
    scale = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.1307], [0.3081])])
    mnist = _without_download(datasets.MNIST, digits, labels, scale)
    pixels = np.random.default_rng(0).integers(256, size=(20_000, 32, 32, 3), dtype=np.uint8)
    augment = compose(transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip())
    cifar = _without_download(datasets.CIFAR10, pixels, labels.tolist(), augment)
    views = _without_download(datasets.CIFAR10, pixels[:2048], labels.tolist(), TwoViews(32))
    with on_one_core():
        return [
            *loaders("SimCLR at 32", 25, _shuffled(views, BATCH)),
            *loaders("`MNIST`, with `ToTensor` and `Normalize`", 80, _shuffled(mnist, BATCH)),
            *loaders("`CIFAR10`, also with crop and flip", 40, _shuffled(cifar, BATCH)),
        ]


def write_photographs(
    folder: Path, count: int = FILES, size: tuple[int, int] = (500, 375), **options: Any
) -> Path:
    """Parts of the two that scikit-learn ships."""
    for at, photograph in enumerate(load_sample_images().images * (count // 2)):
        top, left = at % 52, at % 140
        (folder / str(at % 2)).mkdir(parents=True, exist_ok=True)
        part = Image.fromarray(photograph[top : top + 375, left : left + 500]).resize(size)
        part.save(folder / str(at % 2) / f"{at}.jpg", **{"quality": 75 + at % 21} | options)
    return folder


class Files(torch_data.Dataset[Any]):
    def __init__(self, samples: list[tuple[str, int]], load: Callable[[str], Any]) -> None:
        self.samples, self.load = samples, load

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, i: int) -> Any:
        path, label = self.samples[i]
        return self.load(path), label


def _inexact_peers(root: Path, is_training: bool) -> list[Peer]:
    """They give other pixels than torchvision does."""
    makers = {"albumentations": _with_albumentations, "turboloader": _with_turboloader}
    return [
        Peer(name, partial(exhaust, make(root, is_training)), 2)
        for name, make in makers.items()
        if is_installed(name)
    ]


def _with_albumentations(root: Path, is_training: bool) -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # It would ask the network for a newer version.
    import albumentations as albu
    import cv2

    geometry = [albu.SmallestMaxSize(256), albu.CenterCrop(224, 224)]
    if is_training:
        geometry = [albu.RandomResizedCrop((224, 224)), albu.HorizontalFlip()]
    steps = albu.Compose([*geometry, albu.Normalize(MEAN, STD), albu.ToTensorV2()])

    def load(path: str) -> Any:
        return steps(image=cv2.imread(path, cv2.IMREAD_COLOR_RGB))["image"]

    return torch_data.DataLoader(Files(datasets.ImageFolder(root).samples, load), FILE_BATCH, True)


def _with_turboloader(root: Path, is_training: bool) -> Any:
    """It reads one archive, and decodes on every core."""
    import turboloader

    with tarfile.open(archive := root / f"{is_training}.tar", "w") as file:
        for path in sorted(root.glob("*/*.jpg")):
            file.add(path, path.name)
    return turboloader.DataLoader(
        str(archive),
        FILE_BATCH,
        shuffle=True,
        transform=turboloader.ImageNetNormalize(),
        image_size=224,
        output_format="pytorch",
        train_aug=is_training,
        antialias=True,
    )


def image_files() -> list[Result]:
    with tempfile.TemporaryDirectory() as name:
        root = write_photographs(Path(name, "light"))
        heavy = write_photographs(Path(name, "heavy"), quality=96, subsampling=0, optimize=True)
        training = datasets.ImageFolder(root, TRAINING)

        def decoded_once(data: Any) -> Any:
            stored = training
            if data is croupier:
                stored = croupier.TransformedDataset(
                    croupier.materialize(datasets.ImageFolder(root)), TRAINING
                )
            return data.DataLoader(stored, FILE_BATCH, shuffle=True)

        def folder(
            work: str, target: float, root: Path, transform: Any, *peers: Peer, **options: Any
        ) -> list[Result]:
            return loaders(
                work,
                target,
                _shuffled(datasets.ImageFolder(root, transform), FILE_BATCH, **options),
                *peers,
            )

        mixes = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=2), v2.CutMix(num_classes=2)])
        strong = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
        with on_one_core():
            results = [
                *folder("ImageNet training", 5, root, TRAINING, *_inexact_peers(root, True)),
                *folder("ImageNet evaluation", 5, root, EVALUATION, *_inexact_peers(root, False)),
                *folder("ImageNet training, on 4:4:4 files", 4, heavy, TRAINING),
                *folder("torchvision's plain preset", 5, root, Preset()),
                *folder(
                    "`TrivialAugmentWide`, erasing and MixUp",
                    3,
                    root,
                    Preset(is_strong=True),
                    collate_fn=lambda samples: mixes(*torch_data.default_collate(samples)),
                ),
                *folder(
                    "timm's evaluation", 4, root, create_transform(224, interpolation="bicubic")
                ),
                *folder(
                    "timm's training with RandAugment",
                    3,
                    root,
                    create_transform(224, is_training=True, interpolation="bicubic", **strong),
                ),
                *folder(
                    "SimCLR at 224", 8, write_photographs(Path(name, "few"), 128), TwoViews(224)
                ),
                *loaders(
                    "A class over a pandas listing, with a rotation",
                    3.5,
                    _shuffled(Listed(root), FILE_BATCH),
                ),
                *loaders(
                    "Text to image, from a Hugging Face column",
                    2.5,
                    _captioned(Path(name, "large")),
                ),
                *loaders(
                    "A class with unknown code, ImageNet training",
                    1.7,
                    _shuffled(Counted(training), FILE_BATCH),
                ),
                *loaders("ImageNet training after `materialize`", 10, decoded_once),
            ]
        return results + folder(
            "ImageNet training, 2 workers, in wall time", 4, root, TRAINING, num_workers=2
        )


def _captioned(folder: Path) -> Callable[[Any], Any]:
    files = sorted(write_photographs(folder, 64, (1024, 768)).glob("*/*"))
    columns = {
        "image": [{"bytes": each.read_bytes(), "path": None} for each in files],
        "text": list(map(str, files)),
    }
    rows = hugging_face.Dataset.from_dict(columns).cast_column("image", hugging_face.Image())
    transform = compose(
        transforms.Resize(512), transforms.RandomCrop(512), transforms.RandomHorizontalFlip()
    )
    tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")

    def prepare(rows: dict[str, Any]) -> dict[str, Any]:
        rows["pixel_values"] = [transform(image.convert("RGB")) for image in rows["image"]]
        options = {
            "max_length": 77,
            "padding": "max_length",
            "truncation": True,
            "return_tensors": "pt",
        }
        rows["input_ids"] = tokenizer(rows["text"], **options).input_ids
        return rows

    def stack(samples: list[Any]) -> dict[str, torch.Tensor]:
        return {
            key: torch.stack([each[key] for each in samples])
            for key in ("pixel_values", "input_ids")
        }

    return _shuffled(rows.with_transform(prepare), 4, collate_fn=stack)


CASES = [images_in_memory, image_files]
