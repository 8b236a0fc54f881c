"""`materialize`."""

import pickle
import random
from collections import OrderedDict, namedtuple

import croupier
import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from croupier import materialize
from oracle import assert_same, is_whole_batch
from PIL import Image

Pair = namedtuple("Pair", "left right")


class Unwrapping(torch.Tensor):
    """Like torchvision's `Image`, whose operations give plain tensors."""

    __torch_function__ = torch._C._disabled_torch_function_impl


class Computed(theirs.Dataset):
    def __init__(self, sample, n=600):
        self.sample, self.n, self.reads = sample, n, 0

    def __len__(self):
        return self.n

    def __getitem__(self, index):
        self.reads += 1
        return self.sample(index)


@pytest.mark.parametrize(
    "sample",
    [
        lambda i: i,
        lambda i: torch.full((2,), i).as_subclass(Unwrapping),
        lambda i: torch.full((2, 3), i).T,
        lambda i: (np.full(2, i, "u2"), i / 3, i > 5, np.float16(i), float("nan")),
        lambda i: [i, torch.tensor(i).bfloat16(), torch.ones(0)],
        lambda i: {"x": {0: i, (1, 2): [i, -i]}, "y": Pair(i, OrderedDict(z=(i,)))},
        lambda i: torch.full((2, 4, 5, 3), i).permute(0, 3, 1, 2),
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_the_batches_are_the_same(sample, workers):
    def batches(data, dataset):
        return list(data.DataLoader(dataset, 64, True, generator=torch.Generator()))

    stored = pickle.loads(pickle.dumps(materialize(Computed(sample), num_workers=workers)))
    assert is_whole_batch(croupier.DataLoader(stored))
    assert_same(batches(croupier, stored), batches(theirs, Computed(sample)))
    assert_same(batches(theirs, stored), batches(theirs, Computed(sample)))


def test_a_list_of_tuples_and_the_progress_bar(capsys):
    assert_same(materialize([(1, 0.5), (2, 1.5)])[1], (torch.tensor(2), torch.tensor(1.5).double()))
    assert "2/2" in capsys.readouterr().err


def test_each_sample_is_read_once_but_for_the_probes():
    dataset = Computed(float, 50_000)
    materialize(dataset)
    assert 50_000 < dataset.reads < 52_100


own_generator = np.random.default_rng(0)
counter = iter(range(10**9))


@pytest.mark.parametrize(
    "noise",
    [
        lambda: torch.rand(()) < 0.01,
        lambda: np.random.rand() < 0.01,
        lambda: random.random() < 0.01,
        lambda: own_generator.random() < 0.5,
        lambda: next(counter),
    ],
)
@pytest.mark.parametrize("n", [1, 10**6])
def test_an_augmentation_is_refused_before_the_long_part(noise, n):
    random.seed(0), np.random.seed(0)
    dataset = Computed(lambda i: {"x": i, "y": noise()}, n)
    with pytest.raises(ValueError, match=r"differ in field \['y'\].*batch_transform"):
        materialize(dataset)
    assert dataset.reads < 2100


def test_generators_end_as_they_began():
    def draws():
        return float(torch.rand(())), np.random.rand(), random.random()

    def seed():
        torch.manual_seed(1), np.random.seed(1), random.seed(1)

    seed()
    expected = draws()
    seed()
    materialize(Computed(lambda i: i + 0 * sum(draws()), 5))
    assert draws() == expected


def test_a_change_in_a_reused_buffer_is_seen():
    buffer = np.zeros(1)
    with pytest.raises(ValueError, match="two reads"):
        materialize(Computed(lambda i: np.add(buffer, 1, out=buffer)))
    with pytest.raises(ValueError, match="return a copy"):
        materialize(Computed(lambda i: np.add(0, i, out=buffer)))


@pytest.mark.parametrize("at", [5, 256])
def test_a_later_sample_that_needs_grad(at):
    with pytest.raises(TypeError, match="no grad"):
        materialize(Computed(lambda i: torch.ones(2, requires_grad=i == at)))


@pytest.mark.parametrize(
    ("sample", "error", "message"),
    [
        (lambda i: (i, b"text"), TypeError, r"field \[1\]: found bytes"),
        (lambda i: {"a": None}, TypeError, "NoneType"),
        (lambda i: np.array(["a"]), TypeError, "dtype <U1"),
        (lambda i: torch.ones(1, requires_grad=True), TypeError, "no grad"),
        (
            lambda i: np.ones((1, 1 + (i > 0))),
            ValueError,
            r"shape \[n, 2\], but index 0 .* \[n, 1\]",
        ),
        (lambda i: (1,) * (1 + i % 3), ValueError, "tuple of length"),
        (lambda i: 0.5 if i else 0, ValueError, "has float, but index 0 has int"),
        (lambda i: torch.ones(1000, 1000), MemoryError, "not enough memory"),
    ],
)
def test_what_cannot_be_stored_is_refused_before_the_long_part(sample, error, message):
    dataset = Computed(sample, 10**7)
    with pytest.raises(error, match=message):
        materialize(dataset)
    assert dataset.reads < 100


@pytest.mark.parametrize("odd", [None, {"x": 1.0}, {"x": 1, "y": 2}, {"x": np.int32(1)}])
def test_one_odd_sample_is_named_when_it_is_reached(odd):
    with pytest.raises(ValueError, match=r"\(index 301\)"):
        materialize(Computed(lambda i: odd if i == 301 else {"x": i}))


def test_only_a_map_style_dataset_with_samples():
    with pytest.raises(TypeError, match="map-style"):
        materialize(theirs.ChainDataset([]))
    with pytest.raises(ValueError, match="empty"):
        materialize([])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_rare_augmentation_from_the_datasets_own_generator_is_refused(
    seed, is_hidden, monkeypatch
):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr("croupier._materialize._QUICK_SECONDS", 60 * is_hidden)

    class Rare(torch.utils.data.Dataset):
        def __len__(self):
            return 50

        def __getitem__(self, index):
            return index + (rng.random() < 0.02)

    dataset = Rare()
    dataset.rng = None if is_hidden else rng
    with pytest.raises(ValueError, match="would freeze that augmentation"):
        croupier.materialize(dataset)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("source", ["torch", "numpy", "python", "held"])
def test_a_coin_flip_of_one_late_sample_is_refused(source, workers):
    class Rare(croupier.Dataset):
        rng = np.random.default_rng(0)

        def __len__(self):
            return 5000

        def __getitem__(self, index):
            draws = {"torch": lambda: float(torch.rand(())), "numpy": np.random.rand}
            draws |= {"python": random.random, "held": self.rng.random}
            return index == 4321 and draws[source]() < 0.5

    with pytest.raises(ValueError, match="two reads of sample 4321 differ"):
        croupier.materialize(Rare(), num_workers=workers)


def test_a_sample_that_seeds_its_own_draws_is_kept():
    seeded = croupier.TransformedDataset(
        range(300), lambda i: torch.rand((), generator=torch.manual_seed(i))
    )
    assert croupier.materialize(seeded)[299] == seeded[299]


def test_an_image_keeps_its_info():
    images = [Image.new("RGB", (2, 3), n) for n in range(3)]
    images[1].info = {"exif": b"turned", "dpi": (72, 72)}
    stored = croupier.materialize(images)
    assert [(stored[n].info, stored[n].tobytes()) for n in range(3)] == [
        (x.info, x.tobytes()) for x in images
    ]
