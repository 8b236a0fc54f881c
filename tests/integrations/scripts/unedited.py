"""A program that knows nothing of Croupier, for `python -m croupier`."""

import torch
from accelerate import Accelerator
from common import X, check_epochs
from torch.utils.data import DataLoader

torch.seed()
loader = Accelerator(cpu=True).prepare(DataLoader(X, 4, shuffle=True))
check_epochs([[batch.tolist() for batch in loader] for _ in range(3)])
assert "fetch: whole-batch" in loader.explain()
print("passed")
