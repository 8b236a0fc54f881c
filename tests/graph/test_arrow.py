"""Hugging Face datasets, read from their Arrow buffers."""

import croupier
import numpy as np
import pytest
import torch.utils.data as theirs
from croupier import PadCollate
from handwritten import assert_path, dataset_with
from oracle import assert_matches_torch, per_sample_batches
from tokenizing import tokenizer_with

datasets = pytest.importorskip("datasets")
datasets.disable_progress_bars()

each_format = pytest.mark.parametrize("kind", [None, "numpy", "torch"])


def table(rows=11):
    value, random = datasets.Value, np.random.default_rng(rows)
    columns = {
        "input_ids": ([[at] * (1 + at % 4) for at in range(rows)], datasets.List(value("int32"))),
        "long": (
            [[0.5] * (1 + at % 2) for at in range(rows)],
            datasets.LargeList(value("float64")),
        ),
        "pair": (random.random((rows, 2)).tolist(), datasets.List(value("float32"), length=2)),
        "label": ([at % 2 for at in range(rows)], datasets.ClassLabel(names=["no", "yes"])),
        "small": (list(range(rows)), value("uint8")),
        "score": (random.random(rows), value("float64")),
        "flag": ([at % 3 == 0 for at in range(rows)], value("bool")),
        "text": (["é" * at for at in range(rows)], value("string")),
        "more": (["x" * at for at in range(rows)], value("large_string")),
    }
    features = datasets.Features({name: feature for name, (_, feature) in columns.items()})
    return datasets.Dataset.from_dict({name: each for name, (each, _) in columns.items()}, features)


@each_format
@pytest.mark.parametrize(
    "derive",
    [
        lambda rows: rows,
        lambda rows: rows.shuffle(0),
        lambda rows: rows.select(range(2, 9)),
        lambda rows: rows.select([7, 1, 1, 4]),
        lambda rows: datasets.concatenate_datasets([rows.select(range(3, 8)), table(4)]),
        lambda rows: datasets.concatenate_datasets([rows.shuffle(1), table(4)]).shuffle(2),
    ],
)
def test_every_kind_of_column(derive, kind):
    rows = derive(table()).with_format(kind)
    assert_path(rows, True, collate_fn=PadCollate(-1))
    assert_path(rows.remove_columns(["input_ids", "long"]), True)


@each_format
def test_chosen_columns_and_an_edit_in_mid_pass(kind):
    def program(data):
        rows = table().with_format(kind, ["pair", "small"])
        batches = iter(data.DataLoader(rows, 4))
        first = next(batches)
        rows.set_format("torch", ["score"])
        return first, list(batches)

    with per_sample_batches() as fetched:
        assert_matches_torch(program)
    assert not fetched
    rows = table().with_format(kind, ["pair"], output_all_columns=True)
    assert_path(rows, True, collate_fn=PadCollate())


@each_format
def test_inside_a_class_and_for_a_tokenizer(kind):
    rows = table().with_format(kind)
    body = "row = self.rows[i]\nreturn torch.as_tensor(row['input_ids'][:3]).long(), row['small']"
    assert_path(dataset_with(body, rows=rows), True, collate_fn=PadCollate())
    assert_path(
        rows.remove_columns("long"), True, collate_fn=PadCollate.for_tokenizer(tokenizer_with(), 4)
    )


@pytest.mark.parametrize(
    ("derive", "reason"),
    [
        (lambda rows: rows.with_transform(lambda batch: {"a": batch["small"]}), "transform"),
        (lambda rows: rows.with_format("numpy", dtype="f8"), "format"),
        (
            lambda rows: rows.add_column("gap", [1.0] * 10 + [None]).with_format("torch"),
            "'gap' has nulls",
        ),
        (lambda rows: rows.add_column("deep", [[[1]]] * 11), "'deep' is neither"),
    ],
)
def test_what_goes_per_sample(derive, reason):
    rows = derive(table().select_columns(["small"]))
    assert_path(rows, False)
    assert reason in croupier.DataLoader(rows).explain()


def test_a_dataset_on_disk_keeps_its_workers_and_is_not_copied(tmp_path):
    import pyarrow as pa

    datasets.Dataset.from_dict({"x": np.ones((4000, 64))}).save_to_disk(tmp_path)
    rows = datasets.load_from_disk(tmp_path).with_format("torch")
    assert "2 worker processes" in croupier.DataLoader(rows, num_workers=2).explain()
    before, batches = pa.total_allocated_bytes(), iter(croupier.DataLoader(rows, 8))
    assert (next(batches)["x"].shape, pa.total_allocated_bytes() <= before) == ((8, 64), True)
    part = theirs.Subset(rows, range(20))
    assert_matches_torch(lambda data: list(data.DataLoader(part, 8, True, num_workers=2)))


@each_format
@pytest.mark.parametrize(
    "feature", [datasets.Array2D((2, 3), "float32"), datasets.Array3D((2, 1, 3), "int16")]
)
def test_arrays_of_a_fixed_shape(feature, kind):
    values = np.arange(66).reshape(11, *feature.shape).astype(feature.dtype)
    rows = datasets.Dataset.from_dict({"x": values}, datasets.Features({"x": feature}))
    for each in (rows, datasets.concatenate_datasets([rows.select(range(2, 9)), rows]).shuffle(0)):
        assert_path(each.with_format(kind), kind is not None or None)
    body = "return torch.as_tensor(self.rows[i]['x'])"
    assert_path(dataset_with(body, rows=rows.with_format(kind)), True)
