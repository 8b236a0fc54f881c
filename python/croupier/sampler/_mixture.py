from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.utils.data as torch_data
from numpy.typing import ArrayLike

from croupier._core import Stream, check_weights, mixture_stream
from croupier._index.cursors import ENDLESS
from croupier._index.native import DrawingSampler
from croupier._index.source import settings_text
from croupier._inputs.labels import counts_for_each
from croupier._inputs.reals import readable_weights, weight_values


class MixtureSampler(DrawingSampler):
    """Draws `num_samples` indices of a concatenation, with exact shares of each of its sources.

    `sources` is a `ConcatDataset` or a list of sizes. Each source is spread through the pass, and
    within one pass no item repeats until its source is used up.

    >>> sum(i < 10 for i in MixtureSampler([10, 90], weights=[3, 1], num_samples=100))
    75
    """

    _is_periodic = True

    def __init__(
        self,
        sources: torch_data.ConcatDataset[Any] | Sequence[int] | torch.Tensor | ArrayLike,
        weights: Sequence[float] | torch.Tensor | ArrayLike,
        num_samples: int | None = None,
        *,
        generator: torch.Generator | None = None,
    ) -> None:
        self.sources = sources
        self.weights = weights
        self.num_samples = num_samples
        self.generator = generator
        self._shares(self._sizes())

    def _sizes(self) -> list[int]:
        sources: Any = self.sources
        if isinstance(sources, torch_data.ConcatDataset):
            return [end - start for start, end in pairwise([0, *sources.cumulative_sizes])]
        if isinstance(sources, torch_data.Dataset) or (
            isinstance(sources, list | tuple)
            and any(isinstance(each, torch_data.Dataset) for each in sources)
        ):
            raise TypeError("sources must be the loader's ConcatDataset, or a list of sizes")
        sizes: list[int] = counts_for_each(sources, "sources", 0, 2**63 - 1).tolist()
        if sum(sizes) >= 2**63:
            raise ValueError(f"sources add up to {sum(sizes)}; the limit is 2**63 - 1")
        return sizes

    def _shares(self, sizes: list[int]) -> list[float]:
        check_weights(values := readable_weights(self.weights))
        shares: list[float] = values.tolist()
        if len(shares) != len(sizes):
            raise ValueError(f"there are {len(shares)} weights for {len(sizes)} sources")
        if not any(shares):
            raise ValueError("all weights are zero; at least one must be positive")
        for source, (size, share) in enumerate(zip(sizes, shares, strict=True)):
            if size == 0 and share > 0:
                raise ValueError(f"source {source} is empty, but weights[{source}] is {share}")
        return shares

    def _default_len(self) -> int:
        return sum(self._sizes())

    def _stream(self, key: int) -> Stream:
        sizes = self._sizes()
        shares, total = self._shares(sizes), min(self.num_samples, ENDLESS)
        return mixture_stream(sizes, shares, total, key)

    def _settings(self) -> str:
        sizes, weights = np.array(self._sizes(), np.int64), weight_values(self.weights)
        return settings_text("MixtureSampler", sizes=sizes, weights=weights, draws=self.num_samples)

    def _length_mismatch(self, samples: int) -> str | None:
        if (given := sum(self._sizes())) == samples:
            return None
        return f"MixtureSampler's sources have {given} samples, but the dataset has {samples}"
