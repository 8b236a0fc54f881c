"""Images that unknown code opens with Pillow are decoded once, and no use of them shows it."""

import io
import itertools
import pickle
import zlib
from unittest import mock

import croupier
import datasets as hugging_face
import pytest
from caching import assert_cached_as_in_torch, passes
from croupier._images import deferred
from handwritten import N, dataset_with
from image_files import FILES, saved
from oracle import assert_matches_torch, outcome
from pictures import photograph, training, write_folder
from PIL import Image, ImageOps
from torchvision import datasets, transforms

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Palette images")


USES = [
    "y = self.t(x.convert('RGB'))",
    "y = x.convert('L')",
    "y = x.convert('RGBA')",
    "y = np.array(x)",
    "y = np.asarray(x, dtype='f4')",
    "y = x.resize((5, 4))",
    "y = x.crop((1, 2, 9, 9))",
    "y = ImageOps.exif_transpose(x)",
    "x.load()\ny = x.getpixel((3, 3))",
    "y = x.convert('RGB')\ny.putpixel((0, 0), (i, i, i))\nx.paste(x.crop((0, 0, 3, 3)), (4, 4))",
    "y = pickle.loads(pickle.dumps(x.convert('RGB')))",
]
ALL_THAT_SHOWS = """
seen = x.mode, x.size, x.info, x.readonly, x.fp, x.getpalette(), getattr(x, 'text', 0)
return zlib.crc32(repr(seen).encode()), *(zlib.crc32(np.asarray(z).tobytes()) for z in (x, y))
"""


def opening(use, files):
    body = f"self.last = i\nx = Image.open(io.BytesIO(self.files[i]))\n{use}{ALL_THAT_SHOWS}"
    dataset = dataset_with(body, files=files, t=training())
    names = {"Image": Image, "ImageOps": ImageOps, "io": io, "pickle": pickle, "zlib": zlib}
    type(dataset).__getitem__.__globals__.update(names)
    return dataset


def files_of(kind):
    return [FILES[kind](photograph(30, 20 + at)) for at in range(N)]


@pytest.mark.parametrize("kind", FILES)
def test_every_use_of_every_kind_of_file(kind):
    files = files_of(kind)
    for use in USES:
        if kind != "16 bits" or "convert" not in use:
            assert_cached_as_in_torch(opening(use, files))


@pytest.mark.parametrize("kind", ["RGB JPEG", "progressive", "P PNG"])
def test_nothing_is_decoded_twice(kind):
    list(loader := croupier.DataLoader(opening(USES[0], files_of(kind)), 3, cache="9MB"))
    with (
        mock.patch.object(Image, "_getdecoder", wraps=Image._getdecoder) as decoders,
        mock.patch("croupier._images.jpeg.Jpeg") as jpeg,
        mock.patch("croupier._images.png.decode_png") as png,
    ):
        list(loader)
    assert {call.args[1] for call in decoders.call_args_list} == {"raw"}
    assert not jpeg.parse.called
    assert not png.called


@pytest.mark.filterwarnings("ignore:the cache keeps nothing")
@pytest.mark.parametrize(
    "use",
    [
        "x.thumbnail((6, 6))\ny = x.convert('L')",
        "x.draft('L', (6, 6)) if next(self.turns) % 2 else None\ny = x.convert('RGB')",
        "x.draft('L', x.size) if next(self.turns) % 2 else None\ny = x.convert('RGB')",
    ],
)
def test_a_draft_keeps_its_effect(use):
    def program(data):
        (dataset := opening(use, files_of("RGB JPEG"))).turns = itertools.count()
        return passes(data.DataLoader(dataset, **{"cache": "9MB"} if data is croupier else {}), 4)

    assert_matches_torch(program)


@pytest.mark.parametrize("kind", ["RGB JPEG", "RGB PNG"])
def test_a_changed_file_is_seen_and_a_broken_one_raises(kind):
    def program(data):
        dataset = opening(USES[0], files := files_of(kind))
        loader = data.DataLoader(dataset, **{"cache": "9MB"} if data is croupier else {})
        first = list(loader)
        files[1], files[2] = files[3], files[2][:-150]
        return first, [[outcome(x.__next__) for _ in range(N)] for x in map(iter, [loader] * 2)]

    assert_matches_torch(program)


def test_a_full_cache_keeps_what_it_has():
    files = [saved(photograph(100, 100).rotate(at), "JPEG") for at in range(N)]
    stats = assert_cached_as_in_torch(opening(USES[0], files), is_all_found=False, cache=110_000)
    assert (stats.cache_hits, stats.cache_misses) == (3, N - 3)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_folder_with_an_unknown_transform(workers, tmp_path):
    steps = transforms.Compose([transforms.RandomPerspective(), training()])
    dataset = datasets.ImageFolder(write_folder(tmp_path), steps)
    stats = assert_cached_as_in_torch(dataset, is_all_found=False, num_workers=workers)
    assert stats.cache_hits >= 4


def test_a_hugging_face_column():
    def transform(rows):
        return {"x": [augment(each.convert("RGB")) for each in rows["image"]]}

    augment, images = training(), [{"bytes": each, "path": None} for each in files_of("RGB JPEG")]
    rows = hugging_face.Dataset.from_dict({"image": images})
    assert_cached_as_in_torch(
        rows.cast_column("image", hugging_face.Image()).with_transform(transform)
    )


def test_it_stands_down_if_pillow_loads_in_another_way(monkeypatch):
    monkeypatch.setattr("croupier._images.png.can_borrow", deferred.can_borrow.__wrapped__)
    monkeypatch.setattr(deferred.Borrowed, "image", lambda it: Image.new(it.mode, it.size))
    with pytest.warns(UserWarning, match="the cache keeps nothing"):
        assert_cached_as_in_torch(opening(USES[3], files_of("P PNG")), is_all_found=False)


def test_a_png_that_is_cut_short_after_its_last_pixel_loads_in_every_pass():
    files = files_of("many chunks")
    files[2] = files[2][:-18]
    assert_cached_as_in_torch(opening(USES[3], files), is_all_found=False)
