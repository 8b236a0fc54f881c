"""Weights that change at every step."""

from collections.abc import Callable
from typing import Any

import croupier
import numpy as np
import torch
from harness import Peer, compare, is_installed
from results import Result

ITEMS, BATCH, ALPHA = 1_000_000, 256, 0.6


class _NumpyTree:
    """A binary sum tree, which takes each level for the whole batch at once."""

    def __init__(self, priorities: Any) -> None:
        self.depth = (len(priorities) - 1).bit_length()
        self.nodes, self.random = np.zeros(2 << self.depth), np.random.default_rng(0)
        self.update(np.arange(len(priorities)), priorities)

    def draw(self) -> Any:
        targets, at = self.random.random(BATCH) * self.nodes[1], np.ones(BATCH, np.int64)
        for _ in range(self.depth):
            at *= 2
            left = self.nodes[at]
            goes_right = targets >= left
            targets -= left * goes_right
            at += goes_right
        return at - (1 << self.depth)

    def update(self, indices: Any, priorities: Any) -> None:
        at = indices + (1 << self.depth)
        self.nodes[at] = priorities**ALPHA
        for _ in range(self.depth):
            at >>= 1
            self.nodes[at] = self.nodes[2 * at] + self.nodes[2 * at + 1]


def _cpprb_step(priorities: Any, losses: Any) -> Callable[[], object]:
    from cpprb import PrioritizedReplayBuffer

    buffer = PrioritizedReplayBuffer(ITEMS, {"row": {"dtype": np.int64}}, alpha=ALPHA)
    buffer.add(row=np.arange(ITEMS), priorities=priorities)
    return lambda: buffer.update_priorities(buffer.sample(BATCH)["indexes"], losses)


def priorities() -> list[Result]:
    random = np.random.default_rng(0)
    start, losses = random.random(ITEMS), random.random(BATCH)
    sampler, tree = croupier.PrioritySampler(start, 2**62, alpha=ALPHA), _NumpyTree(start)
    batches = iter(croupier.DataLoader(torch.arange(ITEMS), BATCH, sampler=sampler))
    peers = [Peer("a NumPy sum tree", lambda: tree.update(tree.draw(), losses))]
    if is_installed("cpprb"):
        peers.append(Peer("cpprb", _cpprb_step(start, losses)))
    work = "`PrioritySampler`, 1M: drawing and updating 256"
    return compare(work, 1, lambda: sampler.update(next(batches), losses), *peers)


CASES = [priorities]
