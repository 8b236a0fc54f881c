"""Running a dataset once, so that every later pass takes the whole-batch path."""

import time
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import torch
import torch.utils.data as torch_data
from tqdm.auto import tqdm

from croupier._core import require_room
from croupier._index.seeding import Generators
from croupier._inspect.samples import mapping_like, named_parts, sequence_like
from croupier._materialize.draws import (
    REREADS_OF_RARE_DRAWS,
    RereadingCollate,
    refuse_random,
    watch_of,
)
from croupier._materialize.fields import Part, StrictCollate
from croupier._materialize.store import Store
from croupier.collate._walk import Field, Path
from croupier.dataloader import DataLoader
from croupier.dataset import ArrayDataset
from croupier.dataset._array import nested_array_dataset

# Samples that are read twice before the long part: more if reading one draws random numbers, since
# an augmentation may apply only now and then.
_PROBES = 32
_PROBES_IF_RANDOM = 1000
_QUICK_SECONDS = 0.1

_BYTES_PER_BATCH = 2**24
_MOST_PER_BATCH = 256


def materialize(
    dataset: torch_data.Dataset[Any] | Sequence[Any], *, num_workers: int = 0
) -> ArrayDataset:
    """Reads every sample once, into an `ArrayDataset` that gives the same batches.

    Fields may be numbers, strings, Pillow images, or arrays that are ragged. It refuses samples
    that differ between reads, and a result that would not fit in memory. The global random
    generators end as they began.

    >>> materialize([(0.5, 'a'), (1.5, 'b')])[1]
    (tensor(1.5000, dtype=torch.float64), 'b')
    """
    is_sized_map = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    is_stream = isinstance(dataset, torch_data.IterableDataset)
    if not is_sized_map or is_stream or hasattr(dataset, "to_numpy"):
        raise TypeError(
            f"materialize needs a map-style dataset with a length, not {type(dataset).__name__}; "
            "for a pandas object, use ArrayDataset"
        )
    if (n := len(dataset)) == 0:  # type: ignore[arg-type]
        raise ValueError("cannot materialize an empty dataset")

    with Generators().restored():
        (model,) = _loader(dataset, itemgetter(0), batch_sampler=[[0]])
        collate = StrictCollate.like(model)
        (first,) = _loader(dataset, collate, batch_sampler=[[0]])
        sample_bytes = sum(part.values.nbytes for part in first.values())
        host_bytes = sum(part.values.nbytes for part in first.values() if part.values.is_cpu)
        require_room(n * host_bytes, "the whole dataset")
        probed, draws_often = _probe(dataset, n, collate)

        rows = {path: n * sum(each[path] for each in probed) // len(probed) for path in first}
        needed = sum(rows[path] * _row_bytes(part) for path, part in first.items())
        require_room(needed if host_bytes else 0, "the whole dataset")
        stores = {path: Store(part, n, rows[path]) for path, part in first.items()}
        size = max(1, min(_BYTES_PER_BATCH // max(sample_bytes, 1), _MOST_PER_BATCH))
        checked = RereadingCollate(dataset, collate, 1 if draws_often else REREADS_OF_RARE_DRAWS)
        loader = _loader(
            dataset, checked, batch_size=size, num_workers=num_workers, worker_init_fn=checked.start
        )
        checked.start()
        title = f"materialize, about {tqdm.format_sizeof(needed, 'B')}"
        with tqdm(total=n, desc=title, unit=" samples") as progress:
            for start, batch in zip(range(0, n, size), loader, strict=True):
                if start == 0:
                    _refuse_reused_buffers(first, batch)
                for path, part in batch.items():
                    stores[path].append(part)
                progress.update(min(size, n - start))

    return nested_array_dataset(_arranged_like(model, stores, ()))


def _loader(dataset: Any, collate_fn: Any, **options: Any) -> DataLoader[Any]:
    return DataLoader(dataset, collate_fn=collate_fn, generator=torch.Generator(), **options)


def _row_bytes(part: Part) -> int:
    return part.values.shape[1:].numel() * part.values.itemsize


def _probe(dataset: Any, n: int, collate: StrictCollate) -> tuple[list[dict[Path, int]], bool]:
    """The number of rows in each field of some samples from all over, and whether they drew."""
    watch, start = watch_of(dataset), time.perf_counter()
    probed = _read_twice(dataset, n, collate, _PROBES)
    # A generator can also hide in a closure or a module, so quick reads are always probed more.
    if (draws := watch.has_moved()) or time.perf_counter() - start < _QUICK_SECONDS:
        probed = _read_twice(dataset, n, collate, _PROBES_IF_RANDOM)
    return probed, draws


def _read_twice(dataset: Any, n: int, collate: StrictCollate, count: int) -> list[dict[Path, int]]:
    probed = []
    indices = [probe * (n - 1) // (count - 1) for probe in range(count)]
    reads = iter(_loader(dataset, collate, batch_sampler=[[i] for i in indices for _ in range(2)]))
    for index, once, again in zip(indices, reads, reads, strict=True):
        for path, part in once.items():
            if part.first_difference(again[path]) is not None:
                refuse_random(index, path)
        probed.append({path: len(part.values) for path, part in once.items()})
    return probed


def _refuse_reused_buffers(alone: dict[Path, Part], batch: dict[Path, Part]) -> None:
    for path, part in alone.items():
        if part.first_difference(batch[path]) is not None:
            raise ValueError(
                f"two reads of sample 0 differ in {Field((), path)}, alone and in a batch; "
                "if __getitem__ fills one buffer again and again, return a copy"
            )


def _arranged_like(model: Any, stores: dict[Path, Store], path: Path) -> Any:
    if path in stores:
        return stores[path].column(model)
    parts = {key: _arranged_like(part, stores, (*path, key)) for key, part in named_parts(model)}
    if isinstance(model, Mapping):
        return mapping_like(model, parts)
    return sequence_like(model, list(parts.values()))
