"""The epoch of a pass that accelerate resumes with `skip_first_batches`.

On several ranks the sampler then lies one wrapper deeper than accelerate's `set_epoch` reaches.
"""

import sys
from functools import cache
from typing import Any


def epoch_of_skipping_loader(sampler: object) -> int | None:
    """None unless accelerate is now reading `sampler` through such a loader."""
    if (module := sys.modules.get("accelerate.data_loader")) is None:
        return None
    loader = module.GradientState().active_dataloader
    batches: Any = getattr(loader, "batch_sampler", None)
    if batches is None or type(batches) is not _skipping_class(module):
        return None
    while hasattr(batches, "batch_sampler"):
        batches = batches.batch_sampler
    return int(loader.iteration) if getattr(batches, "sampler", None) is sampler else None


@cache
def _skipping_class(module: Any) -> type:
    """Asking for an example needs no private name."""
    example = module.skip_first_batches(module.DataLoader(range(1)), 1)
    return type(example.batch_sampler)
