"""Croupier's JPEG decoder, against the installed Pillow."""

import copy
import io
import os
import pickle
import random
import warnings

import croupier
import numpy as np
import pytest
import torch
from croupier._core import Jpeg
from croupier._images import jpeg, loading
from handwritten import batches_of, dataset_with
from oracle import assert_matches_torch, outcome
from pictures import N, decoded_by_pillow, jpeg_bytes, noise, photograph, training, write_jpegs
from PIL import Image, ImageDraw, ImageFile, ImageOps
from torchvision import datasets

FILES = int(os.environ.get("EXAMPLES", "200"))


def random_file(draw):
    size = draw.randint(1, 80), draw.choice([draw.randint(5, 40), draw.randint(5, 300)])
    image = photograph(*size) if draw.random() < 0.6 else Image.fromarray(noise(*size, 3))
    restarts = draw.choice([{}, {}, {"restart_marker_blocks": draw.randint(1, 9)}])
    return jpeg_bytes(
        image.convert("L" if draw.random() < 0.2 else "RGB"),
        quality=draw.randint(1, 100),
        subsampling=draw.randrange(3),
        optimize=draw.random() < 0.5,
        **restarts,
    )


def compare_a_box(file, draw):
    """Returns whether Croupier has decoded it. Pillow then has to, without a warning."""
    if (ours := Jpeg.parse(file)) is None or ours.has_metadata:
        return False
    top, left = (draw.randrange(side) for side in ours.size)
    height, width = draw.randint(1, ours.size[0] - top), draw.randint(1, ours.size[1] - left)
    theirs = Image.open(io.BytesIO(file)).crop((left, top, left + width, top + height))
    if (pixels := ours.decode((top, left), (height, width))) is None:
        return False
    assert pixels == (theirs if ours.mode == "L" else theirs.convert("RGBA")).tobytes()
    return True


def test_boxes_of_sound_files():
    for seed in range(FILES):
        file = random_file(draw := random.Random(seed))
        assert all(compare_a_box(file, draw) for _ in range(4)), seed


def damaged(file, draw):
    at = draw.randrange(len(file))
    return draw.choice(
        [
            file[:at] + bytes([file[at] ^ 1 << draw.randrange(8)]) + file[at + 1 :],
            file[:at] + bytes([draw.randrange(256)]) + file[at + 1 :],
            file[:at] + draw.choice([b"\xff", b"\xff\xd3", b"\xff\xd9", b"\0" * 9]) + file[at:],
            file[:at] + bytes(50) + file[at + 50 :],
            file[:at] + file[at + draw.randint(1, 9) :],
            file[:at] + draw.choice([b"", b"\xff\xd9"]),
            file + b"junk",
        ]
    )


def test_a_damaged_file_is_declined_or_has_pillows_pixels():
    taken = 0
    for seed in range(FILES):
        file = random_file(draw := random.Random(seed))
        taken += sum(compare_a_box(damaged(file, draw), draw) for _ in range(20))
    assert 3 * FILES < taken < 17 * FILES


def with_exif(image):
    (exif := Image.Exif())[0x0112] = 6
    return jpeg_bytes(image, exif=exif)


UNUSUAL = {
    "progressive": lambda image: jpeg_bytes(image, progressive=True),
    "CMYK": lambda image: jpeg_bytes(image.convert("CMYK")),
    "narrow": lambda image: jpeg_bytes(image.resize((4, 30))),
    "Exif": with_exif,
    "damaged Exif": lambda image: with_exif(image).replace(
        b"\0\0\0\x08\0\x01", b"\0\0\0\x08\0\x09"
    ),
    "cut short": lambda image: jpeg_bytes(image)[:-300],
    "no end": lambda image: jpeg_bytes(image)[:-2],
    "too little data": lambda image: jpeg_bytes(image)[:-300] + b"\xff\xd9",
    "no code word": lambda image: (file := jpeg_bytes(image))[:700] + b"\xff\0" * 9 + file[700:],
    "empty": lambda _: b"",
}


def one_by_one(root):
    body = "self.last = i\nreturn self.t(Image.open(self.paths[i]).convert('RGB'))"
    dataset = dataset_with(body, paths=sorted(root.glob("*/*"))[:7], t=training())
    type(dataset).__getitem__.__globals__["Image"] = Image
    return dataset


each_path = pytest.mark.parametrize(
    "make", [lambda root: datasets.ImageFolder(root, training()), one_by_one]
)


def assert_loads_as_in_torch(dataset):
    def program(data):
        with warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always")
            warnings.simplefilter("ignore", ResourceWarning)
            batches = batches_of(data, dataset)
        return batches, sorted({each.category.__name__ for each in given})

    return assert_matches_torch(program)


@each_path
def test_pillow_decodes_no_sound_file(make, tmp_path):
    dataset = make(write_jpegs(tmp_path))
    assert_loads_as_in_torch(dataset)
    with decoded_by_pillow() as decoded:
        list(croupier.DataLoader(dataset, 3))
    assert len(decoded) == (make is one_by_one)  # A call is fused from its second time on.


@each_path
@pytest.mark.parametrize("loads_truncated", [False, True])
@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_file(name, loads_truncated, make, tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", loads_truncated)
    (write_jpegs(tmp_path) / "0/4.jpg").write_bytes(UNUSUAL[name](photograph(50, 60)))
    assert_loads_as_in_torch(make(tmp_path))


@each_path
@pytest.mark.parametrize("limit", [None, 4000, 2000])
def test_the_limit_on_pixels(limit, make, tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    batches, given = assert_loads_as_in_torch(make(write_jpegs(tmp_path)))
    assert (Image.DecompressionBombError in batches) == (limit == 2000)
    assert ("DecompressionBombWarning" in given) or limit != 4000


@each_path
@pytest.mark.parametrize("patched", ["open", "convert", "opener", "builtin"])
def test_patched_openers_keep_their_effect(patched, make, tmp_path, monkeypatch):
    dataset, other = make(write_jpegs(tmp_path)), jpeg_bytes(photograph(30, 30))
    before = assert_loads_as_in_torch(dataset)[0]
    pillows, convert, (factory, accept), pythons = (
        Image.open,
        Image.Image.convert,
        Image.OPEN["JPEG"],
        open,
    )
    if patched == "open":
        monkeypatch.setattr(Image, "open", lambda file: ImageOps.mirror(pillows(file)))
    elif patched == "convert":
        monkeypatch.setattr(Image.Image, "convert", lambda *given: convert(*given).rotate(90))
    elif patched == "opener":
        monkeypatch.setitem(Image.OPEN, "JPEG", (lambda *_: factory(io.BytesIO(other)), accept))
    else:

        def opened(path, *given, **named):
            return (
                io.BytesIO(other) if str(path).endswith(".jpg") else pythons(path, *given, **named)
            )

        monkeypatch.setattr("builtins.open", opened)
    assert not torch.equal(assert_loads_as_in_torch(dataset)[0][0][0], before[0][0])


def test_a_decoder_that_differs_from_pillow_stands_down(tmp_path, monkeypatch):
    monkeypatch.setattr(jpeg, "_decodes_as_pillow", jpeg._decodes_as_pillow.__wrapped__)
    by_croupier = jpeg._Undecoded.by_croupier
    monkeypatch.setattr(jpeg._Undecoded, "by_croupier", lambda it: by_croupier(it).rotate(180))
    with decoded_by_pillow() as decoded:
        list(croupier.DataLoader(datasets.ImageFolder(write_jpegs(tmp_path), training()), 3))
    assert len(decoded) == N


def drawn_on(image):
    ImageDraw.Draw(image).line((0, 0, 9, 9), 255)
    return image


def pasted(image):
    (canvas := Image.new("RGB", (70, 70))).paste(image)
    return canvas


USES = [
    *(np.array, copy.copy, copy.deepcopy, drawn_on, pasted, ImageOps.exif_transpose, jpeg_bytes),
    lambda image: pickle.loads(pickle.dumps(image)),
    lambda image: (image.thumbnail((9, 9)), image),
    lambda image: (image.draft("L", (9, 9)), image),
    lambda image: (image.putpixel((0, 0), 7), image.convert("RGB")),
    lambda image: (image.convert("L").convert("RGB"), image.split(), image.getextrema()),
    lambda image: (image.close(), outcome(image.tobytes)),
    lambda image: (type(image), image.format, image.readonly, image.info, image.im.size),
    lambda image: image.load()[3, 4],
]


@pytest.mark.parametrize("mode", [None, "RGB", "L"])
@pytest.mark.parametrize("use", USES)
def test_an_image_that_is_not_yet_decoded_acts_as_one_that_is(use, mode, tmp_path):
    def seen(value):
        if isinstance(value, Image.Image):
            return type(value), value.mode, value.size, value.info, value.tobytes()
        return list(map(seen, value)) if type(value) is tuple else np.asarray(value).tolist()

    photograph(50, 60).save(path := tmp_path / "a.jpg")
    ours, theirs = Image.open(path), Image.open(path)
    file = ours.fp
    with decoded_by_pillow() as decoded:
        loading.lazy_load(ours.load)()
        result = seen(use(loading.lazy_convert(Image.Image.convert)(ours, mode) if mode else ours))
    theirs.load()
    assert (result, decoded, file.closed) == (
        seen(use(theirs.convert(mode) if mode else theirs)),
        [],
        True,
    )
