"""Learning the epoch from Lightning and Fabric, which set it on samplers and never on a loader."""

import sys
import weakref
from collections.abc import Callable
from itertools import takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any

from croupier._index.given_epoch import EpochHook
from croupier._index.group import is_group_live
from croupier._index.rounds import CURRENT_ROUNDS
from croupier._inputs.numbers import integer
from croupier._resume.position import Moved, RoundsBegun, Start
from croupier._resume.progress import Progress
from croupier.dataloader import ResumableDataLoader
from croupier.dataloader._plan import SEEDING_FUNCTIONS
from croupier.dataloader._resumable import BEFORE_SAVING, LIVE_LOADERS, first_distributed

_PACKAGES = frozenset({"lightning", "lightning_fabric", "pytorch_lightning"})


def attach() -> None:
    ResumableDataLoader.sampler = property(_read_sampler, _write_sampler)  # type: ignore[assignment]
    BEFORE_SAVING.append(_require_not_replaced)
    for package in ("lightning.fabric", "lightning_fabric"):
        SEEDING_FUNCTIONS.add((f"{package}.utilities.seed", "pl_worker_init_function"))


class FrameworkEpochs:
    """Translates a framework's epoch numbers into one loader's."""

    # Lightning's numbers go on after a resume. Fabric's start at 0 in every process.
    are_restored = False
    # For a loader that is read one batch ahead: its state before that batch.
    lagging_state: dict[str, Any] | None = None
    # The epoch that 0 stands for, and the loaded state from which that was learnt.
    _first_epoch = 0
    _loaded: object = None

    @staticmethod
    def of(progress: Progress) -> "FrameworkEpochs":
        progress.extension = progress.extension or FrameworkEpochs()
        return progress.extension  # type: ignore[no-any-return]

    def set_epoch(self, progress: Progress, epoch: int, method: Callable[..., Any] | None) -> None:
        loaded = None if progress.loaded is self._loaded else progress.loaded
        self._loaded = progress.loaded
        if loaded is not None:
            self._first_epoch = 0
            if progress.position.next != progress.position.loaded:
                loaded = None  # A pass has been made since.
            elif epoch == 0 and loaded.rules.most_epochs_left and not self.are_restored:
                self._first_epoch = loaded.start.order + loaded.is_order_used
        if method is None:  # Only a framework calls a `set_epoch` that the class lacks.
            progress.apply(RoundsBegun())
        number = self._first_epoch + epoch
        progress.set_epoch(progress.parts, number, lambda _: method and method(number))
        if loaded is not None and loaded.is_order_used and number == loaded.start.order:
            progress.apply(Moved(Start(loaded.epoch, number, 0, loaded.round_number)))


class _TellingHook(EpochHook):
    """A sampler's `set_epoch` that also tells the loader. A copy of it tells no loader."""

    def __init__(self, sampler: Any, progress: Progress) -> None:
        super().__init__(sampler)
        self._progress = weakref.ref(progress)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        progress = self._progress()
        # A framework passes just the number. During a draw, the loader or the sampler calls.
        if progress is None or len(arguments) != 1 or options or CURRENT_ROUNDS.get() is not None:
            return super().__call__(*arguments, **options)
        method = self.method() and super().__call__
        FrameworkEpochs.of(progress).set_epoch(progress, integer("epoch", arguments[0]), method)
        return None


def _read_sampler(loader: ResumableDataLoader[Any]) -> Any:
    """`loader.sampler`, which a framework reads just before it sets the epoch."""
    attributes = vars(loader)
    if "sampler" not in attributes:
        raise AttributeError("sampler")
    if "_croupier_epochs" in attributes and _is_from_framework(sys._getframe(1)):
        for sampler in (attributes["sampler"], getattr(loader.batch_sampler, "sampler", None)):
            _TellingHook(sampler, loader._croupier_epochs).install(sampler)
    return attributes["sampler"]


def _write_sampler(loader: object, sampler: Any) -> None:
    vars(loader)["sampler"] = sampler


def _is_from_framework(frame: FrameType) -> bool:
    """Whether a framework is the caller, perhaps through a wrapper of the loader."""
    modules = (str(each.f_globals.get("__name__")) for each, _ in walk_stack(frame))
    packages = takewhile("croupier".__ne__, (name.partition(".")[0] for name in modules))
    return not _PACKAGES.isdisjoint(packages)


def _require_not_replaced(loader: ResumableDataLoader[Any]) -> None:
    def shards(each: ResumableDataLoader[Any]) -> bool:
        return first_distributed(each._croupier_source()) is not None

    if loader._croupier_epochs.has_begun or not is_group_live() or shards(loader):
        return
    twins = (each for each in LIVE_LOADERS if each.dataset is loader.dataset)
    if any(each._croupier_epochs.has_begun and shards(each) for each in twins):
        raise RuntimeError(
            "this loader has not been read, but a sharded one over its dataset has. If Fabric "
            "built that in its place, pass sampler=ShardedSampler(RandomSampler(dataset))"
        )
