from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike

from croupier._core import Batches, Stream
from croupier._index.native import StreamBatchSampler
from croupier._index.source import settings_text
from croupier._inputs.labels import counts_for_each
from croupier._inputs.numbers import IndexArray, integer


class VariableBatchSampler(StreamBatchSampler):
    """Batch `k` has `batch_sizes[k]` items. If the list runs out first, its last size repeats.

    The pass ends with the data. `drop_last` drops a last batch that is short of its size.

    >>> list(VariableBatchSampler(7, [1, 2]))
    [[0], [1, 2], [3, 4], [5, 6]]
    """

    def __init__(
        self,
        dataset_len: int,
        batch_sizes: Sequence[int] | torch.Tensor | ArrayLike,
        *,
        shuffle: bool = False,
        drop_last: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        self.dataset_len = dataset_len
        self.batch_sizes = batch_sizes
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.generator = generator
        self._schedule()

    def _schedule(self) -> tuple[int, IndexArray, int]:
        """The number of items, the listed sizes, and the number of batches."""
        n = integer("dataset_len", self.dataset_len)
        if not 0 <= n < 2**63:
            raise ValueError(f"dataset_len is {n}; it must be from 0 up to 2**63")
        sizes = counts_for_each(self.batch_sizes, "batch_sizes", 1, 2**63 - 1)
        # Unsigned sums cannot wrap before they pass `n`.
        ends = np.cumsum(sizes, dtype=np.uint64)
        beyond = np.flatnonzero(ends > n)
        whole = int(beyond[0]) if beyond.size else len(sizes)
        left = n - (int(ends[whole - 1]) if whole else 0)
        repeats, left = (0, left) if beyond.size else divmod(left, int(sizes[-1]))
        return n, sizes, whole + repeats + (left > 0 and not self.drop_last)

    def __len__(self) -> int:
        return self._schedule()[2]

    def _is_shuffled(self) -> bool:
        return bool(self.shuffle)

    def _batches(self, key: int, as_arrays: bool) -> Batches:
        n, sizes, count = self._schedule()
        stream = Stream.lazy_shuffle(n, key) if self.shuffle else Stream.sequential(n)
        return Batches(stream, sizes, count, as_arrays)

    def _settings(self) -> str:
        n, sizes, count = self._schedule()
        return settings_text(
            "VariableBatchSampler", n=n, sizes=sizes, batches=count, shuffle=bool(self.shuffle)
        )

    def _length_mismatch(self, samples: int) -> str | None:
        if self.dataset_len == samples:
            return None
        return f"dataset_len is {self.dataset_len}, but the dataset has {samples} samples"
