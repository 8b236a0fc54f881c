"""What follows unknown code is batched, with torch's batches, errors, effects and draws."""

import random
import zlib

import croupier
import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from oracle import assert_same

N, SIZE = 320, 64

pytestmark = pytest.mark.skipif(
    not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"), reason="needs torch 2.10"
)


class Base(theirs.Dataset):
    def __init__(self):
        numbers = np.random.default_rng(0)
        self.x, self.y = numbers.normal(size=(N, 6)), numbers.integers(9, size=N)
        self.mean, self.scale, self.log = torch.linspace(0, 1, 6), 0.25, []
        self.buffer = np.zeros(6, np.float32)

    def __len__(self):
        return N

    def unknown(self, i):
        self.log.append(i)
        return self.x[i] + random.random()

    def refilled(self, i):
        self.log.append(i)
        self.buffer[:] = self.x[i]
        return self.buffer

    def ids(self, i, length=5):
        self.log.append(i)
        return [zlib.crc32(bytes([i % 256, at])) for at in range(length)]


class Standardised(Base):
    def __getitem__(self, i):
        self.log.append(i)
        x = torch.tensor(self.x[i], dtype=torch.float32)
        return (x - self.mean) * self.scale, torch.tensor(self.y[i]), f"row {i}", i


class CalledInTheReturn(Base):
    def __getitem__(self, i):
        return {"x": torch.from_numpy(self.unknown(i)).float().view(2, -1).T * 2, "y": self.y[i]}


class Tokenised(Base):
    def __getitem__(self, i):
        ids = self.ids(i)
        sample = {"ids": torch.tensor(ids), "weight": torch.tensor(i, dtype=torch.float) / 3}
        return sample  # noqa: RET504


class ReusedBuffer(Base):
    def __getitem__(self, i):
        first = torch.tensor(self.refilled(i)) + 1
        second = torch.tensor(self.refilled(N - 1 - i)) - 1
        return first, second, torch.from_numpy(self.buffer)


class Rescaled(Base):
    def __getitem__(self, i):
        self.mean += 1
        self.log.append(i)
        return torch.FloatTensor(self.x[i]) - self.mean + torch.rand(6)


class SeenInBetween(Base):
    def __getitem__(self, i):
        x = torch.tensor(self.unknown(i))
        total = float(sum(x))
        x = x.float() * 2
        y = x
        return x.exp(), y - 1, torch.tensor(total) * 2


class EditedLater(Base):
    def erase(self, row):
        row[0] = 0
        return 1

    def __getitem__(self, i):
        row = self.unknown(i)
        view = torch.from_numpy(row)
        count = self.erase(row)
        x = torch.tensor(self.x[i]) + 0
        return view.float() / 255, torch.tensor(count) * 0.5, x + x.mul_(2)


class ReturnsEarly(Base):
    def __getitem__(self, i):
        x = self.unknown(i)
        if i % 7 == 0:
            return torch.zeros(6), torch.tensor(-1)
        return torch.tensor(x).float() * 2, torch.tensor(i)


class OddSamples(Base):
    def label(self, i):
        return {100: 1.5, 170: 2**60, 171: np.int64(3), 250: True}.get(i, i)

    def __getitem__(self, i):
        x = torch.tensor(self.refilled(i)) * 2
        y = torch.tensor(self.label(i), dtype=torch.float32)
        return x.double(), y, torch.tensor(self.refilled(0))


class ChangedSetting(Base):
    def __getitem__(self, i):
        self.scale = 0.25 if i < 150 else 0.5
        return torch.tensor(self.unknown(i)).float() * self.scale


class ChangedDefault(Base):
    def __getitem__(self, i):
        torch.set_default_dtype(torch.float64 if 150 <= i < 256 else torch.float32)
        return torch.tensor(self.unknown(i).tolist()) * 2, torch.tensor(i) / 3


class FailsInTheTail(Base):
    def row(self, i):
        return self.unknown(i)[: 5 if i == 200 else 6]

    def __getitem__(self, i):
        x = torch.tensor(self.row(i)).float() - self.mean
        return x, torch.tensor(self.unknown(i)) * 2


class FailsByValue(Base):
    def __getitem__(self, i):
        x = torch.tensor(self.unknown(i)).float() * 2
        return x, torch.tensor(i, dtype=torch.uint8), 1 / (i - 150)


class FailsInItsOwnCode(Base):
    def __getitem__(self, i):
        x = torch.tensor(self.unknown(i)).float() * 2
        return x, torch.tensor(self.x[i if i != 140 else N])


def run(data, cls, **options):
    """Each batch or error, with all effects and draws up to there."""
    torch.manual_seed(0), random.seed(0)
    loader = data.DataLoader(dataset := cls(), SIZE, **options)
    batches, steps = iter(loader), []
    for _ in range(N // SIZE):
        try:
            batch = next(batches)
        except Exception as error:
            batch = type(error).__name__
        steps.append([batch, [*dataset.log], random.getstate(), torch.get_rng_state()])
    return steps, loader


@pytest.mark.parametrize("cls", Base.__subclasses__())
@pytest.mark.parametrize("workers", [0, 1])
def test_it_is_batched_and_equals_torch(cls, workers):
    steps, loader = run(croupier, cls, num_workers=workers)
    assert_same(steps, run(theirs, cls, num_workers=workers)[0])
    assert "once for the batch" in loader.explain()


def test_a_deferred_operation_runs_once_for_a_batch(monkeypatch):
    calls, subtract = [], torch.Tensor.__sub__
    batches = iter(croupier.DataLoader(Standardised(), SIZE))
    next(batches), next(batches)
    monkeypatch.setattr(torch.Tensor, "__sub__", lambda *both: calls.append(1) or subtract(*both))
    next(batches)
    assert len(calls) == 1


def test_rows_of_any_length_are_padded():
    class Ragged(Base):
        def __getitem__(self, i):
            return {"ids": torch.tensor(self.ids(i, i % 9)).long(), "y": torch.tensor(i) * 2}

    options = {"collate_fn": croupier.PadCollate(), "sampler": range(1, N + 1)}
    steps, loader = run(croupier, Ragged, **options)
    assert_same(steps, run(theirs, Ragged, **options)[0])
    assert "once for the batch" in loader.explain()


def test_an_error_of_the_collate_names_the_index():
    class Holed(Base):
        def __getitem__(self, i):
            return torch.tensor(self.unknown(i)).float() * 2, None if i == 70 else i

    with pytest.raises(RuntimeError, match=r"sample 6 \(index 70\) is None"):
        list(croupier.DataLoader(Holed(), SIZE))
