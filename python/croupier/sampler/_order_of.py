"""Choosing the cheapest kind of order that a sampler allows."""

import copy
from typing import Any, cast

import numpy as np

from croupier._core import Batches
from croupier.sampler._batch import is_stock_batch_sampler
from croupier.sampler._foreign_order import ForeignOrder
from croupier.sampler._generators import PassKey
from croupier.sampler._orders import (
    LONGEST,
    BatchOrder,
    IndexOrder,
    KeyedBatchOrder,
    Order,
    RangeOrder,
)
from croupier.sampler._own import is_own_batch_sampler
from croupier.sampler._passes import IndexPass, KeyedPass, is_registered, open_pass


def order_of(sampler: Any, key: int, epoch: int) -> Order:
    """This runs none of the sampler's own code yet."""
    if type(sampler) is range:
        return RangeOrder(sampler)
    if _is_partly_foreign(sampler):
        return ForeignOrder(sampler, key, epoch)
    if is_own_batch_sampler(sampler):
        return BatchOrder(_with_key(sampler, key)._batches, _len(sampler))
    if (indices := _index_order(sampler, key)) is not None:
        return indices
    if is_stock_batch_sampler(sampler) and (indices := _index_order(sampler.sampler, key)):
        return _batch_order(indices, sampler)
    return ForeignOrder(sampler, key, epoch)


def _index_order(sampler: Any, key: int) -> IndexOrder | None:
    if not is_registered(sampler) or _is_partly_foreign(sampler):
        return None
    twin = _with_key(sampler, key)
    return IndexOrder(lambda: cast(IndexPass, open_pass(twin)), _len(sampler))


def _batch_order(indices: IndexOrder, sampler: Any) -> Order:
    everything, sizes = (
        range(indices.count()),
        np.array([min(sampler.batch_size, LONGEST)], np.int64),
    )
    whole, left = divmod(indices.count(), sampler.batch_size)
    count = whole + (left > 0 and not sampler.drop_last)

    def open_batches(compact: bool) -> Batches:
        return Batches(indices.share(everything).as_stream(len(everything)), sizes, count, compact)

    if not isinstance(indices.share(everything), KeyedPass):
        return BatchOrder(open_batches, count)
    order = KeyedBatchOrder(open_batches, count)
    order.keys = sampler.sampler.indices
    return order


def _with_key(sampler: Any, key: int) -> Any:
    twin = copy.copy(sampler)
    twin.generator = PassKey(key)
    return twin


def _is_partly_foreign(sampler: object) -> bool:
    """Whether code that we do not know gives its length, which may be untrue, or takes epochs."""
    module = getattr(getattr(type(sampler), "__len__", None), "__module__", None) or ""
    is_len_known = module.startswith(("torch.utils.data.", "croupier."))
    return not is_len_known or hasattr(type(sampler), "set_epoch")


def _len(sampler: Any) -> int:
    # `len` would refuse an endless `num_samples`.
    return int(min(sampler.__len__(), LONGEST))
