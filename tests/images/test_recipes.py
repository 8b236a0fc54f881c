"""The ways in which training scripts hold and call their transforms, with no edit."""

import io
import multiprocessing
import os
import threading
from itertools import islice
from pathlib import Path

import croupier
import datasets as hugging_face
import numpy as np
import pandas as pd
import pytest
import timm.data
import torch
from handwritten import assert_path, batches_of, dataset_with
from oracle import assert_matches_torch, assert_same, outcome
from pictures import (
    N,
    builtin,
    decoded_by_pillow,
    jpeg_bytes,
    photograph,
    seed_all,
    training,
    write_folder,
    write_jpegs,
)
from PIL import Image, ImageOps
from torchvision import datasets, transforms
from torchvision.transforms import v2

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::ResourceWarning")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_jpegs(tmp_path_factory.mktemp("jpegs"))


def by_hand(body, root):
    files = [str(path.relative_to(root)) for path in sorted(root.glob("*/*")) if path.stem != "4"]
    dataset = dataset_with(
        body,
        root=root,
        files=files,
        stems=[each.removesuffix(".jpg") for each in files],
        listing=pd.DataFrame({"file": files, "label": range(N - 1)}),
        t=training(transforms, 6, transforms.ColorJitter(0.3)),
        other=training(v2, 5),
        modules=torch.nn.Sequential(
            v2.RandomApply(torch.nn.ModuleList([v2.ColorJitter(0.3)])), *training(v2, 5).transforms
        ),
        crop=transforms.RandomResizedCrop(8),
        shrink=transforms.Resize((9, 9)),
        flip=transforms.RandomHorizontalFlip(),
        convert=transforms.ToTensor(),
        normalise=transforms.Normalize([0.5], [0.2], inplace=True),
    )
    type(dataset).__getitem__.__globals__.update(
        Image=Image, ImageOps=ImageOps, os=os, Path=Path, io=io
    )
    return dataset


OPEN = "x = Image.open(self.root / self.files[i]).convert('RGB')\n"


@pytest.mark.parametrize(
    "body",
    [
        "return self.t(Image.open(os.path.join(self.root, self.stems[i] + '.jpg')).convert('RGB'))",
        "return self.t(Image.open(f'{self.root}/{self.files[i]}'))",
        "path = Path(self.root, self.stems[i]).with_suffix('.jpg')\n"
        "return self.t(Image.open(path).convert('L')), int(path.stem)",
        "row = self.listing.iloc[i]\ntry:\n    x = Image.open(str(self.root / row['file']))\n"
        "except OSError:\n    return self[i + 1]\nreturn self.t(x.convert('RGB')), row['label']",
        "with open(self.root / self.files[i], 'rb') as f:\n    x = Image.open(f).convert('RGB')\n"
        "return self.t(x)",
        "with Image.open(self.root / self.files[i]) as x:\n    return self.t(x.convert('RGB'))",
        "x = Image.open(f'{self.root}/{self.listing.file[i]}')\n"
        "if x.mode != 'RGB':\n    x = x.convert('RGB')\nreturn self.t(x)",
        OPEN + "w, h = x.size\nreturn self.t(x), w / h",
        OPEN + "return self.t(x.rotate(9))",
        OPEN + "return self.t(ImageOps.exif_transpose(x))",
        OPEN + "return self.modules(x)",
        OPEN + "return [self.t(x) for _ in range(3)]",
        OPEN + "a, b = self.other(x), self.t(x)\nreturn b, a, self.convert(self.shrink(x))",
        OPEN + "x = self.shrink(x)\nreturn self.t(x), self.t(x)",
        OPEN + "return self.normalise(self.convert(self.flip(self.crop(x))))",
        OPEN + "return self.t(x).flatten() * 2 - 1, np.random.rand()",
        OPEN + "y = Image.open(self.root / self.files[i + 1]).convert('L')\n"
        "return self.t(x), self.t(y), self.t(Image.fromarray(self.pixels[i]))",
    ],
)
def test_classes_that_are_one_graph(body, root):
    assert_path(dataset := by_hand(body, root), True)
    with decoded_by_pillow() as decoded:
        list(croupier.DataLoader(dataset, 3))
    assert not decoded


@pytest.mark.parametrize(
    "body",
    [
        OPEN + "x = self.crop(x)\nreturn self.t(x), self.t(x)",
        OPEN + "self.crop(x)\nreturn self.t(x)",
        OPEN + "a, b = self.crop(x), self.crop(x)\nreturn self.t(a), self.t(b)",
        OPEN + "a = self.convert(self.shrink(x))\nreturn a, self.normalise(a)",
        OPEN + "return self.t(x), torch.rand(1)",
        "with Image.open(self.root / self.files[i]) as x:\n    pass\n"
        "return self.t(x.convert('RGB'))",
        "x = Image.open(io.BytesIO((self.root / self.files[i]).read_bytes()))\nreturn self.t(x)",
    ],
)
def test_classes_whose_order_no_graph_would_keep(body, root):
    assert_path(by_hand(body, root), False)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
@pytest.mark.parametrize("handler", ["return self[(i + 1) % len(self)]", "raise"])
def test_a_file_that_fails_inside_the_transform_fails_after_its_draws(handler, options, tmp_path):
    body = "try:\n    return self.t(Image.open(self.root / self.files[i]))\nexcept OSError:\n    "
    dataset = by_hand(body + handler, write_jpegs(tmp_path))
    broken = tmp_path / dataset.files[2]
    broken.write_bytes(broken.read_bytes()[:-200])

    def program(data):
        loader = data.DataLoader(dataset, 3, **options)
        return [outcome(lambda: list(loader)) for _ in range(3)]

    assert_matches_torch(program)


def test_an_image_that_a_kernel_declines_is_still_unread(tmp_path):
    def thumbnail(image):
        image.thumbnail((20, 20))
        return np.asarray(image)

    photograph(200, 300).save(path := tmp_path / "large.jpg")
    steps = transforms.Compose([transforms.RandomApply([transforms.ColorJitter(0.4)]), thumbnail])

    def program(data):
        transform = croupier.fuse(steps) if data is croupier else steps
        return [transform(Image.open(path)) for _ in range(12)]

    assert_matches_torch(program)


def test_joined_folders_with_equal_transforms(root):
    first, second = (datasets.ImageFolder(root, training()) for _ in range(2))
    assert_path(first + second, True)

    def program(data):
        second.transform.transforms[1].p = 0.5
        batches = iter(data.DataLoader(first + second, 2))
        early = next(batches)
        second.transform.transforms[1].p = 1
        return early, list(batches)

    assert_matches_torch(program)


def test_reading_a_class_moves_no_file(root):
    dataset = by_hand(
        "return str((self.root / self.files[i]).replace(self.root / 'moved')), i", root
    )
    assert "per-sample" in croupier.DataLoader(dataset).explain()
    assert len(list(root.glob("*/*"))) == N


def test_files_that_are_not_converted_and_not_all_rgb(tmp_path):
    dataset = by_hand(
        "return self.t(Image.open(self.root / self.files[i]))", write_folder(tmp_path)
    )
    dataset.t.transforms.insert(0, transforms.Grayscale())
    assert_path(dataset, None)


STRONG = {
    "is_training": True,
    "auto_augment": "rand-m9-mstd0.5-inc1",
    "re_prob": 0.5,
    "re_mode": "pixel",
}


@pytest.mark.parametrize("options", [{}, STRONG])
def test_timms_dataset(options, root, tmp_path):
    transform = timm.data.create_transform(16, **options)
    assert_path(dataset := timm.data.ImageDataset(str(root), transform=transform), True)
    assert_matches_torch(lambda data: batches_of(data, dataset, num_workers=2))
    (write_jpegs(tmp_path) / "1/9.jpg").write_bytes(b"broken")
    for damaged in (
        timm.data.ImageDataset(str(tmp_path), transform=transform),
        datasets.ImageFolder(tmp_path, transform),
    ):
        assert_path(damaged, None)


AUGMENT = training(transforms, 8)


def prepare(rows):
    rows["pixels"] = [AUGMENT(image.convert("RGB")) for image in rows["image"]]
    rows["image"] = [image.size for image in rows["image"]]
    return rows


def test_a_hugging_face_column_under_a_transform(root):
    (exif := Image.Exif())[0x0112] = 6
    images = [{"bytes": None, "path": str(path)} for path in sorted(root.glob("*/*"))]
    images += [
        {"bytes": jpeg_bytes(photograph(30, 50), exif=each), "path": None} for each in (exif, b"")
    ]
    rows = hugging_face.Dataset.from_dict({"image": images}).cast_column(
        "image", hugging_face.Image()
    )
    dataset = rows.with_transform(prepare)
    assert_matches_torch(lambda data: batches_of(data, dataset))
    with decoded_by_pillow() as decoded:
        list(croupier.DataLoader(dataset, 4))
    assert not decoded
    assert dataset.format["format_kwargs"]["transform"] is prepare


def workers_of(dataset, **options):
    batches = iter(croupier.DataLoader(dataset, 2, num_workers=2, **options))
    return [isinstance(each, threading.Thread) for each in batches._workers]


def test_threads_take_the_place_of_processes_where_no_image_needs_python(root, tmp_path):
    decoded = croupier.TransformedDataset(
        croupier.materialize(datasets.ImageFolder(root)), training()
    )
    for dataset in (
        datasets.ImageFolder(root, training()),
        builtin(datasets.CIFAR10, training()),
        decoded,
    ):
        assert workers_of(dataset) == [True, True]
        assert "2 worker threads" in croupier.DataLoader(dataset, num_workers=2).explain()
    blurred = datasets.ImageFolder(root, training(v2, 9, v2.GaussianBlur(5)))
    assert (
        workers_of(blurred)
        == workers_of(datasets.ImageFolder(write_folder(tmp_path), training()))
        == [False, False]
    )
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("is_persistent", [False, True])
@pytest.mark.parametrize("odd", [None, b"broken", "missing"])
def test_threads_take_the_draws_of_torchs_workers(odd, is_persistent, tmp_path):
    dataset = datasets.ImageFolder(write_jpegs(tmp_path), training())
    if odd is not None:
        (tmp_path / "1/5.jpg").unlink() if odd == "missing" else (tmp_path / "1/5.jpg").write_bytes(
            odd
        )
    assert workers_of(dataset) == [True, True]

    def program(data):
        loader = data.DataLoader(dataset, 2, True, num_workers=2, persistent_workers=is_persistent)
        passes = []
        for steps in (0, 1, 5, 2, 5):
            batches = iter(loader)
            passes.append([(outcome(batches.__next__), torch.rand(1)) for _ in range(steps)])
        return passes

    assert_matches_torch(program)


@pytest.mark.parametrize("is_persistent", [False, True])
def test_threads_keep_the_dataset_as_it_was_when_they_started(is_persistent, root):
    def program(data):
        dataset = datasets.ImageFolder(root, training())
        loader = data.DataLoader(dataset, 1, num_workers=2, persistent_workers=is_persistent)
        batches = iter(loader)
        dataset.samples.reverse()
        dataset.transform.transforms[0].size = (5, 5)
        return list(batches), list(loader)

    assert_matches_torch(program)


def test_a_thread_that_reads_the_class_again_keeps_its_draws(root):
    dataset = by_hand(OPEN + "x = self.t(x)\nreturn x, x.median(), i", root)
    options = {"num_workers": 2, "sampler": list(np.arange(6))}
    assert_matches_torch(lambda data: list(data.DataLoader(dataset, 2, **options)))


def test_a_long_sum_has_the_bits_of_a_workers_one_thread(root):
    dataset = by_hand(OPEN + "x = self.t(x)\nreturn x.sum(), x.mean()", root)
    dataset.t = training(transforms, 224)
    assert workers_of(dataset) == [False, False]


def test_persistent_processes_stay_when_threads_could_take_over(tmp_path):
    dataset, first = datasets.ImageFolder(write_jpegs(tmp_path), training()), tmp_path / "0/0.jpg"
    sound = first.read_bytes()

    def program(data):
        first.write_bytes(b"broken")
        loader = data.DataLoader(dataset, 2, sampler=[2, 3], num_workers=1, persistent_workers=True)
        early = list(loader)
        first.write_bytes(sound)
        return early, list(loader)

    assert_matches_torch(program)


def test_an_interrupt_while_threads_finish_the_last_pass(root, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    dataset = datasets.ImageFolder(root, training())

    def program(data):
        loader = data.DataLoader(dataset, 1, num_workers=2, persistent_workers=True, timeout=20)
        next(iter(loader))
        if data is croupier:
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
                patch.setattr("croupier._run.threads._Outstanding._receive", interrupt)
                iter(loader)
        batches = iter(loader)
        return [outcome(batches.__next__) for _ in dataset.samples]

    dataset.samples[1] = ("missing.jpg", 0)  # A thread leaves it to the main one.
    assert_matches_torch(program)


def test_threads_keep_their_working_directory(root, tmp_path, monkeypatch):
    def program(data):
        monkeypatch.chdir(root)
        batches = iter(data.DataLoader(datasets.ImageFolder(".", training()), 1, num_workers=1))
        monkeypatch.chdir(tmp_path)
        return list(batches)

    assert_matches_torch(program)


def test_a_resume_on_threads(root):
    def loader(**options):
        seed_all(0)
        return croupier.ResumableDataLoader(
            datasets.ImageFolder(root, training()), 2, True, seed=1, **options
        )

    old, new = loader(num_workers=2), loader(num_workers=1)
    first = list(islice(old, 2))
    new.load_state_dict(old.state_dict())
    assert_same(first + list(new), list(loader()))
