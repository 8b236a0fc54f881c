"""Absurd sizes get a quick answer or a clear refusal."""

import croupier
import pytest
import torch
from oracle import on_linux, run_python


@pytest.mark.parametrize(
    "work",
    [
        lambda: croupier.randperm(2**40),
        lambda: croupier.randperm(2**70),
        lambda: next(iter(croupier.RandomSampler(range(2**60)))),
        lambda: next(iter(croupier.SubsetRandomSampler(range(2**60)))),
        lambda: next(iter(croupier.DistributedSampler(range(2**60), 2, 0))),
        lambda: croupier.random_split(range(2**60), [0.5, 0.5]),
        lambda: next(iter(croupier.DataLoader(torch.ones(1).expand(2**60), 2**59))),
        lambda: next(iter(croupier.DataLoader(torch.ones(1).expand(8, 2**50), 2))),
    ],
)
def test_too_big_for_memory(work):
    with pytest.raises(MemoryError, match="not enough memory"):
        work()


def test_a_refused_shuffle_leaves_the_generator_alone():
    before = torch.get_rng_state()
    with pytest.raises(MemoryError):
        croupier.randperm(2**40)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_huge_batch_size_costs_only_what_there_is():
    assert [len(batch) for batch in croupier.DataLoader(torch.ones(5), 2**62, shuffle=True)] == [5]


@on_linux
def test_under_a_memory_cap_nothing_aborts():
    script = """
        import resource, torch, croupier
        weights = torch.ones(60_000_000, dtype=torch.double)
        samplers = [croupier.WeightedRandomSampler(weights, 10**7, flag) for flag in (True, False)]
        samplers += [croupier.RandomSampler(range(200_000_000))]
        samplers += [croupier.BatchSampler(croupier.SequentialSampler(range(10**7)), 10**7, False)]
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 200 * 2**20,) * 2)
        for sampler in samplers:
            try:
                next(iter(sampler))
            except MemoryError:
                print("refused")
    """
    assert run_python(script).split() == ["refused"] * 4


ABSURD = {
    "DataLoader(x, 2**70, shuffle=True)": "answered",
    "DataLoader(list(x), 2**62, num_workers=1)": "answered",
    "ResumableDataLoader(huge, 4, shuffle=True)": "answered",
    "ShardedSampler(range(2**60), 2, 1)": "answered",
    "ShardedSampler(RandomSampler(huge), 2**59, 2**58)": "answered",
    "RandomSampler(x, True, 10**100)": "answered",
    "ClassBatchSampler([0, 1], 2, 2, num_batches=2**70)": "answered",
    "DataLoader(huge, 4, shuffle=True)": "not enough memory for a shuffle",
    "DataLoader(huge, 2**62)": "not enough memory for a batch",
    "DataLoader(range(2**60), 2**25)": "not enough memory for a batch",
    "BatchSampler(RandomSampler(x, False, 2**62, own), 2**62, False)": "memory for a batch",
    "BatchSampler(RandomSampler(x, True, 2**62, own), 2**40, False)": "memory for a batch",
    "VariableBatchSampler(2**60, [2**62])": "not enough memory for a batch",
    "DataLoader(huge, num_workers=1, prefetch_factor=2**62)": "memory for prefetched batches",
    "WeightedRandomSampler(huge, 1)": "weights has 1152921504606846976 items; the limit",
    "WeightedRandomSampler(range(2**60), 1)": "weights has 1152921504606846976 items; the limit",
    "ClassBalancedSampler(range(2**60))": "labels has 1152921504606846976 items; the limit",
    "ClassBalancedSampler(range(4 * 10**9))": "not enough memory for labels",
    "WeightedRandomSampler(range(4 * 10**9), 1)": "not enough memory for weights",
    "PrioritySampler(range(2**60), 1)": "priorities has 1152921504606846976 items; the limit",
    "BatchSampler(PrioritySampler([1], 2**70), 2**50, False)": "not enough memory",
    "TokenBudgetBatchSampler(huge, 9)": "lengths has 1152921504606846976 items; the limit",
    "VariableBatchSampler(5, range(1, 2**60))": "batch_sizes has",
    "DistributedSampler(x, 2**70, 5)": "num_replicas is 1180591620717411303424; it must be below",
    "ShardedSampler(RandomSampler(x), 2**70, 5)": "num_replicas is 1180591620717411303424",
    "PadCollate(multiple_of=2**70)": "multiple_of is 1180591620717411303424; it must be below",
}


@on_linux
def test_absurd_sizes_under_a_memory_cap():
    script = """
        import resource, sys, torch
        from croupier import *
        x, huge, own = torch.ones(5), torch.ones(1).expand(2**60), torch.Generator()
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30,) * 2)
        for source in sys.argv[1:]:
            try:
                next(iter(eval(source)))
                print("answered")
            except (MemoryError, ValueError) as error:
                print(error)
    """
    printed = run_python(script, *ABSURD).splitlines()
    for (source, expected), line in zip(ABSURD.items(), printed, strict=True):
        assert expected in line, source
