"""Each row of the tables of operations, against the library's own call for each sample."""

import builtins
import math
import re
import warnings
from functools import partial

import croupier
import numpy as np
import pytest
import torch
from croupier._graph.ops import draws, pure, rounded, table
from handwritten import assert_path, dataset_with
from oracle import outcome

MODULES = {"torch.": torch, "np.": np, "F.": torch.nn.functional, "math.": math, "re.": re}
MODULES[""] = builtins
SUBJECTS = [
    *("self.x[i]", "self.wide[i]", "torch.from_numpy(self.wide[i])", "self.scores[i]"),
    *("self.shared[i : i + 1]", "self.pixels[i, 0, 0]", "self.names[i]", "self.numbers[i][0]"),
    *("self.labels[i]", "self.records[i]"),
]
ARGUMENTS = ["", ", 0", ", 1", ", {0}", ", 0, 1", ", (1, 1)", ", {0}, {0}", ", 'a'", ", 0, 1, 1"]


def calls_that_run(templates):
    """One for each kind of subject that has any."""
    dataset = dataset_with("self.rng")
    names = type(dataset).__getitem__.__globals__ | {"self": dataset, "i": 1}
    with warnings.catch_warnings(action="ignore"):
        for subject in SUBJECTS:
            calls = (template.format(subject) for template in templates)
            works = (each for each in calls if outcome(partial(exec, each, names)) is None)
            if call := next(works, None):
                yield call


def names_of(functions):
    return [
        prefix + name
        for prefix, module in MODULES.items()
        for name in {each.__name__ for each in functions}
        if any(vars(module).get(name) is each for each in functions)
    ]


ROUNDED = [
    each
    for each, rule in table.FUNCTIONS.items()
    if rule in (rounded.elementwise, rounded.reduction)
]


@pytest.mark.parametrize("name", sorted(names_of(ROUNDED)))
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_a_batched_form_has_the_samples_bits(name, dtype):
    rows = np.random.default_rng(0).lognormal(0, 2, (7, 67)).astype(dtype)
    rows = torch.from_numpy(rows) if name.startswith("torch") else rows
    dataset = dataset_with(f"return {name}(self.rows[i])", rows=rows)
    if not isinstance(outcome(lambda: dataset[0]), type):
        assert_path(dataset, True, nests=False)


@pytest.mark.parametrize("name", sorted(names_of(pure.FUNCTIONS.keys() - table.FUNCTIONS.keys())))
def test_a_pure_function_changes_nothing(name):
    for call in calls_that_run([f"{name}({{0}}{rest})" for rest in ARGUMENTS]):
        dataset = dataset_with(f"unused = {call}\nreturn self.x[i], self.wide[i], self.numbers[i]")
        assert_path(dataset, None, nests=False)
        assert repr(vars(dataset)["wide"]) == repr(dataset_with("pass").wide)
        break


@pytest.mark.parametrize(
    "call", ["np.log1p(self.wide[i])", "self.x[i].tanh()", "self.wide[i].mean()", "self.x[i].max()"]
)
def test_the_common_ones_run_once_for_the_batch(call):
    assert "once for the batch" in croupier.DataLoader(dataset_with(f"return {call}")).explain()


@pytest.mark.parametrize("generator", ["random", "np.random", "self.rng"])
@pytest.mark.parametrize("name", sorted(draws.METHODS))
def test_a_draw_leaves_its_generator_as_torch_does(generator, name):
    arguments = ["", "1, 3", "0, 1, 2", "3", "[1, 2]", "[1, 2], 1", "3, 0.5"]
    for call in calls_that_run([f"{generator}.{name}({each})" for each in arguments]):
        is_method = call != "np.random.sample()"  # That one is a function.
        assert_path(dataset_with(f"return self.x[i], {call}"), is_method, nests=False)
        break


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(
    ("key", "is_gathered"),
    [
        *[("[i, j, :, (0, 1)]", True), ("[i][j, :, (0, 1)]", True), ("[i, j, :, [1, 0]]", True)],
        *[("[i, j, :, range(2)]", True), ("[i, j, :, True]", True), ("[i][j, :, True]", True)],
        *[("[i, j : j + 1, (0, 1)]", True), ("[i, j, 1, 2, 0, ...]", True)],
        *[("[True, j]", True), ("[np.True_, j]", None), ("[i, (j, 0)]", None)],
        ("[0, ((True,) * 4, (False,) * 4, (True,) * 4), j]", None),
    ],
)
def test_advanced_indexing_beside_a_samples_own_subscripts(key, is_gathered, convert):
    """NumPy moves an advanced index's axis to the front if a slice parts it from an integer."""
    rows = convert(np.arange(840.0).reshape(7, 3, 4, 5, 2))
    dataset = dataset_with(f"j = self.j[i]\nreturn self.rows{key}", rows=rows, j=np.arange(7) % 3)
    assert_path(dataset, is_gathered, nests=False)
