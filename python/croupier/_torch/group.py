"""The default process group's store, and a group's count of collectives."""

from typing import Any

import torch.distributed as dist

from croupier._torch.private import Need, lack_of, private, version_error

_default_store = _sequence_number = None
if dist.is_available():
    _default_store = private(Need.STORE, "torch.distributed.distributed_c10d", "_get_default_store")
    _sequence_number = private(
        Need.COLLECTIVES, "torch.distributed", "ProcessGroup._get_sequence_number_for_group"
    )


def store_of_world() -> Any:
    if _default_store is None:
        raise version_error("ShardedSampler on several ranks", str(lack_of(Need.STORE)))
    return _default_store()


def collectives_so_far(group: Any) -> int | None:
    """None for a backend that keeps no count, such as MPI."""
    try:
        return None if _sequence_number is None else int(_sequence_number(group))
    except RuntimeError:
        return None
