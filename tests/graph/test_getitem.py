"""Which hand-written `__getitem__` methods take the whole-batch path. All give torch's batches."""

import croupier
import numpy as np
import pytest
from croupier import PadCollate
from croupier._graph.ops.rounded import elementwise, reduction
from croupier._graph.ops.table import FUNCTIONS, METHODS, OPERATOR_METHODS
from handwritten import assert_path, dataset_with

PLAIN = [
    "return self.x[i]",
    "return (self.y[i],)",
    "return [self.y[i], self.x[i], self.x[i]]",
    "return {'y': self.y[i], 0: self.x[i], 1.5: self.y[i]}",
    "return {'a': (self.x[i], {'b': self.y[i]})}, self.y[i]",
    "'A docstring.'\nx = self.x[i]\ny = self.y[i]\nreturn y, x",
    "x, y = self.x[i], self.y[i]\nx, y = y, x\nreturn x, y",
    "a, b, c, d = self.x[i], self.y[i], self.order[i], self.x[i]\nreturn b, a, d, c",
    "x = self.x; j = i; me = self\nreturn x[j], me.y[i]",
    "sample: dict = {'x': self.x[i], 'y': self.y[i]}\nreturn sample",
    "return self.x[i], self.short[i]",
    "return self.shared[i], self.labels[i], self.names[i], self.records[i]",
]


@pytest.mark.parametrize("body", PLAIN)
def test_the_plain_forms_need_no_source(body):
    assert_path(dataset_with(body, has_source=False), True)


SOURCES = """
    GLOBAL[i]
    self.fields['a'][i], self.fields['b'][i]
    type(self).shared[i], self.__class__.shared[i]
    self.x.T[0][i], self.x.float()[i], self.wide[:, 0][i]
    i, 1, 0.5, 'text', self.span, self.short
    torch.tensor(i), float(i), i * 2 + 1, i % 3, i // 2, i / 4
    self.scores[i], self.tensors[i], self.arrays[i], self.pairs[i], self.numbers[i]
    {'name': self.names[i]}, (self.names[i],)
    self.ids[self.names[i]], self.ids.get(self.names[i].upper(), -1), {0: 5, 1: 6}[i % 2]
    [10, 20][i % 2], str(self.names[i]), len(self.tokens[i])
    torch.zeros(2), torch.tensor(0), np.ones(2) * 3
    torch.tensor(self.features[i].ids), self.features[i].label, self.names.index(self.names[i])
    self.helper(i), self.helper(i, scale=3)
"""
SUBSCRIPTS = """
    self.x[i, :], self.wide[i, ...], self.wide[i, 1], self.wide[i, :, -1], self.x[i, 0]
    self.x[i][:-1], self.x[i][1:], self.x[i][-1], self.wide[i][::-1].copy(), self.x[i][:, None]
    self.x[i, self.columns], self.wide[i, :, self.columns], self.wide[i][:, self.columns]
    self.series[:3, 0][i % 3], self.series.T[:, i], self.series.T[..., i : i + 2]
    self.records[i]['x'], self.records[i]['name'], self.pairs[i][0][1], self.tensors[i][1:]
    self.x[i - 1], self.x[6 - i], self.x[self.order[i]], self.names[self.labels[i]]
    self.series[i : i + self.span], self.series[i + self.span], self.series[3 * i + 1 : 3 * i + 5]
    self.series[i : i + 6 : 2, 0], self.series[i : i + 4][-1], self.series[i * 2]
    self.series[self.labels[i] : self.labels[i] + 3]
    self.series[self.order[i] + 2 : self.order[i] + 4]
    self.wide[self.order[i], i % 2], self.pixels[i][i % 2 : i % 2 + 2], self.arrays[i][i % 2]
    self.series[self.pixels[i, 0, 0].astype('i8') % 30]
    torch.tensor(self.labels[i % 4 : i % 4 + 3])
"""
CONVERSIONS = """
    torch.tensor(self.wide[i]), torch.tensor(self.y[i], dtype=torch.float32)
    torch.tensor(self.x[i])
    torch.as_tensor(self.numbers[i]), torch.asarray(self.wide[i]), torch.from_numpy(self.wide[i])
    torch.Tensor(self.wide[i]), torch.FloatTensor(self.numbers[i])
    torch.DoubleTensor(self.arrays[i])
    torch.LongTensor([self.labels[i]]), torch.IntTensor([i, 3]), torch.ShortTensor([self.y[i]])
    torch.HalfTensor([self.scores[i]]), torch.CharTensor([i])
    torch.ByteTensor([i]), torch.BoolTensor([i])
    np.array(self.numbers[i]), np.asarray(self.x[i])
    np.array([self.y[i], self.scores[i]]), np.copy(self.wide[i])
    np.float16(self.scores[i]), np.float32(self.wide[i]), np.float64(self.y[i]), np.bool_(self.y[i])
    np.int8(self.y[i]), np.int16(i), np.int32(i)
    np.int64(self.y[i]), np.uint8(i), np.uint16(self.pixels[i])
    self.wide[i].astype('float32'), self.wide[i].astype(np.float16), self.wide[i].astype(int)
    self.x[i].double(), self.x[i].half(), self.x[i].bfloat16(), self.x[i].long(), self.x[i].int()
    self.x[i].short(), self.x[i].char(), self.shared[i].byte()
    self.x[i].bool(), self.shared[i].float()
    self.x[i].to(torch.float64), self.x[i].type(torch.LongTensor)
    self.x[i].to('cpu'), self.x[i].cpu()
    int(self.x[i, 0]), float(self.y[i]), bool(self.y[i]), self.x[i, 0].item(), self.x[i].tolist()
    self.x[i].clone(), torch.clone(self.x[i]), self.x[i].detach().numpy(), self.wide[i].copy()
    self.x[i].contiguous(), np.ascontiguousarray(self.wide[i].T), int(self.names[i][-1])
"""
SHAPES = """
    self.wide[i].reshape(-1), self.x[i].view(1, 3), self.wide[i].flatten(), self.wide[i].ravel()
    self.x[i].unsqueeze(0).squeeze(), torch.unsqueeze(self.x[i], 1), np.expand_dims(self.y[i], 0)
    torch.reshape(self.x[i], (3, 1)), torch.flatten(self.x[i])
    torch.ravel(self.x[i]), np.ravel(self.wide[i].T)
    torch.from_numpy(self.pixels[i]).permute(2, 0, 1).float(), self.pixels[i].transpose(2, 0, 1)
    np.transpose(self.pixels[i] / 255, (2, 0, 1)), np.reshape(self.wide[i], (3, 2))
    np.squeeze(self.wide[i, :1])
    self.x[i][None].t(), self.wide[i].swapaxes(0, 1)
    self.x[i][None].movedim(0, 1), self.x[i].flip(0)
    self.x[i].repeat(2, 1), self.x[i].tile(2), self.x[i].expand(2, -1)
    np.repeat(self.wide[i], 2, 0), np.tile(self.y[i], 2)
    np.swapaxes(self.wide[i], 0, 1), np.moveaxis(self.pixels[i], -1, 0)
    np.flip(self.wide[i]).copy()
    np.fliplr(self.wide[i]).copy(), np.flipud(self.wide[i]).copy()
    torch.flip(self.x[i], [0]), torch.tile(self.x[i], [2])
    torch.squeeze(self.x[i]), torch.permute(self.x[i][None], (1, 0)), torch.t(self.x[i][None])
    torch.transpose(self.x[i][None], 0, 1), torch.swapaxes(self.x[i][None], 0, 1)
    torch.movedim(torch.from_numpy(self.pixels[i])[None], -1, 1)
    self.pixels[i][None].transpose(0, 3, 1, 2) / 2
    torch.cat([self.x[i], self.short]), torch.stack([self.x[i], self.x[i] * 2], 1)
    torch.concat([self.x[i]])
    torch.hstack([self.x[i], self.shared[i][None]]), torch.vstack([self.x[i], self.x[i]])
    np.concatenate([self.wide[i], self.wide[i]], axis=1), np.stack([self.y[i], self.y[i]])
    np.hstack([self.wide[i, 0], self.y[i]]), np.vstack([self.wide[i], self.mean])
    self.x[i].size(0), self.x[i].dim(), self.x[i].numel(), self.wide[i].shape[1], len(self.x[i])
    torch.ones(1), torch.full([1], 2), torch.arange(2), torch.eye(2)
    min(1, 2), max(self.span, 2), abs(-1), round(0.6)
    np.zeros(1), np.full(1, 2), np.arange(2), np.eye(2)
"""
ARITHMETIC = """
    self.x[i].div(3).sub(self.short).mul(2).add(1), self.x[i].eq(0), self.x[i].ne(0)
    self.x[i].gt(0), self.x[i].lt(0), self.x[i].abs(), torch.abs(self.x[i]), np.abs(self.wide[i])
    self.x[i].clamp(max=0.1), torch.clamp(self.x[i], 0), torch.clip(self.x[i], 0, 1)
    self.wide[i].clip(0), np.clip(self.pixels[i], 9, 99), np.nan_to_num(self.wide[i] / 0)
    torch.nan_to_num(self.x[i] / 0), (self.x[i] / 0).nan_to_num(posinf=2.0)
    np.stack([self.y[i]] * 3), np.absolute(self.wide[i])
    torch.ones_like(self.x[i]), torch.zeros_like(self.x[i], dtype=torch.bool)
    np.ones_like(self.wide[i]), np.zeros_like(self.y[i])
    self.x[i] * 2, -self.x[i], 1 - self.x[i], 3 / self.x[i], self.x[i] / 0.3, self.shared[i] / 3
    (self.wide[i] - self.mean) / self.mean[1], self.pixels[i] / 255.0, self.pixels[i] + 100
    self.x[i] * self.shared[i], self.x[i] + self.scores[i]
    self.wide[i] * self.y[i] - self.short.numpy()
    self.x[i] - self.short, self.labels[i] - 1, self.scores[i] * self.labels[i], self.tensors[i] / 2
    (self.pixels[i] != 0).astype(int), self.x[i] > 0, self.x[i].view(3, 1) * self.x[i]
"""
PANDAS = """
    self.frame.iloc[i].values, self.frame.iloc[i, 0], self.frame.iloc[i, 1:].to_numpy()
    self.frame.iloc[i]['who'], self.frame.iloc[i].what, self.frame.iloc[i][['stars', 'who']].values
    self.frame.loc[i, 'what'], self.frame.at[i, 'who']
    self.frame.iat[i, 1], self.frame.loc[i].iloc[2]
    self.frame['who'][i], self.frame.what.iloc[i]
    self.frame['stars'].values[i], self.frame.values[i]
    self.texts.iloc[i]['name'], self.texts.iloc[i]['what']
    self.texts['who'][i], self.texts.loc[i, 'name']
    self.texts.iloc[i, :3].values.astype('float32'), np.array(self.texts.iloc[i, :2], dtype=int)
    self.table.iloc[i].values, self.table.iloc[i, 1:].astype(float).values
    self.table.iloc[i].to_list()
    self.table.iloc[i : i + 3].values, self.table.iloc[i : i + 3, :2].values
    self.table[i : i + 2]['b'].values
    torch.tensor(self.frame.iloc[i].drop('who').values), torch.tensor(self.frame.iloc[i].tolist())
    self.ids[self.texts.name.iloc[i]], self.table.values[i : i + 3]
    self.table[['a', 'c']].iloc[i].values
"""
RETURNED = [
    f"return {line.strip()}"
    for lines in (SOURCES, SUBSCRIPTS, CONVERSIONS, SHAPES, ARITHMETIC, PANDAS)
    for line in lines.strip().splitlines()
]

STATEMENTS = [
    "if self.transform:\n    return self.transform(i)\nreturn self.x[i]",
    "return self.x[i] if self.key == 'k' and self.span > 3 or self.missing else 0",
    "return self.x[i] if self.transform is not None or self.key in ('a', 'k') else 0",
    "if self.labels and 'a' in self.fields and hasattr(self, 'y'):\n    return self.y[i]",
    "return getattr(self, 'missing', self.x)[i], isinstance(self.x[i], torch.Tensor)",
    "if torch.is_tensor(i):\n    i = i.tolist()\nreturn self.x[i]",
    "if isinstance(i, (slice, list)):\n    raise TypeError\nreturn self.x[i]",
    "if i < 0:\n    i += len(self)\nassert 0 <= i < len(self), f'{i}'\nreturn self.x[i]",
    "if i >= len(self.x) or i == -1:\n    raise IndexError(i)\nreturn self.x[i]",
    "out = {}\nfor name, rows in self.fields.items():\n    out[name] = rows[i]\nreturn out",
    "out = {k: torch.as_tensor(v[i]) for k, v in self.fields.items() if k != 'c'}\nreturn out",
    "out = dict(self.records[i], y=self.y[i])\nout.pop('name')\nreturn {**out, self.key: i}",
    "return {k: v for k, v in self.records[i].items()}, self.records[i].get('z', 1)",
    "parts = [self.x[i]]\nparts.append(i)\nparts += [self.y[i]]\nreturn tuple(parts) + (1,)",
    "return tuple(each[i] for each in (self.x, self.y))",
    "row, label = self.pairs[i]\nreturn torch.tensor(row), torch.tensor(label)",
    "a, *rest = self.x[i]\nwho, what, _ = self.frame.iloc[i]\nreturn a, rest, who, what",
    "x = self.x[i].clone()\nx -= self.short\nx /= 2\nreturn x",
    "x = self.wide[i].astype('f4')\nx *= self.mean\nreturn x, x",
    "chunk = torch.from_numpy(self.series[i : i + 5]).float()\nreturn chunk[:-1], chunk[1:]",
    "x = torch.from_numpy(self.pixels[i])\nreturn x if x.dtype.is_floating_point else x / 255",
    "return hasattr(self.tokens[i], 'shape'), hasattr(self.y, 'numpy'), slice(1).step is None",
    "x = np.array(self.pairs[i][0])\nreturn len(x), len(x.tolist())",
    "unused = self.short[i]\nreturn self.x[i]",
    "return {'x': self.short[i], 'x': self.x[i]}",
    "try:\n    return self.x[i]\nexcept IndexError:\n    return None",
    "return self.x[i + 2], self.labels[i + 1], self.series[i * 5 : i * 5 + 8]",
]


@pytest.mark.parametrize("body", PLAIN + RETURNED + STATEMENTS)
def test_what_is_gathered(body):
    # A window that reaches past the end is shorter, and only the per-sample path gives that.
    if "self.wide[i] * self.y[i]" in body and np.__version__ < "2":
        pytest.skip("NumPy 1 chooses that dtype by each sample's value")
    assert assert_path(dataset_with(body), None if "i * 5" in body else True) > 0


@pytest.mark.parametrize(
    "rows", ["(row,) * 2", "2 * [row]", "[row] * np.int64(2)", "[row] + self.columns"]
)
def test_a_joined_or_repeated_list_holds_the_same_items(rows):
    assert_path(dataset_with(f"row = [0]\nrows = {rows}\nrow[0] = 5\nreturn self.x[i], rows"), True)


def test_the_key_of_an_augmented_assignment_is_evaluated_once():
    body = "out, keys = [0, 0], [0, 1]\nout[keys.pop()] += self.labels[i]\nreturn out"
    assert_path(dataset_with(body), True)


def test_a_repeated_keyword_is_an_error():
    assert_path(dataset_with("return dict(**{'x': self.x[i]}, x=0)"), None)


def test_every_batched_operation_has_a_case():
    text = "\n".join(RETURNED)
    rows = {**METHODS, **{function.__name__: rule for function, rule in FUNCTIONS.items()}}
    # `test_operations.py` makes the cases of these two rules.
    names = [name for name, rule in rows.items() if rule not in (elementwise, reduction)]
    assert not [name for name in (*names, *OPERATOR_METHODS) if f"{name}(" not in text]


@pytest.mark.parametrize(
    "body",
    [
        "return self.texts.iloc[i][['who', 'stars']].tolist()",
        "return self.frame.iloc[i].to_numpy('f4', False, 0.0)",
        "return super().shared[i]",
        "return self.x[i] if i < 5 else -self.x[i]",
        "assert i < 5\nreturn self.x[i]",
        "return torch.Tensor(2).zero_()",
        "return torch.from_numpy(self.wide[i]).T.view(-1)",
        "return self.x[i], None",
        "return self.frame.loc[i : i + 1].values[0]",
        "return self.frame.iloc[i]",
        "x = self.x[i].clone()\ny = x[:2]\nx += 1\nreturn y",
        "self.last = i\nreturn self.x[i]",
        "unused = self.missing\nreturn self.x[i]",
        "return late\nlate = self.x[i]",
        "return self.x[i]\nyield",
        "self.x[i]",
    ],
)
def test_what_is_not(body):
    assert_path(dataset_with(body), False)


@pytest.mark.parametrize(
    "body",
    [
        "row = torch.from_numpy(self.wide[i])\nrow /= 2\nreturn row.clone()",
        "row = self.tensors[i].float()\nrow += 1\nreturn row.clone()",
        "record = self.records[i]\nrecord['x'] = record['x'] + 1\nreturn dict(record)",
        "self.labels.append(i)\nreturn self.labels[-2]",
        "if self.transform:\n    global GLOBAL\nGLOBAL = self.x\nreturn GLOBAL[i]",
    ],
)
def test_a_dataset_that_edits_its_data_is_left_to_do_so(body):
    assert "per-sample" in croupier.DataLoader(dataset_with(body)).explain()


@pytest.mark.parametrize(
    "body",
    [
        "return self.tokens[i]",
        "return torch.tensor(self.tokens[i]), self.labels[i], self.names[i], self.x[i]",
        "return {'ids': torch.LongTensor(self.tokens[i][:3]), 'n': len(self.tokens[i])}",
        "x = torch.tensor(self.tokens[i])\nreturn x[:2], x[-2:], x.unsqueeze(-1) / 2, x != 2",
        "return np.array(self.tokens[i], 'f4') * 2, self.series[np.array(self.tokens[i])]",
        "return self.series[i : 2 * i + 1], self.x[i].tolist()",
        "x = self.runs[i]\nreturn (x - self.mean[:2]).astype('f4'), x[:, 0], x.shape[0]",
    ],
)
@pytest.mark.parametrize(
    "options", [{}, {"side": "left", "multiple_of": 4, "return_lengths": True}]
)
def test_ragged_rows_are_padded(body, options):
    dataset = dataset_with(body)
    dataset.runs = [dataset.series[at : 2 * at + 1] for at in range(len(dataset))]
    if options and type(sample := dataset[0]) is tuple:
        options = options | {"fields": range(len(sample))}
    assert_path(dataset, True, collate_fn=PadCollate(1, **options))
