"""Random images, random pipelines, and torchvision's datasets without their downloads."""

import contextlib
import io
import random
from unittest import mock

import numpy as np
import torch
from croupier import fuse
from croupier._images import kernel, runs
from oracle import outcome
from PIL import Image, ImageFile
from torchvision import datasets, transforms
from torchvision.transforms import InterpolationMode, v2

N = 10


def noise(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def builtin(cls, transform, **attributes):
    labels = np.arange(N) % 3
    stored = {
        "MNIST": {"data": torch.from_numpy(noise(N, 28, 28)), "targets": torch.from_numpy(labels)},
        "CIFAR10": {"data": noise(N, 32, 32, 3), "targets": labels.tolist()},
        "SVHN": {"data": noise(N, 3, 32, 32), "labels": labels},
        "STL10": {"data": noise(N, 3, 40, 40), "labels": labels.astype("u1")},
    }
    dataset = object.__new__(cls)
    vars(dataset).update(
        next(stored[each.__name__] for each in cls.__mro__ if each.__name__ in stored)
    )
    vars(dataset).update({"transform": transform, "target_transform": None} | attributes)
    return dataset


def write_folder(root):
    """Files of several sizes, modes and formats."""
    for at in range(N):
        image = Image.fromarray(noise(41 + 7 * at, 90 - 5 * at, 3))
        mode, suffix = [
            ("RGB", "jpg"),
            ("L", "png"),
            ("P", "png"),
            ("RGBA", "png"),
            ("RGB", "bmp"),
        ][at % 5]
        (root / str(at % 2)).mkdir(exist_ok=True)
        image.convert(mode).save(root / str(at % 2) / f"{at}.{suffix}")
    return root


def photograph(height, width):
    """Smooth colours with some grain."""
    coarse = Image.fromarray(noise(height // 9 + 2, width // 9 + 2, 3)).resize((width, height), 3)
    return Image.blend(coarse, Image.fromarray(noise(height, width, 3)), 0.1)


def jpeg_bytes(image, **options):
    image.save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def write_jpegs(root):
    """All of them are of kinds that Croupier decodes."""
    for at in range(N):
        image = photograph(41 + 7 * at, 90 - 5 * at).convert("L" if at == 4 else "RGB")
        (root / str(at % 2)).mkdir(exist_ok=True)
        image.save(root / str(at % 2) / f"{at}.jpg", subsampling=at % 3)
    return root


@contextlib.contextmanager
def decoded_by_pillow():
    """The images that it has decoded, apart from those of the checks at first use."""
    images, prepare = [], ImageFile.ImageFile.load_prepare

    def recorded(image):
        images.extend([image] * (image.size != (37, 19)))
        return prepare(image)

    with mock.patch.object(ImageFile.ImageFile, "load_prepare", recorded):
        yield images


@contextlib.contextmanager
def single_renders():
    """The kernels that have made one image by itself, since they were checked."""
    kernels, render, check = [], kernel.Kernel._rendered, runs._checked_kernel

    def checked(*arguments):
        before, result = len(kernels), check(*arguments)
        del kernels[before:]
        assert "differs" not in str(result)
        return result

    with (
        mock.patch.object(
            kernel.Kernel, "_rendered", lambda *a: kernels.append(a[0]) or render(*a)
        ),
        mock.patch.object(runs, "_checked_kernel", checked),
    ):
        yield kernels


def seed_all(seed):
    torch.manual_seed(seed), random.seed(seed), np.random.seed(seed)


def assert_same_result(transform, image, seed=0, fused=None):
    results = []
    for each in (fused or fuse(transform), transform):
        seed_all(seed)
        result = outcome(lambda each=each: each(image))
        results.append(
            (result, (torch.get_rng_state().tolist(), random.random(), np.random.rand()))
        )
    (ours, our_state), (theirs, their_state) = results
    assert (type(ours), our_state) == (type(theirs), their_state)
    if isinstance(theirs, Image.Image):
        seen = [
            (x.mode, x.size, x.tobytes(), x.info, x.readonly, x is image) for x in (ours, theirs)
        ]
        assert seen[0] == seen[1]
    elif isinstance(theirs, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_stride=True)
    else:
        assert ours is theirs
    return ours, theirs


def training(module=transforms, size=24, *more):
    to_tensor = (
        [transforms.ToTensor()]
        if module is transforms
        else [v2.ToImage(), v2.ToDtype(torch.float32, True)]
    )
    geometry = [module.RandomResizedCrop(size), module.RandomHorizontalFlip()]
    return module.Compose([*geometry, *more, *to_tensor, module.Normalize([0.4], [0.3])])


def random_geometry(draw, module):
    def size():
        return draw.choice([draw.randint(1, 45), (draw.randint(1, 45), draw.randint(1, 45))])

    def padding():
        return draw.choice([2, [1], [3, 1], (1, 0, 2, 5), -1])

    border = {
        "padding_mode": draw.choice(["constant", "constant", "reflect", "reflect", "edge"]),
        "fill": draw.choice([0, 0, 200, (1, 2, 3), 300]),
    }
    filters = list(InterpolationMode)
    makers = [
        lambda: module.Resize(size(), draw.choice(filters)),
        lambda: module.Resize(draw.randint(1, 30), max_size=draw.randint(25, 40)),
        lambda: module.RandomResizedCrop(size(), interpolation=draw.choice(filters)),
        lambda: module.RandomResizedCrop(size(), (0.9, 1.5), (0.2, 0.6)),
        lambda: module.CenterCrop(size()),
        lambda: module.RandomCrop(
            size(), draw.choice([None, padding()]), draw.random() < 0.7, **border
        ),
        lambda: module.Pad(padding(), **border),
        lambda: module.RandomHorizontalFlip(draw.choice([0.0, 0.3, 0.5, 1.0])),
        lambda: module.RandomVerticalFlip(),
    ]
    return draw.choice(makers)()


def augmentations(draw, module):
    """For each transform that is more than a crop or a resize, a function that makes one."""
    filters = [InterpolationMode.NEAREST, InterpolationMode.BILINEAR, InterpolationMode.BICUBIC]
    how = {"interpolation": draw.choice(filters), "fill": draw.choice([0, 0, 77, [9]])}
    centre, p = draw.choice([None, None, (3, 11), [0, 0]]), draw.choice([0.3, 0.8, 1.0])
    degrees = draw.choice([30, 180, (0, 0), (90, 90), (180, 180), (-90, -90), (45, 45)])

    def maybe(*values):
        return draw.choice([None, *values])

    def some():
        return [module.ColorJitter(hue=0.4), module.RandomRotation(9), module.RandomInvert(1)]

    return {
        "ColorJitter": lambda: module.ColorJitter(
            *(draw.choice([0, 0.4, 1.5]) for _ in range(3)), draw.choice([0, 0.5])
        ),
        "Grayscale": lambda: module.Grayscale(draw.choice([1, 3])),
        "RandomGrayscale": lambda: module.RandomGrayscale(p),
        "RandomApply": lambda: module.RandomApply([module.Compose(some()), *some()[:1]], p),
        "RandomChoice": lambda: module.RandomChoice(some(), maybe([1, 5, 2])),
        "RandomRotation": lambda: module.RandomRotation(
            degrees, expand=draw.random() < 0.4, center=centre, **how
        ),
        "RandomAffine": lambda: module.RandomAffine(
            degrees,
            maybe((0.1, 0.3)),
            maybe((0.5, 2)),
            maybe(9, (-5, 30, -20, 8)),
            center=centre,
            **how,
        ),
        "RandAugment": lambda: module.RandAugment(draw.randint(1, 3), draw.randint(0, 30), **how),
        "TrivialAugmentWide": lambda: module.TrivialAugmentWide(draw.choice([31, 7]), **how),
        "AutoAugment": lambda: module.AutoAugment(
            draw.choice(list(module.AutoAugmentPolicy)), **how
        ),
        "RandomSolarize": lambda: module.RandomSolarize(draw.choice([0, 128, 200.5]), p),
        "RandomPosterize": lambda: module.RandomPosterize(draw.randint(1, 8), p),
        "RandomInvert": lambda: module.RandomInvert(p),
        "RandomAutocontrast": lambda: module.RandomAutocontrast(p),
        "RandomEqualize": lambda: module.RandomEqualize(p),
        "RandomAdjustSharpness": lambda: module.RandomAdjustSharpness(draw.choice([0, 0.4, 2]), p),
        "GaussianBlur": lambda: module.GaussianBlur(
            draw.choice([3, (5, 9), 23]), draw.choice([0.7, (0.1, 2), (2, 5)])
        ),
    }


def random_augmentation(draw, module):
    return draw.choice(list(augmentations(draw, module).values()))()


def random_pipeline(draw, *, has_own_steps=False):
    module = draw.choice([transforms, v2])
    dtype = draw.choice([torch.float32, torch.float32, torch.float64, torch.float16, torch.int16])
    steps = [
        draw.choice([random_geometry, random_augmentation])(draw, module)
        for _ in range(draw.randint(0, 3))
    ]
    if has_own_steps:
        own = draw.choice(
            [module.RandomPerspective(), lambda image: image.rotate(torch.rand(()).item() * 9)]
        )
        steps.insert(draw.randint(0, len(steps)), own)
    steps += draw.choice(
        [
            [transforms.ToTensor()],
            [module.PILToTensor(), module.ConvertImageDtype(dtype)],
            [v2.ToImage(), random_geometry(draw, v2), v2.ToDtype(dtype, draw.random() < 0.8)],
            [module.PILToTensor(), module.ToPILImage(), transforms.ToTensor()],
            [
                transforms.ToTensor(),
                module.ToPILImage(),
                random_geometry(draw, module),
                module.PILToTensor(),
            ],
        ]
    )
    afterwards = [module.Normalize([0.45], [0.22]), random_geometry(draw, module)]
    afterwards.append(module.RandomErasing(0.8, value=draw.choice([0, 0.3, (1, 2, 3), "random"])))
    return module.Compose(steps + draw.sample(afterwards, draw.randint(0, 2)))


IN_MEMORY = [
    datasets.MNIST,
    datasets.FashionMNIST,
    datasets.CIFAR10,
    datasets.CIFAR100,
    datasets.SVHN,
    datasets.STL10,
]
