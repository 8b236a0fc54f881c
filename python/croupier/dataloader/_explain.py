"""The text of `DataLoader.explain()`."""

from typing import Any

import torch
import torch.utils.data as theirs

from croupier._torch_internals.loader import RoutedLoader, index_sampler_of, iterator_override
from croupier.dataloader._indices import describe_indices, is_batch_sampler
from croupier.dataloader._obstacle import Obstacle
from croupier.dataloader._plan import Plan
from croupier.dataloader._routing import need_for_workers, plan_of


def explain(loader: RoutedLoader[Any], device: torch.device | None) -> str:
    if isinstance(loader.dataset, theirs.IterableDataset):
        lines = ["indices: none, since the dataset is iterable"]
    else:
        lines = [f"indices: {describe_indices(index_sampler_of(loader))}"]
    try:
        plan = plan_of(loader)
        lines += [f"fetch: whole-batch, one gather of {plan.structure}"]
    except Obstacle as obstacle:
        plan = None
        lines += ["fetch: per-sample", f"because: {obstacle.reason}", f"change: {obstacle.remedy}"]
    if plan is not None and loader.batch_sampler is None and not is_batch_sampler(loader.sampler):
        lines += ["note: that holds where the sampler gives a list or an array of indices"]
    if loader.num_workers > 0:
        lines += [f"workers: {_describe_workers(loader, plan)}"]
    if device is not None:
        how = "one batch ahead, from pinned memory" if device.type == "cuda" else "a plain transfer"
        lines += [f"device: {device}, {how}"]
    if name := iterator_override(loader):
        lines += [f"note: {type(loader).__name__} overrides {name}; this holds if it calls ours"]
    return "\n".join(lines)


def _describe_workers(loader: RoutedLoader[Any], plan: Plan | None) -> str:
    if plan is None:
        return f"{loader.num_workers} worker processes"
    if need := need_for_workers(loader, plan):
        return f"{loader.num_workers} worker processes, because {need}"
    return "none are started, since the main process gathers sooner than they could send"
