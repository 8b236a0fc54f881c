from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from croupier._core import Batches, Stream, token_batch_stream
from croupier._index.cursors import ENDLESS
from croupier._index.native import StreamBatchSampler
from croupier._index.source import one_each_mismatch, settings_text
from croupier._inputs.labels import counts_for_each
from croupier._inputs.numbers import IndexArray, positive


class TokenBudgetBatchSampler(StreamBatchSampler):
    """Batches of items of similar length, each item once.

    With lengths rounded up to `multiple_of`, batch size times longest item is within `max_tokens`.
    With `pack`, the sum of the lengths is, and a batch has items of any lengths.
    With `shuffle`, each pass has other batches in another order, but always as many.

    >>> list(TokenBudgetBatchSampler([8, 2, 2, 2], max_tokens=8, shuffle=False))
    [[0], [1, 2, 3]]
    """

    lengths: Any
    pack: bool = False
    _known_len: int | None

    def __init__(
        self,
        lengths: Sequence[int] | torch.Tensor | ArrayLike,
        max_tokens: int,
        *,
        max_batch_size: int | None = None,
        multiple_of: int = 1,
        pack: bool = False,
        shuffle: bool = True,
        generator: torch.Generator | None = None,
    ) -> None:
        self.lengths = lengths
        self.max_tokens = max_tokens
        self.max_batch_size = max_batch_size
        self.multiple_of = multiple_of
        self.pack = pack
        self.shuffle = shuffle
        self.generator = generator
        self._budget()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.lengths.flags.writeable = False  # Pickling loses this.

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            if name == "lengths":
                value = counts_for_each(value, name, 0, 2**32 - 1)
            if name in ("lengths", "max_tokens", "max_batch_size", "multiple_of", "pack"):
                self._known_len = None
            super().__setattr__(name, value)

    def _budget(self) -> tuple[int, int, int]:
        tokens = positive("max_tokens", self.max_tokens)
        multiple, most = positive("multiple_of", self.multiple_of), self.max_batch_size
        items = ENDLESS if most is None else positive("max_batch_size", most)
        position = int(self.lengths.argmax())
        length = int(self.lengths[position])
        if (padded := length + -length % multiple) > tokens:
            rounded = f" ({padded} as a multiple of {multiple})" if padded > length else ""
            raise ValueError(
                f"lengths[{position}] is {length}{rounded}, which is over max_tokens={tokens}; "
                "truncate or drop that item, or raise the budget"
            )
        return min(tokens, ENDLESS), min(items, ENDLESS), min(multiple, ENDLESS)

    def _stream(self, key: int | None) -> tuple[Stream, IndexArray]:
        stream, sizes = token_batch_stream(
            self.lengths.astype(np.uint32), *self._budget(), bool(self.pack), self._known_len, key
        )
        self._known_len = len(sizes)
        return stream, sizes

    def __len__(self) -> int:
        return self._known_len or len(self._stream(key=None)[1])

    def _is_shuffled(self) -> bool:
        return bool(self.shuffle)

    def _batches(self, key: int, as_arrays: bool) -> Batches:
        stream, sizes = self._stream(key if self.shuffle else None)
        return Batches(stream, sizes, len(sizes), as_arrays)

    def _settings(self) -> str:
        budget, shuffle = self._budget(), bool(self.shuffle)
        name = "TokenBudgetBatchSampler" + " with pack" * bool(self.pack)
        return settings_text(name, lengths=self.lengths, budget=budget, shuffle=shuffle)

    def _length_mismatch(self, samples: int) -> str | None:
        return one_each_mismatch(self, "lengths", samples)
