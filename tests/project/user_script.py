"""A user's program, for `mypy --strict`. Each `type: ignore` marks a mistake that it must catch."""

from collections.abc import Iterator
from typing import Any, assert_type

import croupier as data
import numpy as np
import torch
import torch.utils.data
from croupier.distributed import DistributedSampler
from croupier.sampler import BatchSampler

Sample = tuple[torch.Tensor, int]


class Samples(data.Dataset[Sample]):
    def __len__(self) -> int:
        return 10

    def __getitem__(self, index: int) -> Sample:
        return torch.ones(3), index % 2


class ByName(data.Dataset[int]):
    def __getitem__(self, index: str) -> int:
        return len(index)


def takes_torchs(loader: torch.utils.data.DataLoader[Sample]) -> int:
    return len(loader)


dataset, labels = Samples(), np.arange(10) % 2
loader = data.DataLoader(dataset, 4, shuffle=True, device="cpu", collate_fn=data.default_collate)
assert_type(loader, data.DataLoader[Sample])
assert_type(loader.dataset[0], Sample)
assert_type(loader.explain(), str)
assert_type(data.DataLoader(data.ChainDataset([])), data.DataLoader[Any])
takes_torchs(loader)
for x, y in loader:
    x.sum() + y

train, test = data.random_split(dataset, [0.8, 0.2], stratify=labels)
assert_type(train, data.Subset[Sample])
assert_type(train[0], Sample)
assert_type(train + test, data.ConcatDataset[Sample])
assert_type(data.ConcatDataset([train, test])[0], Sample)
assert_type(data.Subset(dataset, np.arange(3)), data.Subset[Sample])
assert_type(data.DataLoader(torch.ones(4, 2)), data.DataLoader[torch.Tensor])
assert_type(data.DataLoader([{"a": 1}]), data.DataLoader[dict[str, int]])
assert_type(data.ConcatDataset(["ab", "c"])[0], str)
assert_type(data.random_split(["a", "b"], [1, 1])[0], data.Subset[str])
assert_type(iter(DistributedSampler(dataset, 2, 0)), Iterator[int])
data.ConcatDataset.locate(dataset + dataset, [0])
assert_type(data.DataLoader(ByName(), sampler=["a"]), data.DataLoader[int])
assert_type(data.DataLoader(data.TensorDataset()), data.DataLoader[tuple[torch.Tensor, ...]])
assert_type(data.randperm(5), torch.Tensor)

assert_type(iter(data.RandomSampler(dataset)), Iterator[int])
assert_type(iter(BatchSampler(data.SequentialSampler(dataset), 2, False)), Iterator[list[int]])
samplers: list[data.Sampler[int]] = [
    data.SubsetRandomSampler([1, 2]),
    data.SubsetRandomSampler(np.arange(3)),
    data.WeightedRandomSampler(torch.ones(10), 5),
    data.WeightedRandomSampler(np.ones(10), 5),
    data.LazyRandomSampler(dataset),
    data.ClassBalancedSampler(["a", "b"] * 5, class_weights={"a": 1, "b": 2.5}),
    data.MixtureSampler(train + test, [1, 2]),
    DistributedSampler(dataset, 2, 0),
    data.ShardedSampler(data.RandomSampler(dataset), tail="uneven"),
]
batch_samplers: list[data.Sampler[list[int]]] = [
    data.VariableBatchSampler(10, [1, 2]),
    data.TokenBudgetBatchSampler([3] * 10, 9),
    data.ClassBatchSampler(labels, 2, 2),
]
sharded = data.ShardedSampler(batch_samplers[0])
assert_type(sharded, data.ShardedSampler[list[int]])

resumable = data.ResumableDataLoader(dataset, batch_sampler=sharded, seed=1, pin_memory=False)
assert_type(resumable, data.ResumableDataLoader[Sample])
resumable.load_state_dict(resumable.state_dict())
data.DataLoader(data.ArrayDataset(x=labels), 2, collate_fn=data.SkipNone(data.PadCollate(-1)))
data.DataLoader(data.materialize(dataset), sampler=samplers[0], batch_transform=tuple)


def mistakes() -> None:
    data.DataLoader(dataset, batch_size="4")  # type: ignore[arg-type]
    data.DataLoader(dataset, shufle=True)  # type: ignore[arg-type]
    data.ResumableDataLoader(dataset, drop_lst=True)  # type: ignore[call-arg]
    data.DataLoader(dataset, batch_sampler=samplers[0])  # type: ignore[arg-type]
    data.ShardedSampler(samplers[0], tail="short")  # type: ignore[arg-type]
    takes_torchs(data.DataLoader(ByName()))  # type: ignore[arg-type]
    print(data.DataLoder)  # type: ignore[attr-defined]
