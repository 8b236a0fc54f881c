"""Weighted sampling: torch's distribution, from Croupier's own stream."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.utils.data as torch_data
from numpy.typing import ArrayLike

from croupier._core import Stream, check_weights
from croupier._index.adapter import ReplayedSource, register
from croupier._index.cursors import ENDLESS, Cursor, NativeCursor
from croupier._index.native import FollowsEpochs, NativeSource
from croupier._index.orders import IndexOrder, Order, one_stream
from croupier._index.rounds import CURRENT_ROUNDS
from croupier._index.source import Item, one_each_mismatch, settings_text
from croupier._inputs.numbers import positive, to_python_scalar
from croupier._inputs.reals import as_double_vector, readable_weights, weight_values
from croupier._torch.drop_in import DropIn


class WeightedRandomSampler(torch_data.WeightedRandomSampler, FollowsEpochs, DropIn):
    """Draws `num_samples` indices, each in proportion to its weight. A zero is never drawn.

    The distribution is torch's, but the same seed gives other indices than torch's sampler does.
    `weights` is read anew at each pass, so it may be replaced or edited in place.

    >>> list(WeightedRandomSampler([0.0, 2.5, 0.0], num_samples=3))
    [1, 1, 1]
    """

    def __init__(
        self,
        weights: Sequence[float] | torch.Tensor | ArrayLike,
        num_samples: int,
        replacement: bool = True,
        generator: torch.Generator | None = None,
    ) -> None:
        tensor: Any = as_double_vector(weights, "weights")
        check_weights(readable_weights(tensor))
        # Under another default device, torch's constructor would move the weights there.
        super().__init__(
            [], to_python_scalar(num_samples), to_python_scalar(replacement), generator
        )
        self.weights = tensor

    def __iter__(self) -> Iterator[int]:
        return iter(_WeightedSource(self).stream())


class _TorchWeightedSource(ReplayedSource):
    """torch's own class, whose indices are not those of Croupier's."""

    @property
    def item(self) -> Item:
        return Item.INDEX

    def settings(self) -> str:
        return _settings("torch.WeightedRandomSampler", self.sampler)

    def length_mismatch(self, dataset: Any) -> str | None:
        return one_each_mismatch(self.sampler, "weights", len(dataset))


class _WeightedSource(NativeSource):
    def stream(self, *, as_arrays: bool = False) -> Cursor:
        return NativeCursor(one_stream(self._next_draws))

    def _next_draws(self) -> Stream:
        # A checkpoint may rely on the draws that a sampler of the user's takes from this one.
        is_as_alone = CURRENT_ROUNDS.get() is None or self.sampler._is_seeded_by_wrapper()
        return self._draws(self.sampler._next_key(), may_use_sums=is_as_alone)

    def _order(self, key: int, epoch: int) -> Order:
        return IndexOrder(partial(one_stream, self._draws, key), self._length())

    def _draws(self, key: int, *, may_use_sums: bool = False) -> Stream:
        weights, replacement = readable_weights(self.sampler.weights), self.sampler.replacement
        count = min(positive("num_samples", self.sampler.num_samples), ENDLESS)
        return Stream.weighted(weights, count, bool(replacement), key, may_use_sums)

    def settings(self) -> str:
        # Format 1 gives torch's name to any subclass that has its own `__iter__`.
        is_native = type(self.sampler).__iter__ is WeightedRandomSampler.__iter__
        return _settings(f"{'' if is_native else 'torch.'}WeightedRandomSampler", self.sampler)

    def length_mismatch(self, dataset: Any) -> str | None:
        return one_each_mismatch(self.sampler, "weights", len(dataset))


def _settings(kind: str, sampler: Any) -> str:
    weights, draws = weight_values(sampler.weights), sampler.num_samples
    return settings_text(kind, weights=weights, draws=draws, replacement=sampler.replacement)


register(_TorchWeightedSource, torch_data.WeightedRandomSampler)
register(_WeightedSource, WeightedRandomSampler)
