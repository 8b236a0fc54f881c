"""`PrioritySampler`, and the short passes of `WeightedRandomSampler` that share its sums."""

import copy
import io
from itertools import islice

import croupier
import numpy as np
import pandas as pd
import pytest
import torch
from croupier import DataLoader, PrioritySampler, ResumableDataLoader
from scipy import stats

N = 300
PRIORITIES = np.arange(N) % 7 * 1.5


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def assert_follows(indices, weights):
    """With another seed, this would be a false alarm once in 10,000 times."""
    counts = np.bincount(indices, minlength=len(weights))
    assert not counts[weights == 0].any()
    expected = weights / weights.sum() * len(indices)
    assert stats.chisquare(counts[weights > 0], expected[weights > 0]).pvalue > 1e-4


@pytest.mark.parametrize("alpha", [0, 0.6, 1, 2])
def test_draws_follow_the_priorities_to_the_power_alpha(alpha):
    sampler = PrioritySampler(np.ones(N), 200_000, alpha=alpha)
    sampler.update(np.arange(N), PRIORITIES)
    (drawn,) = DataLoader(torch.arange(N), len(sampler), sampler=sampler)
    assert_follows(drawn, PRIORITIES**alpha * (PRIORITIES > 0))


def test_outputs_are_pinned():
    assert list(PrioritySampler(PRIORITIES, 6, alpha=0.6, generator=seeded())) == [
        263,
        298,
        283,
        89,
        55,
        12,
    ]


@pytest.mark.parametrize("dataset", [torch.arange(N), list(range(N)), dict(enumerate(range(N)))])
@pytest.mark.parametrize("cls", [DataLoader, ResumableDataLoader, torch.utils.data.DataLoader])
def test_an_update_acts_on_the_next_batch(cls, dataset):
    sampler = PrioritySampler(np.eye(N)[0], 40)
    for step, batch in enumerate(cls(dataset, 4, sampler=sampler)):
        assert batch.tolist() == [step] * 4
        sampler.update([step, step + 1], [0, 1e-300])
    assert step == 9


def test_importance_undoes_the_bias():
    sampler = PrioritySampler(PRIORITIES, 1, alpha=0.7)
    chances = PRIORITIES**0.7 / (PRIORITIES**0.7).sum()
    weights = sampler.importance(torch.arange(N).view(3, -1), 1)
    assert (weights.shape, weights.dtype) == ((3, 100), torch.float32)
    uniform = (PRIORITIES > 0) / (PRIORITIES > 0).sum()
    np.testing.assert_allclose(chances * weights.flatten().numpy(), uniform, rtol=1e-6)
    torch.testing.assert_close(sampler.importance(range(N), 0.5), weights.flatten().sqrt())
    sampler.update([1, 2], [0, 5])
    assert sampler.importance([2], 0.4) == PrioritySampler(
        sampler.priorities, 1, alpha=0.7
    ).importance([2], 0.4)


@pytest.mark.parametrize(
    "priorities",
    [
        [4, 9, 2],
        torch.tensor([4.0, 9, 2], requires_grad=True) * 1,
        torch.tensor([[4], [9], [2]], dtype=torch.bfloat16),
        np.array([2, 0, 9, 0, 4], "f2")[::-2],
        pd.Series([4, 9, 2], index=[2, 1, 0]),
    ],
)
@pytest.mark.parametrize(
    "indices",
    [
        [3, 1, 1],
        (-1, 1, 1),
        torch.tensor([1, 1, 3]).flip(0),
        np.array([3, 1, 1], "u1"),
        pd.Series([3, 1, 1]),
    ],
)
def test_updates_as_people_hold_them(indices, priorities):
    sampler = PrioritySampler([1] * 4, 50, generator=seeded())
    sampler.update(indices, priorities)
    assert sampler.priorities.tolist() == [1, 2, 1, 4]
    assert list(sampler) == list(PrioritySampler([1, 2, 1, 4], 50, generator=seeded()))


def test_one_priority_for_all_indices_and_none_at_all():
    sampler = PrioritySampler([1] * 4, 1)
    (
        sampler.update([0, 1], 5),
        sampler.update(np.int32(3), torch.tensor(2.0)),
        sampler.update([], []),
    )
    assert sampler.priorities.tolist() == [5, 5, 1, 2]


@pytest.mark.parametrize(
    ("indices", "priorities", "error", "message"),
    [
        ([0, 1], [5, np.nan], ValueError, r"priorities\[1\] is nan"),
        ([0, 1], [5, -1], ValueError, r"priorities\[1\] is -1"),
        ([0, 1], [5, np.inf], ValueError, r"priorities\[1\] is inf"),
        ([0, 1], [5, 1e300], ValueError, "over 1e298"),
        ([0, 4], [5, 5], IndexError, r"indices\[1\] is 4"),
        ([0, 1], [5], ValueError, r"shape \(2,\), but priorities has \(1,\)"),
        ([[0, 1]] * 3, [[5] * 3] * 2, ValueError, "shape"),
        ([0.0], [5], TypeError, "integers"),
        (torch.tensor([True, False]), [5, 5], TypeError, "mask"),
        ([0], ["5"], TypeError, "real numbers"),
    ],
)
def test_a_bad_update_changes_nothing(indices, priorities, error, message):
    sampler = PrioritySampler([0, 1, 0, 0], 20)
    with pytest.raises(error, match=message):
        sampler.update(indices, priorities)
    assert (sampler.priorities.tolist(), set(sampler)) == ([0, 1, 0, 0], {1})


def test_the_priorities_change_only_through_the_sampler():
    sampler = PrioritySampler(given := np.array([1.0, 0]), 20)
    given[1] = 9
    with pytest.raises(ValueError, match="read-only"):
        sampler.priorities[1] = 9
    copy.copy(sampler).update(1, 9)
    assert set(sampler) == {0}
    sampler.priorities = [0, 0, 1e-9, 1]
    assert set(sampler) == {3}
    sampler.alpha = 0
    assert set(sampler) == {2, 3}


def test_a_replay_buffer_that_fills_up():
    buffer, sampler = [], PrioritySampler(np.zeros(N), 8)
    with pytest.raises(ValueError, match="all 300 priorities are zero"):
        list(sampler)
    for step in range(5):
        buffer.append(step), sampler.update(step, 1.0)
        assert next(iter(DataLoader(buffer, 8, sampler=sampler))).max() <= step
    sampler.update(9, 1.0)
    with pytest.raises(ValueError, match="300, but the dataset has 5"):
        iter(DataLoader(buffer, 8, sampler=sampler))


def test_it_cannot_be_sharded():
    class Mine(PrioritySampler):
        def __iter__(self):
            return super().__iter__()

    for sampler in (PrioritySampler([1], 1), croupier.BatchSampler(Mine([1], 1), 1, False)):
        with pytest.raises(ValueError, match="PrioritySampler cannot be sharded"):
            croupier.ShardedSampler(sampler, 2, 0)


def stored(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


class Pairs:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        indices = iter(self.sampler)
        while batch := list(islice(indices, 4)):
            yield batch


@pytest.mark.parametrize("way", ["loader", "wrapped", "sampler alone"])
def test_a_resume_is_exact_from_every_step(way):
    def make(seed):
        sampler = PrioritySampler(np.ones(N), 18, alpha=0.8, generator=seeded(seed))
        options = (
            {"batch_sampler": Pairs(sampler)}
            if way == "wrapped"
            else {"sampler": sampler, "batch_size": 4}
        )
        loader = (DataLoader if way == "sampler alone" else ResumableDataLoader)(
            torch.arange(N), **options
        )

        def steps():
            while True:
                for batch in loader:
                    sampler.update(batch, batch % 5 * 40.0)
                    yield batch.tolist()

        return sampler if way == "sampler alone" else loader, steps()

    holder, steps = make(0)
    states, expected = zip(
        *((stored(holder.state_dict()), next(steps)) for _ in range(16)), strict=True
    )
    for step, state in enumerate(states):
        holder, steps = make(1)
        holder.load_state_dict(state)
        assert tuple(islice(steps, 16 - step)) == expected[step:], step


def test_an_update_after_a_load_is_kept():
    loader = ResumableDataLoader(torch.arange(3), 2, sampler=PrioritySampler([1, 0, 0], 20))
    list(islice(loader, 2))
    loader.load_state_dict(loader.state_dict())
    loader.sampler.update([0, 2], [0, 1])
    assert torch.cat(list(loader)).tolist() == [2] * 16


@pytest.mark.parametrize("scale", [1, 1e-300, 1e290, 1e307, 5e-324])
def test_short_weighted_passes_follow_the_weights(scale):
    sampler = croupier.WeightedRandomSampler(np.arange(5000) % 7 * scale, 250)
    drawn = np.concatenate([list(sampler) for _ in range(400)])
    assert_follows(drawn, np.arange(5000) % 7 * 1.0)


def test_a_short_pass_uses_the_sums_except_where_a_checkpoint_relies_on_its_order():
    def sampler(count=4):
        return croupier.WeightedRandomSampler(PRIORITIES, count, generator=seeded())

    assert list(sampler()) == list(PrioritySampler(PRIORITIES, 4, generator=seeded()))
    assert list(sampler()) != list(sampler(N))[:4]
    for make in (
        lambda count: ResumableDataLoader(torch.arange(N), 4, sampler=sampler(count)),
        lambda count: ResumableDataLoader(torch.arange(N), batch_sampler=Pairs(sampler(count))),
        lambda count: croupier.ShardedSampler(Pairs(sampler(count))),
    ):
        assert list(next(iter(make(4)))) == list(next(iter(make(N))))


def test_another_epoch_leaves_a_loaded_pass_behind():
    sampler, loaded = (PrioritySampler(PRIORITIES, 6) for _ in range(2))
    sampler.set_epoch(0)
    list(islice(sampler, 2))
    loaded.load_state_dict(sampler.state_dict())
    sampler.set_epoch(1), loaded.set_epoch(1)
    assert list(loaded) == list(sampler)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}])
@pytest.mark.parametrize("data", [croupier, torch.utils.data])
def test_importance_is_that_of_the_draw_whatever_was_updated_since(data, options):
    expected = []

    class Recording(croupier.PrioritySampler):
        def __iter__(self):
            for index in super().__iter__():
                expected.append(self.priorities.mean() / self.priorities[index])
                yield index

    sampler, weights = Recording(torch.ones(6), 240), []
    for indices in data.DataLoader(torch.arange(6), 12, sampler=sampler, **options):
        sampler.update(indices, torch.rand(12) + 0.1)
        weights += sampler.importance(indices.view(3, 4), 1).flatten().tolist()
    assert weights == pytest.approx(expected)


def test_importance_of_some_of_a_batch_and_of_an_index_that_was_not_drawn():
    sampler = croupier.PrioritySampler([3.0, 1.0, 0.0, 0.0], 50)
    list(sampler)
    sampler.priorities = [0.0, 1.0, 3.0, 0.0, 2.0]
    assert sampler.importance([4, 1, -5, 2, 3], 1).tolist() == pytest.approx(
        [1, 2, 2 / 3, 2 / 3, 0]
    )


def test_importance_of_single_draws_that_recur_among_the_prefetched():
    sampler, expected, weights = croupier.PrioritySampler(torch.ones(2), 60), [], []
    batches, waiting = iter(sampler), []
    for index in batches:
        expected.append(sampler.priorities.mean() / sampler.priorities[index])
        if len(waiting := [*waiting, index]) > 3:
            weights += sampler.importance([index := waiting.pop(0)], 1).tolist()
            sampler.update([index], torch.rand(1) + 0.1)
    assert weights == pytest.approx(expected[:-3])
