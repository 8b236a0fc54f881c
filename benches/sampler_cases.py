"""The samplers that torch lacks, against what people use instead."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import croupier
import numpy as np
import torch
import torch.utils.data as torch_data
from harness import CAN_MEASURE_MEMORY, Peer, compare, exhaust, is_installed, peak_bytes
from index_cases import NEAR_THE_FLOOR, N
from results import Against, Result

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

    work = "`ClassBalancedSampler`, 10M labels, 1,000 classes"
    return compare(
        work, N, partial(_balanced, labels), Peer("torch, inverse frequency", recipe, 10)
    )


def class_batches() -> list[Result]:
    if not is_installed("pytorch_metric_learning"):
        return []
    from pytorch_metric_learning.samplers import MPerClassSampler

    labels = _labels(N // 10)
    peer = Peer(
        "`MPerClassSampler`", lambda: exhaust(MPerClassSampler(labels, 4, 128, len(labels))), 20
    )
    work = "`ClassBatchSampler`, 1M labels, 32 classes of 4"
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

    peer = Peer("`argsort` and a loop", by_hand, 8)
    return compare(
        "`TokenBudgetBatchSampler`, 10M lengths", N, partial(_token_batches, lengths), peer
    )


def _lazy(count: int) -> None:
    exhaust(islice(croupier.LazyRandomSampler(range(HUGE)), count))


def lazy() -> list[Result]:
    count = 200_000
    peers = [Peer("making the ints", partial(exhaust, range(HUGE - count, HUGE)), NEAR_THE_FLOOR)]
    if is_installed("grain"):
        import grain

        shuffled = grain.MapDataset.range(HUGE).shuffle(seed=1)
        peers.append(Peer("grain", lambda: exhaust(map(shuffled.__getitem__, range(count))), 100))
    rows = compare("`LazyRandomSampler`, 10^12", count, partial(_lazy, count), *peers)
    if CAN_MEASURE_MEMORY:
        peak = peak_bytes(partial(_lazy, N), warm_up=partial(_lazy, 1))
        rows.append(Result("`LazyRandomSampler`, 10^12, peak memory", "B", peak, limit=1e6))
    return rows


def _made_and_run(run: Callable[[Any], None], make: Callable[[int], Any], n: int) -> None:
    run(make(n))


def growth() -> list[Result]:
    """Linear growth is a ratio of 1. A 1M pass fits the cache, so half of that counts as met."""
    rows = []
    for name, run, make in (
        ("`ClassBalancedSampler`", _balanced, _labels),
        ("`ClassBatchSampler`", _class_batches, _labels),
        ("`TokenBudgetBatchSampler`", _token_batches, _lengths),
    ):
        small, large = make(N // 10), make(N)
        peer = Peer(
            "10 runs of 1M", lambda run=run, small=small: [run(small) for _ in range(10)], 0.5
        )
        rows += compare(f"{name}, 10M, against its own speed", N, partial(run, large), peer)
        if CAN_MEASURE_MEMORY:
            at_1m, at_10m = (
                peak_bytes(partial(_made_and_run, run, make, n)) / n for n in (N // 10, N)
            )
            work = f"{name}, 10M, peak memory with its input"
            rows.append(Result(work, "B", at_10m, [Against("at 1M", at_1m, 0.5)]))
    return rows


CASES = [class_balance, class_batches, token_budget, lazy, growth]
