"""The whole-batch path gives torch's batches."""

import gc
import weakref

import croupier
import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_matches_torch, assert_same, outcome, run_python


@pytest.fixture
def no_fallback(monkeypatch):
    """Fails a test if Croupier's loader fetches any batch sample by sample."""
    monkeypatch.setattr(
        "croupier._run.fetch.per_sample.PerSampleFetcher.fetch",
        lambda self, keys: pytest.fail(f"{keys} went the per-sample way"),
    )


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("dimensions", [4, 5, 6])
@given(st.data(), st.integers(1, 3), st.booleans())
def test_memory_formats(dimensions, choose, batch_size, is_numpy):
    shape = choose.draw(st.lists(st.integers(1, 3), min_size=dimensions, max_size=dimensions))
    channels_last = [0, dimensions - 1, *range(1, dimensions - 1)]
    videos = [0, 1, dimensions - 1, *range(2, dimensions - 1)]
    order = choose.draw(
        st.sampled_from([channels_last, videos]) | st.permutations(range(dimensions))
    )
    cut = tuple(choose.draw(st.sampled_from([slice(None), slice(None, None, 2)])) for _ in shape)
    tensor = torch.randn(shape).permute(order)[cut]
    dataset = tensor.numpy() if is_numpy else tensor
    assert_matches_torch(lambda data: list(data.DataLoader(dataset, batch_size)))


@pytest.mark.usefixtures("no_fallback")
def test_broadcast_and_overlapping_rows():
    dataset = theirs.TensorDataset(torch.ones(1, 1).expand(8, 5), torch.arange(10).unfold(0, 3, 1))
    assert_matches_torch(lambda data: list(data.DataLoader(dataset, 3, shuffle=True)))


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("row_bytes", [63, 64, 65, 3072, 32_768, 5_000_001])
def test_long_rows_and_long_batches(row_bytes):
    rows = torch.randint(256, (min(700, 50_000_000 // row_bytes), row_bytes), dtype=torch.uint8)
    assert_matches_torch(lambda data: list(data.DataLoader(rows, 601, shuffle=True)))


@pytest.mark.usefixtures("no_fallback")
def test_arrays_that_torch_cannot_read_give_their_clean_forms(tmp_path):
    values = np.arange(24, dtype="f4").reshape(6, 4)
    np.save(tmp_path / "values.npy", values)
    records = np.zeros((6, 4), "u1, f4")
    records["f1"] = values
    forms = [
        np.load(tmp_path / "values.npy", mmap_mode="r"),
        values[::-1, ::-1].copy()[::-1, ::-1],
        records["f1"],
    ]
    for form in forms:
        assert_same(list(croupier.DataLoader(form, 4)), list(theirs.DataLoader(values, 4)))
    assert next(iter(croupier.DataLoader(np.array([2**63 + 1], "u8")))).tolist() == [2**63 + 1]


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize(
    "form", [list, tuple, np.array, torch.tensor, lambda batch: range(len(batch))]
)
def test_batches_from_any_batch_sampler(form):
    batches = [form(batch) for batch in ([3], [1, -1, 1], [0, 2])]
    dataset = theirs.TensorDataset(torch.randn(5, 2))
    assert_matches_torch(lambda data: list(data.DataLoader(dataset, batch_sampler=iter(batches))))


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("code", np.typecodes["Integer"] + np.typecodes["UnsignedInteger"])
def test_every_type_of_numpy_integer_is_an_index(code):
    dataset = croupier.Subset(torch.arange(5), list(np.array([4, 0], code)))
    assert next(iter(croupier.DataLoader(dataset, 2))).tolist() == [4, 0]


@pytest.mark.parametrize(
    "batch",
    [
        [5], [-6], [2**70], [], ["a"], [1.0], [True, True], [None], [[0, 1], [2, 3]], [slice(2)],
        np.array([2**64 - 1], "u8"), np.array([True]), torch.tensor([1, 1], dtype=torch.uint8),
        [torch.tensor([1])], [torch.tensor(1, dtype=torch.uint8)], {1, 2}, 3,
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_odd_keys_get_torchs_result_or_error_and_the_pass_goes_on(batch):
    def program(data):
        x = torch.arange(10).view(5, 2)
        seen = []
        for dataset in (
            x,
            x.numpy(),
            data.Subset(x, [4, 3, 2, 1, 0]),
            data.ConcatDataset([x[:2], x[2:]]),
        ):
            batches = iter(data.DataLoader(dataset, batch_sampler=[batch, [1]]))
            seen += [outcome(batches.__next__), next(batches)]
        return seen

    assert_matches_torch(program)


@pytest.mark.parametrize(
    "indices", [[0, 5], [0, 2**70], [0, "a"], [0, True], np.array([0, -6]), range(4, 7)]
)
def test_subset_indices_that_lead_nowhere(indices):
    def program(data):
        return outcome(lambda: list(data.DataLoader(theirs.Subset(torch.arange(5), indices))))

    assert_matches_torch(program)


def test_batches_own_their_memory():
    x = torch.zeros(8, 3)
    tensors = [
        tensor for batch in croupier.DataLoader(theirs.TensorDataset(x, x), 2) for tensor in batch
    ]
    tensors[0] += 1
    assert [float(tensor.sum()) for tensor in [x, *tensors]] == [0, 6] + [0] * 7
    assert [tensor._version for tensor in tensors] == [1] + [0] * 7
    assert all(tensor.data_ptr() % 64 == 0 and tensor._base is None for tensor in tensors)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_large_batches_are_the_same_on_any_number_of_threads(threads):
    images = torch.randint(256, (300, 3, 200, 200), dtype=torch.uint8)
    datasets = images, images.transpose(1, 3), list(images.numpy())
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert_matches_torch(
            lambda data: [list(data.DataLoader(each, 290, shuffle=True)) for each in datasets]
        )
    finally:
        torch.set_num_threads(before)


def test_a_large_batch_is_not_written_over_while_any_view_of_it_lives():
    rows = torch.arange(40)[:, None].expand(40, 2**16)
    forms = [lambda x: x[0], torch.Tensor.numpy, torch.Tensor.detach, lambda x: None]
    kept = [forms[at % 4](batch) for at, batch in enumerate(croupier.DataLoader(rows, 1))]
    assert all((part == at).all() for at, part in enumerate(kept) if part is not None)


def test_the_source_stays_resizable():
    x = torch.zeros(8)
    list(croupier.DataLoader(x, sampler=croupier.SubsetRandomSampler(indices := torch.arange(8))))
    assert len(x.resize_(1000)) == len(indices.resize_(1000)) == 1000


def test_a_foreign_sampler_is_advanced_only_on_demand_and_its_len_is_not_trusted():
    def program(data):
        log = []

        class Lying:
            def __len__(self):
                return 1

            def __iter__(self):
                log.append("iter")
                return (log.append(index) or index for index in range(5))

        log += ["made", iter(data.DataLoader(torch.arange(5), 2, sampler=Lying())) and "started"]
        for batch in data.DataLoader(torch.arange(5), 2, sampler=Lying()):
            log.append(batch)
        return log

    assert_matches_torch(program)


def test_a_sampler_set_after_iter_is_used():
    def program(data):
        loader = data.DataLoader(torch.arange(9), 2)
        batches = iter(loader)
        loader.batch_sampler.sampler = data.RandomSampler(range(9))
        return len(batches), list(batches)

    assert_matches_torch(program)


def test_the_profiler_still_sees_the_loader():
    with torch.autograd.profiler.profile() as profile:
        list(croupier.DataLoader(torch.arange(4), 2))
    assert any("enumerate(DataLoader)" in event.name for event in profile.function_events)


def test_a_dataset_that_holds_its_own_iterator_is_collected():
    dataset = theirs.TensorDataset(torch.arange(9))
    dataset.batches = iter(
        croupier.DataLoader(croupier.Subset(dataset + dataset, [1, 2]), shuffle=True)
    )
    next(dataset.batches)
    alive = weakref.ref(dataset.tensors[0])
    del dataset
    gc.collect()
    assert alive() is None


def many_parts(rows=6, parts=3500):
    return theirs.ConcatDataset(torch.arange(rows * parts).split(rows))


@pytest.mark.parametrize("workers", [0, 1])
def test_very_many_parts_are_planned_between_the_first_batches(workers):
    dataset = theirs.Subset(many_parts(), range(0, 21_000, 7))
    assert_matches_torch(
        lambda data: list(data.DataLoader(dataset, 300, True, num_workers=workers))
    )
    list(loader := croupier.DataLoader(dataset, 300, num_workers=workers))
    assert (loader.stats().batches, loader.stats().whole_batches) == (10, 7)
    assert "first batches are per-sample" in loader.explain()


@pytest.mark.parametrize("step", range(5))
def test_a_part_that_is_replaced_while_the_others_are_planned(step):
    def program(data):
        dataset = many_parts()
        for at, batch in enumerate(data.DataLoader(dataset, 3000, shuffle=True)):
            if at == step:
                dataset.datasets[:900] = [-part for part in dataset.datasets[:900]]
            yield batch

    assert_matches_torch(lambda data: list(program(data)))


def test_parts_that_are_too_small_or_unlike_are_read_sample_by_sample():
    assert "too small to repay" in croupier.DataLoader(many_parts(rows=1)).explain()
    (unlike := many_parts()).datasets[-1] = torch.ones(6)
    assert_matches_torch(lambda data: list(data.DataLoader(unlike, 2000)))
    assert "fetch: per-sample" in croupier.DataLoader(unlike).explain()


def test_a_torch_without_the_exchange_api_takes_capsules():
    script = """
        import torch, croupier
        if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
            del torch.Tensor.__dlpack_c_exchange_api__
        from croupier._graph.lower import builder
        def adopt(capsule):
            print("versioned" in repr(capsule), end=" ")
            return torch.utils.dlpack.from_dlpack(capsule)
        builder.from_dlpack_capsule = adopt
        print(next(iter(croupier.DataLoader(torch.arange(6).view(3, 2), 2))).tolist())
    """
    assert run_python(script) == f"{torch.__version__ >= '2.9'} [[0, 1], [2, 3]]\n"
