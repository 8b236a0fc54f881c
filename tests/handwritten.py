"""Datasets made from the text of a `__getitem__`, and comparing their batches with torch's."""

import itertools
import linecache
import math
import random
import re
import textwrap
import types
import warnings
from unittest import mock

import croupier
import numpy as np
import pandas as pd
import torch
from croupier._graph.ops import dataframes
from oracle import assert_matches_torch, is_whole_batch, outcome, per_sample_batches

N = 7
_cells = itertools.count()


def run_cell(source, names):
    """As a notebook does: the source is in `linecache`, and in no file."""
    name = f"<cell {next(_cells)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), names)
    return names


class Base(torch.utils.data.Dataset):
    shared = torch.arange(N)

    def __init__(self):
        rng = np.random.default_rng(0)
        self.x = torch.from_numpy(rng.standard_normal((N, 3)).astype("f4"))
        self.y, self.order = np.arange(N, dtype="i2"), np.arange(N)[::-1].copy()
        self.wide, self.series = rng.standard_normal((N, 2, 3)) * 9, rng.random((30, 2))
        self.pixels = rng.integers(256, size=(N, 4, 5, 3), dtype="u1")
        self.short, self.key, self.transform, self.span = torch.ones(3), "k", None, 4
        self.mean, self.columns = np.array([0.5, 1.5, 2.5]), [2, 0]
        self.labels, self.scores = list(range(N)), rng.random(N).tolist()
        self.names = [f"name {at % 3}" for at in range(N)]
        self.ids, self.numbers = {f"name {at}": at for at in range(3)}, self.wide.tolist()
        self.tokens = [[at + 1] * (1 + at % 4) for at in range(N)]
        self.tensors, self.arrays = list(self.x.clone()), list(self.wide)
        self.pairs = list(zip(self.wide[:, 0].tolist(), self.labels, strict=True))
        self.records = [{"x": x, "name": name} for x, name in zip(self.x, self.names, strict=True)]
        self.features = [types.SimpleNamespace(ids=[at, 1], label=at) for at in range(N)]
        self.fields = {"a": self.x, "b": self.labels}
        self.frame = pd.DataFrame({"who": self.order, "what": self.y, "stars": self.wide[:, 0, 0]})
        self.texts = self.frame.assign(name=self.names).set_axis(self.order)
        self.table = pd.DataFrame(rng.random((30, 6)).astype("f4"), columns=list("abcdef"))

    def __len__(self):
        return N

    def helper(self, i, scale=2):
        return self.x[i] * scale


def dataset_with(body, signature="self, i", extra="", *, has_source=True, **attributes):
    method = f"def __getitem__({signature}):\n{textwrap.indent(body, '    ')}"
    source = f"class Mine(Base):\n{textwrap.indent(extra + chr(10) + method, '    ')}\n"
    names = {"Base": Base, "GLOBAL": torch.arange(N), "torch": torch, "np": np}
    names |= {"random": random, "math": math, "F": torch.nn.functional, "re": re}
    run_cell(source, names) if has_source else exec(source, names)
    dataset = names["Mine"]()
    vars(dataset).update({"rng": np.random.default_rng(0)} if "self.rng" in body else {})
    vars(dataset).update(attributes)
    return dataset


def batches_of(data, dataset, **options):
    """Each batch, or the type of its error."""
    loader = data.DataLoader(dataset, 3, True, **options)
    batches = iter(loader)
    return [outcome(batches.__next__) for _ in range(len(loader))]


# The batches here are smaller than those for which pandas is worth gathering.
with_small_pandas_batches = mock.patch.object(dataframes, "_FEWEST_SAMPLES", 1)


@with_small_pandas_batches
def assert_path(dataset, is_gathered, *, nests=True, **options):
    """Batches and generators are torch's, and were made the given way. None allows either."""

    def program(data):
        nested = data.random_split(data.ConcatDataset([dataset, dataset]), [0.7, 0.3])[0]
        random.seed(0), np.random.seed(0)
        rng = np.random.default_rng(0)
        if hasattr(dataset, "rng"):
            dataset.rng = rng
        passes = [batches_of(data, each, **options) for each in (dataset, nested)[: 1 + nests]]
        return passes, random.random(), np.random.rand(), rng.random()

    with warnings.catch_warnings(action="ignore"):
        if is_gathered is not None:
            loader = croupier.DataLoader(dataset, **options)
            assert is_whole_batch(loader) == is_gathered, loader.explain()
        with per_sample_batches() as fetched:
            passes, *_ = assert_matches_torch(program)
    delivered = [each for batches in passes for each in batches if not isinstance(each, type)]
    if is_gathered is not None:
        assert len(fetched) == (0 if is_gathered else len(delivered))
        assert delivered or not is_gathered
    for batch in delivered:
        storages = [
            each.untyped_storage().data_ptr() for each in _tensors_in(batch) if each.numel()
        ]
        assert len(set(storages)) == len(storages)
    return len(delivered) - len(fetched)


def _tensors_in(batch):
    if isinstance(batch, dict | list | tuple):
        parts = batch.values() if isinstance(batch, dict) else batch
        return [each for part in parts for each in _tensors_in(part)]
    return [batch] if isinstance(batch, torch.Tensor) else []
