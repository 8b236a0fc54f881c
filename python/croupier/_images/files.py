"""Decoding a batch's image files with Pillow, which releases the GIL meanwhile."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from croupier._images.pixels import Pixels, pixels_of

# Opens an image file for as long as its context lasts. Pillow maps a file that it opens itself,
# and some of its readers then give other pixels, so the two ways are kept apart.
Opener = Callable[[str], AbstractContextManager[Any]]


def open_by_path(path: str) -> AbstractContextManager[Any]:
    from PIL import Image

    return Image.open(path)


@contextmanager
def open_by_file_object(path: str) -> Iterator[Any]:
    """As torchvision's loader does."""
    from PIL import Image

    with open(path, "rb") as file:
        yield Image.open(file)


def decoded(paths: list[str], open_image: Opener, mode: str) -> Iterator[Pixels]:
    """It uses as many threads as torch's operations may, and holds two images for each."""
    threads = min(torch.get_num_threads(), len(paths))
    if threads == 1:
        yield from (_decode(path, open_image, mode) for path in paths)
        return
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Pixels]] = deque()
        for path in paths:
            ahead.append(pool.submit(_decode, path, open_image, mode))
            if len(ahead) == 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def _decode(path: str, open_image: Opener, mode: str) -> Pixels:
    with open_image(path) as image:
        image.load()
        return pixels_of(image if image.mode == mode else image.convert(mode))
