"""Transforms, datasets and collate functions, in the shapes that well-known scripts use."""

import os
from pathlib import Path
from typing import Any

import cv2
import h5py
import numpy as np
import pandas as pd
import soundfile
import torch
import torch.utils.data as torch_data
from PIL import Image
from torch.nn.utils.rnn import pad_sequence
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


class _OfFiles(torch_data.Dataset[Any]):
    def __init__(self, files: list[Any], **others: Any) -> None:
        self.files = files
        vars(self).update(others)

    def __len__(self) -> int:
        return len(self.files)


class PicturesAndMasks(_OfFiles):
    def __getitem__(self, i: int) -> Any:
        picture, mask = self.files[i]
        return cv2.cvtColor(cv2.imread(picture), cv2.COLOR_BGR2RGB), cv2.imread(mask)


class Segmented(_OfFiles):
    def __getitem__(self, i: int) -> Any:
        picture = cv2.cvtColor(cv2.imread(self.files[i][0]), cv2.COLOR_BGR2RGB)
        done = self.augment(image=picture, mask=cv2.imread(self.files[i][1], cv2.IMREAD_GRAYSCALE))
        return done["image"], done["mask"].long()


class Features(_OfFiles):
    def __getitem__(self, i: int) -> Any:
        return torch.from_numpy(np.load(self.files[i])), i % 2


class Utterances(_OfFiles):
    def __getitem__(self, i: int) -> Any:
        wave, _ = soundfile.read(self.files[i], dtype="float32")
        return torch.from_numpy(wave), i % 2


def pad_first_field(samples: list[Any]) -> Any:
    rows, labels = zip(*samples, strict=True)
    return pad_sequence(rows, batch_first=True), torch.tensor(labels)


class Hdf5Rows(torch_data.Dataset[Any]):
    def __init__(self, path: Path) -> None:
        self.file = h5py.File(path)

    def __len__(self) -> int:
        return len(self.file["x"])

    def __getitem__(self, i: int) -> Any:
        return self.file["x"][i].astype(np.float32), self.file["y"][i]


class Reviews(torch_data.Dataset[Any]):
    def __init__(self, texts: list[str], tokenizer: Any) -> None:
        self.texts, self.tokenizer, self.labels = (
            texts,
            tokenizer,
            [len(each) % 3 for each in texts],
        )

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, i: int) -> Any:
        encoded = self.tokenizer(
            self.texts[i],
            max_length=128,
            padding="max_length",
            truncation=True,
            return_tensors="pt",
        )
        fields = {name: encoded[name].flatten() for name in ("input_ids", "attention_mask")}
        return {**fields, "labels": torch.tensor(self.labels[i])}


def pad_instructions(samples: list[Any]) -> Any:
    ids = pad_sequence([each["input_ids"] for each in samples], batch_first=True)
    labels = pad_sequence([each["labels"] for each in samples], True, padding_value=-100)
    return {"input_ids": ids, "labels": labels, "attention_mask": ids != 0}
