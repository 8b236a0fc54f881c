"""What the cache keeps, and that no batch shows it."""

import copy
import gc
import multiprocessing
import os
import pickle
import random
from unittest import mock

import croupier
import cv2
import numpy as np
import pytest
import torch
import torchvision
from array_files import READS, reading, write_files
from caching import assert_cached_as_in_torch, passes
from croupier._graph.front import per_sample
from handwritten import N, dataset_with
from oracle import assert_matches_torch, assert_same, outcome
from pictures import photograph, training, write_folder, write_jpegs
from PIL import Image, ImageFile
from tokenizing import pretrained
from torchvision import datasets, transforms

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:The image decoding")

FIXED = "padding='max_length', truncation=True, max_length=16"


def evaluation(size=12):
    steps = [transforms.Resize(size), transforms.CenterCrop(size), transforms.ToTensor()]
    return transforms.Compose(steps)


@pytest.fixture
def root(tmp_path):
    return write_files(tmp_path)


@pytest.fixture(autouse=True)
def lines_take(monkeypatch):
    """A pure line is kept if it is slow, and this machine's speed must not decide a test."""

    def take(seconds):
        monkeypatch.setattr(per_sample, "seconds_for_each", lambda *_: seconds)

    take(0)
    return take


@pytest.mark.parametrize("name", sorted(READS.keys() - {"h5", "npy mapped", "npy"}))
def test_each_reader(name, root, lines_take):
    lines_take(1 if "npz" in name else 0)  # What `np.load` gives is kept only if it is slow.
    assert_cached_as_in_torch(reading(READS[name], root))


@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, {"num_workers": 1, "worker_init_fn": abs}]
)
@pytest.mark.parametrize("write", [write_jpegs, write_folder])
@pytest.mark.parametrize("transform", [training(), evaluation()])
def test_images(transform, write, workers, tmp_path):
    assert_cached_as_in_torch(datasets.ImageFolder(write(tmp_path), transform), **workers)


def test_no_file_is_opened_twice(tmp_path):
    loader = croupier.DataLoader(
        datasets.ImageFolder(write_folder(tmp_path), training()), 3, cache="9MB"
    )
    list(loader)
    with mock.patch("croupier._images.files.Jpeg") as jpeg:
        assert len(list(loader)) == loader.stats().whole_batches
    assert not jpeg.read.called


@pytest.mark.parametrize(
    ("steps", "side"),
    [
        ([transforms.Resize((50, 50)), transforms.RandomCrop(40)], 50),
        ([transforms.Resize((900, 900))], 200),
        ([transforms.RandomResizedCrop(9)], 200),
    ],
)
def test_images_are_kept_as_bytes_where_they_are_small(steps, side, tmp_path):
    (tmp_path / "a").mkdir()
    for at in range(20):
        photograph(200, 200).save(tmp_path / f"a/{at}.jpg")
    dataset = datasets.ImageFolder(tmp_path, transforms.Compose([*steps, transforms.ToTensor()]))
    list(loader := croupier.DataLoader(dataset, 4, cache=(budget := 3_000_000)))
    assert (loader.stats().cache_bytes - budget / 64) / 20 == pytest.approx(3 * side**2, rel=0.03)


OPEN = "x = Image.open(self.root / f'{i}.png')\n"


@pytest.mark.parametrize(
    "body",
    [
        OPEN + "if x.mode != 'RGB':\n    x = x.convert('RGB')\nreturn self.t(x)",
        OPEN + "x = x.convert('RGB')\nreturn [self.t(x), self.t(x)], np.array(x.rotate(4))",
        OPEN
        + "return np.array(x.convert('L').crop((random.randint(0, 2), 0, 9, 4)).resize((3, 3)))",
        "x = cv2.imread(f'{self.root}/{i}.png')[::-1, :, ::-1]\nreturn x + np.random.rand(3)",
        "x = torch.load(self.root / f'{i}.pt')['x'].numpy().T\n"
        "return x[random.randint(0, 2)], x, x.sum(), len(x)",
        OPEN + "x = x.convert('P')\nreturn np.array(x.rotate(random.random()).convert('RGB'))",
        OPEN + "if random.random() < 0.5:\n    x = TF.hflip(x)\nreturn TF.to_tensor(x)",
        "return read_image(f'{self.root}/{i}.png', ImageReadMode.GRAY) / 255",
        "return torch.load(self.root / random.choice(['0.pt', '1.pt']))",
        "self.last = i\nx = cv2.imread(f'{self.root}/{i}.png', 0)\nx[0] += 1\nreturn x",
    ],
)
@pytest.mark.parametrize("seconds", [0, 1])
def test_hand_written_classes(body, seconds, root, lines_take):
    lines_take(seconds)
    dataset = reading(body, root, t=training())
    type(dataset).__getitem__.__globals__.update(
        read_image=torchvision.io.read_image,
        ImageReadMode=torchvision.io.ImageReadMode,
        Image=Image,
        TF=transforms.functional,
    )
    assert_cached_as_in_torch(dataset, is_all_found="choice" not in body)


def test_a_slow_line_is_kept(monkeypatch):
    monkeypatch.undo()  # This line is a hundred times as slow as the limit.
    body = "x = self.x[i].numpy()\nfor _ in range(3000 + i):\n    x = np.sort(x)\nreturn x"
    assert_cached_as_in_torch(dataset_with(body))


def test_floats_are_made_again_from_the_bytes(tmp_path):
    for at in range(N):
        cv2.imwrite(str(tmp_path / f"{at}.png"), np.full((100, 100, 3), at, np.uint8))
    body = "x = cv2.resize(cv2.imread(f'{self.root}/{i}.png'), (90, 80))\nreturn x / 255"
    list(loader := croupier.DataLoader(reading(body, tmp_path), 2, cache=(budget := 2_000_000)))
    assert (loader.stats().cache_bytes - budget / 64) / N == pytest.approx(90 * 80 * 3, rel=0.05)


def tokenising(**settings):
    body = (
        f"e = self.tok(self.texts[i], self.names[i], {FIXED})\nreturn torch.tensor(e['input_ids'])"
    )
    texts = [f"Text {at} of newword" * at for at in range(N)]
    return dataset_with(body, tok=pretrained("bert", **settings), texts=texts)


@pytest.mark.parametrize("workers", [0, 2])
def test_tokens(workers):
    assert_cached_as_in_torch(tokenising(), num_workers=workers)


def rewrite_in_place(path):
    """With the same size and the same time of change."""
    before = path.stat()
    np.save(path, np.load(path) + 1)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def lower_case_off(dataset):
    dataset.tok.backend_tokenizer.normalizer.lowercase = False


def of_images(root):
    return datasets.ImageFolder(write_jpegs(root / "images"), evaluation())


def of_arrays(root):
    body = "x = np.load(glob.glob(f'{self.root}/{self.files[i]}')[0])\n"
    body += "return np.roll(x, self.span) * self.mean"
    return reading(body, write_files(root), files=[f"{at}.npy" for at in range(N)])


# For each: the dataset, and an edit of it.
EDITS = {
    "an array's file": (of_arrays, lambda it: rewrite_in_place(it.root / "2.npy")),
    "a missing file": (of_arrays, lambda it: os.remove(it.root / "2.npy")),
    "a row": (of_arrays, lambda it: it.files.reverse()),
    "a number": (of_arrays, lambda it: setattr(it, "span", 1)),
    "an array": (of_arrays, lambda it: it.mean.fill(3)),
    "a new file": (
        lambda root: reading(READS["glob"].replace("np.stack", "sum"), write_files(root)),
        lambda it: np.save(it.root / "another 2.npy", np.ones((4, 3), "f4")),
    ),
    "an image's file": (of_images, lambda it: photograph(30, 40).save(it.samples[1][0])),
    "a transform": (of_images, lambda it: setattr(it.transform.transforms[0], "size", 20)),
    "a text": (lambda _: tokenising(), lambda it: it.texts.reverse()),
    "a token": (lambda _: tokenising(), lambda it: it.tok.add_tokens(["newword"])),
    "a side": (lambda _: tokenising(), lambda it: setattr(it.tok, "truncation_side", "left")),
    "a model": (
        lambda _: tokenising(),
        lambda it: setattr(it.tok.backend_tokenizer.model, "max_input_chars_per_word", 3),
    ),
    "a normaliser": (lambda _: tokenising(), lower_case_off),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_seen_at_the_next_batch(name, tmp_path_factory):
    make, edit = EDITS[name]

    def program(data):
        (root := tmp_path_factory.mktemp("edited")).joinpath("images").mkdir()
        options = {"cache": "9MB"} if data is croupier else {}
        loader = data.DataLoader(dataset := make(root), 2, sampler=[*range(N)] * 3, **options)
        batches = iter(loader)
        early = [next(batches) for _ in range(N)]
        edit(dataset)
        assert data is not croupier or loader.stats().cache_hits >= N - 1
        return early, [outcome(batches.__next__) for _ in range(4)]

    assert_matches_torch(program)


def test_pillows_settings_keep_their_effect(tmp_path, monkeypatch):
    dataset = datasets.ImageFolder(write_jpegs(tmp_path), evaluation())
    os.truncate(path := dataset.samples[0][0], os.path.getsize(path) - 50)
    loader = croupier.DataLoader(dataset, 2, cache="9MB")
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        list(loader)
    with pytest.raises(OSError, match="truncated"):
        list(loader)


def edit_samples(samples):
    for (x,) in samples:
        x += 1
    return torch.stack([x for (x,) in samples])


@pytest.mark.parametrize("collate", [None, edit_samples])
@pytest.mark.parametrize("size", [1, 3])
def test_editing_a_batch_never_reaches_the_cache(size, collate, tmp_path):
    for at in range(N):
        torch.save(torch.tensor(np.full(9000, at)), tmp_path / f"{at}.pt")
    dataset = reading(
        "return (torch.from_numpy(torch.load(self.root / f'{i}.pt').numpy()),)", tmp_path
    )

    def program(data):
        options = {"cache": "9MB"} if data is croupier else {}
        loader = data.DataLoader(dataset, size, collate_fn=collate, **options)
        return [batch[0].mul_(2).clone() for _ in range(3) for batch in loader]

    assert_matches_torch(program)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_full_cache_keeps_what_it_has(workers, tmp_path):
    (tmp_path / "a").mkdir()
    for at in range(40):
        photograph(80, 80).save(tmp_path / f"a/{at}.jpg")
    dataset, budget = datasets.ImageFolder(tmp_path, training()), 20 * 80 * 80 * 3 + 10_000
    stats = assert_cached_as_in_torch(
        dataset, is_all_found=False, cache=budget, num_workers=workers
    )
    assert (stats.cache_hits, stats.cache_misses) == (20, 20)
    assert stats.cache_bytes <= budget


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_that_are_not_forked_share_it(method, tmp_path):
    dataset = datasets.ImageFolder(write_jpegs(tmp_path), training())
    loader = croupier.DataLoader(
        dataset, 4, num_workers=1, multiprocessing_context=method, cache="9MB"
    )
    list(loader)
    loader.num_workers = 0
    list(loader)
    assert loader.stats().cache_hits == len(dataset)


def test_a_resume_and_a_copy(tmp_path):
    def make(**options):
        dataset = datasets.ImageFolder(tmp_path, training())
        return croupier.ResumableDataLoader(dataset, 2, True, seed=1, **options)

    write_jpegs(tmp_path)
    plain, old = make(), make(cache="9MB")
    assert_same(passes(old, 2), passes(plain, 2))
    (new := make(cache="9MB")).load_state_dict(old.state_dict())
    expected = list(plain)
    for each in (new, copy.deepcopy(old), pickle.loads(pickle.dumps(old)), old):
        assert_same(list(each), expected)


def test_the_attribute_takes_effect_on_the_next_pass(root):
    loader = croupier.DataLoader(reading(READS["png"], root), 2)
    for size, hits in ((None, 0), ("1MB", 0), (10**6, N), ("2MB", 0), (0, 0)):
        loader.cache = size
        list(loader)
        assert loader.stats().cache_hits == hits


def test_a_subclass_keeps_its_own_attribute_of_that_name(root):
    class Mine(croupier.DataLoader):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.cache = {}

    assert len(list(Mine(reading(READS["png"], root), N))) == 1


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"cache": "1000TB"}, MemoryError, "the cache"),
        ({"cache": "1000TB", "cache_dir": "."}, ValueError, "the disk"),
        ({"cache": "lots"}, ValueError, "such as '16GB'"),
        ({"cache": 16}, ValueError, "16 bytes"),
        ({"cache": -1}, ValueError, "-1 bytes"),
        ({"cache": True}, TypeError, "integer"),
        ({"cache_dir": "."}, ValueError, "needs a budget"),
    ],
)
def test_a_bad_budget_is_refused_at_once(options, error, words):
    with pytest.raises(error, match=words):
        croupier.DataLoader([1], **options)


@pytest.mark.parametrize(
    ("size", "budget"),
    [("1.5 MB", 1_500_000), ("2mib", 2**21), ("9k", 9000), (np.int32(5000), 5000)],
)
def test_sizes(size, budget):
    assert croupier.DataLoader([1], cache=size)._croupier_cache.budget == budget


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("self.last = i\nreturn i", r"line \d+ stops the proof.*self.last = i"),
        (READS["h5"], r"at line \d+, `with h5py.File.*unnoticed"),
        (READS["npy"], "no step decodes a file"),
    ],
)
def test_it_says_once_why_nothing_is_kept(body, words, workers, root):
    loader = croupier.DataLoader(reading(body, root), cache="1MB", num_workers=workers)
    with pytest.warns(UserWarning, match=f"the cache keeps nothing.*{words}") as warned:
        passes(loader, 2)
    assert len(warned) == 1


def test_explain_says_what_a_cache_would_take_and_has_taken(tmp_path):
    (tmp_path / "a").mkdir()
    for at in range(50):
        photograph(300, 300).save(tmp_path / f"a/{at}.jpg")
    loader = croupier.DataLoader(datasets.ImageFolder(tmp_path, evaluation(100)), 10)
    states = torch.get_rng_state(), random.getstate()
    assert "cache: none; one of about 1.50MB would fetch" in loader.explain()
    assert_same((torch.get_rng_state(), random.getstate()), states)
    loader.cache = "2MB"
    passes(loader, 2)
    assert "cache: 1.54MB of 2.00MB; the last pass found 100%" in loader.explain()


def test_a_random_edit_of_a_large_array(tmp_path):
    for at in range(N):
        cv2.imwrite(str(tmp_path / f"{at}.png"), np.ones((100, 100, 3), np.uint8))
    body = "x = cv2.imread(f'{self.root}/{i}.png')\nx[random.randint(0, 99)] = 0\nreturn x"
    assert_cached_as_in_torch(reading(body, tmp_path))


def test_a_forked_process_keeps_its_cache_when_the_parent_makes_another(tmp_path):
    def loader_of(value):
        (root := tmp_path / str(value)).mkdir()
        for at in range(N):
            torch.save(torch.tensor(np.full(3000, value)), root / f"{at}.pt")
        dataset = reading("return torch.load(self.root / f'{i}.pt').numpy()", root)
        return croupier.DataLoader(dataset, 2, cache="9MB")

    loaders, turns = [loader_of(1)], multiprocessing.Barrier(2)

    def train():
        list(loaders[0]), turns.wait(), turns.wait()
        os._exit(any((batch.numpy() != 1).any() for batch in loaders[0]))

    (child := multiprocessing.Process(target=train)).start()
    turns.wait(), loaders.clear(), gc.collect()
    list(_other := loader_of(2)), turns.wait(), child.join()
    assert child.exitcode == 0


def test_a_write_through_a_mapping_is_seen(root):
    mapped = np.load(root / "0.npy", mmap_mode="r+")
    loader = croupier.DataLoader(reading(READS["glob"], root), N, cache="1MB")
    for value in range(3):
        mapped[:] = value
        assert (next(iter(loader))[0] == value).all()
    assert loader.stats().cache_hits == N - 1


def test_calls_of_a_tokenizer_that_have_no_batched_form(lines_take):
    lines_take(1)
    dataset = tokenising()
    body = f"return torch.tensor(self.tok(text_target=[self.texts[i]] * 9, {FIXED})['input_ids'])"
    assert_cached_as_in_torch(dataset_with(body, tok=dataset.tok, texts=dataset.texts))
