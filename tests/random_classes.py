"""Datasets with a random `__getitem__`."""

import random
from functools import partial

import numpy as np
import pandas as pd
import torch
from handwritten import N, dataset_with
from oracle import outcome

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
EDGES = [0.0, -0.0, -0.5, 255.5, 256, -129, 65520, 2**31, 2**24 + 1, 2**53 + 2, 1e300, np.inf]
SHAPES = [(), (), (1,), (3,), (3,), (2, 3), (3, 1, 2), (1, 2, 2, 3)]

ROWS = [
    *["self.{0}[i]"] * 6,
    *("self.{0}[i, ...]", "self.{0}[i - 1]", "self.{0}[self.order[i]]", "self.{0}[2 * i + 1]"),
    *("self.{0}[i : i + 2]", "self.{0}[self.labels[i] : self.labels[i] + 3]", "self.{0}[i, 0]"),
    *(
        "self.{0}.iloc[i]",
        "self.{0}.iloc[i, 1]",
        "self.{0}.iloc[i : i + 2]",
        "self.{0}.loc[i]",
        "i",
    ),
]
STEPS = [
    *("torch.tensor({0})", "torch.tensor({0}, dtype=torch.{dtype})", "torch.as_tensor({0})"),
    *(
        "torch.from_numpy({0})",
        "torch.tensor([{0}, {1}])",
        "torch.tensor([{0}], dtype=torch.{dtype})",
    ),
    *("torch.FloatTensor({0})", "torch.LongTensor({0})", "torch.ByteTensor([{0}])"),
    *("torch.HalfTensor([{0}])", "torch.BoolTensor([{0}])", "torch.Tensor([{0}, {number}])"),
    *("np.array({0})", "np.array({0}, '{dtype}')", "np.array([{0}, {1}])", "np.float32({0})"),
    *(
        "{0}.astype('{dtype}')",
        "{0}.to(torch.{dtype})",
        "{0}.float()",
        "{0}.long()",
        "{0}.bfloat16()",
    ),
    *("int({0})", "float({0})", "bool({0})", "{0}.item()", "{0}.tolist()", "{0}.numpy()"),
    *("{0}.clone()", "{0}.copy()", "{0}.contiguous()", "{0}.values", "{0}.to_numpy()", "{0}['b']"),
    *("{0}.reshape(-1)", "{0}.view(-1)", "{0}.reshape(-1, 1)", "{0}.flatten()", "{0}.squeeze()"),
    *("{0}.squeeze(0)", "{0}.unsqueeze({axis})", "{0}.permute(2, 0, 1)", "{0}.permute(0, 3, 1, 2)"),
    *("{0}.T", "{0}.transpose(0, 3, 1, 2)", "{0}[:, None]", "{0}[None]", "{0}[{axis}]", "{0}[1:]"),
    *("{0}[:-1]", "{0}[..., ::2]", "{0}[[1, 0]]", "torch.cat([{0}, {1}])", "np.stack([{0}, {1}])"),
    *["({0} {sign} {number})", "({number} {sign} {0})", "({0} {sign} {1})"] * 4,
    *(
        "({0} {sign} self.factor)",
        "(-{0})",
        "({0} // 3)",
        "({0} % 3)",
        "({0} != 0)",
        "{0}.div({number})",
        "{0}.clip(0, 9)",
        "np.abs({0})",
        "torch.ones_like({0})",
        "len({0})",
    ),
    *("np.log1p(abs({0}))", "torch.exp({0})", "{0}.sqrt()", "{0}.sum()", "{0}.mean()", "{0}.std()"),
    *("{0}.max()", "np.sort({0})", "{0}.cumsum(0)", "({0} ** 2)", "math.sqrt(abs({0}))"),
    *("sorted({0})", "np.where({0} > 0, {0}, {1})", "({0} + [0] * (4 - len({0})))"),
    *("({0} if {1} > 0 else -{0})", "[2 * each for each in {0}]", "F.pad({0}, (0, 1))"),
    *("({0} + torch.rand(()))", "({0} * np.random.normal(1, 0.1))", "({0} + random.random())"),
    *("({0} + torch.randn_like({0}))", "({0} - self.rng.integers(5))", "random.choice({0})"),
    *("({0} if random.random() < 0.5 else {0} * 2)", "({0} + np.random.rand(*{0}.shape))"),
    *("{0}[: random.randint(1, 2)]", "({0} + torch.randint(3, ()) if {1} > 0 else {0})"),
]
STATEMENTS = [
    *["{0} = {1}"] * 12,
    "{0} = ({1}) * 1\n{0}[0] = 5",
    "{0} = {1}\nif self.y[i] % 3:\n    {0} = {0} * 2",
    "{0} = {1}\nfor _ in range(self.labels[i] % 3):\n    {0} = {0} + 1",
]
NUMBERS = ["2", "3", "0", "-1", "0.1", "255.0", "300", "True", "np.float32(0.3)", "np.int64(7)"]


def random_array(draw, shape):
    values = np.random.default_rng(draw.getrandbits(32)).standard_normal(shape) * 60
    if draw.random() < 0.3 and values.size:
        values.flat[draw.randrange(values.size)] = draw.choice(EDGES)
    return values.astype(draw.choice(DTYPES))


def random_source(draw):
    array = random_array(draw, (2 * N + 2, *draw.choice(SHAPES)))
    if draw.random() < 0.2:
        array = np.asfortranarray(array)
    forms = [
        *[lambda: array, lambda: torch.from_numpy(array)] * 2,
        *(array.tolist, lambda: list(array), lambda: list(torch.from_numpy(array))),
        lambda: [draw.choice([int, float])(each) for each in np.arange(len(array)) * 0.5],
        lambda: [[1.5, 2, 3, 4][: 1 + at % 4] for at in range(len(array))],
        lambda: [array[: 1 + at % 3] for at in range(len(array))],
        lambda: pd.DataFrame({name: random_array(draw, len(array)) for name in "abc"}),
        lambda: pd.Series(random_array(draw, len(array)), np.arange(len(array))[::-1]),
    ]
    return draw.choice(forms)()


def random_dataset(draw):
    """Each line is kept only if it runs for one sample, so that most bodies do."""
    sources = {name: random_source(draw) for name in "pq"}
    factor = random_array(draw, draw.choice([(), (3,)]))
    sources["factor"] = draw.choice([factor, torch.from_numpy(np.asarray(factor))])
    dataset = dataset_with("self.rng", **sources)
    names = type(dataset).__getitem__.__globals__ | {"self": dataset, "i": 1}
    random.seed(0), np.random.seed(0)
    lines, count = [], draw.randint(2, 6)
    while len(lines) < count:
        variables = [f"v{at}" for at in range(len(lines))]
        if not lines or draw.random() < 0.02:
            value = draw.choice(ROWS).format(draw.choice("pq"))
        else:
            value = draw.choice(STEPS).format(
                *(variables[-1], draw.choice(variables)),
                dtype=draw.choice(DTYPES),
                number=draw.choice(NUMBERS),
                axis=draw.choice([0, 1, -1]),
                sign=draw.choice("+-*/"),
            )
        if (
            "Tensor(v" in value
            and not isinstance(names[variables[-1]], list)
            and np.ndim(names[variables[-1]]) == 0
        ):
            continue  # It would be taken as a size.
        line = draw.choice(STATEMENTS).format(f"v{len(lines)}", value)
        if outcome(partial(exec, line, names)) is None:
            lines.append(line)
    body = "\n".join([*lines, f"return v{count - 1}, v{draw.randrange(count)}"])
    return dataset_with(body, **sources), body
