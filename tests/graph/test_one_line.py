"""A line with no batched form, or with a draw, leaves the rest of its class batched."""

import re
import tracemalloc

import croupier
import numpy as np
import pytest
import torch
from handwritten import assert_path, batches_of, dataset_with
from oracle import assert_matches_torch, outcome, per_sample_batches

PURE = [
    "row = self.x[i]\nreturn (row - row.mean()) / row.std()",
    "return self.x[i].exp()",
    "return self.x[i].numpy() - np.concatenate([self.short[:1], self.short[:2]])",
    "return bool([self.labels[i]]), bool(self.pairs[i][0][:1])",
    "return self.x[i] if i % 2 else self.x[0]",
    "return self.x[i] if self.y[i] > 2 else -self.x[i]",
    "return torch.LongTensor(self.labels[i]).shape[0]",
    "return self.x[i].half() / 3",
    "return self.scores[i] / self.x[i]",
    "return self.wide[i].T.ravel('K')",
    "return self.x[i].view(torch.int32)",
    "return torch.tensor(self.scores[i], requires_grad=True).detach()",
    "return self.tokens[i][:1] + [0]",
    "x = self.x[i].clone()\nx[0] = 1\nreturn x",
    "ids = self.tokens[i][:3]\nreturn torch.tensor(ids + [0] * (3 - len(ids))), self.x[i]",
    "hot = torch.zeros(7)\nhot[self.tokens[i]] = 1\nreturn self.x[i], hot",
    "hot = np.zeros(8, 'f4')\nfor t in self.tokens[i]:\n    hot[t] += 1\nreturn hot / 2",
    "ids = list(self.tokens[i])\nwhile len(ids) < 4:\n    ids.append(0)\nreturn np.array(ids)",
    "return [len(word) for word in self.names[i].split()], math.sqrt(self.scores[i])",
    "return F.pad(torch.tensor(self.tokens[i]), (0, 4 - len(self.tokens[i]))), f'{i:03}'",
    "x = self.wide[i]\nif x.sum() > 0:\n    x = np.sort(x)\nreturn torch.tensor(x).float()",
]
DRAWS = [
    "return self.x[i] + torch.rand(3)",
    "return self.x[i] + 0.1 * torch.randn_like(self.x[i]), torch.randint(5, (2,))",
    "return self.wide[i] + np.random.normal(0, 0.1, (2, 3)), np.random.randint(9)",
    "return self.x[i].flip(0) if random.random() < 0.5 else self.x[i]",
    "x = self.x[i]\nif torch.rand(1) < 0.5:\n    x = x + torch.rand(3)\nreturn x",
    "at = random.randint(0, 20)\nreturn self.series[at : at + 4], self.rng.random(2)",
    "j = np.random.randint(7)\nwhile j == i:\n    j = np.random.randint(7)\nreturn self.x[j]",
    "return torch.rand(2), random.random(), torch.randint(3, ()), np.random.rand()",
]


@pytest.mark.parametrize("body", PURE + DRAWS)
def test_the_batch_stays_whole(body):
    assert assert_path(dataset_with(body), True) > 0


@pytest.mark.parametrize("body", DRAWS)
@pytest.mark.parametrize("cls", [croupier.DataLoader, croupier.ResumableDataLoader])
def test_draws_with_workers(body, cls):
    def batches(dataset):
        torch.manual_seed(0)
        dataset.rng = np.random.default_rng(0)
        loader = cls(dataset, 3, True, num_workers=2)
        return repr(list(loader)), torch.rand(1), "whole-batch" in loader.explain()

    (ours, state, is_whole), (expected, expected_state, _) = (
        batches(dataset_with(prefix + body)) for prefix in ("", "self.last = i\n")
    )
    assert (ours, state, is_whole) == (expected, expected_state, True)


@pytest.mark.parametrize(
    "body",
    [
        "noise = torch.rand(3)\nreturn self.x[i] + noise, 1 // (self.labels[i] - 4)",
        "bad = math.sqrt(self.labels[i] % 5 - 1)\nreturn np.random.rand(), self.short[i], bad",
        "return random.random(), self.ids[self.names[i] + ' ' * (i == 5)], self.rng.random()",
    ],
)
def test_an_error_is_the_first_samples_and_leaves_the_generators_as_torch_does(body):
    assert_path(dataset_with(body), None)


def test_explain_says_how_each_line_runs():
    body = "x = np.log1p(self.wide[i])\nn = math.sqrt(self.scores[i])\nreturn x, n, torch.rand(1)"
    assert croupier.DataLoader(dataset_with(body)).explain().splitlines()[2:] == [
        "  line 4, `x = np.log1p(self.wide[i])`: once for the batch",
        "  line 5, `n = math.sqrt(self.scores[i])`: once for each sample",
        "  line 6, `return x, n, torch.rand(1)`: draws from torch's generator",
    ]


def test_after_a_pass_explain_gives_each_lines_share():
    body = "x = self.x[i] * 2\nn = sum(range(self.labels[i] + 20_000))\nreturn x, n"
    list(loader := croupier.DataLoader(dataset_with(body), 2))
    shares = list(map(int, re.findall(r"(\d+)% of the lines' time", loader.explain())))
    assert (len(shares), round(sum(shares), -1)) == (3, 100)


def test_only_the_part_of_a_row_that_is_used_is_read():
    clips = [np.zeros(2_000_000, "f4") for _ in range(7)]
    batches = iter(croupier.DataLoader(dataset_with("return self.c[i][:16]", c=clips), 7))
    tracemalloc.start()
    try:
        assert next(batches).shape == (7, 16)
        assert tracemalloc.get_traced_memory()[1] < clips[0].nbytes
    finally:
        tracemalloc.stop()


def test_a_few_rows_of_pandas_are_read_by_pandas():
    dataset = dataset_with("return self.frame.iloc[i, 0]")
    with per_sample_batches() as fetched:
        assert_matches_torch(lambda data: batches_of(data, dataset))
    assert list(map(len, fetched)) == [1]


HELPER = "def mark(self, hot, at):\n    hot[at] = 1\n    return at"


@pytest.mark.parametrize(
    "body",
    [
        "x = self.wide[i, :, :2]\nif self.labels[i] > 3:\n    x = x.T\nx = torch.tensor(x * 2)\n"
        "return x + torch.rand_like(x), x.sum()",
        "x = self.wide[i]\nif self.labels[i] > 3:\n    x = x[:, ::-1]\nreturn torch.from_numpy(x)",
        "ids = [9, self.labels[i]]\nkept = ids if self.y[i] > 3 else [-1, -1]\nids[0] = 0\n"
        "return torch.tensor(ids), torch.tensor(kept)",
        "x = self.wide[i, 0].copy()\nx.partition(1)\nreturn x",
        "hot = np.zeros(7)\nreturn {'hot': hot, 'at': self.mark(hot, self.labels[i])}",
        "hot = [0] * 7\nreturn hot, self.mark(hot, self.labels[i])",
        "x = self.wide[i].copy()\nheld = [x for t in self.tokens[i] if t == 5]\nx[0] = 99\n"
        "return sum(held, self.wide[i])",
    ],
)
def test_strides_and_aliases_that_only_some_samples_have(body):
    assert_path(dataset_with(body, extra=HELPER), None)


@pytest.mark.parametrize(
    ("start", "edit", "result"),
    [
        ("d = {'a': 1}", "d['b'] = d.pop('a')", "d.get('a', 0)"),
        ("d = [1]", "d.append(2)\n    n = 0\nelse:\n    n = d.pop()", "len(d), n"),
        ("keys = iter([0, 1])", "a, b = keys", "len(list(keys))"),
        ("pop = [1, 2].pop", "n = pop()", "pop()"),
    ],
)
def test_a_branch_that_edits_a_local_value(start, edit, result):
    assert_path(dataset_with(f"{start}\nif self.y[i] > 2:\n    {edit}\nreturn {result}"), None)


def test_an_edit_that_only_one_sample_makes_happens_once():
    def program(data):
        rows = [(1,)] * 4 + [[1]] + [(1,)] * 2
        body = "t = self.rows[i]\nt += (3,)\nreturn len(t), 1 // (self.labels[i] - 5)"
        return outcome(lambda: list(data.DataLoader(dataset_with(body, rows=rows), 7))), rows

    assert_matches_torch(program)


def test_a_loop_that_never_ends_for_a_sample_that_is_not_read():
    body = (
        "j = random.randrange(2)\nwhile j in self.seen[i]:\n    j = random.randrange(2)\nreturn j"
    )
    dataset = dataset_with(body, seen=[[0, 1]] + [[0]] * 6)
    assert next(iter(croupier.DataLoader(croupier.Subset(dataset, [4, 5]), 2))).tolist() == [1, 1]
