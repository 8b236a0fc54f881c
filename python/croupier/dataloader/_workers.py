"""What runs inside torch's worker processes."""

import pickle
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch.utils.data import get_worker_info

from croupier._memory import for_leaving_a_worker
from croupier._torch_internals.route import Remarked
from croupier._torch_internals.workers import set_worker_dataset
from croupier.dataloader._collating import Collator
from croupier.dataloader._obstacle import Obstacle
from croupier.dataloader._per_sample import PerSampleFetcher, Seeded
from croupier.dataloader._plan import imitated
from croupier.dataloader._planner import plan_for
from croupier.dataloader._whole_batch import WholeBatchFetcher


@dataclass(eq=False)
class WorkerDataset:
    """Stands in for a map-style dataset, and answers each request with the finished batch."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    is_batched: bool
    may_gather: bool
    worker_init_fn: Callable[[int], None] | None

    def start(self, worker_id: int) -> None:
        set_worker_dataset(self.dataset)
        if self.worker_init_fn is not None:
            self.worker_init_fn(worker_id)

    @cached_property
    def _fetch(self) -> Callable[[Any], Any]:
        """Made at the first batch, since `worker_init_fn` may change the dataset."""
        collate = Collator(self.collate_fn, for_leaving_a_worker)
        per_sample = PerSampleFetcher(self.dataset, collate, self.is_batched)
        if not self.may_gather:
            return per_sample.fetch
        try:
            plan = plan_for(self.dataset, imitated(self.is_batched, has_workers=True))
        except Obstacle:
            return per_sample.fetch
        gather = WholeBatchFetcher(plan, per_sample, arrays_are_ours=False).fetch
        return lambda keys: gather(keys.keys if type(keys) is Seeded else keys)

    def __getitem__(self, keys: Any) -> Any:
        try:
            return self._fetch(keys)
        except Exception as error:
            if _can_be_made_from_text(error) or not _survives_pickling(error):
                raise
            worker = getattr(get_worker_info(), "id", None)
            error.add_note(f"In DataLoader worker process {worker}:\n{traceback.format_exc()}")
            return Remarked(None, False, [], error, error.__notes__)

    __getitems__ = __getitem__


def unchanged(batch: Any) -> Any:
    return batch


def _can_be_made_from_text(error: Exception) -> bool:
    """That is how torch raises a worker's error again. Any other would become a RuntimeError."""
    try:
        type(error)("")
    except Exception:
        return False
    return True


def _survives_pickling(error: Exception) -> bool:
    try:
        return type(pickle.loads(pickle.dumps(error))) is type(error)
    except Exception:
        return False
