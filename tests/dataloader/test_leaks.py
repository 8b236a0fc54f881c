"""Epoch after epoch leaves no memory, thread or descriptor behind."""

import gc
import mmap
import os
import sys
import time
import weakref
from functools import partial
from pathlib import Path
from random import Random

import croupier
import numpy as np
import pytest
import torch
from oracle import outcome
from pictures import IN_MEMORY, builtin
from random_classes import random_dataset
from torch.multiprocessing.reductions import shared_cache
from torchvision.transforms import v2

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Starting workers is slow, so by default the loaders that do it in every epoch run fewer.
FORKING_EPOCHS = int(os.environ.get("FORKING_EPOCHS", "60"))

X = torch.ones(8, 2**16)
TREE = croupier.StackDataset(x=croupier.Subset(croupier.ConcatDataset([X, X.clone()]), range(16)))
# Small tensors cross inside a message, and large ones in shared memory.
SAMPLES = [(row, row[:9]) for row in X]


def usage():
    time.sleep(0.3)  # The threads that fed the workers end by themselves.
    # Two caches of limited size fill slowly: torch's of shared memory, and Python's of names.
    shared_cache.free_dead_references()
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    handles = [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]
    return handles, sys.getallocatedblocks(), resident


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


def survivors_of_a_pass(make, **options):
    dataset = make()
    parts = [each for each in vars(dataset).values() if isinstance(each, torch.Tensor | np.ndarray)]
    references = list(map(weakref.ref, [dataset, *parts]))
    outcome(partial(list, croupier.DataLoader(dataset, 2, **options)))
    del dataset, parts
    return [type(each()) for each in references if each() is not None]


@pytest.mark.usefixtures("without_collector")
@pytest.mark.filterwarnings("ignore")
def test_a_dataset_is_freed_with_its_last_reference_whatever_its_proof():
    for seed in range(300):
        options = {"collate_fn": croupier.PadCollate()} if seed % 4 == 0 else {}
        left = survivors_of_a_pass(lambda at=seed: random_dataset(Random(at))[0], **options)
        assert not left, seed


@pytest.mark.usefixtures("without_collector")
@pytest.mark.filterwarnings("ignore")
def test_an_image_dataset_is_freed_with_its_last_reference():
    for step in (v2.RandomHorizontalFlip(), v2.ColorJitter(0.5), v2.Pad(1, padding_mode="edge")):
        transform = v2.Compose([step, v2.PILToTensor()])
        assert not survivors_of_a_pass(partial(builtin, IN_MEMORY[0], transform))


def test_an_abandoned_pass_of_a_sampler_is_freed_even_in_a_cycle():
    sampler = croupier.RandomSampler(range(5000))
    sampler.indices = iter(sampler)
    next(sampler.indices)
    alive = weakref.ref(sampler)
    del sampler
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("loader_class", "dataset", "options", "epochs"),
    [
        (croupier.DataLoader, TREE, {}, 1000),
        (croupier.ResumableDataLoader, TREE, {"num_workers": 2}, 1000),
        (croupier.DataLoader, SAMPLES, {"num_workers": 2, "persistent_workers": True}, 1000),
        (croupier.DataLoader, SAMPLES, {"num_workers": 2}, FORKING_EPOCHS),
        (
            croupier.ResumableDataLoader,
            TREE,
            {"num_workers": 2, "multiprocessing_context": "fork"},
            FORKING_EPOCHS,
        ),
    ],
    ids=["gather", "resumable", "persistent workers", "workers", "workers that gather"],
)
def test_many_epochs(loader_class, dataset, options, epochs):
    loader = loader_class(dataset, 4, shuffle=True, **options)

    def run(count):
        for epoch in range(count):
            for _ in loader:
                if epoch % 3 == 0:
                    break
        list(loader)

    run(20)
    handles, objects, resident = usage()
    run(epochs)
    handles_after, objects_after, resident_after = usage()
    assert handles_after == handles
    # One object for each epoch, or one batch in twenty, is too much.
    assert objects_after - objects < max(epochs // 2, 50)
    assert resident_after - resident < 20 * 2**20
