"""What a state must have in common with the loader that it is loaded into."""

import zlib
from typing import Any, NamedTuple

import numpy as np
import torch.utils.data as torch_data

from croupier._index.source import IndexSource
from croupier._inputs.numbers import as_index_array, to_python_scalar
from croupier._resume.checkpoint import Checkpoint
from croupier.dataset._subset import keys_of


class Identity(NamedTuple):
    dataset_len: int | None
    sampler: str
    subset_checksum: int | None

    @classmethod
    def of(cls, source: IndexSource, datasets: list[Any]) -> "Identity":
        """`datasets` are the loader's own, followed by those within it."""
        items, batching = source.unbatched()
        return cls(
            len(datasets[0]) if hasattr(datasets[0], "__len__") else None,
            ("" if batching is None else "batches of ") + items.settings(),
            subset_checksum(datasets),
        )

    def require_same(self, saved: Checkpoint) -> None:
        if saved.dataset_len != self.dataset_len:
            raise _mismatch("a dataset of length", saved.dataset_len, self.dataset_len)
        if saved.sampler != self.sampler:
            hint = ""
            if saved.position and "weights=" in saved.sampler and "weights=" in self.sampler:
                hint = ". If the weights change in mid-epoch, save those that the epoch began with"
            raise _mismatch("indices from", saved.sampler, self.sampler + hint)
        # A copy of its rows may have replaced a `Subset`.
        then, now = saved.subset_checksum, self.subset_checksum
        if None not in (then, now) and then != now:
            hint = ". If it comes from random_split, give that a seeded generator"
            raise _mismatch("a Subset whose indices have the CRC", then, f"{now}{hint}")


def _mismatch(what: str, then: object, now: object) -> ValueError:
    return ValueError(f"the state is for {what} {then}, but this loader has {what} {now}")


def subset_checksum(datasets: list[Any]) -> int | None:
    checksum = None
    for each in datasets:
        if isinstance(each, torch_data.Subset) and hasattr(each, "dataset"):
            checksum = zlib.crc32(_as_bytes(keys_of(each)), checksum or 0)
    return checksum


# A longer range is described, since listing it could take years.
_LONGEST_LISTED = 2**26


def _as_bytes(keys: Any) -> Any:
    """Bytes that are the same for a list, an array and a tensor of the same indices."""
    if isinstance(keys, range):
        if len(keys) > _LONGEST_LISTED:
            return repr(keys).encode()
        keys = np.arange(keys.start, keys.stop, keys.step)
    indices = as_index_array(np.asarray(keys) if type(keys) is memoryview else keys)
    if indices is None:
        listed = [to_python_scalar(keys[position]) for position in range(len(keys))]
        if (indices := as_index_array(listed)) is None:
            return repr(listed).encode()
    return indices.data
