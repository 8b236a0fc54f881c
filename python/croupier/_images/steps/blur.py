"""`GaussianBlur`. torchvision makes the weights, whose bits depend on the build of torch."""

import sys
from typing import Any

import numpy as np
import torch

from croupier._core import ImageStep
from croupier._images.steps.given import Given, NoKernelError, Size, is_v2

_MODULES = (
    "torchvision.transforms._functional_tensor",
    "torchvision.transforms.v2.functional._misc",
)

# A check costs about one blur by torch, so images of ever new sizes are left to it.
_MOST_CHECKS = 64
# With a wider one, the checks would take seconds.
_WIDEST_WINDOW = 51
_CHECKED: dict[object, bool] = {}


def gaussian_blur(step: Any, given: Given) -> ImageStep:
    given.computes()
    weights_of = sys.modules[_MODULES[is_v2(step)]]._get_gaussian_kernel1d
    (width, height), (low, high), channels = step.kernel_size, step.sigma, given.channels
    if not (low > 0 and _sums_in_order(channels, (height + 224, width + 224), (height, width))):
        raise NoKernelError

    def blur(size: Size) -> ImageStep | None:
        if not _sums_in_order(channels, size, (height, width)):
            return None
        sigma = torch.empty(1).uniform_(low, high).item()
        down = across = weights_of(height, sigma, torch.float32, "cpu").tolist()
        if width != height:
            across = weights_of(width, sigma, torch.float32, "cpu").tolist()
        return ImageStep.blur(down, across)

    return ImageStep.called(given.in_python(blur))


def _sums_in_order(channels: int, size: Size, window: Size) -> bool:
    """Whether torch sums as the kernel does. It picks its convolution by the shape.

    The floats are compared, since wrong bytes would be too rare to find.
    """
    if max(window) > _WIDEST_WINDOW or torch.is_autocast_enabled("cpu"):
        return False
    key = channels, size, window, torch.backends.mkldnn.enabled
    if key not in _CHECKED and len(_CHECKED) < _MOST_CHECKS:
        _CHECKED[key] = _has_our_floats(channels, size, window)
    return _CHECKED.get(key, False)


def _has_our_floats(channels: int, size: Size, window: Size) -> bool:
    """Whether `conv2d` equals fused multiply-adds, row by row through the window."""
    random = np.random.default_rng(0)
    padded = random.integers(256, size=(channels, *np.add(size, window) - 1)).astype(np.float32)
    weights = random.random(window, np.float32)
    each_channel = torch.from_numpy(weights).expand(channels, 1, *window)
    theirs = torch.conv2d(torch.from_numpy(padded)[None], each_channel, groups=channels)[0].numpy()
    # The edges, where vector code has its special cases, and some places between.
    rows, columns = np.ix_(*(np.r_[0:3, 0 : side : side // 5 + 1, -3:0] % side for side in size))
    ours = np.zeros((), np.float32)
    for (y, x), weight in np.ndenumerate(weights.astype(np.float64)):
        product = padded[:, rows + y, columns + x].astype(np.float64) * weight
        ours = (product + ours).astype(np.float32)
    return np.array_equal(ours, theirs[:, rows, columns])
