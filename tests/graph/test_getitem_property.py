"""Random `__getitem__` bodies, made from the known operations, against torch's loader."""

import os
import random
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from croupier import PadCollate
from handwritten import N, assert_path, dataset_with
from oracle import outcome

BODIES = int(os.environ.get("EXAMPLES", "200"))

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
    names = {"self": dataset_with("pass", **sources), "i": 1, "torch": torch, "np": np}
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
        if outcome(partial(exec, line := f"v{len(lines)} = {value}", names)) is None:
            lines.append(line)
    body = "\n".join([*lines, f"return v{count - 1}, v{draw.randrange(count)}"])
    return dataset_with(body, **sources), body


@pytest.mark.parametrize("first_seed", range(0, 4 * BODIES, BODIES))
def test_generated_bodies_give_torchs_batches(first_seed):
    gathered = 0
    for seed in range(first_seed, first_seed + BODIES):
        draw = random.Random(seed)
        with warnings.catch_warnings(action="ignore"):
            dataset, body = random_dataset(draw)
        options = {"collate_fn": PadCollate()} if seed % 4 == 0 else {}
        try:
            gathered += assert_path(dataset, None, nests=False, **options) > 0
        except AssertionError as error:
            error.add_note(f"seed {seed}:\n{body}")
            raise
    assert gathered > BODIES // 2
