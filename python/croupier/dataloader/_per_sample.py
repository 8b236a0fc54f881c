"""Fetching a batch with the dataset's own code, in torch's order, and naming what fails."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import torch.utils.data as theirs

from croupier._core import index_array, pick
from croupier._stock import stock
from croupier.dataloader._collating import Collator
from croupier.dataset import Subset
from croupier.dataset._subset import keys_of
from croupier.sampler._seeding import restored, seed


class Seeded(NamedTuple):
    """A batch's keys, and the seed for the global generators while it is fetched."""

    keys: Any
    seed: int


@dataclass(slots=True)
class PerSampleFetcher:
    dataset: Any
    collate: Collator
    is_batched: bool

    def fetch(self, keys: Any) -> Any:
        if type(keys) is Seeded:
            with restored():
                seed(keys.seed)
                return self.fetch(keys.keys)
        if not self.is_batched:
            (samples,), known_keys = _read_each(self.dataset, [keys], [keys]), None
        else:
            known_keys = keys if type(keys) is list else None
            try:
                samples = _read(self.dataset, keys, known_keys)
            except TypeError as error:
                if isinstance(keys, Integral):
                    error.add_note("batch_sampler= gave a single index; pass it as sampler=")
                raise
        try:
            return self.collate(samples, known_keys)
        except StopIteration as error:
            _blame(error, f"collate_fn, for the indices {keys!r}")
            raise


def _read(dataset: Any, keys: Any, outer_keys: list[Any] | None) -> Any:
    """The samples at `keys`, which the loader asked for as `outer_keys`."""
    getitems = getattr(dataset, "__getitems__", None)
    if not getitems:
        return _read_each(dataset, keys, outer_keys)
    # Going through torch's containers ourselves shows which index of theirs failed.
    if type(keys) is list and getattr(getitems, "__self__", None) is dataset:
        read = _READERS.get(
            (getattr(type(dataset), "__getitem__", None), getattr(getitems, "__func__", None))
        )
        if read is not None:
            return read(dataset, keys, outer_keys)
    try:
        return getitems(keys)
    except Exception as error:
        _blame(error, f"{type(dataset).__name__}.__getitems__, for the indices {keys!r}")
        raise


def _read_each(dataset: Any, keys: Any, outer_keys: list[Any] | None) -> list[Any]:
    samples: list[Any] = []
    for key in keys:
        try:
            samples.append(dataset[key])
        except Exception as error:
            place = f"{type(dataset).__name__}.__getitem__, at index {key!r}"
            if outer_keys is not None and (outer := outer_keys[len(samples)]) is not key:
                place += f", which is index {outer!r} of the loader's dataset"
            _blame(error, place)
            raise
    return samples


def _read_subset(subset: Any, keys: list[Any], outer_keys: list[Any] | None) -> Any:
    table = keys_of(subset)
    positions = index_array(keys) if type(table) is list else None
    try:
        # `pick` leaves the pages of a list of indices shared among forked workers.
        inner = [table[key] for key in keys] if positions is None else pick(table, positions)
    except Exception as error:
        _blame(error, f"Subset.indices, of length {len(table)}, for the indices {keys!r}")
        raise
    return _read(subset.dataset, inner, outer_keys)


def _read_stack(stack: Any, keys: list[Any], outer_keys: list[Any] | None) -> list[Any]:
    is_dict = isinstance(stack.datasets, dict)
    columns = []
    for part in stack.datasets.values() if is_dict else stack.datasets:
        columns.append(_read(part, keys, outer_keys))
        if len(columns[-1]) != len(keys):
            raise ValueError(
                f"{type(part).__name__}.__getitems__ gave {len(columns[-1])} samples "
                f"for {len(keys)} indices"
            )
    rows = zip(*columns, strict=True)
    return [dict(zip(stack.datasets, row, strict=True)) for row in rows] if is_dict else list(rows)


_READERS: dict[object, Callable[[Any, list[Any], list[Any] | None], Any]] = {
    (stock(cls, "__getitem__"), stock(cls, "__getitems__")): read
    for cls, read in (
        (theirs.Subset, _read_subset),
        (Subset, _read_subset),
        (theirs.StackDataset, _read_stack),
    )
}


def _blame(error: Exception, place: str) -> None:
    # Let out as it is, StopIteration would just end the epoch.
    if isinstance(error, StopIteration):
        raise RuntimeError(f"StopIteration was raised in {place}") from error
    error.add_note(f"Raised in {place}")
