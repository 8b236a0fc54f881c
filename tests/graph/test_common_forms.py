"""Habits of public classes that must not cost a class its whole gain, and their limits."""

import croupier
import pytest
import scipy.ndimage
import torch
from caching import assert_cached_as_in_torch
from handwritten import N, assert_path, batches_of, dataset_with, run_cell
from oracle import assert_matches_torch, is_whole_batch
from pictures import noise, photograph, single_renders
from PIL import Image
from tokenizing import pretrained
from torchvision import io, transforms
from torchvision.transforms import v2

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:The image decoding")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("photographs")
    for at in range(N):
        photograph(150 + at, 140).save(root / f"{at}.jpg")
    return root


def of_files(body, root, **attributes):
    dataset = dataset_with(f"path = f'{{self.root}}/{{i}}.jpg'\n{body}", root=root, **attributes)
    names = {"Image": Image, "T": transforms, "v2": v2, "io": io, "ndimage": scipy.ndimage}
    type(dataset).__getitem__.__globals__.update(names)
    return dataset


OPEN = "x = Image.open(path).convert('RGB')\n"
MADE_INSIDE = [
    "return T.ToTensor()(x.resize((5, 5)))",
    "return T.Compose([T.Resize((self.span, 6)), T.ToTensor(), T.Normalize(self.by, self.by)])(x)",
    "crop = T.RandomResizedCrop(size=self.span, interpolation=T.InterpolationMode.BICUBIC)\n"
    "return T.ToTensor()(crop(x)), T.ToTensor()(crop(x))",
    "steps = [v2.RandomCrop(9)]\nsteps.append(v2.RandomApply([v2.ColorJitter(0.4)], p=0.5))\n"
    "return v2.Compose(steps + [self.t])(x)",
]


@pytest.mark.parametrize("body", MADE_INSIDE)
def test_a_transform_that_is_made_for_each_sample(body, root):
    dataset = of_files(OPEN + body, root, by=[0.1, 0.2, 0.3], t=transforms.ToTensor())
    assert_path(dataset, True)
    assert_cached_as_in_torch(dataset)
    assert_matches_torch(lambda data: batches_of(data, dataset, num_workers=2))


@pytest.mark.parametrize("edit", [lambda it: setattr(it, "span", 8), lambda it: it.by.reverse()])
def test_its_settings_are_read_for_each_batch(edit, root):
    def program(data):
        dataset = of_files(OPEN + MADE_INSIDE[1], root, by=[0.1, 0.2, 0.3])
        batches = iter(data.DataLoader(dataset, 2))
        return next(batches), edit(dataset), list(batches)

    assert_matches_torch(program)


@pytest.mark.parametrize(
    "body",
    [
        "return T.ToTensor()(T.Resize((2 + i % 1, 3))(x))",
        "t = T.Resize(3)\nt.size = (2, 2)\nreturn T.ToTensor()(t(x))",
        "return T.ToTensor()(T.Resize('large')(x))",
        "return T.Normalize(self.mean, self.mean)(T.ToTensor()(x.resize((2, 2))))",
    ],
)
def test_other_ways_to_make_one(body, root):
    assert_path(of_files(OPEN + body, root), None)


def test_a_patched_constructor_runs_for_each_sample(root, monkeypatch):
    dataset, init, calls = (
        of_files(OPEN + MADE_INSIDE[1], root, by=[1]),
        transforms.Resize.__init__,
        [],
    )
    list(croupier.DataLoader(dataset, 2))
    monkeypatch.setattr(transforms.Resize, "__init__", lambda *given: calls.append(init(*given)))
    list(croupier.DataLoader(dataset, 2))
    assert len(calls) == N


@pytest.mark.parametrize(
    "image",
    [
        "np.array(Image.open(path))",
        "np.array(Image.open(path))[:, ::-1]",
        "np.array(Image.open(path).convert('L'))",
        "io.read_image(path)",
        "self.large[i]",
    ],
)
@pytest.mark.parametrize("first", [transforms.Resize(30), transforms.RandomResizedCrop(30)])
def test_a_large_array_goes_through_one_kernel(image, first, root):
    steps = [transforms.ToPILImage(), first, transforms.RandomCrop(9), transforms.ToTensor()]
    large = [noise(200 + at, 150, 3) for at in range(N)]
    dataset = of_files(f"return self.t({image})", root, t=transforms.Compose(steps), large=large)
    with single_renders() as kernels:
        assert_path(dataset, True)
    assert not kernels
    if "path" in image:
        assert_cached_as_in_torch(dataset)


def test_what_a_transform_makes_of_a_tensor_is_kept(root):
    steps = [transforms.Resize((9, 9), antialias=True), transforms.ConvertImageDtype(torch.float)]
    steps.append(transforms.Normalize([0.5], [0.2], inplace=True))
    dataset = of_files("return self.t(io.read_image(path))", root, t=transforms.Compose(steps))
    assert assert_cached_as_in_torch(dataset, cache=50_000).whole_batches == 3


def test_two_of_scipys_functions_are_kept_apart(root, tmp_path):
    for name in ("zoom", "shift"):
        body = f"from scipy.ndimage import {name} as f\n"
        body += "return f(np.array(Image.open(path))[:9, :9], 2)"
        assert (
            assert_cached_as_in_torch(of_files(body, root), cache_dir=tmp_path).whole_batches == 3
        )


@pytest.mark.parametrize("given", ["2, self.wide[0]", "2, output=self.wide[0]"])
def test_scipy_is_given_no_output(given, root):
    assert_path(of_files(f"return ndimage.shift(self.wide[i], {given}).copy()", root), False)


@pytest.mark.parametrize(
    "body",
    [
        "from math import sqrt, floor as down\nreturn self.x[i] * down(sqrt(i))",
        "j = i\nwhile j == i:\n    j = random.choice([k for k in self.labels if k > 2])\n"
        "return self.x[j], [k for k in range(2)]",
        "k = 5\nif self.labels[i] > 2:\n    i = sum(k for k in range(i)) % 7\nreturn self.x[i], k",
        "return torch.stft(self.x[i].repeat(9), 8, window=torch.hann_window(8), "
        "return_complex=True).abs(), self.x[i] * 2",
    ],
)
def test_imports_comprehensions_and_spectra(body):
    assert_path(dataset_with(body), True)


@pytest.mark.parametrize(
    "value",
    [
        "list(map(len, self.texts['name'].iloc[i].split()))",
        "[sum(ord(c) for c in self.texts['name'].iloc[i])]",
        "[a * ord(c) for a, c in enumerate(reversed(self.texts['name'].iloc[i]))]",
        "[a * b for a, b in zip(np.random.rand(2), np.random.rand(3))]",
        "list(zip((random.random() for _ in range(2)), [random.random()] * 2))",
        "list(map(max, zip(self.tokens[i][:1], [random.random()])))",
    ],
)
def test_an_iterator_over_a_samples_value(value):
    assert_path(dataset_with(f"return torch.tensor({value}) * 2"), "random" not in value or None)


def test_a_function_of_the_users_with_such_a_name_draws_in_its_turn():
    dataset = dataset_with("return torch.tensor(max(zip(i), random.random())) * self.x[i]")
    run_cell("zip = lambda i: random.random() * 2", type(dataset).__getitem__.__globals__)
    assert_path(dataset, True)


def test_what_is_parsed_from_a_long_list_is_kept():
    rows = [" ".join(map(str, range(at, at + 20_000))) for at in range(N)]
    body = "return np.array(list(map(int, self.rows[i].split())), dtype='i4')[:9], self.x[i] * 2"
    assert_cached_as_in_torch(dataset_with(body, rows=rows))


MASKED = """
e = self.tok(self.names[i], padding='max_length', max_length=6, return_tensors='pt')
y = e['input_ids']
y[y == self.tok.pad_token_id] = -100
"""


@pytest.mark.parametrize(
    ("end", "is_gathered"),
    [("y.flatten(), e['attention_mask']", True), ("e['input_ids']", None), ("e", None)],
)
def test_labels_that_are_masked_in_a_tokenizers_result(end, is_gathered):
    assert_path(dataset_with(f"{MASKED}return {end}", tok=pretrained("t5")), is_gathered)


@pytest.mark.parametrize("holder", ["[y]", "(y,)", "{0: y}", "[y[1:]]", "[[y]][0]"])
@pytest.mark.parametrize(
    "value", ["self.x[i] * 2", "np.sort(self.wide[i, 0])", "sorted(self.numbers[i][0])"]
)
@pytest.mark.parametrize(
    "end", ["held[0]", "held", "y, len(held)", "sum(held[0])", "max(held[0][0], i)"]
)
def test_an_edit_shows_in_what_holds_the_value(holder, value, end):
    assert_path(dataset_with(f"y = {value}\nheld = {holder}\ny[1] = i\nreturn {end}"), None)


@pytest.mark.parametrize(
    ("edit", "is_gathered"),
    [
        ("for j, v in enumerate(y[:-1]):\n    y[j + 1] += v\nreturn y", True),
        ("j = 0\nfor v in y[:-1]:\n    j += 1\n    if v != 0:\n        y[j] = v\nreturn y", True),
        ("z = y[1:]\nif i >= 0:\n    y[1] = 9\n    z[1] = 7\nreturn y", False),
        ("held = [y]\nif i >= 0:\n    y[1] = 9\n    z = held[0][1]\nreturn z", False),
        ("held = [y]\nif i >= 0:\n    y[1] = 9\n    held.append(y)\nreturn held", False),
    ],
)
def test_an_edit_shows_in_a_view_or_a_holder_within_one_statement(edit, is_gathered):
    assert_path(dataset_with(f"y = self.wide[i, 0] * 2\n{edit}"), is_gathered)


@pytest.mark.parametrize(
    "body",
    [
        "steps = [T.ToTensor()]\nt = T.Compose(steps)\nsteps.insert(0, T.Resize((4, 4)))",
        "size = [5, 5]\nt = T.Compose([T.Resize(size=size), T.ToTensor()])\nsize[0] = 7",
    ],
)
def test_a_transform_holds_the_very_list_that_it_was_given(body, root):
    assert_path(of_files(f"{OPEN}{body}\nreturn t(x)", root), False)


@pytest.mark.parametrize("image", ["io.read_image(path)", "self.planes[i].clone()"])
@pytest.mark.parametrize("edit", ["x[0] = 0", "x += 1"])
def test_a_crop_of_a_tensor_shows_a_later_edit(image, edit, root):
    planes = torch.from_numpy(noise(N * 8, 8, 3)).reshape(N, 3, 8, 8)
    body = f"x = {image}\ny = T.CenterCrop(4)(x)\n{edit}\nreturn y"
    assert_path(of_files(body, root, planes=planes), False)


@pytest.mark.parametrize("step", [transforms.ToTensor(), v2.ToImage()])
@pytest.mark.parametrize(
    "body",
    [
        "return self.t(self.pixels[i][::-1])",
        "return self.t(np.array(Image.open(path))[:99, :99, ::-1])",
        "return self.t(self.large[i])",
        "self.last = i\nreturn self.t(self.large[i])",
    ],
)
def test_no_tensor_is_made_of_an_array_with_a_negative_stride(body, step, root):
    large = [noise(200, 150, 3)[:: -1 if at == N - 1 else 1] for at in range(N)]
    dataset = of_files(body, root, t=step, large=large)
    assert ValueError in assert_matches_torch(lambda data: batches_of(data, dataset))


@pytest.mark.parametrize(
    ("value", "is_gathered"),
    [
        ("np.add(*[self.wide[i], 1, self.wide[0]])", False),
        ("self.wide[i].clip(*[0, 1, self.wide[0]])", False),
        ("ndimage.shift(*[self.wide[i], 1, self.wide[0]])", False),
        ("np.sort(self.wide[i]).reshape(*sorted([3, 2 + 0 * self.labels[i]]))", True),
    ],
)
def test_an_output_among_spread_arguments(value, is_gathered, root):
    def program(data):
        dataset = of_files(f"return {value} * 2, self.x[i] * 2", root)
        assert data is not croupier or is_whole_batch(data.DataLoader(dataset)) == is_gathered
        return batches_of(data, dataset), dataset.wide

    assert_matches_torch(program)
