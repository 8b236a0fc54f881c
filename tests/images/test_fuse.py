"""`fuse`, against torchvision's own transforms."""

import os
import pickle
import random
from unittest import mock

import numpy as np
import pytest
import torch
from croupier import fuse
from croupier._core import ImageDraws
from croupier._images import builds, kernel, runs
from croupier._images.pixels import kind_of
from croupier._images.transforms import describe
from pictures import assert_same_result, noise, random_pipeline, single_renders, training
from PIL import Image
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

PIPELINES = int(os.environ.get("EXAMPLES", "200"))

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def rendered():
    with single_renders() as kernels:
        yield kernels


@pytest.mark.parametrize("has_own_steps", [False, True])
def test_random_pipelines_sizes_and_modes(has_own_steps, rendered):
    for seed in range(PIPELINES):
        draw = random.Random(seed)
        transform = random_pipeline(draw, has_own_steps=has_own_steps)
        for mode in ("L", "RGB", "RGB", "RGBA"):
            image = Image.fromarray(noise(draw.randint(1, 70), draw.randint(1, 70), 3)).convert(
                mode
            )
            image.info["dpi"] = 9, 9
            try:
                assert_same_result(transform, image, seed)
                # Whatever follows may look at any step's result.
                steps = transform.transforms[: draw.randint(1, len(transform.transforms))]
                assert_same_result(transforms.Compose(steps), image, seed)
            except AssertionError as error:
                error.add_note(f"seed {seed}: {transform} on {image}")
                raise
    assert len(rendered) > 2 * PIPELINES


@pytest.mark.parametrize("resample", [0, 1, 2, 3])
def test_resizing_photographs_and_slivers(resample, rendered):
    draw = random.Random(0)
    sizes = [
        (375, 500),
        (500, 375),
        (900, 3),
        (2, 700),
        *((draw.randint(1, 300), draw.randint(1, 300)) for _ in range(40)),
    ]
    for size in sizes:
        resize = transforms.Resize((draw.randint(1, 260), draw.randint(1, 260)), resample)
        assert_same_result(resize, Image.fromarray(noise(*size, 3)))
    assert len(rendered) == len(sizes)


def test_many_random_crops_of_a_large_image():
    """A few of these turn on the last bit of `uniform_` or of `exp`."""
    crop, image, size = transforms.RandomResizedCrop(1), Image.new("L", (1, 1)), (3000, 4000)
    ours = runs.kernel_for([crop], describe([crop]), kind_of(image), for_batches=True)
    exp = mock.Mock(side_effect=builds.exp)
    generator = torch.Generator().manual_seed(0)
    ImageDraws.take([(ours.native, 0)], [[(b"", size, 3000)]], generator, exp)
    for _ in range(3000):
        crop.get_params(torch.empty(1, *size, device="meta"), crop.scale, crop.ratio)
    assert (torch.equal(generator.get_state(), torch.get_rng_state()), exp.called) == (True, True)


@pytest.mark.parametrize(
    "image",
    [
        noise(9, 8, 3),
        noise(9, 8),
        noise(9, 16, 3)[:, ::2],
        torch.from_numpy(noise(3, 9, 8)),
        torch.from_numpy(noise(9, 8)),
        tv_tensors.Image(noise(1, 9, 8)),
    ],
)
@pytest.mark.parametrize("module", [transforms, v2])
def test_arrays_and_tensors(module, image, rendered):
    assert_same_result(module.Compose([module.ToPILImage(), training(module, 5)]), image)
    assert [each.length > 4 for each in rendered] == [True]
    assert_same_result(module.Compose([module.RandomCrop(5), module.Resize(3)]), image)
    assert_same_result(transforms.ToTensor(), image)


@pytest.mark.parametrize("module", [transforms, v2])
def test_the_result_has_torchvisions_strides(module):
    ours, theirs = assert_same_result(training(module), Image.fromarray(noise(40, 50, 3)))
    assert ours.stride() == theirs.stride()


def test_the_steps_around_the_users_own_are_fused_and_an_edit_is_seen(rendered):
    transform = training(transforms, 24, transforms.RandomPerspective(p=1))
    fused, image = pickle.loads(pickle.dumps(fuse(transform))), Image.fromarray(noise(40, 50, 3))
    assert_same_result(transform, image)
    assert [each.length for each in rendered] == [2, 2]
    fused.transform.transforms[0].size = (3, 4)
    assert fused(image).shape == (3, 3, 4)


class Darker(transforms.ToTensor):
    def __call__(self, image):
        return super().__call__(image) * torch.rand(())


def test_a_subclassed_patched_or_hooked_transform_is_the_users_own_code(rendered, monkeypatch):
    image, crop = Image.fromarray(noise(9, 8, 3)), transforms.RandomResizedCrop(4)
    assert_same_result(Darker(), image)
    hook = crop.register_forward_hook(lambda *given: given[-1].rotate(90))
    assert_same_result(crop, image)
    hook.remove()
    with monkeypatch.context() as patch:
        patch.setattr(
            transforms.RandomResizedCrop, "get_params", staticmethod(lambda *_: (0, 0, 2, 2))
        )
        assert_same_result(crop, image)
    monkeypatch.setattr(transforms.functional, "to_tensor", lambda image: torch.ones(1))
    assert_same_result(transforms.ToTensor(), image)
    assert not rendered


def test_boxes_and_other_images_are_left_to_torchvision():
    boxes = tv_tensors.BoundingBoxes([[0, 0, 2, 2]], format="XYXY", canvas_size=(9, 8))
    _, moved = fuse(v2.RandomHorizontalFlip(1))(Image.fromarray(noise(9, 8, 3)), boxes)
    assert moved.tolist() == [[6, 0, 8, 2]]
    assert_same_result(transforms.ToTensor(), np.ones((2, 2), "f4"))
    with pytest.raises(TypeError, match="Compose"):
        fuse([transforms.ToTensor()])


def test_a_result_of_one_pixel():
    steps = [transforms.RandomCrop(1), transforms.ToTensor(), transforms.Normalize([0.4], [0.2])]
    assert_same_result(transforms.Compose(steps), Image.fromarray(noise(5, 4, 3)))


def test_a_pillow_image_keeps_its_info_and_can_be_drawn_on(rendered):
    for mode in ("L", "RGB"):
        image = Image.fromarray(noise(40, 60, 3)).convert(mode)
        image.info["exif"] = b"turned"
        ours, _ = assert_same_result(transforms.Resize(32), image)
        assert (ours.info, ours.readonly) == ({"exif": b"turned"}, 0)
        ours.info.clear()
        assert image.info
    assert len(rendered) == 2


def test_a_step_that_changes_nothing_hands_on_the_very_image():
    image, tensor = Image.fromarray(noise(8, 8, 3)), torch.from_numpy(noise(3, 8, 8))
    assert fuse(transforms.Resize(8))(image) is image
    assert fuse(v2.ToImage())(tensor).data_ptr() == tensor.data_ptr()
    assert fuse(v2.CenterCrop(4))(tensor).untyped_storage().data_ptr() == tensor.data_ptr()


@pytest.mark.parametrize("fault", ["strides", "info", "readonly"])
def test_the_check_at_first_use_compares_more_than_values(fault, monkeypatch):
    call = kernel.Kernel.__call__

    def faulty(self, image):
        result = call(self, image)
        if fault == "strides":
            return result.contiguous()
        setattr(result, fault, {"info": {}, "readonly": 1}[fault])
        return result

    steps = [transforms.PILToTensor() if fault == "strides" else transforms.Resize(5)]
    kind = kind_of(Image.new("RGB", (1, 1)))
    assert type(runs._checked_kernel(steps, 1, kind, False)) is kernel.Kernel
    monkeypatch.setattr(kernel.Kernel, "__call__", faulty)
    assert "differs" in runs._checked_kernel(steps, 1, kind, False)
