"""How far one worker has read its stream, and what it takes to get there again."""

import pickle
from typing import Any, NamedTuple, Self


class Snapshot(NamedTuple):
    samples: int
    checksum: int
    # A pickled dict of the states that there are: "dataset", "iterator", "held" and "global". The
    # last two are those of random generators.
    pickled: bytes

    def states(self) -> dict[str, Any]:
        return pickle.loads(self.pickled)  # type: ignore[no-any-return]


class StreamPlace(NamedTuple):
    # The pass's seed, which also identifies the pass.
    seed: int
    # A read that raised counts as a sample.
    samples: int = 0
    batches: int = 0
    # The checksum of all samples, for a stream that cannot seek.
    checksum: int = 0
    is_exhausted: bool = False
    has_failed: bool = False
    # Whether the dataset or its iterator has a state. If so, there are snapshots: the last two.
    can_seek: bool = False
    snapshots: tuple[Snapshot, ...] = ()
    # The states of the generators and streams that the dataset holds.
    held: tuple[Any, ...] = ()
    # Set once a stream that can seek has drawn from generators that its state does not cover.
    generators_checksum: int | None = None
    # Where the pass before left this copy of the dataset.
    previous: "StreamPlace | None" = None
    # For a stream that can seek: where its last batch began, and a checksum of that.
    last_batch: tuple[int, int] | None = None
    # The states of what `collate_fn` holds.
    of_collate: list[Any] | None = None

    def followed_by(self, step: "StreamPlace") -> "StreamPlace":
        """The later place `step`, which comes with only the snapshots that this one lacks."""
        snapshots = (*self.snapshots, *step.snapshots)[-2:]
        return step._replace(snapshots=snapshots, previous=self.previous)

    def anchor(self) -> Snapshot | None:
        """The snapshot to resume from. What follows it is read again, as a check."""
        last = self.samples - (self.generators_checksum is not None)
        last = last if self.last_batch is None else self.last_batch[0]
        return next((each for each in self.snapshots[::-1] if 0 < each.samples <= last), None)

    def left_behind(self) -> "StreamPlace | None":
        """What the next pass takes for `previous`."""
        if not (self.samples or self.is_exhausted):
            return self.previous
        has_state = self.snapshots or self.held or self.of_collate
        return self._replace(previous=None) if has_state else None

    def is_at(self, other: "StreamPlace") -> bool:
        names = "seed", "samples", "is_exhausted"
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def to_state(self) -> dict[str, Any]:
        snapshots = [(each.samples, each.checksum, each.states()) for each in self.snapshots]
        previous = self.previous and self.previous.to_state()
        return self._asdict() | {"snapshots": snapshots, "previous": previous}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        snapshots = tuple(
            Snapshot(samples, checksum, pickle.dumps(states))
            for samples, checksum, states in state["snapshots"]
        )
        previous = state["previous"] and cls.from_state(state["previous"])
        return cls(**state)._replace(snapshots=snapshots, previous=previous)
