"""Keeping the pixels of image files, after the steps that draw nothing."""

import math
import os
import struct
from collections.abc import Iterator
from typing import Any

from croupier._cache.cache import USE, Use
from croupier._cache.names import NotKeptError, family_of, pillow_settings
from croupier._files.stamps import stamps_of
from croupier._images.files import Files
from croupier._images.kernel import Kernel
from croupier._images.pixels import Pixels, Source

# The height and the width follow the pixels.
_SIZE = struct.Struct("II")
# So many are held at a time.
_GROUP = 16


def kept_sources(files: Files, kernel: Kernel, steps: bytes) -> Iterator[Source]:
    """What `kernel` makes of each file. `steps` names what it does."""
    if use := USE.get():
        try:
            family = family_of(steps, files.open_image.__name__, files.mode, pillow_settings())
        except NotKeptError as error:
            use.refusal = str(error)
        else:
            for start in range(0, len(files.paths), _GROUP):
                group = files._replace(paths=files.paths[start : start + _GROUP])
                yield from _of_group(use, family, group, kernel)
            return
    yield from (_after(kernel, each) for each in files.sources())


def _of_group(use: Use, family: bytes, files: Files, kernel: Kernel) -> Iterator[Source]:
    # A stamp is taken before its file is read.
    stamps = stamps_of(files.paths)
    names = [
        each and each + os.fsencode(path) for each, path in zip(stamps, files.paths, strict=True)
    ]
    values = use.look_up(family, [each or b"" for each in names], is_lent=True)
    missing = [path for path, value in zip(files.paths, values, strict=True) if value is None]
    use.count(len(values) - len(missing), len(missing))
    sources = files._replace(paths=missing).sources()
    for name, value in zip(names, values, strict=True):
        if value is not None:
            size: Any = _SIZE.unpack_from(value, -_SIZE.size)
            yield Pixels(memoryview(value)[: -_SIZE.size], size)
            continue
        source = next(sources)
        # A file that is not kept is decoded only where a crop needs it.
        if name and (kernel.length or use.room() > kernel.channels * math.prod(source.size)):
            source = kernel.pixels(source)
            use.put(family, name, [source.data, _SIZE.pack(*source.size)])
            yield source
        else:
            yield _after(kernel, source)


def _after(kernel: Kernel, source: Source) -> Source:
    return kernel.pixels(source) if kernel.length else source
