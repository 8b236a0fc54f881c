"""Subclasses, patches and tools that reach into the loader's iterator."""

import multiprocessing
from itertools import islice

import croupier
import pytest
import torch
import torch.utils.data as theirs
from croupier import ResumableDataLoader, ShardedSampler
from oracle import assert_matches_torch, run_python

X = torch.arange(12)

each_executor = pytest.mark.parametrize(
    ("dataset", "workers"),
    [(X, 0), (X, 2), (X.tolist(), 2)],
    ids=["inline", "in place of workers", "processes"],
)


class Repeating:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        while True:
            yield from self.sampler


def endless(base):
    """The loader that detection libraries write, to keep their workers between epochs."""

    class Endless(base):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            object.__setattr__(self, "batch_sampler", Repeating(self.batch_sampler))
            self.iterator = super().__iter__()

        def __len__(self):
            return len(self.batch_sampler.sampler)

        def __iter__(self):
            return islice(self.iterator, len(self))

        def reset(self):
            for worker in getattr(self.iterator, "_workers", ()):
                assert worker.is_alive()
            self.iterator = self._get_iterator()

    return Endless


@each_executor
def test_a_loader_that_repeats_its_sampler_for_ever(dataset, workers):
    def program(data):
        loader = endless(data.DataLoader)(dataset, 5, True, num_workers=workers)
        return list(loader), list(loader), loader.reset(), list(loader)

    assert_matches_torch(program)


@each_executor
@pytest.mark.parametrize("base", [croupier.DataLoader, ResumableDataLoader])
def test_each_round_of_a_repeated_shard_has_a_new_order(base, dataset, workers):
    def rounds(rank):
        sampler = ShardedSampler(croupier.RandomSampler(X), 2, rank)
        loader = endless(base)(dataset, 4, sampler=sampler, num_workers=workers)
        return [torch.cat(list(loader)).tolist() for _ in range(4)]

    first, second = rounds(0), rounds(1)
    assert len(set(map(tuple, first))) == 4
    assert all(sorted(a + b) == X.tolist() for a, b in zip(first, second, strict=True))


@each_executor
def test_a_subclass_that_keeps_and_resets_its_iterator(dataset, workers):
    def program(data):
        class Keeping(data.DataLoader):
            def __iter__(self):
                if self._iterator is None:
                    self._iterator = self._get_iterator()
                else:
                    self._iterator._reset(self)
                return self._iterator

        loader = Keeping(dataset, 5, True, num_workers=workers, persistent_workers=workers > 0)
        return next(iter(loader)), list(loader), loader._iterator._num_yielded, list(loader)

    assert_matches_torch(program)


@pytest.mark.parametrize("loader_class", [croupier.DataLoader, ResumableDataLoader])
def test_shutting_down_persistent_workers(loader_class):
    before = set(multiprocessing.active_children())
    loader = loader_class(X.tolist(), 4, num_workers=2, persistent_workers=True)
    list(loader), list(loader)
    assert set(loader._iterator._workers) == set(multiprocessing.active_children()) - before
    assert len(loader._iterator._workers) == 2
    loader._iterator._shutdown_workers()
    assert set(multiprocessing.active_children()) <= before
    assert torch.equal(torch.cat(list(loader)), X)


def test_persistent_workers_follow_a_changed_option():
    loader = croupier.DataLoader(X.tolist(), 12, num_workers=1, persistent_workers=True)
    list(loader)
    loader.collate_fn = sum
    assert list(loader) == [66]


class Forwarding:
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return self

    def __next__(self):
        return next(self.batches)


def lazily(loader):
    yield from croupier.DataLoader._get_iterator(loader)


OVERRIDES = {
    "torch's": theirs.dataloader._SingleProcessDataLoaderIter,
    "wrapped": lambda loader: Forwarding(croupier.DataLoader._get_iterator(loader)),
    "generator": lazily,
}


@pytest.mark.parametrize("override", OVERRIDES.values(), ids=OVERRIDES)
def test_under_an_override_the_transform_and_the_epoch_apply_once(override):
    cls = type("Mine", (croupier.DataLoader,), {"_get_iterator": lambda self: override(self)})
    sampler = ShardedSampler(range(12), 1, 0)
    loader = cls(X, 12, sampler=sampler, batch_transform=torch.neg)
    assert (torch.cat([*loader, *loader]).tolist(), sampler.epoch) == ((-X).tolist() * 2, 2)
    assert "Mine overrides _get_iterator" in loader.explain()


def test_a_subclass_keeps_its_own_iterator_unless_it_should_resume():
    class Own(theirs.DataLoader):
        def _get_iterator(self):
            return iter("own")

    for bases in ((croupier.DataLoader, Own), (Own, croupier.DataLoader)):
        assert list(type("Mixed", bases, {})(X)) == list("own")
    with pytest.raises(RuntimeError, match="_get_iterator is patched or replaced"):
        iter(type("Mixed", (ResumableDataLoader, Own), {})(X))


def test_a_patched_iterator_is_used(monkeypatch):
    monkeypatch.setattr(theirs.dataloader._BaseDataLoaderIter, "__next__", lambda self: "patched")
    assert next(iter(croupier.DataLoader(X))) == "patched"
    assert next(iter(croupier.DataLoader(X, batch_transform=str.upper))) == "PATCHED"
    assert "__next__ is patched" in croupier.DataLoader(X).explain()


@pytest.mark.parametrize(("dataset", "workers"), [(X, 0), (X.tolist(), 1)])
def test_the_profiler_sees_torchs_range(dataset, workers):
    def program(data):
        with torch.autograd.profiler.profile() as profile:
            list(data.DataLoader(dataset, 6, num_workers=workers))
        return [event.name for event in profile.function_events if "DataLoader" in event.name]

    assert len(assert_matches_torch(program)) == 3


def test_torch_compile_traces_none_of_the_loader():
    script = """
        import torch, croupier
        from torch._dynamo.convert_frame import input_codes

        def total(loader):
            return sum(batch.sum() for batch in loader)

        for cls in (croupier.DataLoader, croupier.ResumableDataLoader):
            print(int(torch.compile(total, backend="eager")(cls(torch.arange(9), 4, True))))
        files = [code().co_filename for code in input_codes.seen if code() is not None]
        print(len(files) > 0, sum("croupier" in name for name in files))
    """
    assert run_python(script).split() == ["36", "36", "True", "0"]


def test_the_count_of_batches_can_be_set():
    batches = iter(croupier.DataLoader(torch.arange(9)))
    batches._num_yielded = 5
    next(batches)
    assert batches._num_yielded == 6


def own_generator(loader):
    for keys in loader.batch_sampler:
        yield loader.collate_fn([loader.dataset[key] for key in keys])


def past_collate_fn(loader):
    collate_fn = torch.stack
    for keys in loader.batch_sampler:
        yield collate_fn([loader.dataset[key] for key in keys])


def through_a_helper(loader):
    yield from OVERRIDES["wrapped"](loader)


@pytest.mark.parametrize("make", [own_generator, past_collate_fn, through_a_helper])
@pytest.mark.parametrize("wrap", [iter, Forwarding])
@pytest.mark.parametrize("is_mixed_in_last", [False, True])
def test_the_transform_applies_once_however_a_lazy_iterator_is_written(
    make, wrap, is_mixed_in_last
):
    class Own(theirs.DataLoader):
        def _get_iterator(self):
            return wrap(make(self))

    is_last = is_mixed_in_last and make is not through_a_helper
    cls = type("Mine", (croupier.DataLoader, Own) if is_last else (Own, croupier.DataLoader), {})
    loader = cls(X, 5, batch_transform=lambda batch: batch + 1)
    assert torch.cat([*loader, *loader]).tolist() == (X + 1).tolist() * 2


def test_a_collate_fn_that_get_iterator_assigns_stays():
    class Summing(croupier.DataLoader):
        def _get_iterator(self):
            if self.collate_fn is croupier.default_collate:
                self.collate_fn = sum
            return super()._get_iterator()

    loader = Summing(range(4), 2, batch_transform=abs)
    assert [list(loader), list(loader)] == [[1, 5]] * 2


@pytest.mark.parametrize("base", [croupier.DataLoader, ResumableDataLoader])
def test_an_option_is_the_subclasses_own_only_if_it_defines_or_first_assigns_it(base):
    class Reading(base):
        def __init__(self, dataset):
            super().__init__(dataset, 12)
            self.has_transform = self.batch_transform is not None

    class Passing(base):
        def __init__(self, dataset):
            super().__init__(dataset, 12, batch_transform=None)

        def use(self, transform):
            self.batch_transform = transform

    class Applying(base):
        def __init__(self, dataset):
            super().__init__(dataset, 12)
            self.batch_transform = None

        def __iter__(self):
            return map(self.batch_transform, super().__iter__())

    class Defining(Reading):
        batch_transform = None

        def __iter__(self):
            return map(self.batch_transform, super().__iter__())

    for cls in (Reading, Passing, Applying, Defining):
        loader = cls(X)
        loader.use(torch.neg) if cls is Passing else setattr(loader, "batch_transform", torch.neg)
        assert next(iter(loader)).tolist() == (-X).tolist()


def test_a_subclass_that_begins_our_iterator_late_gets_no_option_twice():
    class Late(croupier.DataLoader):
        def _get_iterator(self):
            yield torch.zeros(1)
            yield from super()._get_iterator()

    with pytest.raises(RuntimeError, match="options twice"):
        list(Late(torch.arange(2), batch_transform=torch.neg))
