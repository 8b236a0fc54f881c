"""Columns whose rows have unequal lengths. They lie end to end, so a forked worker copies none."""

import operator
import pickle
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from croupier._images.pixels import Pixels

# An image's height and width, and the size of its `info`.
_HEADER = struct.Struct("<III")


class _EndToEnd:
    def __init__(self, values: Any, lengths: Any) -> None:
        self.values = values
        # Where each row starts, and then where the last one ends.
        self.offsets: NDArray[np.int64] = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        if np.ndim(index) > 0:
            return [self[at] for at in index]
        if not -len(self) <= (at := operator.index(index)) < len(self):
            raise IndexError(f"index {at} is out of range for {len(self)} rows")
        start, end = self.offsets[at % len(self) :][:2].tolist()
        return self._row(self.values[start:end])

    def _row(self, values: Any) -> Any:
        raise NotImplementedError


class RaggedArray(_EndToEnd):
    """Each row is a run of the rows of an array or a tensor or, with `has_lists`, its list."""

    def __init__(self, values: Any, lengths: Any, *, has_lists: bool = False) -> None:
        super().__init__(values, lengths)
        self.has_lists = has_lists

    def _row(self, values: Any) -> Any:
        return values.tolist() if self.has_lists else values


class StringArray(_EndToEnd):
    """Each row is a string, held as UTF-8."""

    @staticmethod
    def of(strings: Iterable[str]) -> "StringArray":
        data, lengths = bytearray(), []
        for string in strings:
            # A file's name may hold a lone surrogate.
            data += (encoded := string.encode("utf-8", "surrogatepass"))
            lengths.append(len(encoded))
        return StringArray(np.frombuffer(data, np.uint8), lengths)

    def _row(self, values: Any) -> str:
        return str(values, "utf-8", "surrogatepass")


class ImageArray(_EndToEnd):
    """Each row is a Pillow image of one mode, held as a header, its `info` and its bytes."""

    def __init__(self, values: Any, lengths: Any, mode: str) -> None:
        super().__init__(values, lengths)
        self.mode = mode

    @staticmethod
    def encode(image: Any) -> bytes:
        data: bytes = image.tobytes()  # Reading a file's pixels can add to its `info`.
        info = pickle.dumps(image.info) if image.info else b""
        return _HEADER.pack(image.height, image.width, len(info)) + info + data

    @staticmethod
    def pixels(row: Any) -> Pixels:
        height, width, info_size = _HEADER.unpack_from(row)
        return Pixels(row[_HEADER.size + info_size :], (height, width))

    def _row(self, values: Any) -> Any:
        from PIL import Image

        data, (height, width), _ = self.pixels(values)
        image = Image.frombytes(self.mode, (width, height), data)
        if len(info := values[_HEADER.size : len(values) - len(data)]):
            image.info = pickle.loads(info)
        return image
