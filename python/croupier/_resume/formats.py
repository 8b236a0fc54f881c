"""A checkpoint as a dict that can be stored. No other file knows of the older formats."""

import zlib
from collections.abc import Mapping
from typing import Any

from croupier._resume.checkpoint import Checkpoint, HeldStates
from croupier._resume.editions import RULES

VERSION = 3
# The key under `states` of a state that is the same on all ranks.
ALL_RANKS = "all ranks"

_VALUES = Checkpoint._fields[1:]
# The values that each format has.
_STORED = {1: _VALUES[: _VALUES.index("subset_checksum")], 2: _VALUES, 3: _VALUES}


def to_state(checkpoint: Checkpoint, owner: str) -> dict[str, Any]:
    """The dict to store, whose keys depend on `owner` alone.

    `torch.distributed.checkpoint` stores one rank's value for each key, and opens every dict and
    list, but no tuple. So a rank's own part is a tuple under its own key, with all its values.
    """
    values = {name: getattr(checkpoint, name) for name in _VALUES}
    values = {"version": VERSION, **values, "checksum": _checksum(values, VERSION)}
    own = (checkpoint.states,) if owner == ALL_RANKS else (checkpoint.states, values)
    return {**values, "states": {owner: own}}


def from_state(state: Mapping[str, Any], owner: str) -> Checkpoint:
    """Checks and reads a stored dict: the part of `owner` if there is one, or else the first."""
    if not isinstance(state, Mapping):
        raise TypeError(f"the state is of type {type(state).__name__}; pass what state_dict() gave")
    if (version := state.get("version", VERSION)) not in tuple(_STORED):
        raise ValueError(
            f"the state has format version {version!r}, but this release reads 1 to {VERSION}"
        )
    names = ["version", *_STORED[version], *["states"] * (version > 1), "checksum"]
    if any(name not in state for name in names):
        raise ValueError(f"the state has the keys {list(state)}, but a loader's state has {names}")
    held, values = _own_part(state, owner) if version == VERSION else (_converted(state), state)
    if values["checksum"] != (checksum := _checksum(values, version)):
        raise ValueError(
            f"the state is damaged: its checksum is {values['checksum']!r}, but that of its values "
            f"is {checksum}"
        )
    saved = Checkpoint(held, *(values[name] for name in _STORED[version]))
    if saved.first_version not in RULES:
        raise ValueError("the state's run began under a later release")
    return saved._replace(first_version=1) if version == 1 else saved


def is_restored_anywhere(state: Mapping[str, Any]) -> bool:
    """Whether to load a state that its framework would not. Runs of format 1 did without it."""
    return bool(state["version"] > 1)


def _checksum(values: Mapping[str, Any], version: int) -> int:
    # The user's states are left out: their text need not survive saving.
    return zlib.crc32(repr(tuple(values[name] for name in _STORED[version])).encode())


def _own_part(state: Mapping[str, Any], owner: str) -> tuple[HeldStates, Mapping[str, Any]]:
    try:
        held, *values = state["states"].get(owner) or next(iter(state["states"].values()))
        return held.copy(), values[0] if values else state
    except (AttributeError, TypeError, ValueError, StopIteration):
        raise ValueError("the state is damaged: 'states' is not what state_dict() gave") from None


def _converted(state: Mapping[str, Any]) -> HeldStates:
    """The states of format 1 or 2, which lack those of what samplers and datasets hold."""
    held: Any = dict(state.get("states") or {})
    held |= {name: [*held[name], {}] for name in ("now", "at_start") if name in held}
    if "workers" in held:
        held["workers"] = [None if each is None else [*each, {}] for each in held["workers"]]
    return held  # type: ignore[no-any-return]
