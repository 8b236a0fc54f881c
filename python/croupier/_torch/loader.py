"""The private side of torch's loader, and of its iterator."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch.autograd import profiler
from torch.utils.data import DataLoader

from croupier._torch.dynamo import untraced
from croupier._torch.private import MISSING, Need, lack_of, private, require_attributes
from croupier._torch.settings import unknown_setting
from croupier._torch.unpatched import unpatched

T_co = TypeVar("T_co", covariant=True)

_find = partial(private, Need.ITERATOR)
_LOADER, _FETCH = "torch.utils.data.dataloader", "torch.utils.data._utils.fetch"

# Programs check for this class.
if TYPE_CHECKING:
    from torch.utils.data.dataloader import _BaseDataLoaderIter

    TorchIterator = _BaseDataLoaderIter
else:
    TorchIterator = _find(_LOADER, "_BaseDataLoaderIter") or object
_InlineIterator = _find(_LOADER, "_SingleProcessDataLoaderIter")
_pin_memory = private(Need.PINNING, "torch.utils.data._utils.pin_memory", "pin_memory")

# Opening a range takes longer than a whole batch, so the iterator first reads this module's flag.
PROFILER: Any = profiler
if _find("torch.autograd.profiler", "_is_profiler_enabled") is None:
    PROFILER = SimpleNamespace(_is_profiler_enabled=False)
INLINE_RANGE = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"

# What Croupier's iterator stands in for. Profilers and the like hook in by patching these.
_REPLACED_METHODS = [
    (_find(module, owner), name, unpatched(_find(module, owner), name))
    for module, owner, name in (
        (_LOADER, "_BaseDataLoaderIter", "__next__"),
        (_LOADER, "_SingleProcessDataLoaderIter", "_next_data"),
        (_FETCH, "_MapDatasetFetcher", "fetch"),
        (_FETCH, "_IterableDatasetFetcher", "fetch"),
    )
    if _find(module, f"{owner}.{name}")
]
_GET_ITERATOR = unpatched(DataLoader, "_get_iterator")


def _attributes_for_iterators() -> list[str]:
    """Those of a loader that torch's iterators may read. It also notes any that are gone."""
    loader: DataLoader[Any] = DataLoader((), generator=torch.Generator())  # type: ignore[arg-type]
    properties = "_index_sampler", "_auto_collation", "multiprocessing_context"
    require_attributes(Need.ITERATOR, loader, "_get_iterator", "_iterator", *properties)
    require_attributes(Need.WORKERS, loader, "_IterableDataset_len_called")
    iterator = None
    with contextlib.suppress(Exception), torch.device("cpu"):
        iterator = TorchIterator(loader)
    require_attributes(Need.ITERATOR, iterator, "_index_sampler", "_reset")
    require_attributes(Need.PINNING, iterator, "_pin_memory", "_pin_memory_device")
    stored = (name for name in vars(loader) if not name.startswith(("_DataLoader__", "_iterator")))
    return [*stored, *properties]


_ATTRIBUTES = _attributes_for_iterators()


class HookedLoader(DataLoader[T_co]):
    """torch's loader, which asks a subclass for its iterator."""

    _croupier_has_made_iterator = False

    def _croupier_iterator(self, batches: Iterator[Any] | None = None) -> TorchIterator:
        """Croupier's iterator, over `batches` if other code fetches them."""
        raise NotImplementedError

    @untraced
    def _get_iterator(self) -> TorchIterator:
        vars(self)["_croupier_has_made_iterator"] = True
        if why_torch_fetches(self) is None:
            return self._croupier_iterator()
        return self._croupier_iterator(super()._get_iterator())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iterator": None, "_croupier_measurement": None}


def lack_for(loader: HookedLoader[Any]) -> str | None:
    """What Croupier's iterator would need for this loader, and the installed torch lacks."""
    if not MISSING:
        return None
    workers, pinning = [Need.WORKERS] * (loader.num_workers > 0), [Need.PINNING] * loader.pin_memory
    return lack_of(Need.ITERATOR, *workers, *pinning)


def why_torch_fetches(loader: HookedLoader[Any]) -> str | None:
    """Why only torch's own iterators will do, or None if Croupier's can stand in for them."""
    if reason := lack_for(loader) or unknown_setting(loader, DataLoader):
        return reason
    name = _patched_method(loader)
    return name and f"torch's {name} is patched or replaced"


def _patched_method(loader: HookedLoader[Any]) -> str | None:
    if super(HookedLoader, type(loader))._get_iterator is not _GET_ITERATOR:
        return "_get_iterator"
    # MONAI's context makes threads, which would share the worker's end of Croupier's pipe.
    process = loader.num_workers and getattr(loader.multiprocessing_context, "Process", None)
    if isinstance(process, type) and issubclass(process, threading.Thread):
        return "Process"
    for owner, name, builtin in _REPLACED_METHODS:
        if getattr(owner, name, None) is not builtin:
            return name
    return None


def iterator_override(loader: HookedLoader[Any]) -> str | None:
    """The name of a method by which the loader's class makes its own iterator, if it has one."""
    for name in ("__iter__", "_get_iterator"):
        owner = next(cls for cls in type(loader).__mro__ if name in vars(cls))
        if owner.__module__.partition(".")[0] != "croupier":
            return name
    return None


def index_sampler_of(loader: DataLoader[Any]) -> Any:
    """Whichever of a loader's batch sampler and sampler gives one item for each step."""
    try:
        return loader._index_sampler
    except AttributeError:
        return loader.sampler if loader.batch_sampler is None else loader.batch_sampler


def claimed_len_of(loader: DataLoader[Any]) -> int | None:
    """The length that `len(loader)` has read from an iterable dataset."""
    return getattr(loader, "_IterableDataset_len_called", None)


class LoaderView(DataLoader[Any]):
    """A loader as torch's iterators are to see it. It holds no reference to the loader itself."""

    # These hide torch's properties, so that the instance can have its own values.
    _index_sampler: Any = None
    _auto_collation: Any = None
    multiprocessing_context: Any = None

    def __init__(self, loader: DataLoader[Any], **stand_ins: Any) -> None:
        vars(self).update({name: getattr(loader, name) for name in _ATTRIBUTES}, **stand_ins)

    def over(self, index_sampler: Any, **stand_ins: Any) -> "LoaderView":
        return LoaderView(self, _index_sampler=index_sampler, **stand_ins)


# Makes torch's worker pass on each item of an iterable stand-in as it is.
AS_STREAM_OF_RESULTS = {"_auto_collation": False, "_IterableDataset_len_called": None}


def iterate_inline(view: LoaderView) -> Iterator[Any]:
    return _InlineIterator(view)  # type: ignore[no-any-return]


def pinning_function(loader: DataLoader[Any]) -> Callable[[Any], Any] | None:
    """What torch would pin a batch with. Where it would not, it gives its warning."""
    generator = torch.Generator()
    view = LoaderView(loader, dataset=(), _index_sampler=(), generator=generator)
    with torch.device("cpu"):
        asked = TorchIterator(view)
    return partial(_pin_memory, device=asked._pin_memory_device) if asked._pin_memory else None
