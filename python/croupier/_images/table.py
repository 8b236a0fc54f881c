"""The transforms that have a kernel."""

from typing import NamedTuple

import torch

from croupier._images.steps import blur, colour, containers, erasing, geometry, policies, timm
from croupier._images.steps.given import StepMaker


class Row(NamedTuple):
    # All the attributes of the class. A version may lack some.
    attributes: str = ""
    # Makes its step. None for a transform that maps each byte by itself.
    make: StepMaker | None = None
    # Whether it draws the same for an image's mask alone as for the two together.
    suits_masks: bool = True


_RESAMPLING = " interpolation antialias"
_FILL = " fill _fill"
_POLICY = " interpolation _AUGMENTATION_SPACE" + _FILL

OF_TORCHVISION = {
    **dict.fromkeys(("ToTensor", "PILToTensor", "ToImage"), Row()),
    # Alone, a mask that is a plain tensor would be taken for the image.
    "ToPureTensor": Row(suits_masks=False),
    "ToPILImage": Row("mode"),
    "ToDtype": Row("dtype scale"),
    "ConvertImageDtype": Row("dtype"),
    "Normalize": Row("mean std inplace"),
    "Resize": Row("size max_size" + _RESAMPLING, geometry.resize),
    "RandomResizedCrop": Row(
        "size scale ratio _log_ratio" + _RESAMPLING, geometry.random_resized_crop
    ),
    "CenterCrop": Row("size", geometry.center_crop),
    "RandomCrop": Row("size pad_if_needed padding padding_mode" + _FILL, geometry.random_crop),
    "Pad": Row("padding padding_mode" + _FILL, geometry.pad),
    "RandomHorizontalFlip": Row("p", geometry.horizontal_flip),
    "RandomVerticalFlip": Row("p", geometry.vertical_flip),
    "RandomRotation": Row("degrees expand center interpolation" + _FILL, geometry.random_rotation),
    "RandomAffine": Row(
        "degrees translate scale shear center interpolation" + _FILL, geometry.random_affine
    ),
    "ColorJitter": Row("brightness contrast saturation hue", colour.color_jitter),
    "Grayscale": Row("num_output_channels", colour.grayscale),
    "RandomGrayscale": Row("p", colour.random_grayscale, False),
    "RandomInvert": Row("p", colour.random_invert),
    "RandomPosterize": Row("p bits", colour.random_posterize),
    "RandomSolarize": Row("p threshold", colour.random_solarize),
    "RandomAdjustSharpness": Row("p sharpness_factor", colour.random_sharpness),
    "RandomAutocontrast": Row("p", colour.random_autocontrast),
    "RandomEqualize": Row("p", colour.random_equalize),
    "GaussianBlur": Row("kernel_size sigma", blur.gaussian_blur),
    "RandomErasing": Row("p scale ratio _log_ratio value inplace", erasing.random_erasing, False),
    "AutoAugment": Row("policy policies _policies" + _POLICY, policies.auto_augment, False),
    "RandAugment": Row(
        "num_ops magnitude num_magnitude_bins" + _POLICY, policies.rand_augment, False
    ),
    "TrivialAugmentWide": Row("num_magnitude_bins" + _POLICY, policies.trivial_augment, False),
    "Compose": Row("transforms", containers.compose),
    "RandomApply": Row("transforms p _modules", containers.random_apply),
    "RandomChoice": Row("transforms p", containers.random_choice),
}
OF_TIMM = {
    **dict.fromkeys(("MaybeToTensor", "MaybePILToTensor"), Row()),
    "RandomResizedCropAndInterpolation": Row(
        "size scale ratio interpolation", timm.random_resized_crop, False
    ),
    "RandAugment": Row("ops num_layers choice_weights", timm.rand_augment, False),
    "AutoAugment": Row("policy", timm.auto_augment, False),
    "RandomErasing": Row(
        "probability min_area max_area log_aspect_ratio min_count max_count num_splits mode "
        "rand_color per_pixel device",
        timm.random_erasing,
        False,
    ),
}
OF_TORCH = dict.fromkeys((torch.nn.Sequential, torch.nn.ModuleList), Row("_modules"))
# timm's policies are made of these.
PARTS = {
    "AugmentOp": Row(
        "name aug_fn level_fn prob magnitude hparams kwargs magnitude_std magnitude_max"
    )
}

_DRAWING = """
    AugMix AutoAugment ColorJitter ElasticTransform GaussianBlur JPEG RandAugment
    RandomAdjustSharpness RandomAffine RandomApply RandomAutocontrast RandomChannelPermutation
    RandomChoice RandomCrop RandomEqualize RandomErasing RandomGrayscale RandomHorizontalFlip
    RandomInvert RandomIoUCrop RandomOrder RandomPerspective RandomPhotometricDistort
    RandomPosterize RandomResize RandomResizedCrop RandomRotation RandomShortestSize RandomSolarize
    RandomVerticalFlip RandomZoomOut ScaleJitter TrivialAugmentWide
"""
# torchvision's transforms that draw one augmentation for each call, with a kernel or without.
DRAWING = frozenset(_DRAWING.split())

# What the known classes call. If one is patched, they are the user's own code.
METHODS = (
    *("__call__", "forward", "get_params", "make_params", "transform", "_erase"),
    *("_augmentation_space", "_apply_image_or_video_transform", "_get_random_item"),
)
_FUNCTIONAL = """
    to_tensor pil_to_tensor to_image to_pil_image to_dtype normalize convert_image_dtype resize
    resized_crop center_crop crop pad hflip vflip horizontal_flip vertical_flip rotate affine erase
    adjust_brightness adjust_contrast adjust_saturation adjust_hue adjust_sharpness gaussian_blur
    rgb_to_grayscale invert posterize solarize autocontrast equalize
"""
FUNCTIONS = {
    "torchvision.transforms.functional": _FUNCTIONAL.split(),
    "torchvision.transforms.v2.functional": _FUNCTIONAL.split(),
    "torchvision.transforms.autoaugment": ["_apply_op"],
}
