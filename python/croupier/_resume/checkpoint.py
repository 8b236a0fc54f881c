"""The state of a `ResumableDataLoader`. docs/resume.md gives the format."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

VERSION = 2
# Of the rules by which a run derives its orders and seeds. Up to 2, it is the format's version.
EDITION = 3


class StreamState(TypedDict):
    rank: str
    workers: int
    # The worker that gives the next batch.
    next_worker: int
    # For each worker, its `StreamPlace`.
    places: list[dict[str, Any]]


class HeldStates(TypedDict, total=False):
    """What the samplers and datasets that have `state_dict` gave. Each list has one for each."""

    now: list[Any]
    at_start: list[Any]
    # The sampler's items that were drawn for batches not yet delivered, and whether it then ended.
    drawn_ahead: list[Any]
    has_ended: bool
    # For each worker, its datasets' states after its last delivered batch.
    workers: list[list[Any] | None]
    next_worker: int
    # That of the `live_sampler`, which none of the lists has.
    live: Any
    # For an iterable dataset, in place of all the others.
    stream: StreamState


class Checkpoint(NamedTuple):
    key: int
    epoch: int
    # Indices, or a batch sampler's batches, that all ranks together have delivered in the epoch.
    position: int
    # None if the sampler is not a distributed one, and is given `epoch`.
    sampler_epoch: int | None
    # Of the items so far, for a sampler that has to be replayed.
    replay_checksum: int | None
    dataset_len: int | None
    sampler: str

    # Format 1 ends here, and means these defaults.
    subset_checksum: int | None = None
    # Whose items `replay_checksum` covers, for a replayed sampler that has a `rank`.
    replay_rank: int | None = None
    # The `EDITION` under which the run began, and which it keeps.
    first_version: int = 1
    dataset_epoch: int | None = None
    # Later epochs that other passes have used while this one was under way.
    epochs_ahead: int = 0
    # Whether `sampler_epoch` has had its pass, and the caller has yet to set the next.
    is_order_used: bool = False
    # See `Place`.
    round_number: int = 0
    # Whether the loader is being read by `next(iter(loader))` at every step.
    is_peeking: bool = False
    states: HeldStates | None = None

    @property
    def epoch_of_order(self) -> int:
        return self.epoch if self.sampler_epoch is None else self.sampler_epoch


_FIELDS = {1: Checkpoint._fields[:7], 2: Checkpoint._fields}


def _checksum(checkpoint: Checkpoint, version: int) -> int:
    # The user's states are left out: their text need not survive saving.
    values = checkpoint[: min(len(_FIELDS[version]), _FIELDS[VERSION].index("states"))]
    return zlib.crc32(repr(values).encode())


def to_state(checkpoint: Checkpoint) -> dict[str, Any]:
    return {"version": VERSION, **checkpoint._asdict(), "checksum": _checksum(checkpoint, VERSION)}


def from_state(state: Mapping[str, Any]) -> Checkpoint:
    if not isinstance(state, Mapping):
        raise TypeError(f"the state is of type {type(state).__name__}; pass what state_dict() gave")
    if (version := state.get("version", VERSION)) not in tuple(_FIELDS):
        raise ValueError(
            f"the state has format version {version!r}, but this release reads 1 to {VERSION}"
        )
    names = ["version", *_FIELDS[version], "checksum"]
    if any(name not in state for name in names):
        raise ValueError(f"the state has the keys {list(state)}, but a loader's state has {names}")
    checkpoint = Checkpoint(*(state[name] for name in _FIELDS[version]))
    if state["checksum"] != (checksum := _checksum(checkpoint, version)):
        raise ValueError(
            f"the state is damaged: its checksum is {state['checksum']!r}, but that of its values "
            f"is {checksum}"
        )
    return checkpoint
