"""What the ranks of a live process group tell each other, through the default group's store.

No call here is a collective, and none waits for another rank.
"""

from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed as dist

from croupier._index.seeding import hash_key
from croupier._torch.group import collectives_so_far, store_of_world

# For each group: the clock, and the distinct values that this rank has compared at that time.
_compared: WeakKeyDictionary[object, tuple[int | None, dict[str, list[int]]]] = WeakKeyDictionary()


def is_group_live() -> bool:
    return dist.is_available() and dist.is_initialized()


def peers_of(ranks: int, group: Any = None) -> "Peers | None":
    """The live group, if it has exactly the `ranks` that a sampler shards for."""
    if ranks == 1 or not is_group_live() or dist.get_world_size(group) != ranks:
        return None
    return Peers(dist.group.WORLD if group is None else group)


class Peers:
    """The ranks that share out one order."""

    def __init__(self, group: Any) -> None:
        self.group, self._members = group, dist.get_process_group_ranks(group)
        self._prefix = f"croupier/{hash_key(*self._members)}"

    def agree(self, topic: str, value: int) -> int:
        """The value of the first rank that gave one for this topic."""
        return int(store_of_world().compare_set(f"{self._prefix}/{topic}", "", str(value)))

    def first_value(self, kind: str, value: int) -> int:
        """The first rank's counterpart of `value`: its nth of this `kind` since a collective."""
        now, last = self.clock(), _compared.get(self.group)
        by_kind = last[1] if last is not None and last[0] == now else {}
        _compared[self.group] = now, by_kind
        if value not in (values := by_kind.setdefault(kind, [])):
            values.append(value)
        return self.agree(f"{now}/{kind}/{values.index(value)}", value)

    def raise_flag(self, topic: str) -> None:
        if is_group_live():
            store_of_world().set(f"{self._prefix}/{topic}/{dist.get_rank()}", "")

    def have_all_raised(self, topic: str) -> bool:
        keys = [f"{self._prefix}/{topic}/{rank}" for rank in self._members]
        return bool(store_of_world().check(keys))

    def count_on_this_rank(self, topic: str) -> int:
        """1 at this rank's first call for a topic, then 2, and so on."""
        return int(store_of_world().add(f"{self._prefix}/{topic}/count/{dist.get_rank()}", 1))

    def clock(self) -> int | None:
        """The number of their collectives so far. All have the same at one point of a program."""
        if not is_group_live():
            return None
        counts = [collectives_so_far(each) for each in {self.group, dist.group.WORLD}]
        return None if None in counts else sum(filter(None, counts))

    def collectives_wait(self) -> bool:
        """Whether a collective returns only once it is done. NCCL's merely queue work."""
        return dist.get_backend(self.group) == "gloo"
