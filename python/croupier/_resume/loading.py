"""Putting the user's samplers and datasets into a saved state, or refusing that state."""

import contextlib
from collections.abc import Iterator
from typing import Any

from croupier._index.given_epoch import epoch_of
from croupier._index.rounds import give_epoch, has_set_epoch
from croupier._index.trial import Trial
from croupier._index.user_state import is_same, is_stateful
from croupier._inspect.datasets import datasets_with_epochs, datasets_within, give_epoch_to_datasets
from croupier._resume.checkpoint import Checkpoint
from croupier._resume.held_states import LoaderHolders, live_sampler
from croupier._resume.identity import Identity
from croupier._resume.owner import rank_attribute, rank_of
from croupier._resume.passes import Parts


def restore_objects(saved: Checkpoint, parts: Parts, key: int) -> list[list[Any] | None]:
    """Loads the user's objects, and returns the workers' states. An error changes nothing."""
    holders = LoaderHolders(parts, saved.rules.reach)
    _require_own_rank(saved, parts, holders, key)
    samplers = (each.sampler for each in parts.source.within())
    trial = Trial([x for x in samplers if has_set_epoch(x) or is_stateful(x)], holders.all)
    with _undone_on_error(parts, trial):
        if datasets_with_epochs(parts.dataset):
            if saved.dataset_epoch is not None:
                give_epoch_to_datasets(parts.dataset, saved.dataset_epoch)
            _give_epochs(parts, saved.states.get("dataset_epochs", []))
            # `set_epoch` may have replaced an object that has a state.
            holders = LoaderHolders(parts, saved.rules.reach)
        return _load_states(saved, parts, holders)


@contextlib.contextmanager
def _undone_on_error(parts: Parts, trial: Trial) -> Iterator[None]:
    """Each dataset gets back its epoch, or its attributes if it shows no epoch."""
    epochs, datasets = dataset_epochs(parts), datasets_with_epochs(parts.dataset)
    namespaces = (getattr(each, "__dict__", {}) for each in datasets if epoch_of(each) is None)
    copies = [(each, each.copy()) for each in namespaces]
    try:
        yield
    except Exception:
        _give_epochs(parts, epochs)
        for namespace, before in copies:
            namespace.clear()
            namespace.update(before)
        trial.undo()
        raise


def _require_own_rank(saved: Checkpoint, parts: Parts, holders: LoaderHolders, key: int) -> None:
    """Refuses another rank's state, if that has anything of which each rank has its own."""
    rank, states = rank_of(parts), saved.states
    if states.get("rank", str(rank)) == str(rank):
        return
    of_main = filter(None, (states.get("now"), states.get("at_start")))
    of_fetching = holders.fetching.states()
    if rank.shares_order:
        own, theirs = of_fetching, list(map(holders.of_fetches, of_main))
    else:
        own, theirs = holders.states(), list(of_main)
    in_workers = filter(None, states.get("workers", ()))
    has_own_key = not rank.shares_order and rank_attribute(parts.items) is None
    if has_own_key and saved.key != key:
        what = "its own order and seeds, unless all have the same seed="
    elif "live" in states or not (
        all(is_same(each, own) for each in theirs)
        and all(is_same(each, of_fetching) for each in in_workers)
    ):
        what = "its own state_dict of a sampler, a dataset or a transform"
    else:
        return
    raise ValueError(
        f"the state is that of {states['rank']}, but this is {rank}, and each rank has {what}; "
        "save and load each rank's own state, with the same number of ranks"
    )


def _load_states(saved: Checkpoint, parts: Parts, holders: LoaderHolders) -> list[list[Any] | None]:
    states = saved.states
    if "live" in states and (live := live_sampler(parts.source)) is not None:
        live.load_state_dict(states["live"])
    if "now" in states:
        # The states may decide weights and lengths, which were noted as the pass began.
        holders.load_between_passes(states.get("at_start", states["now"]))
    _identity_for(saved, parts).require_same(saved)
    if "now" not in states:
        return []
    if "at_start" in states:
        holders.load_between_passes(states["now"])
    return holders.worker_states(states, parts.workers)


def dataset_epochs(parts: Parts) -> list[int | None]:
    return list(map(epoch_of, datasets_with_epochs(parts.dataset)))


def _give_epochs(parts: Parts, epochs: list[int | None]) -> None:
    for dataset, epoch in zip(datasets_with_epochs(parts.dataset), epochs, strict=False):
        if epoch is not None and epoch != epoch_of(dataset):
            dataset.set_epoch(epoch)


def _identity_for(saved: Checkpoint, parts: Parts) -> Identity:
    """The loader's identity, in the saved epoch or the one before if that makes it match.

    A sampler's settings may follow its epoch, and a state notes them before the next is set.
    """
    source, datasets, order = parts.source, datasets_within(parts.dataset), saved.start.order
    identity = Identity.of(source, datasets)
    for epoch in (order, max(order - 1, 0)):
        if identity.sampler != saved.sampler:
            give_epoch(source, epoch)
            identity = Identity.of(source, datasets)
    return identity
