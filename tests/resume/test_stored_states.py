"""States that released versions wrote still open, and give the batches that they gave then."""

import json
from pathlib import Path

import numpy as np
import pytest
import stored_held
import torch
import torch.utils.data as theirs
from croupier import ResumableDataLoader, ShardedSampler
from every_sampler import SHARDABLE, Foreign, N
from resuming import Augmented, distributed, loader_of


def stored(name):
    return json.loads((Path(__file__).parent / name).read_text())


STATES = stored("stored_states.json")


def stored_loader(name):
    if name == "distributed":
        return distributed(theirs.DistributedSampler, 2, 1, 2, "pad", False)
    return loader_of(name.removeprefix("sharded "), place=(2, 1) if "sharded" in name else None)


@pytest.mark.parametrize("name", STATES)
def test_a_state_stored_by_format_version_1_still_resumes(name):
    loader = stored_loader(name)
    loader.load_state_dict(STATES[name]["state"])
    assert torch.cat(list(loader)).tolist() == STATES[name]["rest"]


class OwnShard(Foreign):
    rank = 1


# For each run: its sampler, and the number that the loop gives `set_epoch` in the first epoch.
RUNS = {
    "shuffle": (SHARDABLE["shuffle"], None),
    "list": (SHARDABLE["list"], None),
    "foreign": (Foreign, None),
    "foreign, steered": (Foreign, 7),
    "own shard": (OwnShard, None),
    "sharded": (lambda: ShardedSampler(SHARDABLE["alias"](), 3, 2), None),
    "sharded foreign": (lambda: ShardedSampler(Foreign(), 2, 1), None),
    "sharded, steered": (lambda: ShardedSampler(SHARDABLE["shuffle"](), 2, 1), 10),
    "distributed": (lambda: theirs.DistributedSampler(range(N), 2, 1), 0),
}


def epoch_of(loader, name, epoch):
    if (first := RUNS[name][1]) is not None:
        loader.sampler.set_epoch(first + epoch)
    for batch in loader:
        yield [round(value * 1000) for value in batch.flatten().tolist()]


def loader_for(name, workers=0):
    return ResumableDataLoader(Augmented(), 3, sampler=RUNS[name][0](), num_workers=workers)


def record(name):
    """An entry of stored_runs.json: a state in epoch 1, and the batches to the end of epoch 2."""
    loader = loader_for(name)
    list(epoch_of(loader, name, 0))
    batches = epoch_of(loader, name, 1)
    next(batches)
    return {"state": loader.state_dict(), "rest": [*batches, *epoch_of(loader, name, 2)]}


def test_a_run_of_format_1_keeps_its_rules():
    class Drawing(Augmented):
        def __getitem__(self, index):
            return self.rng.random()

    loader = ResumableDataLoader(Drawing(), 3, shuffle=True)
    loader.dataset.rng = np.random.default_rng(0)
    loader.load_state_dict(STATES["shuffle"]["state"])
    loader.set_epoch(loader.epoch + 1)
    assert torch.cat(list(loader)).tolist() == np.random.default_rng(0).random(N - 3).tolist()


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize(("name", "workers"), [*((name, 0) for name in RUNS), ("foreign", 2)])
def test_a_stored_run_goes_on_with_its_augmentations_and_can_be_saved_again(version, name, workers):
    run = stored("stored_runs.json")[version][name]
    assert run["state"]["version"] == int(version)
    first, second = loader_for(name, workers), loader_for(name, workers)
    first.load_state_dict(run["state"])
    batches = epoch_of(first, name, 1)
    rest = [next(batches)]
    second.load_state_dict(first.state_dict())
    assert [*rest, *epoch_of(second, name, 1), *epoch_of(second, name, 2)] == run["rest"]


@pytest.fixture(scope="module")
def held_runs():
    return stored_held.stored()


@pytest.mark.parametrize("name", stored_held.RUNS)
def test_stored_streams_and_stateful_objects_go_on_as_they_did(held_runs, name):
    for state, rest in held_runs[name]:
        assert state["version"] == 2
        first, second = (stored_held.RUNS[name]() for _ in range(2))
        first.load_state_dict(state)
        second.load_state_dict(first.state_dict())
        assert stored_held.rest_of(second) == rest
