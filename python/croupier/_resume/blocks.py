"""Sharding an epoch by blocks: each rank takes one block of every step's items.

The padding of the last step then lies at the end of the gathered batch, where it can be cut off.
A position counts the same items as without blocks, so states fit any number of ranks.
"""

from typing import NamedTuple

from croupier._index.source import IndexSource, Shard


def batch_size_of(source: IndexSource) -> int:
    """The items in one batch. Without batching, each item is a batch."""
    batching = source.unbatched()[1]
    return 1 if batching is None else batching.size


class Blocks(NamedTuple):
    shard: Shard
    # Whether the ranks split one batch of the loader's size, instead of taking one each.
    splits_batches: bool = False

    def block(self, source: IndexSource) -> int:
        """The items that one rank takes in a step."""
        return batch_size_of(source) // (self.shard.ranks if self.splits_batches else 1)

    def stride(self, source: IndexSource) -> int:
        """The items that all ranks together take in a step."""
        return self.block(source) * self.shard.ranks

    def positions(self, source: IndexSource, count: int, position: int) -> range:
        """This rank's items in the step at `position`. Those from `count` on are padding."""
        (rank, ranks, tail), block = self.shard, self.block(source)
        left, batching = count - position, source.unbatched()[1]
        if left < block * ranks:
            if left <= 0 or (batching is not None and batching.drop_last):
                return range(0)
            block = left // ranks if tail == "drop" else block
        start = position + rank * block
        is_padded = tail == "pad" and ranks > 1
        return range(start, start + block if is_padded else min(start + block, count))

    def steps(self, source: IndexSource) -> int:
        count, stride = source.unbatched()[0].total(), self.stride(source)
        whole = count // stride
        return whole + bool(self.positions(source, count, whole * stride))
