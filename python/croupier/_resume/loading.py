"""Putting the user's samplers and datasets into a saved state, or refusing that state."""

from typing import Any

from croupier._index.rounds import give_epoch, has_set_epoch
from croupier._index.side_effects import SideEffects
from croupier._index.source import IndexSource
from croupier._index.user_state import is_stateful
from croupier._inspect.datasets import datasets_within, give_epoch_to_datasets
from croupier._resume.checkpoint import Checkpoint
from croupier._resume.held_states import Holders, live_sampler
from croupier._resume.identity import Identity


def restore_objects(
    saved: Checkpoint, source: IndexSource, dataset: Any, workers: int
) -> list[list[Any] | None]:
    """Returns the states for the workers. If the state does not fit, nothing has changed."""
    samplers, datasets = [each.sampler for each in source.within()], datasets_within(dataset)
    effects = SideEffects(
        [each for each in samplers if has_set_epoch(each) or is_stateful(each)]
        + [each for each in datasets if hasattr(type(each), "set_epoch")],
        datasets,
    )
    try:
        return _restore(saved, source, dataset, workers)
    except Exception:
        effects.undo()
        raise


def _restore(
    saved: Checkpoint, source: IndexSource, dataset: Any, workers: int
) -> list[list[Any] | None]:
    # The epoch and the states may decide weights and lengths, which were noted as the pass began.
    if saved.dataset_epoch is not None:
        give_epoch_to_datasets(dataset, saved.dataset_epoch)
    holders, states = Holders(source, datasets_within(dataset)), saved.states or {}
    if "live" in states and (live := live_sampler(source)) is not None:
        live.load_state_dict(states["live"])
    if "now" in states:
        holders.load_between_passes(states.get("at_start", states["now"]))
    _identity_for(saved, source, datasets_within(dataset)).require_same(saved)
    if "now" not in states:
        return []
    if "at_start" in states:
        holders.load_between_passes(states["now"])
    return holders.worker_states(states, workers)


def _identity_for(saved: Checkpoint, source: IndexSource, datasets: list[Any]) -> Identity:
    """A sampler's settings may follow its epoch. The loader notes them before it gives the next."""
    identity = Identity.of(source, datasets)
    for epoch in (saved.epoch_of_order, max(saved.epoch_of_order - 1, 0)):
        if identity.sampler != saved.sampler:
            give_epoch(source, epoch)
            identity = Identity.of(source, datasets)
    return identity
