import sys
from itertools import chain

import croupier as data
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from common import LABELS, LENGTHS, RANKS, N, X, check_epochs

accelerator = Accelerator(cpu=True)
assert accelerator.num_processes == RANKS


def epochs_of(loader):
    return [[batch.tolist() for batch in loader] for _ in range(3)]


def prepared(**options):
    return epochs_of(accelerator.prepare(data.DataLoader(X, **options)))


torch.manual_seed(accelerator.process_index)
check_epochs(prepared(batch_size=4, shuffle=True))
check_epochs(prepared(batch_size=4, sampler=data.RandomSampler(X)))
check_epochs(prepared(batch_size=4, sampler=data.LazyRandomSampler(X)))
check_epochs(prepared(batch_size=4, sampler=data.ClassBalancedSampler(LABELS)), is_balanced=True)

# Batches of unequal size.
with_sizes = data.DataLoader(
    X,
    batch_sampler=data.VariableBatchSampler(
        N, [2, 4, 6, 12, 12], shuffle=True, generator=torch.Generator()
    ),
)
uneven = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(even_batches=False))
check_epochs(epochs_of(uneven.prepare(with_sizes)))

# The recipe that keeps the whole-batch path: shard the loader ourselves, and do not prepare it.
batches = data.ShardedSampler(data.TokenBudgetBatchSampler(LENGTHS, 24))
loader = data.ResumableDataLoader(X, batch_sampler=batches, device=accelerator.device)
assert "whole-batch" in loader.explain()
check_epochs(epochs_of(loader), spare=24)

accelerator.register_for_checkpointing(loader)
rest = iter(loader)
next(rest)
accelerator.save_state(sys.argv[1])
accelerator.wait_for_everyone()
expected = list(chain(*rest))
accelerator.load_state(sys.argv[1])
assert list(chain(*loader)) == expected
print("passed")
