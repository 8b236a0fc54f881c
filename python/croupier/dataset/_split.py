import math
import warnings
from collections.abc import Sequence
from itertools import accumulate
from numbers import Number
from typing import Any, TypeVar

import torch
from numpy.typing import ArrayLike

from croupier._core import stratified_order
from croupier._index.torch_draws import draw_key
from croupier._inputs.labels import classes_of, one_for_each_sample
from croupier._inputs.numbers import Indexable, as_numpy, integer, to_python_scalar
from croupier.dataset._subset import Subset, compact_subset
from croupier.sampler._uniform import shuffled_range

T = TypeVar("T")

# Loose enough for float32 fractions, and far too tight for a mistake such as [0.33] * 3.
_FRACTION_TOLERANCE = 1e-6


def random_split(
    dataset: Indexable[T],
    lengths: Sequence[int | float],
    generator: torch.Generator | None = torch.default_generator,
    *,
    stratify: Sequence[Any] | torch.Tensor | ArrayLike | None = None,
) -> list[Subset[T]]:
    """Splits `dataset` at random, as torch does, by counts or by fractions that add up to 1.

    With `stratify`, one label for each sample, every split has each class in proportion.
    A split keeps its indices in an array until someone reads `.indices`, which is then a list.

    >>> [len(part) for part in random_split(range(10), [0.8, 0.2])]
    [8, 2]
    """
    n = len(dataset)  # type: ignore[arg-type]
    counts = _counts(list(lengths), n)
    if stratify is None:
        order = as_numpy(shuffled_range(n, generator))
    else:
        classes = classes_of(one_for_each_sample(stratify, "stratify"))
        if len(classes.numbers) != n:
            raise ValueError(
                f"stratify has {len(classes.numbers)} labels, but the dataset has {n} samples"
            )
        order = stratified_order(classes.numbers, len(classes.names), counts, draw_key(generator))
    return [
        compact_subset(dataset, order[end - count : end])
        for count, end in zip(counts, accumulate(counts), strict=True)
    ]


def _counts(lengths: list[Any], n: int) -> list[int]:
    for position, length in enumerate(lengths):
        if not isinstance(to_python_scalar(length), Number):
            raise TypeError(f"lengths[{position}] is {length!r}; it must be a number")
        if not length >= 0:
            raise ValueError(
                f"lengths[{position}] is {to_python_scalar(length)}; it must be 0 or more"
            )
    total = sum(map(to_python_scalar, lengths))
    if math.isclose(total, 1, rel_tol=_FRACTION_TOLERANCE):
        return _counts_from_fractions(lengths, n)
    if total != n:
        raise ValueError(
            f"lengths add up to {total}; they must add up to the dataset's length, {n}, "
            "or be fractions that add up to 1"
        )
    return [integer(f"lengths[{position}]", length) for position, length in enumerate(lengths)]


def _counts_from_fractions(fractions: list[Any], n: int) -> list[int]:
    # Each product is taken in the fraction's own precision: a float32 0.7 of 10 is 7, not 6.
    counts = [math.floor(n * fraction) for fraction in fractions]
    rounds, extra = divmod(max(n - sum(counts), 0), len(counts))
    counts = [count + rounds + (position < extra) for position, count in enumerate(counts)]
    # Fractions that add up to a hair over 1 can claim a few samples too many of a huge dataset.
    counts[counts.index(max(counts))] -= sum(counts) - n
    for position, count in enumerate(counts):
        if count == 0:
            warnings.warn(f"Length of split at index {position} is 0: it is empty", stacklevel=4)
    return counts
