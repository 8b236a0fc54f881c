"""The pipelines that people train with: each as it is, with workers, and with a cache."""

import os
import runpy
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path as Folder
from typing import Any, NamedTuple

import croupier
import cv2
import datasets as hugging_face
import numpy as np
import recipe_data
import recipes
import torch
import torch.utils.data as torch_data
import transformers
from harness import Peer, compare, exhaust, is_installed
from loaders import Path, loaders, require_path, shuffled
from recipes import EVALUATION, MEAN, STD, TRAINING, Preset, TwoViews, compose
from results import WITH_CACHE, WITH_WORKERS, Result
from timm.data import create_transform
from torchvision import datasets, transforms
from torchvision.transforms import v2

BATCH = 64

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # It would ask the network for a newer version.
cv2.setNumThreads(0)


class Recipe(NamedTuple):
    name: str
    # Or a `partial` that makes it, if it holds a generator.
    dataset: Any
    batch: int = BATCH
    collate_fn: Any = None
    path: Path = Path.WHOLE_BATCH
    # Whether a cache keeps any of its work.
    is_kept: bool = True
    peers: tuple[Peer, ...] = ()

    def maker(self, own: dict[str, Any], **options: Any) -> Callable[[Any], Any]:
        def make(data: Any) -> Any:
            dataset = self.dataset() if isinstance(self.dataset, partial) else self.dataset
            given = options | (own if data is croupier else {})
            return shuffled(dataset, self.batch, collate_fn=self.collate_fn, **given)(data)

        return make

    def results(self) -> Iterator[Result]:
        yield from loaders(self.name, self.maker({}), *self.peers, path=self.path)
        # Starting workers for each pass would be much of one so short.
        with_workers = self.maker({}, num_workers=2, persistent_workers=True)
        yield from loaders(self.name + WITH_WORKERS, with_workers, path=self.path)
        if self.is_kept:
            yield from loaders(self.name + WITH_CACHE, self.maker({"cache": "2GB"}), path=self.path)


def _of_recipes(make: Callable[[Folder], Iterator[Recipe]]) -> Callable[[], Iterator[Result]]:
    def case() -> Iterator[Result]:
        with tempfile.TemporaryDirectory() as name:
            for recipe in make(Folder(name)):
                yield from recipe.results()

    case.__name__ = make.__name__
    return case


def without_download(cls: type, images: Any, labels: Any, transform: Any) -> Any:
    dataset = object.__new__(cls)
    vars(dataset).update(data=images, targets=labels, transform=transform, target_transform=None)
    return dataset


@_of_recipes
def imagenet(folder: Folder) -> Iterator[Recipe]:
    root = recipe_data.photographs(folder / "light")
    for name, transform in (("training", TRAINING), ("evaluation", EVALUATION)):
        peers = _inexact_peers(root, transform is TRAINING)
        yield Recipe(f"ImageNet {name}", datasets.ImageFolder(root, transform), peers=peers)
    heavy = recipe_data.photographs(folder / "heavy", 256, quality=96, subsampling=0, optimize=True)
    yield Recipe("ImageNet training, 4:4:4 files", datasets.ImageFolder(heavy, TRAINING))
    lossless = recipe_data.photographs(folder / "lossless", 256, suffix="png")
    yield Recipe("ImageNet training, PNG files", datasets.ImageFolder(lossless, TRAINING), 32)


@_of_recipes
def augmentations(folder: Folder) -> Iterator[Recipe]:
    root = recipe_data.photographs(folder / "files", 256)
    mixes = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=2), v2.CutMix(num_classes=2)])
    strong = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
    of_timm = partial(create_transform, 224, interpolation="bicubic")
    yield Recipe("torchvision's preset", datasets.ImageFolder(root, Preset()), 32)
    yield Recipe(
        "TrivialAugment and MixUp",
        datasets.ImageFolder(root, Preset(is_strong=True)),
        32,
        lambda samples: mixes(*torch_data.default_collate(samples)),
    )
    yield Recipe("timm evaluation", datasets.ImageFolder(root, of_timm()), 32)
    yield Recipe(
        "timm RandAugment", datasets.ImageFolder(root, of_timm(is_training=True, **strong)), 32
    )
    yield Recipe("A class over a pandas listing", recipes.Listed(root), 32)
    few = recipe_data.photographs(folder / "few", 64)
    yield Recipe("SimCLR at 224", datasets.ImageFolder(few, TwoViews(224)), 16)
    pixels = np.random.default_rng(0).integers(256, size=(1024, 32, 32, 3), dtype=np.uint8)
    views = without_download(datasets.CIFAR10, pixels, [0] * len(pixels), TwoViews(32))
    yield Recipe("SimCLR at 32", views, 128, is_kept=False)
    yield _text_to_image(folder / "large")


def _tokenizer() -> Any:
    return transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")


def _text_to_image(folder: Folder) -> Recipe:
    files = sorted(recipe_data.photographs(folder, 64, (1024, 768)).glob("*/*"))
    images = [{"bytes": each.read_bytes(), "path": None} for each in files]
    rows = hugging_face.Dataset.from_dict(
        {"image": images, "text": recipe_data.sentences(64, 5, 30)}
    )
    steps = transforms.Resize(512), transforms.RandomCrop(512), transforms.RandomHorizontalFlip()
    transform, tokenizer = compose(*steps), _tokenizer()

    def prepare(rows: dict[str, Any]) -> dict[str, Any]:
        options = {"max_length": 77, "padding": "max_length", "truncation": True}
        return {
            "pixel_values": [transform(image.convert("RGB")) for image in rows["image"]],
            "input_ids": tokenizer(rows["text"], return_tensors="pt", **options).input_ids,
        }

    dataset = rows.cast_column("image", hugging_face.Image()).with_transform(prepare)
    return Recipe("Text to image", dataset, 4, path=Path.PER_SAMPLE)


@_of_recipes
def text(_: Folder) -> Iterator[Recipe]:
    tokenizer, sentences = _tokenizer(), recipe_data.sentences
    pairs = tokenizer(sentences(8192, 5, 40), sentences(8192, 5, 40))
    glue = hugging_face.Dataset.from_dict({**pairs, "labels": [0, 1] * 4096})
    padding = transformers.DataCollatorWithPadding(tokenizer)
    yield Recipe("GLUE with padding", glue, 32, padding, is_kept=False)
    ids = np.random.default_rng(0).integers(999, 30_000, (1024, 1024))
    causal = {"input_ids": ids, "attention_mask": ids > 0, "labels": ids}
    masked = {"input_ids": ids[:, :512], "special_tokens_mask": ids[:, :512] < 0}
    for name, columns, batch, collator in (
        ("Causal language model", causal, 8, transformers.default_data_collator),
        (
            "Masked language model",
            masked,
            16,
            transformers.DataCollatorForLanguageModeling(tokenizer),
        ),
    ):
        rows = hugging_face.Dataset.from_dict(
            {key: (1 * each).tolist() for key, each in columns.items()}
        )
        yield Recipe(name, rows, batch, collator, is_kept=False)
    yield Recipe(
        "Tokenising in `__getitem__`", recipes.Reviews(sentences(4096, 10, 100), tokenizer), 32
    )
    rows = [torch.arange(1, 40 + at % 470) for at in range(16_384)]
    instructions = [{"input_ids": each, "labels": each.clone()} for each in rows]
    yield Recipe(
        "Instructions, padded by hand", instructions, 8, recipes.pad_instructions, is_kept=False
    )


@_of_recipes
def files(folder: Folder) -> Iterator[Recipe]:
    pairs = recipe_data.pictures_and_masks(folder / "small", 224)
    yield Recipe("OpenCV pictures and masks", recipes.PicturesAndMasks(pairs), 16)
    if is_installed("albumentations"):
        dataset = partial(_segmented, recipe_data.pictures_and_masks(folder / "large", 384))
        yield Recipe("Segmentation with albumentations", dataset, 8, path=Path.PER_SAMPLE)
    padding = recipes.pad_first_field
    yield Recipe("FLAC speech", recipes.Utterances(recipe_data.speech(folder)), 8, padding)
    yield Recipe(
        "Ragged `.npy` files",
        recipes.Features(recipe_data.ragged_arrays(folder)),
        32,
        padding,
        is_kept=False,
    )
    rows = recipes.Hdf5Rows(recipe_data.hdf5_table(folder / "all.h5"))
    yield Recipe("HDF5 rows", rows, 32, is_kept=False)


def _segmented(pairs: list[Any]) -> Any:
    import albumentations as albu

    steps = [albu.HorizontalFlip(), albu.Affine(scale=(0.8, 1.2), rotate=(-15, 15), p=0.5)]
    steps += [albu.RandomCrop(320, 320), albu.RandomBrightnessContrast(), albu.Normalize()]
    return recipes.Segmented(pairs, augment=albu.Compose([*steps, albu.ToTensorV2()], seed=0))


def _inexact_peers(root: Folder, is_training: bool) -> tuple[Peer, ...]:
    """They give other pixels than torchvision does."""
    makers = {"albumentations": _with_albumentations, "turboloader": _with_turboloader}
    made = ((name, make(root, is_training)) for name, make in makers.items() if is_installed(name))
    return tuple(Peer(name, partial(exhaust, loader)) for name, loader in made)


def _with_albumentations(root: Folder, is_training: bool) -> Any:
    import albumentations as albu

    geometry = [albu.SmallestMaxSize(256), albu.CenterCrop(224, 224)]
    if is_training:
        geometry = [albu.RandomResizedCrop((224, 224)), albu.HorizontalFlip()]
    steps = albu.Compose([*geometry, albu.Normalize(MEAN, STD), albu.ToTensorV2()])

    def load(path: str) -> Any:
        return steps(image=cv2.imread(path, cv2.IMREAD_COLOR_RGB))["image"]

    return torch_data.DataLoader(datasets.ImageFolder(root, loader=load), BATCH, True)


def _with_turboloader(root: Folder, is_training: bool) -> Any:
    """It reads one archive."""
    import turboloader

    with tarfile.open(archive := root / f"{is_training}.tar", "w") as file:
        for path in sorted(root.glob("*/*.jpg")):
            file.add(path, path.name)
    return turboloader.DataLoader(
        str(archive),
        BATCH,
        shuffle=True,
        transform=turboloader.ImageNetNormalize(),
        image_size=224,
        output_format="pytorch",
        train_aug=is_training,
        antialias=True,
    )


def training_run() -> Iterator[Result]:
    """That of `make demo`."""
    demo = runpy.run_path(str(Folder(__file__).parents[1] / "examples" / "photos.py"))
    with tempfile.TemporaryDirectory() as name:
        train = partial(demo["train"], demo["write_photos"](Folder(name)), is_quiet=True)
        for suffix, options in (("", {}), (WITH_CACHE, {"cache": "1GB"})):
            ours, theirs = partial(train, croupier, **options), partial(train, torch_data)
            require_path(ours().loader, Path.WHOLE_BATCH)
            yield from compare(f"A whole training run{suffix}", 1, ours, Peer("torch", theirs))


def small_images() -> Iterator[Result]:
    labels = torch.randint(10, (20_000,))
    digits = torch.randint(256, (len(labels), 28, 28), dtype=torch.uint8)
    scale = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.1307], [0.3081])])
    mnist = without_download(datasets.MNIST, digits, labels, scale)
    yield from loaders("`MNIST`, normalised", shuffled(mnist))
    pixels = np.random.default_rng(0).integers(256, size=(len(labels), 32, 32, 3), dtype=np.uint8)
    augment = compose(transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip())
    cifar = without_download(datasets.CIFAR10, pixels, labels.tolist(), augment)
    yield from loaders("`CIFAR10`, with crop and flip", shuffled(cifar))


CASES = [imagenet, augmentations, text, files, training_run]
