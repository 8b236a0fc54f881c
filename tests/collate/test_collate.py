"""`default_collate`."""

import dataclasses
import enum
from collections import OrderedDict, UserDict, UserList, defaultdict, deque, namedtuple
from types import MappingProxyType

import croupier
import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from croupier import default_collate
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_same, outcome
from torch.utils.data._utils import collate as torch_collate
from trees import arrays, columns

Pair = namedtuple("Pair", "left right")


class Level(enum.IntEnum):
    LOW = 1


class Attributes(dict):
    __getattr__ = dict.__getitem__


@dataclasses.dataclass
class Record:
    value: object


def rows_of(n):
    return columns.flatmap(lambda column: arrays(n, *column)).map(list)


def leaves(n):
    numbers = st.integers(-(2**63), 2**63 - 1) | st.floats() | st.booleans()
    scalars = [
        st.integers(-(2**63), 2**63 - 1),
        st.floats(),
        st.booleans(),
        numbers,
        st.text(max_size=2),
        st.binary(max_size=2),
    ]
    return st.one_of(
        rows_of(n), rows_of(n), *(st.lists(each, min_size=n, max_size=n) for each in scalars)
    )


def as_dict(parts):
    return dict(zip("ab", parts, strict=True))


CONTAINERS = [
    tuple,
    list,
    deque,
    UserList,
    Pair._make,
    as_dict,
    lambda parts: OrderedDict(as_dict(parts)),
    lambda parts: defaultdict(list, as_dict(parts)),
    lambda parts: UserDict(as_dict(parts)),
    lambda parts: MappingProxyType(as_dict(parts)),
]


def batches(n):
    def contain(container, left, right):
        return [container(parts) for parts in zip(left, right, strict=True)]

    return st.recursive(
        leaves(n),
        lambda parts: st.builds(contain, st.sampled_from(CONTAINERS), parts, parts),
        max_leaves=5,
    )


def assert_collates_like_torch(batch):
    assert_same(
        outcome(lambda: default_collate(batch)), outcome(lambda: theirs.default_collate(batch))
    )


@given(st.integers(1, 6).flatmap(batches))
def test_random_samples(batch):
    assert_collates_like_torch(batch)


VIDEO = torch.randn(2, 4, 5, 3).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    "batch",
    [
        [1, None], [0.5, None], [torch.ones(1), None], [Attributes(a=1)] * 2,
        [], [None], [1j], [object()], [{}, {}], [(), ()], [2**63], [1, 2**70], [0.5, 2**53 + 1],
        [1, np.int32(2)], [np.int32(2), 1.5], [np.float32(1), np.float64(2)], [Level.LOW, 2],
        [np.str_("a")], [np.array(["a"])], [np.array([None])], [np.datetime64("2020")],
        [np.array(1.5), np.array(2.5)], [np.ones(2, "f4"), np.ones(2, "f8")],
        [np.ones(2, "i8"), np.ones(2, "f8")], [np.ones(2, "l"), np.ones(2, "q")],
        [np.ones(2, "f4"), np.ones(2, ">f4")], [np.ones(2), torch.ones(2)],
        [torch.ones(2), np.ones(2)], [np.ones(2), [1, 2]], [np.ma.array([1, 2], mask=[0, 1])],
        [np.ones((2, 3)), np.ones((3, 2))], [torch.ones(2), torch.ones(2, dtype=torch.double)],
        [torch.ones(2, requires_grad=True)] * 2, [torch.ones(2).to_sparse()],
        [VIDEO, VIDEO], [VIDEO.numpy()] * 2, [VIDEO.contiguous().numpy(), VIDEO.numpy()],
        [{"a": 1, "b": 2}, {"b": 3, "a": 4}], [{"a": 1}, OrderedDict(a=2)], [{"a": 1}, {"b": 1}],
        [{"a": 1}, defaultdict(int)], [{0: 1}, [5]], [[1, 2], (3, 4)], [[1, 2], [3]],
        [range(2), range(2)], [Pair(1, 2), (3, 4, 5)], [("a", "b"), ("c", "d")],
        ("a", "b"), (1, 2), np.arange(3), torch.ones(2, 3), deque([1, 2]),
    ],
)  # fmt: skip
def test_corners(batch):
    assert_collates_like_torch(batch)


def test_arrays_that_torch_cannot_read_give_their_clean_forms():
    image = np.arange(24, dtype="u1").reshape(2, 4, 3)
    forms = [image[:, ::-1], np.broadcast_to(image[0], image.shape), image]
    assert_same(default_collate(forms), theirs.default_collate([form.copy() for form in forms]))


@pytest.mark.parametrize(
    "kind", [torch.Tensor, np.ndarray, np.float32, int, float, str, tuple, Pair]
)
def test_the_rule_map_is_honoured(kind, monkeypatch):
    def rule(batch, *, collate_fn_map):
        return type(batch).__name__, len(batch), len(collate_fn_map)

    monkeypatch.setitem(torch_collate.default_collate_fn_map, kind, rule)
    sample = {"t": torch.ones(1), "a": np.ones(1), "rest": [np.float32(1), (1, Pair(2.0, "s"))]}
    assert_collates_like_torch([sample] * 2)


def test_one_stock_rule_put_in_place_of_another(monkeypatch):
    monkeypatch.setitem(torch_collate.default_collate_fn_map, int, torch_collate.collate_float_fn)
    assert default_collate([1, 2]).dtype == torch.float64


def test_another_default_device():
    with torch.device("meta"):
        assert default_collate([1, 2]).is_meta


@pytest.mark.parametrize("workers", [0, 1])
def test_in_a_stock_loader(workers):
    dataset = [{"a": np.full(200_000, i), "t": torch.full((2,), i), "i": i} for i in range(5)]
    ours = theirs.DataLoader(dataset, 2, collate_fn=default_collate, num_workers=workers)
    assert_same(list(ours), list(theirs.DataLoader(dataset, 2)))


@pytest.mark.parametrize("ones", [np.ones, torch.ones])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_shape_mismatch_names_the_field_the_samples_and_the_cure(ones, workers):
    dataset = [{"x": (0, ones(5 if index == 7 else 4))} for index in range(8)]
    message = (
        r"field \['x'\]\[1\]: sample 0 \(index 4\) has shape \(4,\), "
        r"but sample 3 \(index 7\) has shape \(5,\).*PadCollate"
    )
    with pytest.raises(RuntimeError, match=message):
        list(croupier.DataLoader(dataset, 4, num_workers=workers))


@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        ([{"ids": [1]}, {"ids": [1, 2]}], RuntimeError, r"\['ids'\].*sample 1 has length 2.*PadC"),
        ([None, 1], TypeError, "sample 0 is None.*SkipNone"),
        ([(1, 2), None], TypeError, "sample 1 is None.*SkipNone"),
        ([{"a": 1}, None], TypeError, "sample 1 is None.*SkipNone"),
        ([Pair(1, np.ones(1)), Pair(1, None)], RuntimeError, r"\['right'\]: sample 1 is None"),
        ([{"a": 1}, {"a": None}], RuntimeError, r"\['a'\]: sample 1 is None"),
        ([{"a": 1}, {"b": 1}], KeyError, "sample 1 lacks this key"),
        ([{"a": object()}], TypeError, r"\['a'\].*found <class 'object'>"),
    ],
)
def test_other_failures_name_their_place(batch, error, message):
    with pytest.raises(error, match=message):
        default_collate(batch)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_key_that_the_first_sample_lacks_is_an_error(workers):
    loader = croupier.DataLoader([{"x": 1}, {"x": 2, "extra": 3}], 2, num_workers=workers)
    with pytest.raises(ValueError, match=r"sample 1 \(index 1\) has the key 'extra', but sample 0"):
        list(loader)


@pytest.mark.parametrize(
    ("values", "position"),
    [
        ([np.array(["a"])] * 2, 0),
        ([np.ones(1), np.array(["a"])], 1),
        ([torch.ones(1), "a"], 1),
        ([1, 2, 2**70], 2),
        ([1.0, "a"], 1),
        ([np.float32(1), object()], 1),
        ([[1], 2], 1),
        ([{"k": 1}, 3], 1),
        ([object()], 0),
    ],
)
def test_every_failure_names_the_field_and_the_sample(values, position):
    with pytest.raises((TypeError, ValueError, RuntimeError, OverflowError)) as caught:
        default_collate([{"x": value} for value in values])
    assert "['x']" in str(caught.value)
    assert f"sample {position}" in str(caught.value)
