"""The unweighted samplers give torch's indices, and move generators just when torch does."""

from itertools import islice

import croupier
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_matches_torch, outcome

sizes = st.one_of(st.integers(1, 40), st.sampled_from([623, 624, 625, 626, 1024, 1025, 2100]))
seeds = st.none() | st.integers(0, 2**64 - 1)


def generator_from(seed):
    return None if seed is None else torch.Generator().manual_seed(seed)


def trace(sampler, generator, stops):
    """Passes that end early or late, with a foreign draw from the generator after each item."""
    seen = []
    for stop in stops:
        for item in islice(sampler, stop):
            seen.append((item, torch.randint(2**20, (), generator=generator).item()))
        seen.append((generator or torch.default_generator).get_state())
    return seen


stops = st.lists(st.none() | st.integers(0, 70), min_size=1, max_size=3)
batchings = st.none() | st.tuples(st.integers(1, 70), st.booleans())


def batched(data, sampler, batching):
    return sampler if batching is None else data.BatchSampler(sampler, *batching)


@given(st.integers(0, 3000), seeds, st.integers(0, 700))
def test_randperm(n, seed, words_before):
    def program(data):
        generator = generator_from(seed)
        torch.randint(5, (words_before,), generator=generator)
        torch.randn(1, dtype=torch.double, generator=generator)  # Leaves a cached normal draw.
        randperm = croupier.randperm if data is croupier else torch.randperm
        return randperm(n, generator=generator), generator and generator.get_state()

    assert_matches_torch(program)


@given(sizes, st.booleans(), st.none() | st.integers(1, 200), seeds, batchings, stops)
def test_random_sampler(n, replacement, num_samples, seed, batching, stops):
    def program(data):
        generator = generator_from(seed)
        sampler = data.RandomSampler(range(n), replacement, num_samples, generator)
        return trace(batched(data, sampler, batching), generator, stops)

    assert_matches_torch(program)


@pytest.mark.parametrize("n", [2**28 - 1, 2**28, 2**32 - 1, 2**32, 2**32 + 1, 2**62 + 5])
@pytest.mark.parametrize("seed", [None, 3])
def test_replacement_from_a_huge_dataset(n, seed):
    def program(data):
        generator = generator_from(seed)
        return trace(data.RandomSampler(range(n), True, 100, generator), generator, [None])

    assert_matches_torch(program)


@pytest.mark.parametrize("replacement", [False, True])
@pytest.mark.parametrize("seed", [None, 3])
def test_endless_num_samples(replacement, seed):
    def program(data):
        generator = generator_from(seed)
        sampler = data.RandomSampler(range(7), replacement, int(1e100), generator)
        return trace(sampler, generator, [100])

    assert_matches_torch(program)


def test_a_few_samples_of_a_large_dataset():
    assert_matches_torch(lambda data: list(data.RandomSampler(range(3_000_000), num_samples=50)))


KEY_FORMS = [list, tuple, np.array, torch.tensor, lambda keys: [str(key) for key in keys]]


@given(st.integers(0, 50), st.sampled_from(KEY_FORMS), seeds, batchings, stops)
def test_subset_random_sampler_passes_keys_through(n, form, seed, batching, stops):
    def program(data):
        generator = generator_from(seed)
        sampler = data.SubsetRandomSampler(form(range(100, 100 + n)), generator)
        return trace(batched(data, sampler, batching), generator, stops)

    assert_matches_torch(program)


@given(
    st.integers(0, 30) | sizes,
    st.integers(1, 12) | st.just(1500),
    st.integers(0, 2000),
    st.booleans(),
    st.booleans(),
    st.integers(-(2**40), 2**40),
    batchings,
)
def test_distributed_sampler(n, ranks, rank, shuffle, drop_last, seed, batching):
    def program(data):
        sampler = data.DistributedSampler(range(n), ranks, rank % ranks, shuffle, seed, drop_last)
        epochs = []
        for epoch in range(3):
            indices = iter(batched(data, sampler, batching))
            sampler.set_epoch(epoch + 5)  # A batch sampler sees this; a bare one has read it.
            epochs.append((len(sampler), list(indices)))
        return epochs

    assert_matches_torch(program)


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("new_size", [0, 3, 11, 30])
def test_distributed_sampler_over_a_resized_dataset(drop_last, new_size):
    def program(data):
        dataset = list(range(10))
        sampler = data.DistributedSampler(dataset, 4, 3, drop_last=drop_last)
        dataset[:] = range(new_size)
        return outcome(lambda: list(sampler))

    assert_matches_torch(program)


@given(
    st.integers(0, 40),
    st.integers(1, 45) | st.just(2**62),
    st.sampled_from(["sequential", "foreign"]),
)
def test_batch_sampler(n, size, kind):
    def program(data):
        items = data.SequentialSampler(range(n)) if kind == "sequential" else ["a", None, 2.5] * n
        samplers = [
            data.BatchSampler(items, size, False),
            data.BatchSampler(items, min(size, 50), True),
        ]
        return [(len(sampler), list(sampler)) for sampler in samplers]

    assert_matches_torch(program)


@pytest.mark.parametrize("drop_last", [False, True])
def test_batch_size_changed_in_mid_pass(drop_last):
    def program(data):
        sampler, batches = data.BatchSampler(data.RandomSampler(range(50)), 2, drop_last), []
        for batch in sampler:
            batches.append(batch)
            sampler.batch_size += 1
        return batches

    assert_matches_torch(program)


@pytest.mark.parametrize("seed", [None, 3])
def test_a_lowered_batch_size_takes_no_more_from_a_shared_generator(seed):
    def program(data):
        generator = generator_from(seed)
        sampler = data.BatchSampler(data.RandomSampler(range(9), True, 500, generator), 100, False)
        batches = iter(sampler)
        first, sampler.batch_size = next(batches), np.uint8(7)
        return first, trace(batches, generator, [None])

    assert_matches_torch(program)


@pytest.mark.parametrize("seed", [None, 3])
def test_a_dataset_that_grows_in_mid_pass(seed):
    def program(data):
        dataset, seen = list(range(10)), []
        for index in data.RandomSampler(dataset, generator=generator_from(seed)):
            seen.append(index)
            if len(seen) == 4:
                dataset += [10, 11, 12]
        return seen

    assert_matches_torch(program)


def test_subclass_overrides_are_called():
    def program(data):
        class Halved(data.RandomSampler):
            @property
            def num_samples(self):
                return len(self.data_source) // 2

        class Doubled(data.RandomSampler):
            def __iter__(self):
                return (2 * index for index in super().__iter__())

        return [list(data.BatchSampler(cls(range(11)), 3, False)) for cls in (Halved, Doubled)]

    assert_matches_torch(program)


def test_randperm_follows_the_default_device():
    with torch.device("meta"):
        assert croupier.randperm(4).is_meta


@pytest.mark.slow
@pytest.mark.parametrize("n", [214_748_363, 214_748_364])
def test_randperm_on_both_sides_of_torchs_change_of_algorithm(n):
    ours, theirs = torch.Generator().manual_seed(5), torch.Generator().manual_seed(5)
    assert torch.equal(croupier.randperm(n, generator=ours), torch.randperm(n, generator=theirs))
    assert torch.equal(ours.get_state(), theirs.get_state())


@pytest.mark.parametrize("n", [2**19 - 1, 2**19, 3_000_000])
@pytest.mark.parametrize("size", [1, 700, 5000])
def test_a_large_shuffle_on_both_sides_of_its_move_from_a_map_to_an_array(n, size):
    expected = torch.randperm(n, generator=torch.Generator().manual_seed(n))
    for count in (1000, 12_000):
        sampler = croupier.RandomSampler(range(n), False, count, torch.Generator().manual_seed(n))
        batches = croupier.BatchSampler(sampler, size, False)
        assert [index for batch in batches for index in batch] == expected[:count].tolist()
