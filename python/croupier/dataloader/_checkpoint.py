"""The state of a `ResumableDataLoader`: a few plain values. docs/resume.md gives the format."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

VERSION = 1


class Checkpoint(NamedTuple):
    key: int
    epoch: int
    # Indices, or a batch sampler's batches, that all ranks together have delivered in the epoch.
    position: int
    # That of a distributed sampler.
    sampler_epoch: int | None
    # Of the items so far, for a sampler that is not ours.
    replay_checksum: int | None
    dataset_len: int | None
    sampler: str


def _checksum(checkpoint: Checkpoint) -> int:
    return zlib.crc32(repr(tuple(checkpoint)).encode())


def to_state(checkpoint: Checkpoint) -> dict[str, Any]:
    return {"version": VERSION, **checkpoint._asdict(), "checksum": _checksum(checkpoint)}


def from_state(state: Mapping[str, Any]) -> Checkpoint:
    if not isinstance(state, Mapping):
        raise TypeError(f"the state is of type {type(state).__name__}; pass what state_dict() gave")
    names = ["version", *Checkpoint._fields, "checksum"]
    if state.get("version", VERSION) != VERSION:
        raise ValueError(
            f"the state has format version {state['version']!r}, but this release reads {VERSION}"
        )
    if any(name not in state for name in names):
        raise ValueError(f"the state has the keys {list(state)}, but a loader's state has {names}")
    checkpoint = Checkpoint(*(state[name] for name in Checkpoint._fields))
    if state["checksum"] != _checksum(checkpoint):
        raise ValueError(
            f"the state is damaged: its checksum is {state['checksum']!r}, but that of its values "
            f"is {_checksum(checkpoint)}"
        )
    return checkpoint
