"""Random datasets, samplers and loader options give torch's batches and generator states."""

import warnings
from contextlib import nullcontext
from itertools import islice
from unittest.mock import patch

import croupier
import numpy as np
import torch
import torch.utils.data as theirs
from croupier._run.fetch.per_sample import PerSampleFetcher
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_matches_torch
from trees import structures, trees

# Each takes a library, the dataset's length and a generator. Croupier's own run on both loaders.
SAMPLERS = [
    lambda data, n, g: data.SequentialSampler(range(n)),
    lambda data, n, g: data.RandomSampler(range(n), generator=g),
    lambda data, n, g: data.RandomSampler(range(n), False, 2 * n + 1, g),
    lambda data, n, g: data.RandomSampler(range(n), True, 40, g),
    lambda data, n, g: data.SubsetRandomSampler(list(range(n)), g),
    lambda data, n, g: data.SubsetRandomSampler(np.arange(-n, n, 2, "i4"), g),
    lambda data, n, g: data.SubsetRandomSampler(torch.arange(n), g),
    lambda data, n, g: data.DistributedSampler(range(n), 3, 2),
    lambda data, n, g: data.DistributedSampler(range(n), 2, 1, seed=5, drop_last=True),
    lambda data, n, g: theirs.WeightedRandomSampler([1] * n, 9, generator=g),
    lambda data, n, g: np.arange(-n, n),
    lambda data, n, g: croupier.WeightedRandomSampler(range(1, n + 1), n, n % 2 == 0, g),
    lambda data, n, g: croupier.LazyRandomSampler(range(n), generator=g),
    lambda data, n, g: croupier.ClassBalancedSampler(np.arange(n) % 3, generator=g),
    lambda data, n, g: croupier.MixtureSampler([n, 0], [1, 0], 7, generator=g),
]
BATCH_SAMPLERS = [
    lambda data, n, g: croupier.VariableBatchSampler(n, [1, 4, 2], shuffle=True, generator=g),
    lambda data, n, g: croupier.TokenBudgetBatchSampler(np.arange(n) % 4 + 1, 8, generator=g),
    lambda data, n, g: croupier.ClassBatchSampler(np.arange(n) % 2, 1, 3, generator=g),
    lambda data, n, g: [[n - 1], np.arange(-n, 0), (0, 0)],
]


class Noisy(theirs.Dataset):
    """Draws for each sample, so any change in the order of calls shows."""

    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index], torch.rand(()), int(index)


def reversing(samples):
    return theirs.default_collate(samples[::-1])


@st.composite
def indexing(draw):
    """A function from a library, a length and a generator to the options that choose indices."""
    sampler, size = draw(st.sampled_from(SAMPLERS)), draw(st.integers(1, 14))
    batches, drop_last = draw(st.sampled_from(BATCH_SAMPLERS)), draw(st.booleans())
    batching = {"batch_size": size, "drop_last": drop_last}
    forms = [
        lambda *_: batching,
        lambda *_: batching | {"shuffle": True},
        lambda *given: batching | {"sampler": sampler(*given)},
        lambda *given: {"batch_sampler": given[0].BatchSampler(sampler(*given), size, drop_last)},
        lambda *given: {"batch_sampler": batches(*given)},
        lambda *given: {"batch_size": None, "sampler": sampler(*given)},
    ]
    return draw(st.sampled_from(forms))


with_workers = st.fixed_dictionaries(
    {
        "num_workers": st.integers(1, 2),
        "prefetch_factor": st.integers(1, 3),
        "persistent_workers": st.booleans(),
        "multiprocessing_context": st.sampled_from([None, "fork"]),
    }
)
# Forking is slow, so few examples do.
worker_options = st.integers(0, 5).flatmap(lambda die: with_workers if die == 5 else st.just({}))


@given(
    choose=st.data(),
    n=st.integers(1, 12),
    indices=indexing(),
    workers=worker_options,
    collate_fn=st.sampled_from([None, None, theirs.default_collate, reversing]),
    extras=st.sampled_from([{}, {"device": "cpu"}, {"batch_transform": lambda batch: batch}]),
    parts_from=st.sampled_from([croupier, theirs]),
    is_noisy=st.sampled_from([False, False, False, True]),
    seed=st.none() | st.integers(0, 2**63),
    stops=st.lists(st.none() | st.integers(0, 3), min_size=1, max_size=3),
)
def test_any_loader(
    choose, n, indices, workers, collate_fn, extras, parts_from, is_noisy, seed, stops
):
    tree = choose.draw(structures.flatmap(lambda structure: trees(n, structure)))

    def program(data):
        parts = parts_from if data is croupier else theirs
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        options = indices(parts, n, generator) | workers | (extras if data is croupier else {})
        is_batched = options.get("batch_size", 1) is not None
        loader = data.DataLoader(
            Noisy(tree(parts)) if is_noisy else tree(parts),
            collate_fn=collate_fn if is_batched else None,
            generator=generator,
            **options,
        )
        must_gather = (
            data is croupier and is_batched and not is_noisy and collate_fn is not reversing
        )
        assert not must_gather or "fetch: whole-batch" in loader.explain()
        no_fallback = patch.object(PerSampleFetcher, "fetch", side_effect=AssertionError)
        with no_fallback if must_gather else nullcontext():
            return len(loader), run_epochs(loader, stops, generator or torch.default_generator)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "DistributedSampler repeats")
        assert_matches_torch(program)


def run_epochs(loader, stops, generator):
    """The loop draws from the generator too, as dropout would."""
    seen = []
    for epoch, stop in enumerate(stops):
        if isinstance(loader.sampler, theirs.DistributedSampler):
            loader.sampler.set_epoch(epoch)
        for batch in islice(loader, stop):
            seen += [batch, generator.get_state(), torch.rand((), generator=generator)]
        seen.append(generator.get_state())
    return seen
