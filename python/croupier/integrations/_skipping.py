"""`skip_first_batches`, for a loader that `prepare` has made.

That function builds a loader of torch's from the attributes of the one that it is given. Such a
loader would seed nothing and move no position. So it is given the attributes of a stand-in, whose
samples are the batches of Croupier's loader.
"""

from collections.abc import Iterator
from itertools import count, islice
from operator import itemgetter
from traceback import walk_stack
from types import FrameType
from typing import Any

import torch
import torch.utils.data as torch_data
from accelerate import data_loader

from croupier._index.holders import Holders
from croupier._resume.position import Moved
from croupier.collate import SkipNone
from croupier.dataloader import DataLoader


def is_skipping(frame: FrameType) -> bool:
    """Whether `frame` is that of `skip_first_batches`, or of a comprehension inside it."""
    code = getattr(getattr(data_loader, "skip_first_batches", None), "__code__", None)
    if code is None or frame.f_code.co_filename != code.co_filename:
        return False
    return any(each.f_code is code for each, _ in islice(walk_stack(frame), 2))


def skipping_stand_in(prepared: Any, batches: Any) -> torch_data.DataLoader[Any]:
    return torch_data.DataLoader(
        _Batches(prepared),
        batch_sampler=_Steps(batches),
        collate_fn=itemgetter(0),
        generator=torch.Generator(),
    )


class _Steps:
    """The stand-in's batch sampler. It counts steps, of which accelerate drops the first few."""

    def __init__(self, batches: Any) -> None:
        self._batches = batches

    def __getattr__(self, name: str) -> Any:
        if name not in ("batch_size", "num_processes", "even_batches"):
            raise AttributeError(name)
        return getattr(self._batches, name)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[int]]:
        return ([step] for step in count())


class _Batches(torch_data.Dataset[Any]):
    """The stand-in's dataset. At the end, its `StopIteration` passes through torch's iterator."""

    def __init__(self, prepared: Any) -> None:
        self._prepared, self._rest, self._next_step = prepared, iter(()), -1

    def __len__(self) -> int:
        return len(self._prepared.base_dataloader.dataset)

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._prepared.iteration:
            self._prepared.set_epoch(epoch)

    def __getitem__(self, step: int) -> Any:
        prepared, loader = self._prepared, self._prepared.base_dataloader
        if step != self._next_step:
            prepared.start_epoch()
            self._rest = _from_step(loader, step)
        elif prepared.use_stateful_dataloader:
            prepared.lagging_state = loader.state_dict()
        self._next_step = step + 1
        try:
            return next(self._rest)
        except StopIteration:
            self._next_step, prepared.lagging_state = -1, None
            raise


def _from_step(loader: DataLoader[Any], step: int) -> Iterator[Any]:
    """The batches from `step` on, or from a loaded position wherever the two could disagree."""
    parts, epochs = loader._croupier_parts(), loader._croupier_epochs
    position = epochs.sync(parts)
    start = position.next
    if step >= len(loader):
        # A state from an epoch's last step is at the next epoch already.
        if position.loaded is None or start.offset:
            epochs.apply(Moved(position.after(start)))
        return iter(())
    may_pass_over = (
        isinstance(parts.collate_fn, SkipNone) and not loader._croupier_plan().needs_equal_steps()
    )
    if may_pass_over or Holders.of_fetching(parts.dataset, parts.collate_fn, position.rules.reach):
        return iter(loader) if start.offset else islice(loader, step, None)
    assert parts.blocks is not None
    epochs.apply(Moved(start._replace(offset=step * parts.blocks.stride(parts.source))))
    return iter(loader)
