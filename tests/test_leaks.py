"""Epoch after epoch leaves no memory, thread or descriptor behind."""

import gc
import mmap
import os
import sys
import time
import weakref
from pathlib import Path

import croupier
import pytest
import torch
from torch.multiprocessing.reductions import shared_cache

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
