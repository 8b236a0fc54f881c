"""Running a Python sampler for a `ShardedSampler`, which needs its whole epoch at once."""

from typing import Any

from croupier._index.orders import UNBOUNDED
from croupier._index.replayed import ReplayedOrder
from croupier._index.seeding import may_seed_global_generators
from croupier._index.trial import Snapshot, Trial


class ShardedRuns:
    """The runs of a sampler inside a `ShardedSampler`.

    The ranks stay together only if `len()` and a peek, which one of them may do alone, leave the
    sampler as it was. Keeping the items instead would miss the user's edits to it.
    """

    def __init__(self) -> None:
        self._last_run: tuple[int, Trial] | None = None
        self._last_count: tuple[int, Snapshot, int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardedRuns, ()

    def begin(self, key: int, order: ReplayedOrder) -> None:
        """Makes `order` run to its end when it is first read."""
        order.run_first = lambda order: self._run(key, order, is_trial=False)

    def count(self, key: int, order: ReplayedOrder) -> int:
        last = self._last_count
        if last is not None and last[0] == key and last[1].equals(last[1].again()):
            return last[2]
        return self._run(key, order, is_trial=not self._has_run(key))

    def _has_run(self, key: int) -> bool:
        return self._last_run is not None and self._last_run[0] == key

    def _run(self, key: int, order: ReplayedOrder, *, is_trial: bool) -> int:
        if self._last_run is not None and self._has_run(key):
            self._last_run[1].undo()
        if not may_seed_global_generators():
            _require_own_randomness(order)
        trial = Trial(order.samplers)
        count = order.count()
        if is_trial:
            trial.undo()
        else:
            trial.seal()
            self._last_run = key, trial
        self._last_count = key, Snapshot(order.samplers), count
        return count


def _require_own_randomness(order: ReplayedOrder) -> None:
    checksums = set()
    for _ in range(2):
        trial = Trial(order.samplers)
        checksums.add(ReplayedOrder(order.source, 0, order.epoch).checksum(UNBOUNDED))
        trial.undo()
    if len(checksums) > 1:
        raise RuntimeError(
            f"{type(order.source.sampler).__name__} draws from a global generator, which cannot be "
            "seeded alike on all ranks from a background thread. Give the sampler a generator of "
            "its own, or iterate on the thread that made the ShardedSampler"
        )
