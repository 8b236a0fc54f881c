"""Fetching a batch with one gather."""

from collections.abc import Callable
from typing import Any

import torch

from croupier._inputs import IndexArray, as_index_array
from croupier._torch_internals import per_sample_fetcher
from croupier.dataloader._obstacle import Obstacle
from croupier.dataloader._planner import Plan, plan_for
from croupier.dataloader._structure import assembler, columns_of


class _Gatherer:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan.gather
        self._root = plan.root.number
        self._columns = columns_of(plan.root.structure)
        self._assemble = assembler(plan.root.structure)
        # `empty_like` is the cheapest way to a fresh tensor. Its models are never written to.
        self._models: list[torch.Tensor] = []
        self._rows = 0

    def gather(self, indices: IndexArray) -> Any | None:
        if len(indices) != self._rows:
            self._models = [column.allocate(len(indices)) for column in self._columns]
            self._rows = len(indices)
        tensors = list(map(torch.empty_like, self._models))
        return self._assemble(tensors) if self.plan.gather(self._root, indices, tensors) else None


class WholeBatchFetcher:
    """Gathers each batch that it can, and leaves any other, with its errors, to torch's code.

    If the datasets are edited in mid-pass, it plans again.
    """

    def __init__(
        self, plan: Plan, dataset: Any, collate_fn: Callable[[Any], Any], *, arrays_are_ours: bool
    ) -> None:
        self._gatherer: _Gatherer | None = _Gatherer(plan)
        self._dataset = dataset
        self._per_sample = per_sample_fetcher(dataset, collate_fn)
        self._arrays_are_ours = arrays_are_ours

    def fetch(self, keys: Any) -> Any:
        is_our_array = self._arrays_are_ours and type(keys) is not list
        indices = keys if is_our_array else as_index_array(keys)
        if self._gatherer is not None and indices is not None and len(indices) > 0:
            batch = self._gatherer.gather(indices)
            if batch is None and self._gatherer.plan.is_stale:
                batch = self._gather_from_new_plan(indices)
            if batch is not None:
                return batch
        return self._per_sample.fetch(keys.tolist() if is_our_array else keys)

    def _gather_from_new_plan(self, indices: IndexArray) -> Any | None:
        try:
            self._gatherer = _Gatherer(plan_for(self._dataset))
        except Obstacle:
            self._gatherer = None
            return None
        return self._gatherer.gather(indices)
