"""Dataset classes as people write them, with only the import changed."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import croupier
import numpy as np
import pandas as pd
import torch
import torch.utils.data as torch_data
from harness import Peer, compare
from loaders import BATCH, Path, loaders, shuffled
from results import Result
from torch.nn.utils.rnn import pad_sequence

ROWS = 200_000
_random = np.random.default_rng(0)


class _Rows(torch_data.Dataset[Any]):
    def __init__(self, x: Any, y: Any = None, rows: int = ROWS) -> None:
        self.x, self.y, self.rows, self.span, self.transform = x, y, rows, 32, None

    def __len__(self) -> int:
        return self.rows


class Converted(_Rows):
    def __getitem__(self, i: int) -> Any:
        x = torch.tensor(self.x[i], dtype=torch.float32)
        return x, torch.tensor(self.y[i], dtype=torch.long)


class Branching(_Rows):
    def __getitem__(self, i: Any) -> Any:
        if torch.is_tensor(i):
            i = i.tolist()
        sample = {"x": torch.from_numpy(self.x[i]).float()}
        if self.y is not None:
            sample["y"] = int(self.y[i])
        return self.transform(sample) if self.transform else sample


class Windows(_Rows):
    def __getitem__(self, i: int) -> Any:
        past = torch.FloatTensor(self.x[i : i + self.span])
        return past, torch.tensor(self.x[i + self.span, 0], dtype=torch.float32)


class FrameFields(_Rows):
    def __getitem__(self, i: int) -> Any:
        row = self.x.iloc[i]
        return torch.tensor(row["user"], dtype=torch.long), torch.tensor(row["stars"]).float()


class Pairs(_Rows):
    def __getitem__(self, i: int) -> Any:
        return self.x[i], self.y[i]


class Encodings(_Rows):
    def __getitem__(self, i: int) -> Any:
        sample = {name: torch.tensor(rows[i]) for name, rows in self.x.items()}
        sample["labels"] = torch.tensor(self.y[i])
        return sample


class Records(_Rows):
    def __getitem__(self, i: int) -> Any:
        tokens, label = self.x[i]
        return torch.tensor(tokens), torch.tensor(label)


class Noisy(_Rows):
    def __getitem__(self, i: int) -> Any:
        return self.x[i] + 0.1 * torch.rand(32), self.y[i]


class Ranked(_Rows):
    def __getitem__(self, i: int) -> Any:
        return torch.tensor(np.argsort(self.x[i])).float(), self.y[i]


class Counted(_Rows):
    reads = 0

    def __getitem__(self, i: int) -> Any:
        self.reads += 1
        x = torch.tensor(self.x[i], dtype=torch.float32)
        return (x - 0.5) / 0.25, torch.tensor(self.y[i])


class Dicts(_Rows):
    def __getitem__(self, i: int) -> Any:
        self.last = i  # This keeps it from being compiled.
        return {"features": self.x[i], "label": self.y[i], "weight": i / 7}


class Changing(_Rows):
    def __getitem__(self, i: int) -> Any:
        self.last = i
        return self.x[i], self.y[i]


def _pad_by_hand(samples: list[Any]) -> Any:
    tokens = pad_sequence([each[0] for each in samples], batch_first=True)
    return tokens, torch.stack([each[1] for each in samples])


def compiled_classes() -> Iterator[Result]:
    x, y = _random.random((ROWS, 32)), _random.integers(10, size=ROWS)
    tensor, tokens = torch.from_numpy(x).float(), _random.integers(30_000, size=(ROWS, 32)).tolist()
    frame = pd.DataFrame({"user": y, "item": y, "stars": x[:, 0]})
    for work, dataset in {
        "`torch.tensor(x[i], dtype=...)`": Converted(x, y),
        "Branches, casts and a dict": Branching(x, y),
        "Windows of a series": Windows(_random.random((ROWS + 32, 6), "float32")),
        "Noise from `torch.rand`": Noisy(tensor, torch.from_numpy(y)),
        "`np.argsort`, which runs for each sample": Ranked(x, torch.from_numpy(y)),
        "Fields of `frame.iloc[i]`": FrameFields(frame, rows=ROWS // 4),
        "A dict of token lists": Encodings({"ids": tokens}, y.tolist()),
        "Lists of tensors": Pairs([row.clone() for row in tensor], list(map(torch.tensor, y))),
    }.items():
        yield from loaders(work, shuffled(dataset))
    lists = [(list(range(n)), 1) for n in _random.integers(10, 100, ROWS // 4)]
    ragged = shuffled(Records(lists, rows=len(lists)), collate_fn=_pad_by_hand)
    yield from loaders("Token lists and `pad_sequence`", ragged)


def unknown_code() -> Iterator[Result]:
    x, y = _random.random((ROWS, 32), "float32"), _random.integers(10, size=ROWS)
    per_sample = partial(loaders, path=Path.PER_SAMPLE)
    yield from per_sample("Unknown code, then arithmetic", shuffled(Counted(x, y)))
    yield from per_sample("Unknown code that gives dicts", shuffled(dicts := Dicts(x, y)))
    with_workers = shuffled(dicts, num_workers=2, persistent_workers=True)
    yield from per_sample("The same, 2 workers", with_workers)
    for batch in (8, 64):

        def resumable(data: Any, batch: int = batch) -> Any:
            cls = getattr(data, "ResumableDataLoader", data.DataLoader)
            return cls(Changing(torch.from_numpy(x), torch.from_numpy(y), 20_000), batch)

        yield from per_sample(f"Unknown code, resumable, batch {batch}", resumable)


def padding() -> Iterator[Result]:
    def by_hand(samples: list[Any]) -> torch.Tensor:
        return pad_sequence([torch.tensor(each) for each in samples], batch_first=True)

    lists = [list(range(n)) for n in _random.integers(10, 501, BATCH)]
    for work, samples, theirs in (
        ("256 token lists", lists, by_hand),
        (
            "eight tensors",
            list(map(torch.tensor, lists[:8])),
            partial(pad_sequence, batch_first=True),
        ),
    ):
        ours, peer = partial(croupier.PadCollate(), samples), partial(theirs, samples)
        assert torch.equal(ours(), peer())
        yield from compare(
            f"`PadCollate` of {work}", len(samples), ours, Peer("`pad_sequence`", peer)
        )


CASES = [compiled_classes, unknown_code, padding]
