"""A `collate_fn` of the user's is given whole fields, where it cannot tell the difference."""

import textwrap
from functools import partial
from unittest import mock

import croupier
import pytest
import torch
from handwritten import assert_path, batches_of, dataset_with, run_cell
from oracle import assert_matches_torch, per_sample_batches
from pictures import builtin
from torch.nn.utils.rnn import pad_sequence
from torchvision import datasets, transforms
from torchvision.transforms import v2


def collate_with(body, extra="", signature="batch"):
    names = dataset_with("pass").__getitem__.__globals__ | {"pad_sequence": pad_sequence}
    names |= {"default_collate": torch.utils.data.default_collate, "calls": []}
    source = f"{extra}\ndef collate({signature}):\n{textwrap.indent(body, '    ')}\n"
    return run_cell(source, names)["collate"]


PAIR = "return self.x[i], self.shared[i]"
RAGGED = "return torch.tensor(self.tokens[i]), self.labels[i], self.names[i]"
RECORD = "return {'x': self.x[i], 'w': self.wide[i], 'y': self.y[i], 'n': self.names[i]}"
LISTS = "return {'ids': self.tokens[i], 'y': self.scores[i]}"
STACK = "xs, ys = zip(*batch)\nreturn torch.stack(xs), torch.stack(ys, 0)"

WHOLE = [
    (PAIR, STACK),
    (PAIR, "x, y = map(list, zip(*batch))\nreturn torch.stack(x), torch.stack(y)"),
    (PAIR, "x, y = list(zip(*batch))\nreturn torch.stack(x), torch.stack(y)"),
    (
        PAIR,
        "xs, ys = [], []\nfor x, y in batch:\n    xs.append(x)\n    ys.append(y)\n"
        "return torch.stack(xs), torch.tensor(ys)",
    ),
    (
        PAIR,
        "return torch.stack([s[0] for s in batch], dim=0), torch.tensor([s[-1] for s in batch])",
    ),
    (PAIR, "return torch.cat([x for x, _ in batch]), len(batch)"),
    (PAIR, "x, y = zip(*batch)\nx = torch.stack(list(x))\nreturn x, torch.LongTensor(y)"),
    (PAIR, "x, _ = zip(*batch)\na = torch.stack(x)\na += 1\nreturn a, torch.stack(x)"),
    (PAIR, "x, _ = zip(*batch)\nreturn [torch.stack(x).add_(1) for _ in range(2)]"),
    (PAIR, "x, y = default_collate(batch)\nat = torch.randperm(len(x))\nreturn x + x[at], y"),
    (PAIR, "a = default_collate(batch)\na[0].zero_()\nreturn a, default_collate(batch)"),
    ("return self.pixels[i][None].transpose(0, 3, 1, 2)", "return -default_collate(batch)"),
    ("return self.x[i]", "return torch.stack(batch) * 2"),
    (RAGGED, "ids, y, names = zip(*batch)\nreturn pad_sequence(ids), torch.tensor(y), names"),
    (RAGGED, "return pad_sequence([s[0] for s in batch], True, -1, 'left'), [s[2] for s in batch]"),
    (
        RAGGED,
        "batch.sort(key=lambda s: len(s[0]), reverse=True)\nids, y, _ = zip(*batch)\n"
        "return pad_sequence(ids, batch_first=True), [t.size(0) for t in ids], torch.Tensor(y)",
    ),
    (
        RAGGED,
        "ids, y, _ = zip(*batch)\nout = torch.zeros(len(ids), max(len(t) for t in ids)).long()\n"
        "for at, t in enumerate(ids):\n    out[at, : len(t)] = t\nreturn out, torch.tensor(y)",
    ),
    (
        RAGGED,
        "ids, y = [], []\nfor t, label, _ in sorted(batch, key=lambda s: s[0].shape[0]):\n"
        "    ids.append(t.add_(1))\n    y += [label]\nreturn pad_sequence(ids), torch.tensor(y)",
    ),
    (RECORD, "return {k: default_collate([s[k] for s in batch]) for k in batch[0].keys()}"),
    (
        RECORD,
        "out = {'w': np.array([s['w'] for s in batch]), 'y': torch.tensor([s['y'] for s in batch])}"
        "\nif 'x' in batch[0]:\n    x = [s['x'] for s in batch]\n    out['x'] = torch.stack(x)\n"
        "return out, [s['n'].upper() + str(s['y']) for s in batch]",
    ),
    (
        LISTS,
        "most = max(len(s['ids']) for s in batch)\n"
        "ids = [s['ids'] + [0] * (most - len(s['ids'])) for s in batch]\n"
        "return torch.tensor(ids), torch.tensor([s['y'] for s in batch], dtype=torch.float64)",
    ),
    ("return self.tensors[i][: 1 + i % 3]", "return pad_sequence(batch, padding_value=0.5)"),
    ("return self.pairs[i]", "x, y = zip(*batch)\nreturn torch.tensor(x), torch.FloatTensor(y)"),
    (
        "return list(self.tokens[i])",
        "for t in batch:\n    t += [0] * (4 - len(t))\nreturn torch.tensor(batch)",
    ),
    ("return self.x[i] + torch.rand(3)", "return torch.stack(batch) + torch.rand(1)"),
]
PER_SAMPLE = [
    (PAIR, "global X\nX, y = zip(*batch)\nreturn torch.stack(y), str(type(globals()['X']))"),
    (
        PAIR,
        "for k in range(2):\n    v = [s[k] for s in batch]\n    if k:\n        continue\n"
        "    v = torch.stack(v)\nreturn str(type(v))",
    ),
    (PAIR, "return len(tuple(zip(*batch)))"),
    (PAIR, "xs, ys = zip(*batch)\nreturn torch.stack(xs, 1), torch.stack(ys)"),
    (PAIR, "xs, ys = zip(*batch)\nreturn xs[0].stride(), torch.stack(ys)"),
    (PAIR, "f = lambda: type(xs)\nxs, ys = zip(*batch)\nreturn str(f()), torch.stack(ys)"),
    (PAIR, "return torch.stack([x.mul_(1) for x, _ in batch])"),
    (PAIR, "return torch.stack([s[0] for s in batch if s[1] >= 0])"),
    (PAIR, "x = [s[0] for s in batch]\nreturn torch.stack(x), type(locals()['x']).__name__"),
    ("return self.x[i]", "a, b, c = zip(*batch)\nreturn torch.stack(a)"),
]


@pytest.mark.parametrize(("getitem", "body"), WHOLE + PER_SAMPLE)
def test_the_batches_are_torchs(getitem, body):
    dataset = dataset_with(getitem)
    assert_path(dataset, (getitem, body) in WHOLE, collate_fn=collate_with(body))
    assert dataset.tokens == dataset_with("pass").tokens


@pytest.mark.parametrize(
    "body",
    [
        "return torch.stack([s[0] for s in batch])",
        "return torch.tensor([s['missing'] for s in batch])",
        "return torch.tensor([s[3] for s in batch])",
        "return torch.tensor([y for _, y in batch])",
        "return torch.stack([s[1] for s in batch])",
        "return pad_sequence([s[0] for s in batch], padding_value=2**70)",
        "return pad_sequence([s[0] for s in batch], wrong=1)",
        "return torch.tensor([s[1].shape[0] for s in batch])",
    ],
)
def test_an_error_is_torchs_and_the_code_runs_once(body):
    def program(data):
        collate = collate_with(f"calls.append(0)\n{body}")
        return batches_of(data, dataset_with(RAGGED), collate_fn=collate), collate.__globals__[
            "calls"
        ]

    assert_matches_torch(program)


def test_methods_partials_and_helpers():
    body = "ids, y, _ = zip(*batch)\nreturn pad_sequence(ids, padding_value=value)"
    extra = (
        "class Padder:\n    value = 3\n    def __call__(self, batch):\n"
        "        return collate(batch, self.value)\nshort = lambda rows: collate(rows, 2)"
    )
    collate = collate_with(body, extra, "batch, value=1")
    names = collate.__globals__
    for each in (collate, partial(collate, value=5), names["short"], names["Padder"]()):
        assert_path(dataset_with(RAGGED), True, collate_fn=each)


def test_the_fields_are_joined_without_any_sample():
    loader = croupier.DataLoader(dataset_with(PAIR), 4, collate_fn=collate_with(STACK))
    with mock.patch("croupier.collate._columnar.Packed._formed", side_effect=AssertionError):
        assert len(list(loader)) == loader.stats().whole_batches == 2
    assert "collate_fn: joins whole fields" in loader.explain()


@pytest.mark.parametrize("method", ["multiprocessing", "thread"])
def test_its_draws_are_those_of_a_worker(method):
    def batches(prefix, cls, **options):
        torch.manual_seed(0)
        collate = collate_with("return torch.stack([s[0] for s in batch]) + torch.rand(1)")
        return repr(list(cls(dataset_with(prefix + PAIR), 3, collate_fn=collate, **options)))

    options = {"num_workers": 1, "worker_method": method}
    for cls in (croupier.DataLoader, croupier.ResumableDataLoader)[: 1 + (method != "thread")]:
        assert batches("", cls, **options) == batches("self.last = i\n", cls, **options)


@pytest.mark.parametrize(
    "body",
    [
        "return mix(*default_collate(batch))",
        "x, y = zip(*batch)\nreturn mix(torch.stack(x), torch.tensor(y))",
    ],
)
def test_mixup_keeps_the_fast_fetch(body):
    steps = [transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    dataset, collate = builtin(datasets.CIFAR10, transforms.Compose(steps)), collate_with(body)
    collate.__globals__["mix"] = v2.MixUp(num_classes=100)
    with per_sample_batches() as fetched:
        assert_matches_torch(lambda data: list(data.DataLoader(dataset, 4, collate_fn=collate)))
    assert not fetched
