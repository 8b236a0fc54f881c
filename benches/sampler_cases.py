"""The samplers that torch lacks, against what people use instead."""

from functools import partial
from itertools import islice
from typing import Any

import croupier
import numpy as np
import torch
import torch.utils.data as torch_data
from harness import Peer, compare, exhaust, is_installed
from index_cases import N
from results import Result

HUGE = 10**12


def _labels(n: int) -> Any:
    return (np.random.default_rng(0).random(n) ** 2 * 1000).astype(np.int64)


def _lengths(n: int) -> Any:
    return np.random.default_rng(0).lognormal(5, 0.6, n).astype(np.int64).clip(1, 4096)


def _balanced(labels: Any) -> None:
    exhaust(croupier.ClassBalancedSampler(labels))


def _class_batches(labels: Any) -> None:
    exhaust(croupier.ClassBatchSampler(labels, 32, 4))


def _token_batches(lengths: Any) -> None:
    exhaust(croupier.TokenBudgetBatchSampler(lengths, 4096))


def class_balance() -> list[Result]:
    labels = _labels(N)

    def recipe() -> None:
        targets = torch.from_numpy(labels)
        exhaust(torch_data.WeightedRandomSampler((1 / torch.bincount(targets))[targets], N))

    work = "`ClassBalancedSampler`, 10M"
    return compare(work, N, partial(_balanced, labels), Peer("torch's weights", recipe))


def class_batches() -> list[Result]:
    if not is_installed("pytorch_metric_learning"):
        return []
    from pytorch_metric_learning.samplers import MPerClassSampler

    labels = _labels(N // 10)
    peer = Peer(
        "`MPerClassSampler`", lambda: exhaust(MPerClassSampler(labels, 4, 128, len(labels)))
    )
    work = "`ClassBatchSampler`, 1M"
    return compare(work, len(labels), partial(_class_batches, labels), peer)


def token_budget() -> list[Result]:
    lengths = _lengths(N)

    def by_hand() -> None:
        order, batches, batch = np.argsort(lengths), [], []
        for index, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
            if (len(batch) + 1) * length > 4096:
                batches.append(batch)
                batch = []
            batch.append(index)
        batches.append(batch)
        exhaust(batches[at] for at in np.random.default_rng().permutation(len(batches)).tolist())

    peer = Peer("`argsort` and a loop", by_hand)
    return compare(
        "`TokenBudgetBatchSampler`, 10M lengths", N, partial(_token_batches, lengths), peer
    )


def packing() -> list[Result]:
    if not is_installed("trl"):
        return []
    import datasets
    import pyarrow as pa
    from trl import pack_dataset

    # TRL also moves the tokens, so they are single bytes, and all rows are packed in one go.
    lengths = _lengths(N // 50)
    tokens = pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], np.zeros(lengths.sum(), np.int8))
    rows = datasets.Dataset(pa.table({"input_ids": tokens}))
    datasets.disable_progress_bars()
    peer = Peer("TRL", partial(pack_dataset, rows, 4096, map_kwargs={"batch_size": None}))

    def ours() -> None:
        exhaust(croupier.TokenBudgetBatchSampler(lengths, 4096, pack=True))

    return compare("The same with `pack=True`, 200,000 lengths", len(lengths), ours, peer)


def lazy() -> list[Result]:
    count, peers = 200_000, []
    if is_installed("grain"):
        import grain

        shuffled = grain.MapDataset.range(HUGE).shuffle(seed=1)
        peers.append(Peer("grain", lambda: exhaust(map(shuffled.__getitem__, range(count)))))
    sampler = croupier.LazyRandomSampler(range(HUGE))
    return compare(
        "`LazyRandomSampler`, 10^12", count, lambda: exhaust(islice(sampler, count)), *peers
    )


CASES = [class_balance, class_batches, token_budget, packing, lazy]
