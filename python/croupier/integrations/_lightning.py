"""A callback that Lightning adds to each `Trainer` by itself, through the package's entry point.

Lightning saves a loader's state in every checkpoint. But it loads none after a whole epoch, and
none if the loaders were made early, as reading `estimated_stepping_batches` makes them. And it
reads a loader that has no length one batch ahead, so that its state is one batch too far on. On
several ranks it keeps only the first one's.
"""

import math
import sys
import weakref
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import torch.distributed as dist

from croupier._inspect.samples import leaves_of
from croupier._resume.blocks import batch_size_of
from croupier._resume.formats import ALL_RANKS, is_restored_anywhere
from croupier._resume.position import RoundsBegun
from croupier._resume.progress import Progress
from croupier._torch.private import lacks, version_error
from croupier.integrations._lightning_epochs import FrameworkEpochs


class _LoaderHooks:
    def __init__(self) -> None:
        self._states: list[Any] = []
        # Each loader's root key, by position. One that is made anew for each epoch keeps it.
        self._keys: dict[int, int] = {}

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        self._states = _states_in(checkpoint) if trainer.state.fn == "fit" else []

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        fetcher, states = _fetcher_ahead(trainer), _states_in(checkpoint)
        for at, loader in enumerate(_stateful_loaders_of(trainer)[: len(states)]):
            if (progress := _progress_of(loader)) is None:
                continue
            lagging = FrameworkEpochs.of(progress).lagging_state
            if fetcher is not None and fetcher.batches and lagging is not None:
                states[at] = lagging
            if trainer.world_size > 1 and ALL_RANKS not in states[at]["states"]:
                parts: list[Any] = [None] * dist.get_world_size()
                dist.all_gather_object(parts, states[at]["states"])
                merged = {owner: own for each in parts for owner, own in each.items()}
                states[at] = states[at] | {"states": merged}
        _end_epoch_if_over(trainer, checkpoint)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        states, self._states, self._keys = self._states, [], {}
        if not any(hasattr(each, "_croupier_epochs") for each in _loaders_of(trainer)):
            return
        fetcher, has_loaded = _fetcher_ahead(trainer), False
        for loader, state in zip(_stateful_loaders_of(trainer), states, strict=False):
            progress = _progress_of(loader)
            if progress is not None and progress.loaded is None and is_restored_anywhere(state):
                loader.load_state_dict(state)
                has_loaded = True
        if has_loaded and fetcher is not None and fetcher.batches:
            iter(fetcher)  # The batch that it has read ahead is from before the load.
        if len(loaders := _loaders_of(trainer)) == 1 and states:
            _fit_batch_count(trainer.fit_loop.epoch_loop.batch_progress.current, loaders[0])
        # Lightning leaves that hook out of a resumed epoch, whose loaders it may yet make anew.
        self.on_train_epoch_start(trainer, module)
        if states:
            trainer.fit_loop.setup_data()
            self.on_train_epoch_start(trainer, module)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        for at, loader in enumerate(_loaders_of(trainer)):
            if (epochs := getattr(loader, "_croupier_epochs", None)) is not None:
                epochs.apply(RoundsBegun())
            if isinstance(epochs, Progress):
                FrameworkEpochs.of(epochs).are_restored = True
                note_state = partial(_note_state, weakref.proxy(epochs))
                epochs.before_draw = None if _fetcher_ahead(trainer) is None else note_state
                if loader.seed is None:
                    epochs.key = self._keys.setdefault(at, epochs.key)

    def __reduce__(self) -> tuple[Any, ...]:
        return callback, ()


def _note_state(progress: Progress) -> None:
    FrameworkEpochs.of(progress).lagging_state = progress.state_dict(progress.parts)


def _loaders_of(trainer: Any) -> list[Any]:
    """The training loaders, in the order of Lightning's checkpoints."""
    loaders = leaves_of(trainer.train_dataloader, lambda x: isinstance(x, Mapping | list | tuple))
    return [each for each in loaders if each is not None]


def _fetcher_ahead(trainer: Any) -> Any:
    """Lightning's fetcher, if it reads a `ResumableDataLoader` ahead for want of a length."""
    loaders = _loaders_of(trainer)
    if not any(map(_progress_of, loaders)) or all(map(_has_length, loaders)):
        return None
    if (fetcher := getattr(trainer.fit_loop, "_data_fetcher", None)) is None:
        lack = lacks(type(trainer.fit_loop).__module__.partition(".")[0], "_data_fetcher")
        raise version_error("A ResumableDataLoader without a length", lack)
    return fetcher if hasattr(fetcher, "batches") and fetcher.length is None else None


def _has_length(loader: Any) -> bool:
    try:
        len(loader)
    except (TypeError, NotImplementedError):
        return False
    return True


def _stateful_loaders_of(trainer: Any) -> list[Any]:
    return [each for each in _loaders_of(trainer) if hasattr(each, "load_state_dict")]


def _progress_of(loader: Any) -> Progress | None:
    epochs = getattr(loader, "_croupier_epochs", None)
    return epochs if isinstance(epochs, Progress) else None


def _states_in(checkpoint: dict[str, Any]) -> list[Any]:
    fit_loop = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {})
    return fit_loop.get("combined_loader", [])  # type: ignore[no-any-return]


def _end_epoch_if_over(trainer: Any, checkpoint: dict[str, Any]) -> None:
    """Completes Lightning's batch count, which stays short after `SkipNone` drops a batch."""
    if len(_loaders_of(trainer)) != 1 or _fetcher_ahead(trainer) or not _states_in(checkpoint):
        return
    state = _states_in(checkpoint)[0]
    progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
    counts, length = progress["current"], trainer.num_training_batches
    is_over = state.get("is_order_used") and state["epoch"] == trainer.current_epoch + 1
    if is_over and not progress["is_last_batch"] and 0 < counts["ready"] < length < math.inf:
        lacking, progress["is_last_batch"] = length - counts["ready"], True
        counts.update({name: count + lacking for name, count in counts.items()})


def _fit_batch_count(counts: Any, loader: Any) -> None:
    """Lowers Lightning's batch count, after a resume with more ranks or larger batches."""
    if type(progress := _progress_of(loader)) is Progress:
        parts = loader._croupier_parts()
        stride = parts.items.shard().ranks * batch_size_of(parts.source)
        offset = progress.sync(parts).next.offset
        if offset and (excess := counts.ready - offset // stride) > 0:
            for name in ("ready", "started", "processed", "completed"):
                setattr(counts, name, getattr(counts, name) - excess)


@cache
def _callback_class(*bases: type) -> type:
    return type("CroupierLoaders", (_LoaderHooks, *bases), {"__module__": __name__})


def callback() -> Any:
    """The callback. Lightning comes as two packages, and each takes only its own `Callback`."""
    modules = (
        sys.modules.get(f"{name}.callbacks") for name in ("lightning.pytorch", "pytorch_lightning")
    )
    return _callback_class(*(module.Callback for module in modules if module is not None))()
