"""Dataset classes as people write them, with only the import changed."""

from functools import partial
from typing import Any

import croupier
import numpy as np
import torch
import torch.utils.data as torch_data
from harness import Peer, compare, exhaust, is_installed
from loader_cases import BATCH, loaders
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


class Subscripted(_Rows):
    def __getitem__(self, i: int) -> Any:
        return self.x[i, :-1], self.x[i, -1], i


class Branching(_Rows):
    def __getitem__(self, i: Any) -> Any:
        if torch.is_tensor(i):
            i = i.tolist()
        sample = {"x": torch.from_numpy(self.x[i]).float()}
        if self.y is not None:
            sample["y"] = int(self.y[i])
        return self.transform(sample) if self.transform else sample


class Scaled(_Rows):
    def __getitem__(self, i: int) -> Any:
        return (self.x[i].view(4, 8) - 0.5) / 0.25, self.y[i].float().unsqueeze(0)


class Windows(_Rows):
    def __getitem__(self, i: int) -> Any:
        past = torch.FloatTensor(self.x[i : i + self.span])
        return past, torch.tensor(self.x[i + self.span, 0], dtype=torch.float32)


class WindowsFromTable(_Rows):
    def __getitem__(self, i: int) -> Any:
        start = self.y[i]
        return self.x[start : start + self.span], self.x[start + self.span]


class FrameFields(_Rows):
    def __getitem__(self, i: int) -> Any:
        row = self.x.iloc[i]
        return torch.tensor(row["user"], dtype=torch.long), torch.tensor(row["stars"]).float()


class FrameRows(_Rows):
    def __getitem__(self, i: int) -> Any:
        return torch.tensor(self.x.iloc[i].values, dtype=torch.float32), self.y.iloc[i]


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


class Logged(_Rows):
    def __getitem__(self, i: int) -> Any:
        return torch.from_numpy(np.log1p(self.x[i])), self.y[i]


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


def _zip_and_stack(samples: list[Any]) -> Any:
    rows, labels = zip(*samples, strict=True)
    return torch.stack(rows), torch.stack(labels)


def _pad_by_hand(samples: list[Any]) -> Any:
    tokens = pad_sequence([each[0] for each in samples], batch_first=True)
    return tokens, torch.stack([each[1] for each in samples])


def _against_torch(target: float, datasets: dict[str, Any], **options: Any) -> list[Result]:
    def make(dataset: Any, data: Any) -> Any:
        return data.DataLoader(dataset, BATCH, shuffle=True, **options)

    return [
        row for work, each in datasets.items() for row in loaders(work, target, partial(make, each))
    ]


def _array_classes() -> dict[str, Any]:
    x, y = _random.random((ROWS, 32)), _random.integers(10, size=ROWS)
    tensor, series = torch.from_numpy(x).float(), _random.random((ROWS + 32, 6), "float32")
    return {
        "`torch.tensor(x[i], dtype=...)` of float64[32]": Converted(x, y),
        "`x[i, :-1], x[i, -1], i`": Subscripted(tensor),
        "Branches, casts and a dict": Branching(x, y),
        "`(x[i].view(4, 8) - 0.5) / 0.25`": Scaled(tensor, torch.from_numpy(y)),
        "Windows of float32[32, 6]": Windows(series),
        "The same, from a list of starts": WindowsFromTable(
            series, _random.permutation(ROWS).tolist()
        ),
    }


def array_classes() -> list[Result]:
    return _against_torch(60, _array_classes())


def one_more_line() -> list[Result]:
    x, y = torch.rand(ROWS, 32), torch.arange(ROWS)
    tokens = [list(range(n)) for n in _random.integers(10, 100, ROWS // 4)]
    ragged = Records([(each, 1) for each in tokens], rows=len(tokens))
    return [
        *_against_torch(10, {"With `np.log1p`": Logged(x.numpy(), y)}),
        *_against_torch(40, {"With noise from `torch.rand`": Noisy(x, y)}),
        *_against_torch(1, {"With `np.argsort`, run for each sample": Ranked(x.numpy(), y)}),
        *_against_torch(1, {"After a line that counts its reads": Counted(x.numpy(), y.numpy())}),
        *_against_torch(
            40, {"A `zip` and `stack` collate": Pairs(x, y)}, collate_fn=_zip_and_stack
        ),
        *_against_torch(4, {"Token lists and `pad_sequence`": ragged}, collate_fn=_pad_by_hand),
    ]


def frame_classes() -> list[Result]:
    if not is_installed("pandas"):
        return []
    import pandas as pd

    rows = ROWS // 4
    ratings = pd.DataFrame({name: _random.integers(900, size=rows) for name in ("user", "item")})
    ratings["stars"] = _random.random(rows)
    wide = pd.DataFrame(_random.random((rows, 32)))
    frames = {
        "Fields of `frame.iloc[i]`": FrameFields(ratings, rows=rows),
        "`frame.iloc[i].values`, 32 columns": FrameRows(wide, ratings["user"], rows),
    }
    return _against_torch(50, frames)


def list_classes() -> list[Result]:
    labels, tokens = (
        _random.integers(3, size=ROWS).tolist(),
        _random.integers(30_000, size=(ROWS, 32)).tolist(),
    )
    tensors = [row.clone() for row in torch.rand(ROWS, 32)]
    lists = {
        "Lists of numbers": Pairs(_random.random(ROWS).tolist(), labels),
        "A dict of lists of 32 tokens": Encodings({"ids": tokens}, labels),
        "Lists of tensors": Pairs(tensors, list(map(torch.tensor, labels))),
        "A list of records, unpacked": Records(list(zip(tokens, labels, strict=True))),
        "A bare list of (tensor, int)": list(zip(tensors, labels, strict=True)),
    }
    texts = {"Lists of tensors and strings": Pairs(tensors, list(map(str, range(ROWS))))}
    return _against_torch(10, lists) + _against_torch(5, texts)


def arrow() -> list[Result]:
    if not is_installed("datasets"):
        return []
    import datasets

    lengths = _random.integers(10, 200, 20_000)
    columns = {"ids": [_random.integers(30_000, size=n) for n in lengths], "label": lengths % 2}
    rows = datasets.Dataset.from_dict(columns).shuffle(0).with_format("torch")

    def by_hand(samples: list[Any]) -> Any:
        ids = pad_sequence([each["ids"] for each in samples], batch_first=True)
        return {"ids": ids, "label": torch.stack([each["label"] for each in samples])}

    def make(data: Any) -> Any:
        collate = croupier.PadCollate() if data is croupier else by_hand
        return data.DataLoader(rows, 64, shuffle=True, collate_fn=collate)

    return loaders("Hugging Face token lists, torch format, padded, batch 64", 20, make)


def small_tensors() -> list[Result]:
    samples = [(torch.rand(32), torch.tensor(at)) for at in range(BATCH)]
    peer = Peer("torch", partial(torch_data.default_collate, samples), 4)
    results = compare(
        "`default_collate`, small tensors", BATCH, partial(croupier.default_collate, samples), peer
    )
    columns = torch.rand(ROWS // 4, 32), torch.arange(ROWS // 4)
    ours, theirs = (
        partial(exhaust, torch_data.DataLoader(cls(*columns), BATCH))
        for cls in (croupier.ArrayDataset, torch_data.TensorDataset)
    )
    work = "`ArrayDataset` in torch's loader"
    return results + compare(work, ROWS // 4, ours, Peer("`TensorDataset`", theirs))


def planning() -> list[Result]:
    loaders = [croupier.DataLoader(each, BATCH) for each in _array_classes().values()]
    plans = [compare("", 1, loader._croupier_plan)[0].cost for loader in loaders]
    return [
        Result("Planning a pass, slowest of those six array classes", "s", max(plans), limit=1e-4)
    ]


CASES = [array_classes, one_more_line, frame_classes, list_classes, arrow, small_tensors, planning]
