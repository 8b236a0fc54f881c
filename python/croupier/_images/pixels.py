"""The three forms of an 8-bit grey or RGB image, and their bytes."""

import sys
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from croupier._inputs.numbers import NUMPY_ARRAYS
from croupier._inspect.arrays import is_raw_cpu_tensor

CHANNELS_OF_MODE = {"L": 1, "RGB": 3}


class Holder(Enum):
    PILLOW = auto()
    # Height, width and channels, or just the first two.
    NUMPY = auto()
    FLAT_NUMPY = auto()
    # Channels, height and width.
    TENSOR = auto()
    FLAT_TENSOR = auto()
    TV_IMAGE = auto()


class Kind(NamedTuple):
    holder: Holder
    channels: int

    def holding(self, pixels: NDArray[np.uint8]) -> Any:
        """An image of this kind, from height, width and channels."""
        if self.holder is Holder.PILLOW:
            from PIL import Image

            # `fromarray` would make a grey image read-only.
            mode = "L" if self.channels == 1 else "RGB"
            return Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes())
        if self.holder in (Holder.NUMPY, Holder.FLAT_NUMPY):
            return pixels.copy() if self.holder is Holder.NUMPY else pixels[..., 0].copy()
        tensor = torch.tensor(pixels).permute(2, 0, 1).contiguous()
        if self.holder is Holder.TV_IMAGE:
            return tensor.as_subclass(_tv_image())
        return tensor if self.holder is Holder.TENSOR else tensor[0]


class Pixels(NamedTuple):
    """Rows with no gaps, of 1, 3 or 4 bytes a pixel."""

    data: bytes | memoryview | NDArray[np.uint8]
    size: tuple[int, int]
    images: int = 1

    @property
    def nbytes(self) -> int:
        return memoryview(self.data).nbytes  # type: ignore[arg-type]


class Compressed(NamedTuple):
    """A JPEG file that is yet to be decoded, to this many channels."""

    jpeg: Any
    channels: int
    # Decodes it if Croupier's decoder refuses the data.
    by_pillow: Callable[[], Any]

    @property
    def size(self) -> tuple[int, int]:
        return self.jpeg.size  # type: ignore[no-any-return]

    @property
    def nbytes(self) -> int:
        return self.jpeg.nbytes  # type: ignore[no-any-return]


Source = Pixels | Compressed


def _tv_image() -> Any:
    return getattr(sys.modules.get("torchvision.tv_tensors"), "Image", None)


def is_pillow(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def kind_of(image: Any) -> Kind | None:
    """None for anything but an 8-bit grey or RGB image."""
    if is_pillow(image):
        is_known = image.mode in CHANNELS_OF_MODE and type(image).__module__.startswith("PIL.")
        # In other formats, reading the pixels can still change the size or the mode.
        is_known &= not getattr(image, "tile", None) or image.format in ("JPEG", "PNG")
        return Kind(Holder.PILLOW, CHANNELS_OF_MODE[image.mode]) if is_known else None
    if type(image) in NUMPY_ARRAYS and image.dtype == np.uint8:
        holders, channels = (Holder.FLAT_NUMPY, Holder.NUMPY), image.shape[2:]
    elif type(image) is _tv_image() and image.dtype == torch.uint8 and image.is_cpu:
        holders, channels = (None, Holder.TV_IMAGE), image.shape[:-2]  # type: ignore[assignment]
    elif is_raw_cpu_tensor(image) and image.dtype == torch.uint8:
        holders, channels = (Holder.FLAT_TENSOR, Holder.TENSOR), image.shape[:-2]
    else:
        return None
    if image.ndim < 2 or channels not in ((), (1,), (3,)) or holders[len(channels)] is None:
        return None
    return Kind(holders[len(channels)], max(channels, default=1))


def is_reversed(image: Any) -> bool:
    """Whether it is an array with a negative stride, of which torch makes no tensor."""
    return isinstance(image, np.ndarray) and min(image.strides, default=0) < 0


def size_of(image: Any) -> tuple[int, int]:
    """Its height and width."""
    if is_pillow(image):
        return image.height, image.width
    height, width = image.shape[-2:] if isinstance(image, torch.Tensor) else image.shape[:2]
    return height, width


def pixels_of(image: Any) -> Pixels:
    if is_pillow(image):
        # Pillow holds four bytes for each colour pixel, which it copies faster than it packs three.
        data = image.tobytes("raw", "RGBX" if image.mode == "RGB" else "L")
        return Pixels(data, (image.height, image.width))
    if isinstance(image, torch.Tensor):
        image = np.from_dlpack(image)
        image = np.moveaxis(image, 0, -1) if image.ndim == 3 else image
    return Pixels(np.ascontiguousarray(image), image.shape[:2])


def planes_of(image: Any) -> torch.Tensor:
    """A copy of its values, with a plane for each channel."""
    if is_pillow(image):
        image = torch.tensor(np.atleast_3d(np.asarray(image))).permute(2, 0, 1)
    plain: torch.Tensor = image.as_subclass(torch.Tensor)
    # `contiguous` would keep any stride of an axis of size 1, which a view as bytes refuses.
    return plain.clone(memory_format=torch.contiguous_format)
