import sys
from itertools import chain, islice, product

import croupier as data
import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from common import LABELS, LENGTHS, RANKS, N, X, check_epochs, from_all_ranks

FOLDER = sys.argv[1]


class Augmented(data.Dataset):
    def __len__(self):
        return N

    def __getitem__(self, index):
        return index + torch.rand(()) / 2


class Forwarding(data.ResumableDataLoader):
    def __iter__(self):
        yield from super().__iter__()


def new_accelerator(steps=1, **options):
    """As in a new process, whose random state is unlike that of any other rank."""
    torch.seed()
    configuration = DataLoaderConfiguration(**options)
    return Accelerator(cpu=True, gradient_accumulation_steps=steps, dataloader_config=configuration)


def epochs_of(loader):
    return [[batch.long().tolist() for batch in loader] for _ in range(3)]


def tokens():
    return data.TokenBudgetBatchSampler(LENGTHS, 24)


def options_for_each_sampler():
    yield {"batch_size": 4, "shuffle": True}, {}
    yield {"batch_size": 4, "sampler": data.LazyRandomSampler(X)}, {}
    yield {"batch_size": 4, "sampler": data.ClassBalancedSampler(LABELS)}, {"is_balanced": True}
    yield {"batch_sampler": tokens()}, {"spare": 24}


def check_accelerates_own_prepare():
    for options, expected in options_for_each_sampler():
        loader = data.DataLoader(-X, batch_transform=torch.neg, **options)
        check_epochs(epochs_of(new_accelerator().prepare(loader)), **expected)
    accelerator = new_accelerator()
    loader = accelerator.prepare(data.DataLoader(-X, 4, batch_transform=torch.neg))
    assert int(torch.cat(list(accelerator.skip_first_batches(loader, 2))).min()) > 0
    holes = [None] * N
    with pytest.raises(RuntimeError, match=r"croupier\.prepare"):
        list(accelerator.prepare(data.DataLoader(holes, collate_fn=data.SkipNone())))
    refused = [data.ResumableDataLoader(X)]
    if RANKS > 1:
        for library in (data, torch.utils.data):
            refused += [library.DataLoader(X, sampler=data.ShardedSampler(data.RandomSampler(X)))]
    for loader in refused:
        with pytest.raises(TypeError, match=r"croupier\.prepare"):
            accelerator.prepare(loader)


def check_every_row_once():
    for loader_class in (data.DataLoader, data.ResumableDataLoader):
        sharded = [
            ({"batch_size": 4, "sampler": data.ShardedSampler(data.RandomSampler(X))}, {}),
            ({"batch_size": 4, "sampler": data.DistributedSampler(X, RANKS, 0)}, {}),
            ({"batch_sampler": data.ShardedSampler(tokens())}, {"spare": 24}),
        ]
        for options, expected in [*options_for_each_sampler(), *sharded]:
            loader = loader_class(-X, batch_transform=torch.neg, device="cpu", **options)
            prepared = data.prepare(new_accelerator(), loader)
            assert "fetch: whole-batch" in prepared.explain()
            assert isinstance(prepared, torch.utils.data.DataLoader)
            epochs = epochs_of(prepared)
            assert len(epochs[0]) == len(prepared)
            check_epochs(epochs, **expected)


def trace(prepare, accelerator, loader):
    steps = []
    for batch in prepare(accelerator, loader):
        with accelerator.accumulate():
            gathered = accelerator.gather_for_metrics(batch) if accelerator.even_batches else batch
            steps.append((batch.tolist(), gathered.tolist(), accelerator.sync_gradients))
    return steps


def check_that_it_deals_as_accelerate_does():
    settings = ({}, {"split_batches": True}, {"even_batches": False})
    for rows, drop_last, options in product((1, 3, 8, 21, 23), (False, True), settings):
        given = {"dataset": X[:rows], "batch_size": 4, "drop_last": drop_last}
        expected = trace(
            Accelerator.prepare, new_accelerator(4, **options), torch.utils.data.DataLoader(**given)
        )
        for cls in (torch.utils.data.DataLoader, data.DataLoader, data.ResumableDataLoader):
            steps = trace(data.prepare, new_accelerator(4, **options), cls(**given))
            assert steps == expected, (cls, rows, drop_last, options, steps, expected)


def check_metrics_over_uneven_batches():
    accelerator = new_accelerator()
    batches = data.VariableBatchSampler(21, [2, 5, 3, 7, 4], shuffle=True)
    loader = data.prepare(accelerator, data.ResumableDataLoader(X[:21], batch_sampler=batches))
    rows = [
        accelerator.gather_for_metrics(batch.tolist(), use_gather_object=True) for batch in loader
    ]
    assert sorted(chain(*rows)) == list(range(21))


def check_resume(name, make_loader, **options):
    def run(start):
        accelerator = new_accelerator(**options)
        loader, batches = data.prepare(accelerator, make_loader()), []
        if start is not None:
            accelerator.load_state(f"{FOLDER}/{name}/{start}")
        for _ in range(loader.epoch, 2):
            for batch in loader:
                batches.append(batch.tolist())
                if start is None:
                    accelerator.save_state(f"{FOLDER}/{name}/{len(batches)}")
        accelerator.wait_for_everyone()
        return batches

    unbroken = run(None)
    for step in range(1, len(unbroken) + 1):
        assert run(step) == unbroken[step:], (name, step)


def check_skipping_and_step_limits():
    def make():
        accelerator = new_accelerator()
        loader = data.ResumableDataLoader(-X, 4, True, seed=0, batch_transform=torch.neg)
        return accelerator, data.prepare(accelerator, loader)

    epochs, (accelerator, loader) = epochs_of(make()[1]), make()
    assert [batch.tolist() for batch in islice(loader, 2)] == epochs[0][:2]
    assert [batch.tolist() for batch in accelerator.skip_first_batches(loader, 2)] == epochs[1][2:]
    assert [batch.tolist() for batch in loader] == epochs[2]


def check_that_a_skipping_pass_is_seeded_and_saved():
    def make(dataset, **options):
        loader = data.ResumableDataLoader(dataset, 4, True, seed=0, **options)
        return data.prepare(accelerator, loader)

    accelerator, holes = new_accelerator(), [None if at % 8 else at for at in range(N)]
    for given in ({"dataset": Augmented()}, {"dataset": holes, "collate_fn": data.SkipNone()}):
        expected, loader = [batch.tolist() for batch in make(**given)], make(**given)
        for step, batch in enumerate(accelerator.skip_first_batches(loader, 2), 2):
            assert batch.tolist() == expected[step]
            (resumed := make(**given)).load_state_dict(loader.state_dict())
            rest = [] if resumed.epoch else [batch.tolist() for batch in resumed]
            assert rest == expected[step + 1 :]
        assert (step + 1, loader.epoch) == (len(expected), 1)
        assert not list(accelerator.skip_first_batches(resumed, len(resumed)))
        assert [each.tolist() for each in resumed] == [each.tolist() for each in loader]


def check_settings():
    def rows(loader, **options):
        prepared = data.prepare(new_accelerator(**options), loader)
        return from_all_ranks(torch.cat(list(prepared)).tolist())

    for seed in (None, 3):
        loader = data.DataLoader(X, 4, sampler=data.LazyRandomSampler(X))
        assert sorted(chain(*rows(loader, use_seedable_sampler=True, data_seed=seed))) == X.tolist()
    seeded = {"use_seedable_sampler": True, "data_seed": 3}
    first, second = (rows(data.ResumableDataLoader(X, 4, True), **seeded) for _ in range(2))
    assert first == second
    with pytest.raises(ValueError, match="cannot do dispatch_batches"):
        rows(data.ResumableDataLoader(X), dispatch_batches=True)
    accelerator = new_accelerator()
    accelerator.rng_types = ["torch"]
    loader = data.prepare(accelerator, data.ResumableDataLoader(X[:10], 2))
    loader.batch_sampler.even_batches = False  # As `join_uneven_inputs` does.
    assert sorted(chain(*from_all_ranks(torch.cat(list(loader)).tolist()))) == list(range(10))
    assert len(set(from_all_ranks(float(torch.rand(()))))) == 1


def check_equal_steps():
    if RANKS == 1:
        accelerator = new_accelerator()
        loader = data.DataLoader([*range(8), None], 4, collate_fn=data.SkipNone())
        rows = map(accelerator.gather_for_metrics, data.prepare(accelerator, loader))
        assert torch.cat(list(rows)).tolist() == list(range(8))
    holes = [None if index in (0, 9, N - 1) else index for index in range(N)]
    for loader_class in (data.DataLoader, data.ResumableDataLoader):
        rows = list(
            map(
                int,
                data.prepare(new_accelerator(), loader_class(holes, collate_fn=data.SkipNone())),
            )
        )
        assert RANKS > 1 or len(rows) == N - 3
        shares = from_all_ranks(rows)
        assert (len(set(map(len, shares))), set(chain(*shares))) == (1, set(holes) - {None})


check_accelerates_own_prepare()
check_every_row_once()
check_that_it_deals_as_accelerate_does()
check_metrics_over_uneven_batches()
check_resume("shuffle", lambda: data.ResumableDataLoader(Augmented(), 5, shuffle=True))
check_resume("tokens", lambda: data.ResumableDataLoader(X, batch_sampler=tokens()))
check_resume("subclass", lambda: Forwarding(X, 10, shuffle=True))
check_resume("stateful", lambda: data.DataLoader(X, 10, shuffle=True), use_stateful_dataloader=True)
check_skipping_and_step_limits()
check_that_a_skipping_pass_is_seeded_and_saved()
check_settings()
check_equal_steps()
print("passed")
