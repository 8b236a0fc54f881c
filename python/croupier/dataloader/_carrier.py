"""Croupier's options, in the one attribute that every library copies when it rebuilds a loader."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch.utils.data import get_worker_info

from croupier._run.device.moving import move
from croupier._run.fetch.collator import Collator
from croupier.collate._context import CURRENT

WorkerMethod = Literal["multiprocessing", "thread"]

_REMEDY = (
    "Use croupier.prepare(accelerator, loader), or call croupier.install() before the library is "
    "imported"
)


class Options(NamedTuple):
    device: Any = None
    batch_transform: Callable[[Any], Any] | None = None
    worker_method: WorkerMethod = "multiprocessing"
    cache: int | str | None = None
    cache_dir: Any = None
    seed: int | None = None
    state_every: int | None = None

    @property
    def applied_to_batches(self) -> list[str]:
        return [name for name in ("device", "batch_transform") if getattr(self, name) is not None]


class CollateWithOptions:
    """The user's `collate_fn`, whose attributes it forwards.

    Croupier's loader unwraps it and takes the options. Any other loader calls it, and so gets the
    batch that Croupier's would have delivered.
    """

    __wrapped__: Callable[[Any], Any]
    _croupier_options: Options

    def __init__(self, collate_fn: Callable[[Any], Any], options: Options) -> None:
        vars(self).update(__wrapped__=collate_fn, _croupier_options=options)

    def __call__(self, samples: Any) -> Any:
        options = self._croupier_options
        due = options.applied_to_batches
        if (collation := CURRENT.get()) is None:
            batch = self._collate_for_another_loader(samples)
        else:
            # The user has wrapped this in a function, and given that to one of Croupier's loaders.
            batch = self.__wrapped__(samples)
            if collation.has_nothing_left:
                return batch
            due = [name for name in due if name not in collation.later_options]
        if "device" in due:
            if get_worker_info() is not None and torch.device(options.device).type != "cpu":
                raise RuntimeError(
                    f"a library has rebuilt the loader as torch's, whose workers cannot use "
                    f"device={str(options.device)!r}. {_REMEDY}"
                )
            batch = move(batch, lambda value: value.to(options.device))
        transform = options.batch_transform if "batch_transform" in due else None
        return batch if transform is None else transform(batch)

    def _collate_for_another_loader(self, samples: Any) -> Any:
        later = self._croupier_options.applied_to_batches
        result = Collator(self.__wrapped__, None, later)(samples)
        result.raise_or_warn(set())
        if result.is_skipped:
            raise RuntimeError(
                "SkipNone left nothing of a batch, and a library has rebuilt the loader as "
                f"torch's, which cannot pass over one. {_REMEDY}"
            )
        return result.batch

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__name__", "__qualname__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__wrapped__!r})"


def unwrapped(collate_fn: Any) -> Any:
    return collate_fn.__wrapped__ if type(collate_fn) is CollateWithOptions else collate_fn


def options_of(collate_fn: Any) -> Options:
    return collate_fn._croupier_options if type(collate_fn) is CollateWithOptions else Options()
