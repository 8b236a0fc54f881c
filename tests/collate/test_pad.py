"""`PadCollate`."""

import dataclasses
import pickle
from collections import namedtuple

import croupier
import numpy as np
import pytest
import torch
from croupier import PadCollate, SkipNone
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_same

FORMS = {
    "ints": (list, torch.int64),
    "floats": (lambda row: list(map(float, row)), torch.float64),
    "NumPy scalars": (lambda row: list(np.array(row, "i2")), torch.int16),
    "arrays": (lambda row: np.array(row, "f4"), torch.float32),
    "reversed arrays": (lambda row: np.array(row[::-1], "i4")[::-1], torch.int32),
    "tensors": (lambda row: torch.tensor(row, dtype=torch.bfloat16), torch.bfloat16),
    "strided tensors": (lambda row: torch.tensor(row).repeat_interleave(2)[::2], torch.int64),
}


@given(
    st.lists(st.lists(st.integers(-99, 99), max_size=9), min_size=1, max_size=5).filter(any),
    st.sampled_from(list(FORMS.values())),
    st.integers(-100, 100),
    st.integers(1, 5),
    st.sampled_from(["left", "right"]),
)
def test_random_rows(rows, form, value, multiple, side):
    make, dtype = form
    width = next(width for width in range(0, 99, multiple) if width >= max(map(len, rows)))
    paddings = [[value] * (width - len(row)) for row in rows]
    expected = [
        pad + row if side == "left" else row + pad for row, pad in zip(rows, paddings, strict=True)
    ]
    collate = PadCollate(value, multiple_of=multiple, side=side, return_lengths=True)
    assert_same(
        collate(list(map(make, rows))),
        (torch.tensor(expected, dtype=dtype), torch.tensor(list(map(len, rows)))),
    )


@pytest.mark.parametrize(
    "form",
    [
        torch.clone,
        torch.Tensor.numpy,
        torch.Tensor.tolist,
        lambda row: np.asfortranarray(row.numpy()),
    ],
)
def test_only_the_first_axis_is_padded(form):
    rows = [torch.randn(length, 2, 3, dtype=torch.double) for length in (2, 0, 5)]
    expected = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    assert_same(PadCollate()([{"x": form(row)} for row in rows]), {"x": expected})


def test_a_dict_with_a_value_by_key_and_lengths():
    samples = [
        {"ids": [5, 6, 7], "labels": [1, 2, 3], "mask": [True] * 3, "meta": ("a", 0.5)},
        {"ids": [8], "labels": [4], "mask": [True], "meta": ("b", 1.5)},
    ]
    batch, lengths = pickle.loads(pickle.dumps(PadCollate({"labels": -100}, return_lengths=True)))(
        samples
    )
    expected = {
        "ids": torch.tensor([[5, 6, 7], [8, 0, 0]]),
        "labels": torch.tensor([[1, 2, 3], [4, -100, -100]]),
        "mask": torch.tensor([[True, True, True], [True, False, False]]),
        "meta": [("a", "b"), torch.tensor([0.5, 1.5], dtype=torch.double)],
    }
    assert_same(batch, expected)
    assert_same(
        lengths,
        dict.fromkeys(["ids", "labels", "mask"], torch.tensor([3, 1])) | {"meta": [None, None]},
    )


Pair = namedtuple("Pair", "source target")


@pytest.mark.parametrize(
    ("form", "key"), [(tuple, 1), (list, 1), (Pair._make, 1), (Pair._make, "target")]
)
def test_a_value_by_position(form, key):
    source, target = PadCollate({key: np.int64(-1)})([form(([1], [2, 3])), form(([4, 5], [6]))])
    assert (source.tolist(), target.tolist()) == ([[1, 0], [4, 5]], [[2, 3], [6, -1]])


def test_the_innermost_key_wins():
    samples = [{"a": {"x": [1] * n, "y": [1] * n}} for n in (0, 1)]
    batch = PadCollate({"a": 7, "y": 9})(samples)["a"]
    assert (batch["x"].tolist(), batch["y"].tolist()) == ([[7], [1]], [[9], [1]])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[], []], torch.zeros(2, 0, dtype=torch.int64)),
        ([[1], [2, 0.5]], torch.tensor([[1, 0], [2, 0.5]], dtype=torch.double)),
        ([np.array([]), np.array([3])], torch.tensor([[0], [3]])),
        ([[1, 2], np.array([3]), torch.tensor([4])], torch.tensor([[1, 2], [3, 0], [4, 0]])),
        ([torch.tensor([1]), torch.tensor([0.5])], torch.tensor([[1.0], [0.5]])),
        ([torch.ones(0, 2)] * 2, torch.ones(2, 0, 2)),
        ([[7, torch.ones(1)]], [torch.tensor([7]), torch.ones(1, 1)]),
        ([([(0, 1)],), ([],)], [torch.tensor([[[0, 1]], [[0, 0]]])]),
        ([list(torch.arange(2)), []], torch.tensor([[0, 1], [0, 0]])),
        ([(1, 2), (3, 4)], [torch.tensor([1, 3]), torch.tensor([2, 4])]),
    ],
)
def test_corners(rows, expected):
    assert_same(PadCollate()(rows), expected)


def test_an_image_beside_the_tokens_is_left_alone():
    image = torch.ones(3, 4, 4, dtype=torch.uint8)
    images, tokens = PadCollate(-100, multiple_of=4, fields=1)([(image, [1]), (image, [2])])
    assert_same(images, torch.stack([image, image]))
    assert tokens.tolist() == [[1, -100, -100, -100], [2, -100, -100, -100]]


def test_gradients_flow_through():
    short = torch.ones(1, requires_grad=True)
    batch = PadCollate(5, side="left")([torch.ones(2), short])
    (batch * torch.tensor([2, 3])).sum().backward()
    assert (batch.tolist(), short.grad.tolist()) == ([[1, 1], [5, 1]], [3])


@pytest.mark.parametrize(
    ("value", "rows", "error", "message"),
    [
        (-100, [{"m": [True]}, {"m": []}], ValueError, r"\['m'\] with -100.*bool"),
        (-1, [np.ones(1, "u1"), []], ValueError, "uint8"),
        (0.5, [[1], []], ValueError, "int64"),
        (float("nan"), [[1], []], ValueError, "int64"),
        (-1e9, [torch.ones(1).half(), []], ValueError, "float16"),
        (
            0,
            [np.ones((1, 2)), np.ones((2, 3))],
            RuntimeError,
            r"\(1, 2\), but sample 1 .* \(2, 3\)",
        ),
        (0, [([[1], [2, 3]],)], RuntimeError, "sample 0 is ragged"),
        (0, [[1], [2, "a"]], TypeError, "sample 1 has dtype <U"),
        (0, [{"t": ["a"]}, {"t": ["a", "b"]}], RuntimeError, "Only lists of numbers"),
        (0, [[2**63], [1, 2]], TypeError, "uint64"),
        (0, {"ids": [1]}, TypeError, "batch_size"),
        (0, [[1], 2], TypeError, "only some samples"),
        (0, [[1], None], TypeError, "SkipNone"),
    ],
)
def test_what_cannot_be_padded(value, rows, error, message):
    with pytest.raises(error, match=message):
        PadCollate(value)(rows)


@pytest.mark.parametrize(
    "options",
    [
        {"multiple_of": 0},
        {"multiple_of": 1.5},
        {"side": "up"},
        {"pad_value": None},
        {"pad_value": {"a": "b"}},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        PadCollate(**options)


@pytest.mark.parametrize("option", ["pad_value", "fields", "axis"])
def test_a_key_that_no_sample_has_is_an_error_if_it_could_mean_a_field(option):
    samples = [{"ids": [1], "labels": [1], "class": 2}]
    with pytest.raises(ValueError, match=rf"{option} has the key 'label'.* field \['labels'\]"):
        PadCollate(**{option: {"ids": 0, "label": 0}})(samples)
    for keys in (["ids", "labels", "absent"], ["ids", "class"]):
        assert list(PadCollate(**{option: dict.fromkeys(keys, 0)})(samples)) == list(samples[0])


def test_a_pad_token_does_not_reach_the_masks():
    names = ["input_ids", "attention_mask", "decoder_attention_mask", "token_type_ids"]
    samples = [dict.fromkeys([*names, "special_tokens_mask"], [7] * n) for n in (1, 2)]
    assert [int(column[0, 1]) for column in PadCollate(50256)(samples).values()] == [
        50256,
        0,
        0,
        0,
        1,
    ]


@pytest.mark.parametrize("lengths", [(2, 5), (3, 3), (3,), (2,)])
def test_which_fields_are_rounded_up_never_depends_on_the_batch(lengths):
    def widths(samples, **options):
        return [each.shape[1] for each in PadCollate(multiple_of=8, **options)(samples).values()]

    tokens = [{"ids": [1] * n, "attention_mask": np.ones(n, bool)} for n in lengths]
    assert widths(tokens) == [8, 8]
    for other in (np.ones(3), np.ones(3, int), np.ones((3, 2, 2), "u1"), torch.zeros(4).long()):
        samples = [each | {"other": other} for each in tokens]
        with pytest.raises(ValueError, match=r"\['ids'\], field .* or both.* fields="):
            widths(samples)
        assert widths(samples, fields=["ids", "attention_mask"]) == [8, 8, len(other)]
        assert widths(samples, fields=samples[0]) == [8, 8, 8]


def test_fields_name_what_is_padded():
    samples = [{"ids": [1] * 3, "pose": torch.ones(3), "rest": np.ones(n)} for n in (2, 2)]
    batch = PadCollate(multiple_of=4, fields="ids")(samples)
    assert [column.shape[1] for column in batch.values()] == [4, 3, 2]
    samples[1]["rest"] = np.ones(1)
    with pytest.raises(RuntimeError, match=r"\['rest'\].* name it in fields="):
        PadCollate(fields=["ids"])(samples)


@pytest.mark.parametrize("axis", [1, -1, {0: 1}])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.numpy, torch.Tensor.tolist])
def test_a_spectrogram_is_padded_along_time(form, side, axis):
    spectrograms = [torch.rand(80, frames, dtype=torch.double) for frames in (3, 5)]
    collate = PadCollate(
        -1, side=side, axis=axis, multiple_of=2, fields=[0, 1], return_lengths=True
    )
    (padded, text), lengths = collate(
        list(zip(map(form, spectrograms), ([4], [5, 6]), strict=True))
    )
    widths = [(6 - x.shape[1], 0)[:: 1 if side == "left" else -1] for x in spectrograms]
    expected = [
        torch.nn.functional.pad(x, w, value=-1) for x, w in zip(spectrograms, widths, strict=True)
    ]
    assert_same(padded, torch.stack(expected))
    assert (text.shape, lengths[0].tolist()) == ((2, 2), [3, 5])


@pytest.mark.parametrize("axis", [(1, 2), [-2, -1], {"image": np.array([1, 2])}])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.numpy, torch.Tensor.tolist])
def test_several_axes(form, side, axis):
    images = [torch.rand(3, *size, dtype=torch.double) for size in ((4, 7), (5, 2))]
    samples = [{"image": form(image), "text": [1] * n} for n, image in enumerate(images, 1)]
    options = {"multiple_of": 2, "fields": ["image", "text"], "return_lengths": True}
    batch, lengths = PadCollate(-1, side=side, axis=axis, **options)(samples)
    order = 1 if side == "left" else -1
    gaps = [(8 - x.shape[2], 0)[::order] + (6 - x.shape[1], 0)[::order] for x in images]
    expected = [
        torch.nn.functional.pad(x, gap, value=-1) for x, gap in zip(images, gaps, strict=True)
    ]
    assert_same(batch["image"], torch.stack(expected))
    assert_same(lengths, {"image": torch.tensor([[4, 7], [5, 2]]), "text": torch.tensor([1, 2])})


def test_what_is_wrong_with_several_axes():
    with pytest.raises(RuntimeError, match=r"\(1, 2, 2\), but sample 1 has shape \(3, 1, 1\)"):
        PadCollate(axis=(1, 2))([torch.ones(1, 2, 2), torch.ones(3, 1, 1)])
    with pytest.raises(ValueError, match="uint8"):
        PadCollate(-1, axis=(0, 1))([np.ones((1, 2), "u1"), np.ones((2, 1), "u1")])
    with pytest.raises(ValueError, match="axis is empty"):
        PadCollate(axis=())


def test_an_axis_that_is_not_there():
    with pytest.raises(ValueError, match="along axis 2: sample 0 has 2 axes"):
        PadCollate(axis=2)([torch.ones(2, 3)])


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    ids: list
    name: str
    extra: object = None


def test_dataclass_samples():
    collate = PadCollate({"ids": -1}, multiple_of=4, return_lengths=True)
    (batch,), (lengths,) = collate([(Example([1, 2], "a"),), (Example([3], "b"),)])
    assert (type(batch), batch.name, batch.extra) == (Example, ["a", "b"], None)
    assert (batch.ids.tolist(), lengths.ids.tolist()) == ([[1, 2, -1, -1], [3, -1, -1, -1]], [2, 1])


@pytest.mark.filterwarnings("ignore:SkipNone is skipping")
@pytest.mark.parametrize("length", [3, 100_000])
def test_in_a_worker_behind_skip_none(length):
    dataset = [([1] * length, np.ones(length)), None, ([2], np.ones(1))]
    collate = PadCollate(float("-1"), return_lengths=True)
    loader = croupier.DataLoader(dataset, 3, collate_fn=SkipNone(collate), num_workers=1)
    assert_same(list(loader), [collate(dataset[::2])])
