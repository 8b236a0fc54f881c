"""A proof also depends on the class, the source, the index's type and the objects that it read."""

import collections
import enum
import gc
import linecache
import sys
import types
import weakref
from functools import partial
from unittest import mock

import croupier
import numpy as np
import pandas as pd
import pytest
import torch
import torch.utils.data as theirs
from croupier._graph.front import proof
from croupier._graph.ops import dataframes
from handwritten import Base, N, assert_path, batches_of, dataset_with, run_cell
from oracle import assert_matches_torch, outcome, per_sample_batches, run_python
from PIL import Image

pytestmark = pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")

WRAPPER = "def negated(f):\n    return lambda self, i: -f(self, i)\n@negated"


@pytest.mark.parametrize(
    ("extra", "is_gathered"),
    [
        ("x = property(lambda self: GLOBAL,\n lambda self, value: None)", True),
        ("__slots__ = ('x',)", True),
        (WRAPPER, True),
        ("x = property(lambda self: torch.rand(7),\n lambda self, value: None)", False),
        (
            "def __getattribute__(self, name):\n"
            "    return GLOBAL if name == 'x' else super().__getattribute__(name)",
            False,
        ),
        ("def __getattr__(self, name):\n    raise AttributeError(name)", False),
        ("def __getitems__(self, indices):\n    return indices", False),
        ("@staticmethod", False),
        ("@classmethod", False),
    ],
)
def test_the_class_around_the_code(extra, is_gathered):
    assert_path(dataset_with("return self.x[i]", extra=extra), is_gathered, nests=is_gathered)


@pytest.mark.parametrize("signature", ["i, self", "self, j, i=0.5", "self, i, *, needed"])
def test_other_signatures(signature):
    assert_path(dataset_with("return self.x[i]", signature), False)


class Mode(enum.Enum):
    TRAIN, TEST = range(2)


Pair = collections.namedtuple("Pair", "x label")


class Wrapped(theirs.TensorDataset):
    def __init__(self, inner):
        super().__init__(torch.arange(N))
        self.inner, self.__scale, self.mode = inner, 3, Mode.TRAIN
        self.config, self.transform = types.SimpleNamespace(shift=1), lambda x: x / 2
        self.pairs = [Pair(torch.ones(2) * at, at) for at in range(N)]

    @staticmethod
    def flat(x, *, shape=(-1,)):
        return x.reshape(*shape)

    def __getitem__(self, i):
        (own,), (x, y) = super().__getitem__(i), self.inner[i]
        if self.mode == Mode.TRAIN and self.mode is not Mode.TEST and callable(self.transform):
            x = self.transform(self.flat(x)) * self.__scale + self.config.shift
        return own, x, y, self.pairs[i].label, self.pairs[i]


def test_the_code_that_it_calls_is_followed():
    inner = theirs.Subset(theirs.TensorDataset(torch.rand(9, 2, 2), torch.arange(9)), range(2, 9))
    assert_path(Wrapped(inner), True)


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, collections.UserDict, "tokenizer"])
def test_mappings_of_columns(kind):
    kind = pytest.importorskip("transformers").BatchEncoding if kind == "tokenizer" else kind
    fields = kind({"input_ids": [[at, 1] for at in range(N)], "mask": torch.ones(N, 2)})
    body = "out = {k: torch.as_tensor(v[i]) for k, v in self.fields.items()}\n"
    assert_path(dataset_with(f"{body}return out, self.fields['mask'][i]", fields=fields), True)


@pytest.mark.parametrize("name", ["labels", "tensors", "pairs", "records", "names"])
def test_a_bare_list(name):
    assert_path(getattr(Base(), name), True)
    assert_path(theirs.StackDataset(getattr(Base(), name), torch.arange(N)), True)


@pytest.mark.parametrize(
    "odd", [0.5, True, None, "a", 2**70, np.int32(1), [1], torch.ones((), requires_grad=True)]
)
@pytest.mark.parametrize("value", ["{}", "torch.tensor({})", "torch.FloatTensor([{}])", "{} * 2"])
def test_one_odd_item_in_a_list(value, odd):
    dataset = dataset_with("return " + value.format("self.labels[i]"))
    dataset.labels[1] = odd
    assert assert_path(dataset, None) > 0


def test_children_that_return_other_results_of_the_same_steps():
    body = "a, b = self.x[i], self.other[i]\nc = a * b\nreturn {'a': a, 'b': b, 'c': c}[self.key]"
    children = [dataset_with(body, key=key, other=torch.rand(N, 3)) for key in "ab"]
    assert_path(theirs.ConcatDataset(children), None)


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("torch.tensor(self.rows[i])", [[[1, 2], [1.5, 2]], *[[[1, 2], [3, 4]]] * 6]),
        ("self.rows[i] / 3", [2**53 + 1] * 7),
        (
            "hasattr(self.rows[i], 'float')",
            [torch.ones(()), 2, 3, torch.ones(()), 5, 6, torch.ones(())],
        ),
        (
            "self.rows.iloc[i]['v']",
            pd.DataFrame({"v": range(7), "c": pd.Categorical([1] * 6 + [None])}),
        ),
    ],
)
def test_data_whose_first_rows_mislead(body, rows):
    assert_path(dataset_with(f"return {body}", rows=rows), None)


def test_children_of_one_class_share_one_gather():
    def child(rows):
        body = "return torch.tensor(self.series[i : i + 3]).float(), self.labels[i], self.names[i]"
        return dataset_with(body, series=np.random.rand(rows, 2), labels=[rows] * N)

    assert_path(theirs.ConcatDataset([child(20), child(30)]), True)


@pytest.mark.parametrize(
    "form", [list, np.array, torch.tensor, np.int32, lambda x: [*x, np.int8(1)]]
)
@pytest.mark.parametrize(
    "value",
    ["self.x[i]", "i", "i / 2", "torch.is_tensor(i)", "self.series[i : i + 2]", "self.names[i]"],
)
def test_an_index_keeps_its_type(value, form):
    dataset, indices = dataset_with(f"return {value}"), form([3, 0, -1, 5, 2, -2, 6])
    assert_path(theirs.Subset(dataset, indices), None)
    assert_matches_torch(
        lambda data: [
            outcome(partial(list, data.DataLoader(dataset, size, sampler=indices)))
            for size in (2, 8)
        ]
    )


@pytest.mark.parametrize("form", [np.array, torch.tensor])
def test_the_usual_index_types_are_gathered(form):
    dataset = dataset_with(
        "if torch.is_tensor(i):\n    i = i.item()\nreturn self.frame.iloc[i, 0], i"
    )
    assert_path(theirs.Subset(dataset, form([3, 0, 5])), True)
    with per_sample_batches() as fetched:
        list(croupier.DataLoader(dataset, 3, sampler=theirs.SubsetRandomSampler(form([3, 0, 5]))))
    assert not fetched


EDITS = [
    ("self.x[i]", "self.x = np.ones((7, 2))"),
    ("self.x[i]", "self.x = list(range(7))"),
    ("self.x[i, 1:]", "self.x.set_(torch.ones(7, 4))"),
    ("self.y[i] * self.span", "self.span = 4.0"),
    ("self.x[i] - self.short", "self.short += 1"),
    ("self.x[i] - self.short", "self.short.resize_(1, 3)"),
    ("self.wide[i] / self.mean[0]", "self.mean[0] = 9"),
    ("self.x[i, self.columns]", "self.columns.append(1)"),
    ("self.series[i : i + self.span]", "self.span = 2"),
    ("self.series[self.labels[i] : self.labels[i] + 2]", "self.series = self.series + 1"),
    ("self.x[i] if self.transform is None else self.y[i]", "self.transform = 1"),
    ("{k: v[i] for k, v in self.fields.items()}", "self.fields['c'] = self.y"),
    ("self.fields['a'][i]", "self.fields['a'] = self.y"),
    ("torch.tensor(self.labels[i])", "self.labels.reverse()"),
    ("torch.tensor(self.numbers[i])", "self.numbers[5][0][0] = 7.0"),
    ("self.ids[self.names[i]]", "self.ids['name 2'] = 9"),
    ("self.shared[i]", "self.shared = self.y"),
    ("self.shared[i]", "type(self).shared = self.y"),
    ("GLOBAL[i]", "names['GLOBAL'] = self.x"),
    ("int(self.y[i])", "names['int'] = float"),
    ("self.helper(i)", "self.helper = self.y.__getitem__"),
    ("torch.tensor(self.scores[i])", "torch.set_default_dtype(torch.float64)"),
    ("self.frame.iloc[i].values", "self.frame.iloc[4, 0] = 50"),
    ("self.frame.iloc[i]['who']", "self.frame['stars'] = 1"),
    ("self.frame.iloc[i]['who']", "self.frame.columns = ['what', 'who', 'stars']"),
    ("self.frame.loc[i, 'who']", "self.frame.index = self.order"),
    ("self.frame['who'][i]", "self.frame['who'] = self.y"),
]


@pytest.mark.parametrize(("value", "edit"), EDITS)
def test_an_edit_is_seen_at_the_next_batch(value, edit):
    def program(data, edit=edit):
        dataset = dataset_with(f"return {value}")
        batches = iter(data.DataLoader(dataset, 2))
        first, names = next(batches), type(dataset).__getitem__.__globals__
        exec(edit, {"self": dataset, "names": names, "np": np, "torch": torch})
        try:
            return first, list(batches)
        finally:
            torch.set_default_dtype(torch.float32)

    with per_sample_batches() as fetched, mock.patch.object(dataframes, "_FEWEST_SAMPLES", 1):
        edited = assert_matches_torch(program)
    assert len(fetched) == 3 * ("helper" in edit)
    assert repr(edited) != repr(program(croupier, "pass"))


def test_a_patched_library_is_the_users_own_code():
    dataset = dataset_with("return torch.as_tensor(self.y[i]), self.x[i].double()")
    assert_path(dataset, True)
    with mock.patch("torch.as_tensor", lambda x: x + hash(x)):
        assert "per-sample" in croupier.DataLoader(dataset).explain()
    with mock.patch.object(torch.Tensor, "double", lambda x: x + 1):
        assert_path(dataset, False)


def test_source_that_is_not_what_runs_is_not_used():
    dataset = dataset_with("return self.x[i] * 2")
    name = type(dataset).__getitem__.__code__.co_filename
    size, time, lines, _ = linecache.cache[name]
    linecache.cache[name] = size, time, [line.replace("* 2", "* 3") for line in lines], name
    assert_path(dataset, False)
    assert "missing or has changed" in croupier.DataLoader(dataset).explain()


def test_a_notebook_that_compiles_each_statement_alone():
    script = """
        from IPython.core.interactiveshell import InteractiveShell
        InteractiveShell.instance().run_cell('''
        %config InteractiveShell.xmode = "Minimal"
        import croupier, torch
        class Rows:
            def __getitem__(self, i):
                return torch.tensor(i).float()
        print(croupier.DataLoader(Rows(), sampler=[0]).explain())
        ''')
    """
    assert "fetch: whole-batch" in run_python(script)


def test_a_program_on_the_command_line():
    script = """
        import croupier
        class Rows:
            def __getitem__(self, i):
                return i * 2
        print(croupier.DataLoader(Rows(), sampler=[0]).explain())
    """
    assert "fetch: whole-batch" in run_python(script)


def test_a_proof_is_kept_for_the_class_but_keeps_nothing_alive():
    dataset = dataset_with("return self.x[i] - self.short, self.frame.iloc[i, 0], self.tensors[i]")
    assert_path(dataset, True, nests=False)
    with mock.patch.object(proof, "_prove", side_effect=AssertionError):
        assert_path(type(dataset)(), True, nests=False)
    held = [dataset, type(dataset), dataset.x, dataset.short, dataset.frame, dataset.tensors[0]]
    references = list(map(weakref.ref, held))
    del dataset, held
    gc.collect()
    assert not any(reference() is not None for reference in references)


def test_none_of_the_users_code_runs_for_a_proof():
    dataset = dataset_with(
        "return self.helper(i), self.inner", extra="inner = property(lambda self: 1)"
    )
    calls = []
    sys.setprofile(lambda frame, *_: calls.append(frame.f_code.co_name))
    try:
        text = croupier.DataLoader(dataset).explain()
    finally:
        sys.setprofile(None)
    assert ("whole-batch" in text, "helper" in calls) == (True, False)


@pytest.mark.parametrize(
    "options", [{"num_workers": 2, "worker_init_fn": abs}, {"pin_memory": False}]
)
def test_in_workers(options):
    dataset = dataset_with("return self.pixels[i][None].transpose(0, 3, 1, 2) / 2, self.records[i]")
    assert_matches_torch(lambda data: batches_of(data, dataset, **options))


def test_explain_quotes_the_line_and_gives_advice_that_works():
    body = "ids = ascii(self.names[i])\nreturn {'ids': [1] * (len(ids) + i), 'text': ids[0]}"
    dataset = dataset_with(body)
    text = croupier.DataLoader(dataset, collate_fn=croupier.PadCollate()).explain()
    assert "line 4 stops the proof, since ascii is not a known operation: ids = ascii" in text
    assert "pass croupier.materialize(dataset)" in text
    stored = croupier.materialize(dataset)
    assert_path(stored, True, collate_fn=croupier.PadCollate(), nests=False)


def test_a_class_that_names_no_module():
    source = (
        "class Rows:\n    x = [1, 2]\n    def __getitem__(self, i):\n        return Rows.x[i]\n"
    )
    assert list(map(int, croupier.DataLoader(run_cell(source, {})["Rows"](), sampler=[1]))) == [2]


def test_two_lambdas_on_one_line():
    dataset = dataset_with(
        "return self.steps[1](self.x[i])", extra="steps = [lambda x: x + 1, lambda x: x * 2]"
    )
    assert_path(dataset, True)


@pytest.mark.parametrize("top", [1.0, float("nan"), float("inf")])
def test_python_refuses_every_division_by_zero(top):
    body = "try:\n    return self.a[i] / self.b[i]\nexcept ZeroDivisionError:\n    return -1.0"
    dataset = dataset_with(body, a=[1.0, top, 1.0], b=[1.0, 0.0, 2.0])
    (batch,) = assert_matches_torch(
        lambda data: list(data.DataLoader(dataset, 3, sampler=range(3)))
    )
    assert batch.tolist() == [1, -1, 0.5]


@pytest.mark.parametrize(
    "unused",
    [
        "Image.open(self.paths[i])",
        "Image.open(self.paths[i]).convert('L')",
        "self.few.iloc[i]",
        "self.few.iloc[i : i + 1].values, self.few.loc[i]",
        "self.few.values[i]",
        "self.paths[i + 100]",
    ],
)
def test_an_operation_that_can_raise_is_never_dead_code(unused):
    few = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    dataset = dataset_with(f"{unused}\nreturn self.x[i]", paths=["missing.png"] * 4, few=few)
    type(dataset).__getitem__.__globals__["Image"] = Image
    seen = assert_matches_torch(
        lambda data: outcome(lambda: list(data.DataLoader(dataset, sampler=[3])))
    )
    assert issubclass(seen, OSError | LookupError)


@pytest.mark.parametrize("first", ["np.array(self.y[i])", "np.float32(i)", "torch.tensor(i)", "i"])
def test_pad_collate_sees_each_kind_of_single_number_as_it_is(first):
    dataset = dataset_with(f"return [{first}, i]")
    assert_path(dataset, True, collate_fn=croupier.PadCollate())


def test_explain_reports_a_pass_in_which_no_batch_was_whole():
    dataset = dataset_with(
        "return torch.tensor(self.mixed[i], dtype=torch.float32)",
        mixed=[0.5, np.float32(1), 0.5, 0.5, 0.5],
    )
    loader = croupier.DataLoader(dataset, batch_sampler=[[0, 1]])
    assert "fetch: whole-batch" in loader.explain()
    list(loader)
    assert "fetch: per-sample" in loader.explain()
