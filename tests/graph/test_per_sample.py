"""What cannot be proved equal goes the per-sample way, and `explain()` says why."""

from functools import reduce
from operator import add
from unittest import mock

import croupier
import numpy as np
import pandas as pd
import pytest
import torch
import torch.utils.data as theirs
from croupier._run.fetch import whole_batch
from oracle import assert_matches_torch, is_whole_batch, outcome, run_python
from torch.autograd import forward_ad
from torch.utils.data._utils.collate import default_collate_fn_map

X = torch.arange(12.0).view(6, 2)


class Noisy(theirs.TensorDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)[0] + torch.empty(()).uniform_()


class Batched(theirs.TensorDataset):
    def __getitems__(self, indices):
        return [len(indices)] * len(indices)


class Short(theirs.TensorDataset):
    def __len__(self):
        return 3


class Computed(theirs.TensorDataset):
    def __init__(self):
        pass

    @property
    def tensors(self):
        return (X + 1,)


class Forwarding:
    def __getattr__(self, name):
        return getattr(theirs.TensorDataset(X), name)

    def __getitem__(self, index):
        return -X[index]

    def __len__(self):
        return len(X)


class Tagged(torch.Tensor):
    pass


class Counting(theirs.IterableDataset):
    def __iter__(self):
        return iter(range(5))


def with_own_getitems():
    dataset = theirs.TensorDataset(X)
    dataset.__getitems__ = lambda indices: indices
    return dataset


def with_stale_sizes():
    dataset = theirs.ConcatDataset([X])
    dataset.datasets.append(X)
    return dataset


DATASETS = {
    "empty is not a known operation": Noisy(X),
    r"dataset.datasets[1].dataset is of type Noisy": theirs.StackDataset(
        X, theirs.Subset(Noisy(X), range(6))
    ),
    "overrides __getitems__": Batched(X),
    "TensorDataset, which overrides __getitems__": with_own_getitems(),
    "overrides __len__": Short(X),
    "tensors is not a plain attribute": Computed(),
    "Forwarding": Forwarding(),
    "not plain data": [object()],
    "Tagged": X.as_subclass(Tagged),
    "Parameter": torch.nn.Parameter(X),
    "MaskedArray": np.ma.array(X.numpy()),
    "requires grad": X.clone().requires_grad_(),
    "lazy view": (X * 1j).conj(),
    "sparse": theirs.TensorDataset(X.to_sparse()),
    "timedelta64": np.array([1, 2], "m8[s]"),
    ">f4": np.ones((3, 2), ">f4"),
    "indices is not": theirs.Subset(X, pd.Series([0, 1], index=[1, 0])),
    "are int64[2] tensor": theirs.ConcatDataset([X, X.long()]),
    "are float32[1] tensor": theirs.ConcatDataset([X, X[:, :1]]),
    "are {'b'": theirs.StackDataset(a=X, b=X) + theirs.StackDataset(b=X, a=X),
    "cumulative_sizes": with_stale_sizes(),
    "nested too deeply": reduce(add, [theirs.TensorDataset(X[:1])] * 400),
}


def assert_per_sample(reason, dataset, **options):
    def program(data):
        return outcome(lambda: list(data.DataLoader(dataset, **{"batch_size": 4} | options)))

    lines = croupier.DataLoader(dataset, **options).explain().splitlines()
    assert [line.split(":")[0] for line in lines] == ["indices", "fetch", "because", "change"]
    assert lines[1] == "fetch: per-sample"
    assert reason in lines[2]
    assert_matches_torch(program)


@pytest.mark.parametrize("reason", DATASETS)
def test_datasets(reason):
    assert_per_sample(reason, DATASETS[reason], shuffle=True)


def test_loader_options():
    assert_per_sample("collate_fn", X, collate_fn=len, shuffle=True)
    assert_per_sample("batch_size is None", X, batch_size=None, shuffle=True)
    assert_per_sample("iterable", Counting())
    assert_per_sample("not a flat list", X, sampler=torch.arange(6).view(6, 1))
    assert_per_sample("not a flat list", X, sampler=[(0, 1), (2, 0)])


@pytest.mark.parametrize("kind", [torch.Tensor, np.ndarray, np.float32, tuple, dict])
def test_a_custom_collate_rule(kind, monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, kind, lambda batch, **_: len(batch))
    dataset = theirs.StackDataset(a=theirs.TensorDataset(X), b=X.numpy(), c=X.numpy()[:, 0])
    assert_per_sample("default_collate_fn_map", dataset)


def test_a_patched_method(monkeypatch):
    monkeypatch.setattr(theirs.TensorDataset, "__getitem__", lambda self, index: hash(-index))
    monkeypatch.setattr(theirs.SequentialSampler, "__iter__", lambda self: iter([2, 1]))
    assert_per_sample("hash is not a known", theirs.TensorDataset(X))


def test_a_method_patched_before_the_import():
    script = """
        import torch, torch.utils.data as data
        data.TensorDataset.__getitem__ = lambda self, index: -index
        data.SequentialSampler.__iter__ = lambda self: iter([2, 1])
        import croupier
        print(*croupier.DataLoader(data.TensorDataset(torch.ones(5)), 2))
    """
    assert run_python(script) == "tensor([-2, -1])\n"


def test_what_changes_nothing_keeps_the_whole_batch_path(monkeypatch):
    class Named(theirs.TensorDataset):
        classes = ("cat", "dog")

    monkeypatch.setitem(default_collate_fn_map, Forwarding, len)
    assert is_whole_batch(croupier.DataLoader(Named(X), collate_fn=theirs.default_collate))


def test_explain_describes_the_fast_path_and_draws_nothing():
    before = torch.get_rng_state()
    loader = croupier.DataLoader(theirs.StackDataset(x=X, y=np.arange(6)), 4, shuffle=True)
    assert loader.explain() == (
        "indices: RandomSampler, from a Rust stream, in batches of 4\n"
        "fetch: whole-batch, one gather of {'x': float32[2] tensor, 'y': int64[] array}"
    )
    assert torch.equal(torch.get_rng_state(), before)
    assert "Python code" in croupier.DataLoader(X, sampler=[0]).explain()


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_give_torchs_batches(persistent):
    def program(data):
        split, _ = data.random_split(Noisy(X), [5, 1])
        loader = data.DataLoader(
            split, 2, shuffle=True, num_workers=2, persistent_workers=persistent
        )
        return next(iter(loader)), list(loader), list(loader)

    assert_matches_torch(program)


def test_deep_nesting_through_shared_parts():
    chain = [theirs.Subset(X, [0, 1] * 3)]
    for _ in range(5000):
        chain.append(theirs.Subset(chain[-1], [0, 1] * 3))
    assert_per_sample("nested too deeply", theirs.ConcatDataset(chain), sampler=[-1])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_torch_mode_and_forward_ad_see_each_sample():
    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            return result * 2 if function is torch.stack else result

    with Doubling():
        assert_per_sample("torch mode", X)
    with forward_ad.dual_level():
        batch = next(iter(croupier.DataLoader(forward_ad.make_dual(X, -X), 6)))
        assert torch.equal(forward_ad.unpack_dual(batch).tangent, -X)
    with torch.device("cpu"):
        assert is_whole_batch(croupier.DataLoader(X))


@pytest.mark.parametrize("data", [croupier, theirs])
@pytest.mark.parametrize("rows", [X, list(X)], ids=["array", "list"])
def test_any_depth_of_subsets_and_sums(data, rows):
    nested = reduce(lambda inner, _: data.Subset(inner, [1, 0, 2]), range(1201), rows)
    joined = reduce(add, [data.Subset(rows, [at % 6]) for at in range(1200)])
    assert torch.equal(next(iter(croupier.DataLoader(nested, 3))), X[[1, 0, 2]])
    for loader_class in (croupier.DataLoader, croupier.ResumableDataLoader):
        assert torch.equal(torch.cat(list(loader_class(joined, 600))), X.repeat(200, 1))


@pytest.mark.parametrize("data", [croupier, theirs])
def test_a_wrappers_own_getitem_is_never_bypassed(data):
    class Negating:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def __len__(self):
            return len(self.inner)

        def __getitem__(self, index):
            return -self.inner[index]

    class NegatedStack(theirs.StackDataset):
        def __getitem__(self, index):
            return -super().__getitem__(index)[0]

    wrapper = Negating(data.Subset(X, range(6)))
    for dataset in (wrapper, data.Subset(wrapper, range(6)), NegatedStack(X)):
        assert torch.equal(next(iter(croupier.DataLoader(dataset, 6))), -X)


@pytest.mark.parametrize("workers", [0, 1])
def test_under_the_meta_device(workers):
    def program():
        torch.manual_seed(0)
        rows, options = [str(number) for number in range(6)], {"num_workers": workers}
        loaders = [
            croupier.DataLoader(croupier.random_split(rows, [4, 2])[0], 2, True, **options),
            croupier.DataLoader(
                rows, 2, sampler=croupier.DistributedSampler(rows, 2, 1), **options
            ),
            croupier.ResumableDataLoader(rows, 2, True, **options),
        ]
        return list(map(list, loaders))

    with torch.device("meta"):
        under_meta = program()
    assert under_meta == program()


class LargeRows(torch.utils.data.Dataset):
    rows = torch.arange(100 * 8192).view(100, 2, 64, 64) % 251

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, i):
        x = (self.rows[i].float() / 255 - 0.5) * 2 + torch.rand(())
        return {"x": x, "volume": x[None].permute(0, 2, 3, 1) + 1, "labels": self.labels[i]}


@pytest.mark.parametrize("odd", [{"a": 1, "b": 2}, {"a": 0.5, "b": 2}, {"b": 2, "a": 1}])
@pytest.mark.parametrize("workers", [0, 1])
def test_large_rows_are_worked_on_in_pieces(odd, workers):
    dataset = LargeRows()
    dataset.labels = [(f"row {at}", odd if at == 16 else {"a": at, "b": 0}) for at in range(100)]
    with mock.patch.object(whole_batch, "in_pieces", wraps=whole_batch.in_pieces) as spy:
        assert_matches_torch(lambda data: list(data.DataLoader(dataset, 49, num_workers=workers)))
    assert spy.call_count == (0 if workers else 2)
