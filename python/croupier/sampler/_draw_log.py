"""The chances with which a `PrioritySampler` drew its indices."""

import numpy as np
from numpy.typing import NDArray

from croupier._inputs.numbers import IndexArray

# A loader draws only a few batches ahead, so older draws have been trained on.
_FEWEST_DRAWS_KEPT = 2**14
_FEWEST_BATCHES_KEPT = 64
_ITEM_BYTES = 8


class DrawLog:
    """Each draw's weight: its chance under uniform draws, over the chance that it had."""

    def __init__(self) -> None:
        # The latest draws, in order.
        self._indices, self._weights = bytearray(), bytearray()
        # By index, or 0 if it was never drawn. Pages that are never written take no memory.
        self._last_weights = np.zeros(0)
        # The byte range of the batch that was last asked about.
        self._asked = range(0)

    def add(self, indices: IndexArray, weights: NDArray[np.float64], items: int) -> None:
        self._grow_to(items)
        self._last_weights[indices] = weights
        self._indices += indices.data
        self._weights += weights.data
        kept = _ITEM_BYTES * max(_FEWEST_DRAWS_KEPT, _FEWEST_BATCHES_KEPT * len(indices))
        if len(self._indices) > 2 * kept:
            excess = len(self._indices) - kept
            self._asked = range(self._asked.start - excess, self._asked.stop - excess)
            del self._indices[:-kept], self._weights[:-kept]

    def _grow_to(self, items: int) -> None:
        if items > len(old := self._last_weights):
            self._last_weights = np.zeros(items)
            self._last_weights[: len(old)] = old

    def weights_of_batch(self, indices: IndexArray) -> NDArray[np.float64] | None:
        """The weights of this very batch, if it is kept. Later ones may repeat its indices."""
        wanted = indices.tobytes()
        if (start := self._start_of(wanted)) < 0:
            return None
        self._asked = range(start, start + len(wanted))
        return np.frombuffer(self._weights[start : self._asked.stop])

    def _start_of(self, wanted: bytes) -> int:
        # A small batch may recur among the prefetched ones. A loop asks about them in order.
        for start in (self._asked.stop, self._asked.start):
            if start >= 0 and self._indices.startswith(wanted, start):
                return start
        start = self._indices.rfind(wanted)
        while start > 0 and start % _ITEM_BYTES:
            start = self._indices.rfind(wanted, 0, start + len(wanted) - 1)
        return start

    def last_weights(self, indices: IndexArray, items: int) -> NDArray[np.float64]:
        self._grow_to(items)
        return self._last_weights[:items][indices]
