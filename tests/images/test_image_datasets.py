"""torchvision's datasets in the loader, `TransformedDataset`, and materialized images."""

import collections
import os
import random
from itertools import islice

import croupier
import pytest
import torch
import torch.utils.data as theirs
from croupier import ResumableDataLoader, TransformedDataset, materialize
from croupier._images import builds, kernel, runs
from croupier._images.table import DRAWING
from handwritten import assert_path, batches_of, dataset_with, run_cell
from oracle import assert_matches_torch, assert_same, is_whole_batch, outcome
from pictures import IN_MEMORY, N, builtin, noise, random_pipeline, training, write_folder
from PIL import Image
from torchvision import datasets, transforms
from torchvision.transforms import v2

PIPELINES = int(os.environ.get("EXAMPLES", "200")) // 4

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
each_version = pytest.mark.parametrize("module", [transforms, v2])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("images"))


@each_version
@pytest.mark.parametrize("cls", IN_MEMORY)
def test_the_datasets_that_torchvision_ships(cls, module):
    assert_path(builtin(cls, training(module)), True)
    assert_path(builtin(cls, transforms.ToTensor(), target_transform=lambda y: y + 1), True)


@each_version
def test_a_folder(module, root):
    assert_path(datasets.ImageFolder(root, training(module)), True)
    steps = module.Compose([module.Resize(30), module.CenterCrop(26), transforms.ToTensor()])
    assert_path(
        datasets.DatasetFolder(root, datasets.folder.pil_loader, (".png",), transform=steps), True
    )


@pytest.mark.parametrize(
    "body",
    [
        "return self.transform(Image.fromarray(self.pixels[i])), self.labels[i]",
        "grey = Image.fromarray(self.pixels[i, :, :, 0])\n"
        "return self.transform(grey.convert('RGB')).flatten()",
        "return self.transform(Image.open(os.path.join(self.root, self.files[i])).convert('L'))",
    ],
)
def test_classes_written_by_hand(body, root):
    files = [str(path.relative_to(root)) for path in sorted(root.glob("*/*"))]
    dataset = dataset_with(body, transform=training(transforms, 3), root=str(root), files=files)
    type(dataset).__getitem__.__globals__.update(Image=Image, os=os)
    assert_path(dataset, True)


def test_two_views_of_one_image_keep_their_turns():
    body = "x = Image.fromarray(self.pixels[i])\nreturn self.transform(x), self.transform(x)"
    dataset = dataset_with(body, transform=training(transforms, 3))
    type(dataset).__getitem__.__globals__.update(Image=Image)
    assert_path(dataset, True)
    assert_path(theirs.StackDataset(*[builtin(datasets.MNIST, training())] * 2), False)


@pytest.mark.parametrize("has_own_steps", [False, True])
def test_random_pipelines_with_workers_and_through_a_resume(has_own_steps, root):
    gathered = 0
    for seed in range(PIPELINES):
        draw = random.Random(seed)
        transform = random_pipeline(draw, has_own_steps=has_own_steps)
        cls = draw.choice([*IN_MEMORY, None])
        dataset = builtin(cls, transform) if cls else datasets.ImageFolder(root, transform)
        gathered += assert_path(dataset, None) > 0
        if seed % 5 == 0:
            assert_matches_torch(lambda data, each=dataset: batches_of(data, each, num_workers=2))
            assert_resumes_as_sample_by_sample(dataset, seed % 2 * 2)
    assert has_own_steps or gathered > PIPELINES // 4


def assert_resumes_as_sample_by_sample(dataset, workers):
    def loader(**options):
        return ResumableDataLoader(dataset, 3, True, seed=1, **options)

    try:
        expected = list(loader(collate_fn=lambda samples: theirs.default_collate(samples)))
    except (RuntimeError, ValueError, TypeError):
        return
    old, new = loader(num_workers=workers), loader()
    first = list(islice(old, 2))
    new.load_state_dict(old.state_dict())
    assert_same(first + list(new), expected)


@pytest.mark.parametrize(
    ("options", "workers"),
    [({}, 0), ({"persistent_workers": True}, 2), ({"worker_init_fn": torch.manual_seed}, 2)],
)
def test_the_main_process_takes_the_workers_draws(options, workers):
    steps = [transforms.RandomCrop(32, 4), transforms.ToTensor()]
    dataset = builtin(datasets.CIFAR10, transforms.Compose(steps))

    def program(data):
        loader = data.DataLoader(dataset, 2, True, num_workers=2, **options)
        return list(islice(loader, 1)), [(batch, torch.rand(1)) for batch in loader]

    assert_matches_torch(program)
    assert len(iter(croupier.DataLoader(dataset, num_workers=2, **options))._workers) == workers


@pytest.mark.parametrize("workers", [0, 2])
def test_a_broken_file_and_a_bad_index_fail_as_in_torch(workers, tmp_path):
    dataset = datasets.ImageFolder(write_folder(tmp_path), training())
    path = next(tmp_path.glob("*/*.jpg"))
    path.write_bytes(path.read_bytes()[:900])
    assert OSError in assert_matches_torch(
        lambda data: batches_of(data, dataset, num_workers=workers)
    )
    part = theirs.Subset(builtin(datasets.CIFAR10, training()), [0, 1, 2, 99, 3, 4, 5, 6, 7])
    assert IndexError in assert_matches_torch(
        lambda data: batches_of(data, part, num_workers=workers)
    )


def test_an_edited_transform_is_seen_at_the_next_batch():
    def program(data):
        dataset = builtin(datasets.MNIST, training())
        batches = iter(data.DataLoader(dataset, 3))
        first, dataset.transform.transforms[0].size = next(batches), (5, 5)
        second = next(batches)
        dataset.transform.transforms.append(lambda image: image * 2)
        return first, second, list(batches)

    assert_matches_torch(program)


def test_a_step_of_the_users_own_leaves_the_others_fused(root, monkeypatch):
    dataset, calls = (
        datasets.ImageFolder(root, training(transforms, 9, transforms.RandomPerspective(p=1))),
        [],
    )
    assert_path(dataset, False)
    assert "RandomPerspective runs as its own code" in croupier.DataLoader(dataset).explain()
    render = kernel.Kernel._rendered
    monkeypatch.setattr(
        kernel.Kernel, "_rendered", lambda *given: calls.append(1) or render(*given)
    )
    list(croupier.DataLoader(theirs.Subset(dataset + dataset, range(N))))
    assert len(calls) == 2 * (N - 1)  # A transform is fused from its second call on.


HOLDERS = """
class Preset:
    def __init__(self, inner):
        self.__inner = inner
    def __call__(self, image):
        return self.__inner(image)
class Views(Preset):
    def __call__(self, image):
        return [super(Views, self).__call__(image), super().__call__(image)]
"""


@pytest.mark.parametrize(
    "use",
    ["self.preset(x)", "self.views(x)", "self.named['train'](x)", "self.through(x)", "self.t(x)"],
)
def test_a_transform_is_fused_wherever_an_unknown_class_holds_it(use, monkeypatch):
    names, transform, calls = run_cell(HOLDERS, {}), training(transforms, 3), []
    dataset = dataset_with(
        f"self.last, x = i, self.image\nassert type(self) is Mine\nreturn {use}",
        extra="def through(self, x, *, key='train'):\n    return self.named[key](x)",
        image=Image.fromarray(noise(9, 9, 3)),
        t=transform,
        named={"train": transform},
        preset=names["Preset"](transform),
        views=names["Views"](transform),
    )
    assert_path(dataset, False)
    render = kernel.Kernel._rendered
    monkeypatch.setattr(
        kernel.Kernel, "_rendered", lambda *given: calls.append(1) or render(*given)
    )
    list(croupier.DataLoader(dataset, 7))
    assert len(calls) >= 4
    assert (dataset.t, dataset.last) == (transform, 6)


@pytest.mark.parametrize(
    "edit", ["size = (2 + i // 3,) * 2", "scale = (0.1 + i / 10, 1.0)", "forward = same"]
)
def test_an_edit_to_a_fused_transform_is_seen_by_the_next_sample(edit):
    def program(data):
        crop = transforms.RandomResizedCrop(3)
        dataset = dataset_with(
            f"if i > 3:\n    self.crop.{edit}\nreturn self.t(self.image)",
            image=Image.fromarray(noise(9, 9, 3)),
            crop=crop,
            t=transforms.Compose([crop, transforms.ToTensor()]),
        )
        type(dataset).__getitem__.__globals__["same"] = lambda image: image
        return list(data.DataLoader(dataset))

    assert_matches_torch(program)


@pytest.mark.parametrize("broken", ["order", "pixels"])
def test_a_kernel_that_differs_stands_down(broken, monkeypatch):
    monkeypatch.setattr(runs, "_KERNELS", collections.OrderedDict())
    resize = Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", lambda *given, **named: resize(*given, **named).rotate(180)
    )
    monkeypatch.setattr(
        builds, "pass_order", builds.pass_order.__wrapped__ if broken == "order" else int
    )
    dataset = builtin(type("Own", (datasets.CIFAR10,), {}), training())
    assert_path(dataset, False)
    assert (
        "differs from the installed torchvision or Pillow" in croupier.DataLoader(dataset).explain()
    )


def test_each_split_has_its_own_transform(root):
    for whole in (builtin(datasets.CIFAR10, None), datasets.ImageFolder(root)):
        train, test = croupier.random_split(whole + whole, [0.7, 0.3])
        assert_path(TransformedDataset(train, training()), True)
        assert_path(
            TransformedDataset(TransformedDataset(test, training(v2)), float, field=1), True
        )


Pair = collections.namedtuple("Pair", "x y")


@pytest.mark.parametrize(
    ("sample", "field", "expected"),
    [
        ((-1, -2), 1, (-1, 2)),
        ([-1, -2], -2, [1, -2]),
        ({"a": -1, "b": -2}, "b", {"a": -1, "b": 2}),
        (Pair(-1, -2), "x", Pair(1, -2)),
        (collections.OrderedDict(a=-1), "a", collections.OrderedDict(a=1)),
        (-1, 0, 1),
    ],
)
def test_one_field_is_transformed(sample, field, expected):
    dataset = TransformedDataset([sample] * 4, lambda x: -x, field=field)
    assert_same(dataset[0], expected)
    assert_path(dataset, None)


def test_a_field_that_is_not_there_is_named():
    with pytest.raises(KeyError, match=r"field is 0, but a sample has the keys \['a'\]"):
        TransformedDataset([{"a": 1}], abs)[0]
    with pytest.raises(TypeError, match="field is 'a', but a sample is a tuple"):
        TransformedDataset([(1,)], abs, field="a")[0]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_materialized_folder_is_decoded_once(workers, root, capsys, monkeypatch):
    folder = datasets.ImageFolder(root)
    stored = materialize(folder, num_workers=workers)
    size = sum(3 * image.height * image.width for image, _ in folder)
    shown = capsys.readouterr().err.split("about ")[1].split("kB")[0]
    assert float(shown) * 1000 == pytest.approx(size, rel=0.1)
    torch.manual_seed(0)
    expected = list(theirs.DataLoader(datasets.ImageFolder(root, training()), 4, True))
    monkeypatch.delattr(Image, "open")
    torch.manual_seed(0)
    assert_same(
        list(croupier.DataLoader(TransformedDataset(stored, training()), 4, True)), expected
    )
    assert_path(TransformedDataset(croupier.random_split(stored, [7, 3])[0], training()), True)


def test_images_of_other_modes_are_kept_or_refused():
    image = Image.fromarray(noise(3, 4, 4))
    assert materialize([image])[0] == image
    with pytest.raises(TypeError, match="mode P"):
        materialize([image.convert("P")])
    with pytest.raises(ValueError, match="mode L, but index 0 has Pillow image of mode RGBA"):
        materialize([image, image.convert("L")])


MIXES = v2.RandomChoice([v2.MixUp(num_classes=3), v2.CutMix(num_classes=3)])


@pytest.mark.parametrize(
    "transform",
    [
        transforms.RandomHorizontalFlip(),
        v2.Compose([MIXES, v2.ColorJitter(0.1)]),
        torch.nn.Sequential(transforms.RandomApply([transforms.Grayscale()])),
        croupier.fuse(training()),
    ],
)
def test_one_augmentation_for_a_whole_batch_is_refused(transform):
    with pytest.raises(ValueError, match="TransformedDataset"):
        croupier.DataLoader([1], batch_transform=transform)
    with pytest.raises(ValueError, match="TransformedDataset"):
        croupier.DataLoader([1]).batch_transform = transform


@pytest.mark.parametrize(
    "transform",
    [MIXES, lambda batch: MIXES(*batch), v2.Normalize([0], [1]), v2.GaussianBlur(3, 1.0)],
)
def test_transforms_that_are_meant_for_batches(transform):
    dataset = builtin(datasets.CIFAR10, transforms.ToTensor())
    assert next(iter(croupier.DataLoader(dataset, 4, batch_transform=transform)))[0].shape == (
        4,
        3,
        32,
        32,
    )


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_a_turned_tiff_is_opened_as_the_replaced_code_opens_it(mode, orientation, tmp_path):
    class Paths(croupier.Dataset):
        def __len__(self):
            return 1

        def __getitem__(self, index):
            return self.transform(Image.open(self.paths[index]).convert("RGB"))

    (tmp_path / "a").mkdir()
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(noise(40, 60, 3)).convert(mode).save(path := tmp_path / "a/0.tiff", exif=exif)
    by_path = Paths()
    by_path.paths, by_path.transform = [str(path)], transforms.ToTensor()
    for dataset in (datasets.ImageFolder(tmp_path, transforms.ToTensor()), by_path):
        assert is_whole_batch(croupier.DataLoader(dataset))
        assert_matches_torch(lambda data, dataset=dataset: list(data.DataLoader(dataset)))


@pytest.mark.parametrize("last", [v2.GaussianNoise(), lambda x: x.view(-1)])
@pytest.mark.parametrize("move", [v2.RandomResizedCrop(32), v2.RandomCrop(32, padding=4)])
def test_a_step_that_depends_on_the_strides_before_it(move, last):
    steps = [v2.ToImage(), move, v2.ToDtype(torch.float32, scale=True), last]
    dataset = builtin(datasets.CIFAR10, transforms.Compose(steps))
    assert_matches_torch(lambda data: outcome(lambda: list(data.DataLoader(dataset, 4))))


@pytest.mark.parametrize(
    "body",
    [
        "self.later = getattr(self, 'later', None) or (lambda x: self.helper(x))\n"
        "return self.later(i), self.t(self.image)",
        "x = self.t(self.image)\nreturn x, sorted(locals())",
    ],
)
def test_code_that_could_notice_that_it_is_fused(body):
    def program(data):
        image = Image.fromarray(noise(9, 9, 3))
        loader = data.DataLoader(dataset_with(body, image=image, t=training(transforms, 3)), 3)
        return list(loader), list(loader)

    assert_matches_torch(program)


def test_every_random_transform_of_torchvision_is_known_to_draw():
    exported = {name for module in (transforms, v2) for name in dir(module)}
    assert {name for name in exported if name.startswith("Rand")} <= DRAWING <= exported
