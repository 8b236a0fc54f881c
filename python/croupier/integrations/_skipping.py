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
from croupier._resume.position import Moved, Skipped
from croupier.collate import SkipNone
from croupier.dataloader import DataLoader


def is_skipping(frame: FrameType) -> bool:
    """The function reads some attributes in a comprehension, which may have its own frame."""
    code = getattr(getattr(data_loader, "skip_first_batches", None), "__code__", None)
    callers = (each.f_code for each, _ in islice(walk_stack(frame), 2))
    return code is not None and any(
        each is code for each in callers if frame.f_code.co_filename == code.co_filename
    )


def skipping_stand_in(prepared: Any, batches: Any) -> torch_data.DataLoader[Any]:
    return torch_data.DataLoader(
        _Batches(prepared),
        batch_sampler=_Steps(batches),
        collate_fn=itemgetter(0),
        generator=torch.Generator(),
    )


class _Steps:
    """It goes on until `_Batches` has no more. accelerate leaves out the first few."""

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
    def __init__(self, prepared: Any) -> None:
        self._prepared, self._rest, self._next_step = prepared, iter(()), -1

    def __len__(self) -> int:
        return len(self._prepared.base_dataloader.dataset)

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._prepared.iteration:
            self._prepared.set_epoch(epoch)

    def __getitem__(self, step: int) -> Any:
        """At the end, its `StopIteration` passes through torch's iterator."""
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
    """A loaded position knows more than a count of batches, wherever the two can disagree."""
    parts, epochs = loader._croupier_parts(), loader._croupier_epochs
    reach = epochs.sync(parts).rules.reach
    if step >= len(loader):
        # A state from an epoch's last step is at the next epoch already.
        if (position := epochs.position).loaded is None or position.next.offset:
            epochs.apply(Moved(position.after(position.next)))
        return iter(())
    may_pass_over = (
        isinstance(parts.collate_fn, SkipNone) and not loader._croupier_plan().needs_equal_steps()
    )
    if may_pass_over or Holders.of_fetching(parts.dataset, parts.collate_fn, reach):
        return iter(loader) if epochs.position.next.offset else islice(loader, step, None)
    assert parts.blocks is not None
    epochs.apply(Skipped(step * parts.blocks.block(parts.source) * parts.blocks.shard.ranks))
    return iter(loader)
