from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.utils.data as theirs
from numpy.typing import ArrayLike

from croupier._core import Stream, check_weights, mixture_stream
from croupier._labels import counts_for_each
from croupier.sampler._generators import draw_key
from croupier.sampler._own import DrawingSampler
from croupier.sampler._passes import ENDLESS
from croupier.sampler._weighted import readable_weights


class MixtureSampler(DrawingSampler):
    """Draws `num_samples` indices of a concatenation, with exact shares of each of its sources.

    `sources` is a `ConcatDataset` or a list of sizes. Each source is spread through the pass, and
    no item repeats until its source is used up.
    """

    def __init__(
        self,
        sources: theirs.ConcatDataset[Any] | Sequence[int] | torch.Tensor | ArrayLike,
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
        if isinstance(sources, theirs.ConcatDataset):
            return [end - start for start, end in pairwise([0, *sources.cumulative_sizes])]
        if isinstance(sources, theirs.Dataset) or (
            isinstance(sources, list | tuple)
            and any(isinstance(each, theirs.Dataset) for each in sources)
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

    def _stream(self) -> Stream:
        sizes = self._sizes()
        shares, total = self._shares(sizes), min(self.num_samples, ENDLESS)
        return mixture_stream(sizes, shares, total, draw_key(self.generator))
