from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch.utils.data as torch_data

from croupier._images.datasets import Fuser
from croupier._images.fused import fuse
from croupier._inputs.numbers import Indexable
from croupier._inspect.samples import mapping_like, sequence_like


class TransformedDataset(torch_data.Dataset[Any]):
    """The samples of `dataset`, with `transform` applied to one field of each.

    `field` is a position or a key. A sample that is no container is itself field 0.

    >>> TransformedDataset([(-1, "a")], abs)[0]
    (1, 'a')
    """

    def __init__(
        self, dataset: Indexable[Any], transform: Callable[[Any], Any], *, field: Hashable = 0
    ) -> None:
        if isinstance(dataset, torch_data.IterableDataset) or not hasattr(dataset, "__getitem__"):
            raise TypeError(f"dataset is of type {type(dataset).__name__}; it must be map-style")
        fuse(transform)
        self.dataset, self.transform, self.field = dataset, transform, field

    def __len__(self) -> int:
        return len(self.dataset)  # type: ignore[arg-type]

    def __getitem__(self, index: Any) -> Any:
        sample = self._fuser.reader_for(self.dataset)(self.dataset, index)
        return _transformed(sample, self.field, self._fuser.fused(self.transform))

    @cached_property
    def _fuser(self) -> Fuser:
        return Fuser()


class TransformedPart:
    """A dataset inside the `Subset`s and `ConcatDataset`s of `outer`, with its transform.

    The planner moves the transform down to here, where it can be compiled with the part's own code.
    """

    def __init__(self, part: Any, outer: TransformedDataset) -> None:
        self.part, self.outer = part, outer

    def __len__(self) -> int:
        return len(self.part)

    def __getitem__(self, index: Any) -> Any:
        return _transformed(self.part[index], self.outer.field, self.outer.transform)


def _transformed(sample: Any, field: Any, transform: Callable[[Any], Any]) -> Any:
    if isinstance(sample, Mapping):
        if field not in sample:
            raise KeyError(f"field is {field!r}, but a sample has the keys {list(sample)}")
        items = {**sample, field: transform(sample[field])}
        return items if type(sample) is dict else mapping_like(sample, items)
    if not isinstance(sample, Sequence) or isinstance(sample, (str, bytes)):
        if field != 0:
            raise TypeError(f"field is {field!r}, but a sample is one {type(sample).__name__}")
        return transform(sample)
    parts = [*sample]
    if isinstance(field, str):
        if field not in getattr(sample, "_fields", ()):
            raise TypeError(f"field is {field!r}, but a sample is a {type(sample).__name__}")
        field = sample._fields.index(field)  # type: ignore[attr-defined]
    parts[field] = transform(parts[field])
    if type(sample) is tuple:
        return tuple(parts)
    return parts if type(sample) is list else sequence_like(sample, parts)
