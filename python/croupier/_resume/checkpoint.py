"""The state of a `ResumableDataLoader`, as this release holds it. `formats.py` stores it."""

from typing import Any, NamedTuple, TypedDict

from croupier._resume.editions import RULES, Rules
from croupier._resume.position import Start


class StreamState(TypedDict, total=False):
    rank: str
    workers: int
    # The worker that gives the next batch.
    next_worker: int
    # For each worker, its `StreamPlace`.
    places: list[dict[str, Any]]


class LastBatch(TypedDict):
    """What it takes to read the last delivered batch again, and what that should give."""

    keys: Any
    seed: int
    # Only this rank reads it again, since a dataset may differ between ranks.
    rank: int
    # A checksum of each field, by its name.
    fields: dict[str, int]
    # The states of the datasets and what they hold, before the batch.
    states: list[Any] | None


class HeldStates(TypedDict, total=False):
    """All that may differ between ranks. Each list of states is that of a `Holders`."""

    # Whose state this is, if there are several ranks.
    rank: str
    now: list[Any]
    at_start: list[Any]
    # The sampler's items that were drawn for batches not yet delivered, and whether it then ended.
    drawn_ahead: list[Any]
    has_ended: bool
    # Whether an earlier pass has changed a sampler that has no `state_dict`.
    has_edited_sampler: bool
    # For each worker, the states after its last delivered batch.
    workers: list[list[Any] | None]
    next_worker: int
    # The state of the `live_sampler`, which none of the lists has.
    live: Any
    # The epoch that each dataset with `set_epoch` has, where it shows.
    dataset_epochs: list[int | None]
    last_batch: LastBatch
    stream: StreamState
    # The stream's own state before its first pass.
    origin: Any


class Checkpoint(NamedTuple):
    """A loader's state. docs/resume.md says what each value means."""

    states: HeldStates
    # The stored checksum takes the values in this order.
    key: int
    epoch: int
    position: int
    sampler_epoch: int | None
    replay_checksum: int | None
    dataset_len: int | None
    sampler: str
    subset_checksum: int | None = None
    replay_rank: int | None = None
    first_version: int = Rules().edition
    dataset_epoch: int | None = None
    epochs_ahead: int = 0
    is_order_used: bool = False
    round_number: int = 0
    is_peeking: bool = False

    @property
    def rules(self) -> Rules:
        return RULES[self.first_version]

    @property
    def start(self) -> Start:
        order = self.epoch if self.sampler_epoch is None else self.sampler_epoch
        ahead = self.epochs_ahead if self.position else 0
        return Start(self.epoch, order, self.position, self.round_number, ahead)
