"""Comparing Croupier with the installed torch."""

import contextlib
import subprocess
import sys
import textwrap
from collections import UserList, deque
from collections.abc import Mapping
from unittest import mock

import croupier
import numpy as np
import pytest
import torch
import torch.utils.data
from croupier._run.fetch.per_sample import PerSampleFetcher

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")

FORKING = "import multiprocessing; multiprocessing.set_start_method('fork')\n"


def assert_same(ours, theirs):
    """Equal containers and, for tensors, equal dtypes, shapes, strides and bytes."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, torch.Tensor):
        assert (ours.dtype, ours.shape, ours.device) == (theirs.dtype, theirs.shape, theirs.device)
        assert ours.requires_grad == theirs.requires_grad
        if theirs.numel() > 0:
            assert ours.stride() == theirs.stride()
            assert torch.equal(_bytes(ours), _bytes(theirs))
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    elif isinstance(theirs, Mapping):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list | tuple | deque | UserList):
        assert len(ours) == len(theirs)
        for our_item, their_item in zip(ours, theirs, strict=True):
            assert_same(our_item, their_item)
    else:
        assert ours == theirs


def _bytes(tensor):
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu").copy_(
        tensor.detach().reshape(-1)
    )
    return flat.view(torch.uint8)


def assert_matches_torch(program):
    """Runs `program(data)` with each library as `data`, from one seed. Returns our result."""
    results = []
    for data in (croupier, torch.utils.data):
        torch.manual_seed(1234)
        results.append((program(data), torch.get_rng_state()))
    assert_same(*results)
    return results[0][0]


def outcome(function):
    """What `function` returns, or the type of what it raises."""
    try:
        return function()
    except Exception as error:
        return type(error)


@contextlib.contextmanager
def per_sample_batches():
    """The keys of each batch that Croupier's loader makes sample by sample, in this process."""
    fetched, fetch = [], PerSampleFetcher.fetch

    def recorded(self, keys):
        batch = fetch(self, keys)
        fetched.append(keys)
        return batch

    with mock.patch.object(PerSampleFetcher, "fetch", recorded):
        yield fetched


def is_whole_batch(loader):
    """What `explain()` says, which must be how the first batch is then fetched."""
    is_promised = "fetch: whole-batch" in loader.explain()
    with torch.random.fork_rng([]), per_sample_batches() as fetched:
        has_failed = isinstance(outcome(lambda: next(iter(loader))), type)
    assert has_failed or is_promised != bool(fetched)
    return is_promised


def run_python(script, *arguments, timeout=120):
    """Runs `script` in a new interpreter, and returns what it printed."""
    command = [sys.executable, "-c", FORKING + textwrap.dedent(script), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout
