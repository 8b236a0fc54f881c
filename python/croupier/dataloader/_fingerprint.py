"""A short text that changes whenever a sampler's settings would change its order.

Checkpoints store it, so what it says of a sampler must never change.
"""

import zlib
from typing import Any

import numpy as np
import torch.utils.data as theirs

from croupier import sampler as ours
from croupier._inputs import as_index_array, plain
from croupier.sampler._passes import is_registered
from croupier.sampler._sharded import ShardedSampler
from croupier.sampler._weighted import weight_values


def fingerprint(sampler: Any) -> str:
    if isinstance(sampler, range):
        return repr(sampler)
    try:
        name, settings = _settings(sampler)
    except AttributeError:  # A subclass need not keep its base's attributes.
        name, settings = type(sampler).__name__, {}
    return f"{name}({', '.join(f'{key}={_summary(value)}' for key, value in settings.items())})"


def _settings(s: Any) -> tuple[str, dict[str, Any]]:
    """The world size and the rank are left out, since they may change."""
    match s:
        case ShardedSampler():
            return "ShardedSampler", {"sampler": fingerprint(s.sampler), "seed": s.seed}
        case theirs.DistributedSampler():
            return "DistributedSampler", {
                "n": len(s.dataset),  # type: ignore[arg-type]
                "shuffle": bool(s.shuffle),
                "seed": s.seed,
            }
        case theirs.BatchSampler():
            return "BatchSampler", {
                "sampler": fingerprint(s.sampler),
                "size": s.batch_size,
                "drop_last": s.drop_last,
            }
        case theirs.SequentialSampler():
            return "SequentialSampler", {"n": len(s.data_source)}
        case theirs.RandomSampler():
            return "RandomSampler", {
                "n": len(s.data_source),
                "draws": s.num_samples,
                "replacement": s.replacement,
            }
        case theirs.SubsetRandomSampler():
            indices = as_index_array(s.indices)
            keys = np.array([str(plain(key)) for key in s.indices]) if indices is None else indices
            return "SubsetRandomSampler", {"indices": keys}
        case theirs.WeightedRandomSampler():
            # torch's class draws other indices than ours.
            name = "WeightedRandomSampler" if is_registered(s) else "torch.WeightedRandomSampler"
            return name, {
                "weights": weight_values(s.weights),
                "draws": s.num_samples,
                "replacement": s.replacement,
            }
        case ours.LazyRandomSampler():
            return "LazyRandomSampler", {"n": len(s.data_source)}
        case ours.ClassBalancedSampler():
            return "ClassBalancedSampler", {
                "labels": s._classes.numbers,
                "shares": np.array(s._shares()),
                "draws": s.num_samples,
            }
        case ours.MixtureSampler():
            return "MixtureSampler", {
                "sizes": np.array(s._sizes(), np.int64),
                "weights": weight_values(s.weights),
                "draws": s.num_samples,
            }
        case ours.VariableBatchSampler():
            n, sizes, count = s._schedule()
            return "VariableBatchSampler", {
                "n": n,
                "sizes": sizes,
                "batches": count,
                "shuffle": bool(s.shuffle),
            }
        case ours.TokenBudgetBatchSampler():
            return "TokenBudgetBatchSampler", {
                "lengths": s.lengths,
                "budget": s._budget(),
                "shuffle": bool(s.shuffle),
            }
        case ours.ClassBatchSampler():
            return "ClassBatchSampler", {"labels": s._classes.numbers, "shape": s._shape()}
    indices = as_index_array(s)
    if indices is not None:
        return "indices", {"values": indices}
    return type(s).__name__, {}


def _summary(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"<{len(value)} values, crc {zlib.crc32(np.ascontiguousarray(value).data):08x}>"
    return str(plain(value))
