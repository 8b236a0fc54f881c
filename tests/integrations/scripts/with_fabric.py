import sys

import croupier as data
import lightning
import pytest
import torch
from common import LENGTHS, RANKS, X, check_epochs

fabric = lightning.Fabric(accelerator="cpu", devices=RANKS, strategy="ddp" if RANKS > 1 else "auto")
fabric.launch()


def check_resume(name, make_loader):
    def run(start):
        torch.seed()
        loader, batches = make_loader(), []
        prepared = fabric.setup_dataloaders(loader)
        if start is not None:
            fabric.load(f"{sys.argv[1]}/{name}/{start}.ckpt", {"loader": loader})
        for _ in range(loader.epoch, 3):
            for batch in prepared:
                batches.append(batch.tolist())
                if start is None:
                    fabric.save(f"{sys.argv[1]}/{name}/{len(batches)}.ckpt", {"loader": loader})
        return batches

    unbroken = run(None)
    steps = len(unbroken) // 3
    check_epochs([unbroken[at : at + steps] for at in range(0, 3 * steps, steps)], spare=24)
    for step in range(1, len(unbroken) + 1):
        assert run(step) == unbroken[step:], (name, step)


def resumable(**options):
    return data.ResumableDataLoader(-X, batch_transform=torch.neg, **options)


check_resume(
    "sharded", lambda: resumable(batch_size=8, sampler=data.ShardedSampler(data.RandomSampler(X)))
)
check_resume(
    "distributed",
    lambda: resumable(batch_size=8, sampler=data.DistributedSampler(X, RANKS, fabric.global_rank)),
)
check_resume(
    "tokens",
    lambda: resumable(batch_sampler=data.ShardedSampler(data.TokenBudgetBatchSampler(LENGTHS, 24))),
)
if RANKS == 1:
    check_resume("shuffle", lambda: resumable(batch_size=8, shuffle=True))
else:
    with pytest.raises(RuntimeError, match="pass sampler=ShardedSampler"):
        check_resume("shuffle", lambda: resumable(batch_size=8, shuffle=True))
print("passed")
