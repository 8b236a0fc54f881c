"""Fetching a batch with one gather."""

from typing import Any

import torch

from croupier._core import StalePlanError
from croupier._inputs import IndexArray, as_index_array
from croupier._memory import Allocator
from croupier.dataloader._obstacle import Obstacle
from croupier.dataloader._per_sample import PerSampleFetcher
from croupier.dataloader._plan import Plan
from croupier.dataloader._planner import plan_for
from croupier.dataloader._structure import assembler


class WholeBatchFetcher:
    """Gathers each batch that it can, and leaves any other, with its errors, to `per_sample`.

    If the datasets are edited in mid-pass, it plans again. `arrays_are_ours` says that a batch
    which is not a list is an int64 array of Croupier's, standing for a list of `int`.
    """

    def __init__(self, plan: Plan, per_sample: PerSampleFetcher, *, arrays_are_ours: bool) -> None:
        self._per_sample = per_sample
        self._allocate = per_sample.collate.allocate
        self._arrays_are_ours = arrays_are_ours
        self._as_indices = as_index_array if per_sample.is_batched else _as_one_subscript
        self._is_planned = True
        self._adopt(plan)

    def _adopt(self, plan: Plan) -> None:
        self._plan = plan
        self._assemble = assembler(plan.structure, plan.arrays)
        self._gather = plan.gather.columns

    def fetch(self, keys: Any, may_plan_again: bool = True) -> Any:
        is_our_array = self._arrays_are_ours and type(keys) is not list
        indices = keys if is_our_array else self._as_indices(keys)
        if self._is_planned and indices is not None:
            try:
                if self._allocate is None:
                    tensors = self._gather(indices)
                else:
                    tensors = self._gather(indices, self._outputs(len(indices), self._allocate))
                if tensors is not None:
                    return tensors if self._assemble is None else self._assemble(tensors)
            except StalePlanError:
                if may_plan_again:
                    self._plan_again()
                    return self.fetch(keys, may_plan_again=False)
        return self._per_sample.fetch(keys.tolist() if is_our_array else keys)

    def _outputs(self, rows: int, allocate: Allocator) -> list[torch.Tensor | None]:
        return [column.allocate(rows, allocate) for column in self._plan.columns]

    def _plan_again(self) -> None:
        try:
            self._adopt(plan_for(self._per_sample.dataset, self._plan.imitates))
        except Obstacle:
            self._is_planned = False


def _as_one_subscript(keys: Any) -> IndexArray | None:
    """`array[keys]` reads a tuple, and a list of tensors, as one index for each axis."""
    if type(keys) is tuple or (type(keys) is list and torch.Tensor in set(map(type, keys))):
        return None
    return as_index_array(keys)
