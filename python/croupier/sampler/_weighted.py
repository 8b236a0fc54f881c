"""Weighted sampling: torch's distribution, from Croupier's own stream."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.utils.data as theirs
from numpy.typing import ArrayLike, NDArray

from croupier._core import Stream, check_weights
from croupier._drop_in import DropIn
from croupier._inputs import as_numpy, integer, plain
from croupier.sampler._generators import draw_key
from croupier.sampler._passes import ENDLESS, IndexPass, register


class WeightedRandomSampler(theirs.WeightedRandomSampler, DropIn):
    """Draws `num_samples` indices, each in proportion to its weight. A zero is never drawn.

    The distribution is torch's, but the same seed gives other indices than torch's sampler does.
    `weights` is read anew at each pass, so it may be replaced or edited in place.
    """

    def __init__(
        self,
        weights: Sequence[float] | torch.Tensor | ArrayLike,
        num_samples: int,
        replacement: bool = True,
        generator: torch.Generator | None = None,
    ) -> None:
        tensor: Any = _as_double_vector(weights)
        check_weights(_values_of(tensor))
        # Under another default device, torch's constructor would move the weights there.
        super().__init__([], plain(num_samples), plain(replacement), generator)
        self.weights = tensor

    def __iter__(self) -> Iterator[int]:
        return iter(_weighted_pass(self))


def _weighted_pass(sampler: WeightedRandomSampler, step: int = 1) -> IndexPass:
    def streams() -> Iterator[Stream]:
        weights = _values_of(_as_double_vector(sampler.weights))
        count = integer("num_samples", sampler.num_samples)
        if count <= 0:
            raise ValueError(f"num_samples is {count}; it must be positive")
        key = draw_key(sampler.generator)
        yield Stream.weighted(weights, min(count, ENDLESS), bool(sampler.replacement), key)

    return IndexPass(streams())


def _as_double_vector(weights: Any) -> torch.Tensor:
    """Shares float64 memory with `weights`, as torch does, so that edits to it take effect."""
    if isinstance(weights, torch.Tensor):
        if weights.is_complex():
            raise TypeError(f"weights has dtype {weights.dtype}; it must hold real numbers")
        # Not every device has float64.
        tensor = weights if weights.dtype == torch.double else weights.cpu().double()
    elif hasattr(weights, "__array__"):
        tensor = torch.from_numpy(_as_double_array(weights))
    else:
        try:
            tensor = torch.as_tensor(weights, dtype=torch.double, device="cpu")
        except (TypeError, OverflowError) as error:
            raise TypeError(f"weights must be a sequence of real numbers: {error}") from None
    if tensor.ndim != 1:
        raise ValueError(f"weights has shape {tuple(tensor.shape)}; it must be one-dimensional")
    return tensor


def _as_double_array(weights: Any) -> NDArray[np.float64]:
    array = np.asanyarray(weights)
    if array.dtype.kind not in "biufO":
        raise TypeError(f"weights has dtype {array.dtype}; it must hold real numbers")
    # A masked weight is a missing one, and is reported like a NaN.
    doubles = np.ma.filled(array.astype(np.float64, copy=False), np.nan)
    is_shareable = (
        doubles.flags.writeable and doubles.flags.aligned and min(doubles.strides, default=0) >= 0
    )
    return doubles if is_shareable else doubles.copy()


def _values_of(weights: torch.Tensor) -> NDArray[np.float64]:
    return np.require(as_numpy(weights), requirements=["C", "A"])


register(_weighted_pass, WeightedRandomSampler)
