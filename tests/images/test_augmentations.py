"""Each augmentation's kernel, against the library's own transform."""

import collections
import os
import random

import numpy as np
import pytest
import torch
from croupier import fuse
from croupier._images import builds, runs
from croupier._images.steps import blur
from croupier._images.table import OF_TORCHVISION
from oracle import assert_same
from pictures import assert_same_result, augmentations, noise, photograph, seed_all, single_renders
from PIL import Image
from timm.data import create_transform
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

SETTINGS = int(os.environ.get("EXAMPLES", "200")) // 40 + 1
NAMES = list(augmentations(random.Random(), v2))

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
each_version = pytest.mark.parametrize("module", [transforms, v2])


@pytest.fixture(autouse=True)
def rendered(monkeypatch):
    monkeypatch.setattr(blur, "_CHECKED", {})
    with single_renders() as kernels:
        yield kernels


@each_version
@pytest.mark.parametrize("name", NAMES)
def test_an_augmentation(name, module, rendered):
    for setting in range(SETTINGS):
        draw = random.Random(setting)
        step = augmentations(draw, module)[name]()
        whole = module.Compose([step, module.PILToTensor()])
        size = draw.randint(12, 70), draw.randint(12, 70)
        for image in (
            photograph(*size),
            Image.fromarray(noise(*size)),
            Image.new("RGB", (1, 2), 9),
        ):
            image.info["icc_profile"] = b"some"
            for transform in (step, whole):
                fused = fuse(transform)
                for seed in range(12):
                    assert_same_result(transform, image, seed, fused)
    if name != "GaussianBlur" or blur._has_our_floats(3, (40, 40), (5, 5)):
        assert sum(each.length == 2 for each in rendered) >= 12 * SETTINGS


def test_every_row_of_the_table_is_among_those():
    crops = {"Resize", "RandomResizedCrop", "CenterCrop", "RandomCrop", "Pad", "Compose"}
    others = {*crops, "RandomHorizontalFlip", "RandomVerticalFlip", "RandomErasing"}
    assert {name for name, row in OF_TORCHVISION.items() if row.make} == {*NAMES, *others}


@pytest.mark.parametrize("shift", [0.001, 0.31])
def test_the_hue_of_every_colour(shift, rendered):
    colours = np.arange(2**24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[..., :3]
    image, jitter = Image.fromarray(colours), transforms.ColorJitter(hue=(shift, shift))
    assert np.array_equal(fuse(jitter)(image), jitter(image))
    assert rendered


@each_version
def test_a_blur_of_a_large_image_has_sums_that_are_done_again(module, rendered):
    for seed in range(4):
        assert_same_result(module.GaussianBlur(23), photograph(224, 224), seed)
    assert len(rendered) == 4 * blur._has_our_floats(3, (224, 224), (23, 23))


@each_version
@pytest.mark.parametrize("value", [0, 0.3, (1, 2, 3), "random"])
@pytest.mark.parametrize("order", [1, -1])
def test_erasing_before_or_after_normalising(order, value, module, rendered):
    convert = (
        [transforms.ToTensor()]
        if module is transforms
        else [v2.ToImage(), v2.ToDtype(torch.float32)]
    )
    last = [module.RandomErasing(0.9, value=value), module.Normalize([0.4, 0.5, 0.6], [0.2] * 3)]
    transform = module.Compose(convert + last[::order])
    for seed in range(30):
        assert_same_result(transform, photograph(9, 12), seed)
    assert [each.length for each in rendered] == [len(transform.transforms)] * 30


@pytest.mark.parametrize("probe", ["has_our_blends", "has_our_affine_maps", "blur", "blur by size"])
def test_a_kernel_that_is_not_exact_here_costs_only_its_own_step(probe, monkeypatch, rendered):
    monkeypatch.setattr(runs, "_KERNELS", collections.OrderedDict())
    if "blur" in probe:
        is_exact = (lambda _, size, __: size != (20, 20)) if "size" in probe else lambda *_: False
        monkeypatch.setattr(blur, "_has_our_floats", is_exact)
        step = transforms.GaussianBlur(5)
    else:
        monkeypatch.setattr(builds, probe, lambda: False)
        step = transforms.ColorJitter(0.5) if "blends" in probe else transforms.RandomRotation(9)
    steps = [transforms.Resize((20, 20)), step, transforms.RandomInvert(1), transforms.ToTensor()]
    assert_same_result(transforms.Compose(steps), photograph(30, 40))
    assert [each.length for each in rendered] == [1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_training": True},
        {"is_training": True, "interpolation": "random", "auto_augment": "rand-m7-n3-mstd101"},
        {
            "is_training": True,
            "auto_augment": "rand-m9-mstd0.5-inc1",
            "re_prob": 0.5,
            "re_mode": "pixel",
        },
        {
            "is_training": True,
            "auto_augment": "original",
            "re_prob": 0.9,
            "re_mode": "rand",
            "re_count": 3,
        },
        {"is_training": True, "auto_augment": "rand-m10-tweights", "re_prob": 1, "normalize": True},
        {"is_training": True, "auto_augment": "v0", "use_prefetcher": True, "vflip": 0.5},
    ],
)
def test_the_transforms_that_timm_creates(options, rendered):
    fused = fuse(transform := create_transform(24, **options))
    for seed in range(20 * SETTINGS):
        assert_same_result(transform, photograph(30 + seed % 9, 50), seed, fused)
    assert [each.length for each in rendered] == [len(transform.transforms)] * 20 * SETTINGS


def test_an_operation_of_timm_that_has_no_kernel_and_an_edited_one(rendered):
    assert_same_result(
        create_transform(24, is_training=True, auto_augment="3a"), photograph(30, 50)
    )
    fused = fuse(transform := create_transform(24, is_training=True, auto_augment="rand-m9-n5"))
    for magnitude in (9, 2):
        for operation in transform.transforms[2].ops:
            operation.magnitude = magnitude
        assert_same_result(transform, photograph(30, 50), fused=fused)
    assert rendered[-1] is not rendered[-2]


def test_an_edit_of_the_operations_of_a_policy_is_seen(monkeypatch):
    fused, image = fuse(policy := v2.RandAugment(5)), photograph(30, 50)
    assert_same_result(policy, image, fused=fused)
    monkeypatch.delitem(v2.RandAugment._AUGMENTATION_SPACE, "Equalize")
    assert_same_result(policy, image, fused=fused)


@pytest.mark.parametrize("shape", [(70, 80, 3), (70, 80, 1), (70, 80)])
def test_to_tensor_of_an_array(shape, rendered):
    steps = [transforms.ToTensor(), transforms.Normalize([0.4], [0.3])]
    assert_same_result(transforms.Compose(steps), noise(*shape))
    assert len(rendered) == (shape[2:] == (3,))


def _annotations():
    mask = tv_tensors.Mask(noise(40, 50) % 5)
    boxes = tv_tensors.BoundingBoxes([[2, 3, 30, 20]], format="XYXY", canvas_size=(40, 50))
    return {
        "a mask": (mask,),
        "a label": (3,),
        "a target": ({"boxes": boxes, "masks": mask, "id": "a"},),
        "a Pillow mask": (Image.fromarray(noise(40, 50)).convert("P"),),
        "a plain tensor": (torch.arange(3),),
        "a mask of another size": (tv_tensors.Mask(noise(9, 9)),),
    }


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("name", _annotations())
def test_an_image_with_its_annotations(name, is_packed, rendered):
    fill = {tv_tensors.Mask: 255, "others": 0}
    steps = [v2.RandomResizedCrop(30), v2.RandomCrop(32, 3, fill=fill), v2.RandomHorizontalFlip()]
    steps += [v2.RandomRotation(20), v2.ColorJitter(0.3) if "Pillow" not in name else v2.Identity()]
    steps += [v2.RandomGrayscale(0.5)] * ("Pillow" not in name)
    transform = v2.Compose([*steps, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])

    def results(transform, seed):
        seed_all(seed)
        inputs = photograph(40, 50), *_annotations()[name]
        try:
            return transform(list(inputs)) if is_packed else transform(*inputs), torch.rand(1)
        except ValueError as error:
            return str(error)

    for seed in range(8):
        assert_same(results(fuse(transform), seed), results(transform, seed))
    assert len(rendered) >= 8 if "tensor" not in name and "size" not in name else not rendered
