"""Samplers that go by each sample's label."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from croupier._core import Batches, Stream, balanced_stream, class_batch_stream, powers_of
from croupier._index.cursors import ENDLESS
from croupier._index.native import DrawingSampler, StreamBatchSampler
from croupier._index.source import one_each_mismatch, settings_text
from croupier._inputs.labels import Classes, classes_of, one_for_each_sample
from croupier._inputs.numbers import positive, to_python_scalar

Labels = Sequence[Any] | torch.Tensor | ArrayLike


class _Labelled:
    """Keeps `labels` as a read-only array, and their classes beside it."""

    labels: Any
    _classes: Classes

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.labels.flags.writeable = False  # Pickling loses this.

    def _length_mismatch(self, samples: int) -> str | None:
        return one_each_mismatch(self, "labels", samples)

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            if name == "labels":
                value = one_for_each_sample(value, name)
                self._classes = classes_of(value)
            super().__setattr__(name, value)


class ClassBalancedSampler(_Labelled, DrawingSampler):
    """Draws `num_samples` indices, with exact shares of each class, spread through the pass.

    A class's share is in proportion to `count ** power`, or to its entry in `class_weights`.
    Within one pass, no item repeats until its class is used up.

    >>> labels = ['cat'] * 9 + ['dog']
    >>> [labels[i] for i in ClassBalancedSampler(labels)].count('dog')
    5
    """

    _is_periodic = True

    def __init__(
        self,
        labels: Labels,
        num_samples: int | None = None,
        *,
        power: float = 0.0,
        class_weights: Mapping[Any, float] | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        self.labels = labels
        self.num_samples = num_samples
        self.power = power
        self.class_weights = class_weights
        self.generator = generator
        self._shares()

    def _default_len(self) -> int:
        return len(self.labels)

    def _shares(self) -> list[float]:
        power = _finite("power", self.power)
        if self.class_weights is None:
            return powers_of(self._classes.counts, power)
        if power != 0:
            raise ValueError("give power or class_weights, not both")
        if not hasattr(self.class_weights, "items"):
            raise TypeError("class_weights must be a dict from label to weight")
        weights = {
            to_python_scalar(label): _finite(f"class_weights[{label!r}]", weight)
            for label, weight in self.class_weights.items()
        }
        names = set(self._classes.names)
        for label, weight in weights.items():
            if weight < 0:
                raise ValueError(f"class_weights[{label!r}] is {weight}; it must not be negative")
            if weight > 0 and label not in names:
                raise ValueError(f"class_weights has the label {label!r}, which no sample has")
        if missing := names - weights.keys():
            raise ValueError(
                f"class_weights lacks the label {min(missing)!r}; give it 0 to leave it out"
            )
        if not any(weights.values()):
            raise ValueError("all class_weights are zero; at least one must be positive")
        return [weights[name] for name in self._classes.names]

    def _stream(self, key: int) -> Stream:
        shares, total = self._shares(), min(self.num_samples, ENDLESS)
        return balanced_stream(self._classes.numbers, shares, total, key)

    def _settings(self) -> str:
        labels, shares, draws = self._classes.numbers, np.array(self._shares()), self.num_samples
        return settings_text("ClassBalancedSampler", labels=labels, shares=shares, draws=draws)


def _finite(name: str, value: Any) -> float:
    if not isinstance(number := to_python_scalar(value), Real) or not math.isfinite(number):
        raise ValueError(f"{name} is {value!r}; it must be a finite number")
    return float(number)


class ClassBatchSampler(_Labelled, StreamBatchSampler):
    """Batches of `classes_per_batch` distinct classes, with `samples_per_class` items of each.

    A batch repeats an item only if its class has too few. By default there are as many batches as
    the samples fill, and at least one.

    >>> labels = 'aaaabbbb'
    >>> batch = next(iter(ClassBatchSampler(list(labels), 2, 2)))
    >>> sorted(labels[i] for i in batch)
    ['a', 'a', 'b', 'b']
    """

    def __init__(
        self,
        labels: Labels,
        classes_per_batch: int,
        samples_per_class: int,
        *,
        num_batches: int | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        self.labels = labels
        self.classes_per_batch = classes_per_batch
        self.samples_per_class = samples_per_class
        self.num_batches = num_batches
        self.generator = generator
        self._shape()

    def _shape(self) -> tuple[int, int, int]:
        """The number of batches, of classes in each, and of samples of each class."""
        classes = positive("classes_per_batch", self.classes_per_batch)
        samples = positive("samples_per_class", self.samples_per_class)
        if classes > len(self._classes.names):
            raise ValueError(
                f"classes_per_batch is {classes}, but labels has {len(self._classes.names)} classes"
            )
        if classes * samples >= ENDLESS:
            raise MemoryError(f"not enough memory for a batch of {classes * samples} samples")
        if self.num_batches is None:
            return max(len(self.labels) // (classes * samples), 1), classes, samples
        return positive("num_batches", self.num_batches), classes, samples

    def __len__(self) -> int:
        return self._shape()[0]

    def _batches(self, key: int, as_arrays: bool) -> Batches:
        count, classes, samples = self._shape()
        size, known = classes * samples, self._classes
        count = min(count, ENDLESS // size)
        stream = class_batch_stream(
            known.numbers, len(known.names), classes, samples, count * size, key
        )
        return Batches(stream, np.array([size], np.int64), count, as_arrays)

    def _settings(self) -> str:
        return settings_text("ClassBatchSampler", labels=self._classes.numbers, shape=self._shape())
