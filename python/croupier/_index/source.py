"""What the loader, sharding and resuming ask of a sampler."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from croupier._index.cursors import Cursor
from croupier._index.orders import Order
from croupier._index.seeding import hash_key
from croupier._inputs.numbers import as_index_array, to_python_scalar
from croupier._inspect.objects import reachable


class Item(Enum):
    """What a sampler yields, as far as that is known without running it."""

    INDEX = auto()
    # A flat sequence of indices.
    BATCH = auto()
    # Something that no array takes as a row number, such as a string or a nested list.
    OTHER = auto()
    UNKNOWN = auto()


class Batching(NamedTuple):
    size: int
    drop_last: bool


class Shard(NamedTuple):
    """Which of an order's items go to this rank."""

    rank: int = 0
    ranks: int = 1
    tail: str = "pad"

    def positions(self, count: int, start: int = 0) -> range:
        """This rank's positions when the items from `start` to `count` are dealt in turn."""
        left_over = max(count - start, 0) % self.ranks
        if self.tail == "drop":
            count -= left_over
        elif self.tail == "pad" and left_over:
            count += self.ranks - left_over
        return range(start + self.rank, count, self.ranks)


class IndexSource(ABC):
    """A view of one sampler. It keeps no state, and reads the sampler's attributes when asked."""

    # Whether Rust computes the items.
    is_native = True
    # Whether the sampler is, or inherits from, a known batch sampler.
    is_batch_sampler = False
    # Whether a batch that is not a list stands for a list of `int`.
    gives_arrays = False
    # Whether `stream` and `order` deal one order to several ranks, as `shard` says.
    is_distributed = False
    # Whether the sampler inherits from such a class, but has its own `__iter__`.
    has_distributed_base = False
    # Whether the sampler is a `ShardedSampler`, whose epochs the loader may count.
    is_sharded = False
    # Whether the items follow settings that the training loop changes from batch to batch.
    is_live = False
    # Set if the sampler's class is known, but not one of its settings: a clause that says which.
    unknown_setting = ""

    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler

    @abstractmethod
    def stream(self, *, as_arrays: bool = False) -> Cursor:
        """The pass that `iter(sampler)` gives. It draws from generators just when that would.

        With `as_arrays`, a batch may come as an int64 array if `gives_arrays`.
        """

    @abstractmethod
    def order(self, key: int, epoch: int) -> Order:
        """The items of all ranks, as a pure function of the arguments and the settings."""

    def later_order(self, key: int, epoch: int, round_number: int) -> Order:
        """The order for one of several passes within an epoch. Round 0 is `order` itself."""
        return self.order(hash_key(key, round_number) if round_number else key, epoch)

    @abstractmethod
    def settings(self) -> str:
        """Text that changes whenever the order would. Checkpoints store it, so it is a format."""

    @property
    def item(self) -> Item:
        return Item.INDEX

    @property
    def is_shuffled(self) -> bool:
        return True

    def count(self) -> int | None:
        """The length of every order, unless only running the sampler can tell."""
        return None

    def total(self) -> int:
        """The number of items in an epoch, for all ranks together."""
        return len(self.sampler)

    def shard(self) -> Shard:
        return Shard()

    def unbatched(self) -> tuple["IndexSource", Batching | None]:
        """The source of single items, and how this one cuts them into batches."""
        return self, None

    def wrapped(self) -> Sequence["IndexSource"]:
        """The sources of the samplers that this one holds directly."""
        return ()

    def length_mismatch(self, dataset: Any) -> str | None:
        """A message, if the sampler was built for another dataset."""
        return None

    def within(self) -> list["IndexSource"]:
        """This source and all that it wraps, the outermost first."""
        sources = {id(self.sampler): self}

        def inner(source: IndexSource) -> list[IndexSource]:
            return [sources.setdefault(id(each.sampler), each) for each in source.wrapped()]

        return list(reachable([self], inner))


def settings_text(kind: str, **settings: Any) -> str:
    return f"{kind}({', '.join(f'{name}={_summary(value)}' for name, value in settings.items())})"


def _summary(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"<{len(value)} values, crc {zlib.crc32(np.ascontiguousarray(value).data):08x}>"
    return str(to_python_scalar(value))


def item_of(keys: Any) -> Item:
    """What a sequence of keys holds, judged by its first."""
    if len(keys) == 0 or as_index_array([first := keys[0]]) is not None:
        return Item.INDEX
    return Item.OTHER if as_index_array(first) is None else Item.BATCH


def source_mismatch(sampler: Any, name: str, samples: int) -> str | None:
    """Catches a sampler that was given the whole dataset for a split of it, or the reverse."""
    source = getattr(sampler, name)
    # A short range is a common way to ask for the first items.
    if (given := len(source)) == samples or (isinstance(source, range) and given < samples):
        return None
    return (
        f"{type(sampler).__name__}'s {name} has {given} samples, but the loader's dataset has "
        f"{samples}. Give both the same dataset; to load only some indices, use SubsetRandomSampler"
    )


def one_each_mismatch(sampler: Any, name: str, samples: int) -> str | None:
    """Catches a weight for each class, or the labels of a whole dataset given for a split of it."""
    if (given := len(getattr(sampler, name))) == samples:
        return None
    hint = "class_weights[labels]" if given < samples else f"{name}[subset.indices]"
    question = f": did you mean {hint}?" if name == "weights" or given > samples else ""
    return (
        f"len({name}) is {given}, but the dataset has {samples} samples. "
        f"{type(sampler).__name__} takes one for each sample{question}"
    )
