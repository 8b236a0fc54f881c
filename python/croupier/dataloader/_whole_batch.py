"""Fetching a batch with one gather."""

from collections.abc import Callable
from typing import Any

import torch

from croupier._core import GatherPlan, StalePlanError
from croupier._inputs import IndexArray, as_index_array
from croupier._torch_internals import per_sample_fetcher
from croupier.dataloader._obstacle import Obstacle
from croupier.dataloader._planner import Plan, plan_for
from croupier.dataloader._structure import assembler


class WholeBatchFetcher:
    """Gathers each batch that it can, and leaves any other, with its errors, to torch's code.

    If the datasets are edited in mid-pass, it plans again. `arrays_are_ours` says that a batch
    which is not a list is an int64 array of Croupier's, standing for a list of `int`.
    """

    def __init__(
        self, plan: Plan, dataset: Any, collate_fn: Callable[[Any], Any], *, arrays_are_ours: bool
    ) -> None:
        self._dataset = dataset
        self._per_sample = per_sample_fetcher(dataset, collate_fn)
        self._arrays_are_ours = arrays_are_ours
        self._adopt(plan)

    def _adopt(self, plan: Plan) -> None:
        self._plan: GatherPlan | None = plan.gather
        self._assemble = assembler(plan.structure)

    def fetch(self, keys: Any) -> Any:
        is_our_array = self._arrays_are_ours and type(keys) is not list
        indices = keys if is_our_array else as_index_array(keys)
        if self._plan is not None and indices is not None and len(indices) > 0:
            try:
                tensors = self._plan.gather(indices)
            except StalePlanError:
                tensors = self._gather_from_new_plan(indices)
            if tensors is not None:
                return self._assemble(tensors)
        return self._per_sample.fetch(keys.tolist() if is_our_array else keys)

    def _gather_from_new_plan(self, indices: IndexArray) -> list[torch.Tensor] | None:
        try:
            plan = plan_for(self._dataset)
            self._adopt(plan)
            return plan.gather.gather(indices)
        except Obstacle:
            self._plan = None
        except StalePlanError:
            pass  # It changed again while this batch was copied.
        return None
