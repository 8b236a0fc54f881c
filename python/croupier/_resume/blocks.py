"""Sharding an epoch by blocks: each rank takes one block of every step's items.

The padding of the last step then lies at the end of the gathered batch, where it can be cut off.
A position counts the same items as without blocks, so states fit any number of ranks.
"""

from typing import NamedTuple

from croupier._index.source import IndexSource, Shard


class Blocks(NamedTuple):
    shard: Shard
    # Whether the ranks share one batch of the loader's size, and do not each take one.
    splits_batches: bool = False

    def block(self, source: IndexSource) -> int:
        batching = source.unbatched()[1]
        size = 1 if batching is None else batching.size
        return size // self.shard.ranks if self.splits_batches else size

    def positions(self, source: IndexSource, count: int, position: int) -> range:
        """This rank's items in the step at `position`. Those from `count` on are padding."""
        (rank, ranks, tail), block = self.shard, self.block(source)
        left, batching = count - position, source.unbatched()[1]
        if left < block * ranks:
            if left <= 0 or (batching is not None and batching.drop_last):
                return range(0)
            block = left // ranks if tail == "drop" else block
        start = position + rank * block
        return range(
            start, start + block if tail == "pad" and ranks > 1 else min(start + block, count)
        )

    def steps(self, source: IndexSource) -> int:
        count, stride = source.unbatched()[0].total(), self.block(source) * self.shard.ranks
        whole = count // stride
        return whole + bool(self.positions(source, count, whole * stride))
