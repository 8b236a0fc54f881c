"""PNG files that Rust decodes are what Pillow makes of them, and all others are left to it."""

import io
import random
import struct
import zlib
from unittest import mock

import croupier
import numpy as np
import pytest
from croupier._images.png import load_png
from handwritten import N, assert_path, dataset_with
from image_files import FILES, saved
from oracle import outcome
from pictures import noise, photograph, training
from PIL import Image, ImageFile, PngImagePlugin
from torchvision import datasets, transforms

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

LEFT_TO_PILLOW = {"RGB JPEG", "L JPEG", "CMYK JPEG", "progressive", "turned"}
LEFT_TO_PILLOW |= {"1 PNG", "2 bits", "16 bits"}


def seen(file, load):
    image = Image.open(io.BytesIO(file))
    load(image)
    facts = image.tobytes(), image.mode, image.size, image.info, image.readonly, image.fp
    return *facts, image.getpalette(), getattr(image, "text", None)


def assert_as_in_pillow(file):
    """Returns whether Rust has decoded it."""
    taken = []
    ours = outcome(lambda: seen(file, lambda image: taken.append(load_png(image))))
    assert ours == outcome(lambda: seen(file, lambda _: None))
    return any(taken)


def png_of(header, *chunks):
    named = (b"IHDR" + struct.pack(">IIBBBBB", *header), *chunks, b"IEND")
    framed = (struct.pack(f">I{len(x)}sI", len(x) - 4, x, zlib.crc32(x)) for x in named)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("size", [(1, 1), (33, 70)])
def test_every_kind_of_file(kind, size):
    assert assert_as_in_pillow(FILES[kind](photograph(*size))) == (kind not in LEFT_TO_PILLOW)


@pytest.mark.parametrize(("colour", "channels"), [(0, 1), (2, 3), (4, 2), (6, 4)])
def test_every_filter(colour, channels):
    rows = noise(40, 1 + 19 * channels)
    rows[:, 0] %= 5
    data = zlib.compress(rows.tobytes())
    file = png_of((19, 40, 8, colour, 0, 0, 0), b"IDAT" + data[:9], b"IDAT", b"IDAT" + data[9:])
    assert assert_as_in_pillow(file)


@pytest.mark.parametrize("width", [65_533, 65_534, 65_535, 131_069])
def test_rows_that_end_near_the_end_of_a_deflate_block(width):
    assert assert_as_in_pillow(saved(Image.fromarray(noise(1, width)), "PNG"))


def test_an_interlaced_file_is_left_to_pillow():
    passes = bytes([0, 1, 0, 2, 0, 3, 4])
    assert not assert_as_in_pillow(png_of((2, 2, 8, 0, 0, 0, 1), b"IDAT" + zlib.compress(passes)))


def test_an_animation_is_left_to_pillow():
    first, second = photograph(9, 9), photograph(9, 9).rotate(90)
    assert not assert_as_in_pillow(saved(first, "PNG", save_all=True, append_images=[second]))


@pytest.mark.parametrize("takes_truncated", [False, True])
def test_damaged_files(takes_truncated, monkeypatch):
    """The damage is also given right checksums, so that it reaches the decoder."""
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", takes_truncated)
    draw, rows, taken = random.Random(0), noise(12, 1 + 3 * 11) % 5, 0

    def damaged(data):
        data, at = bytearray(data), draw.randrange(len(data))
        data[at : at + draw.choice([0, 1, 1, 1, 9, 9999])] = draw.randbytes(draw.choice([0, 1, 1]))
        return bytes(data)

    for layer in [*range(3)] * 700:
        data = zlib.compress(damaged(rows) if layer == 0 else rows, draw.choice([0, 1, 9]))
        file = png_of((11, 12, 8, 2, 0, 0, 0), b"IDAT" + (damaged(data) if layer == 1 else data))
        taken += assert_as_in_pillow(damaged(file) if layer == 2 else file)
    assert 100 < taken < 1000


@pytest.mark.parametrize(
    "stream",
    [
        zlib.compress(b"\0\7")[:-1] + b"?",
        zlib.compress(b"\0\7")[:-4],
        zlib.compress(b"\0\7" + bytes(99_999)),
        b"\x78\1\0\2\0\xfd\xff\0\7\7",
    ],
)
def test_a_stream_that_is_odd_after_its_last_pixel_is_left_to_pillow(stream):
    assert not assert_as_in_pillow(png_of((1, 1, 8, 0, 0, 0, 0), b"IDAT" + stream))


def test_a_header_that_claims_too_much_takes_no_memory():
    file = png_of((2**20, 2**20, 8, 0, 0, 0, 0), b"IDAT" + zlib.compress(bytes(99)))
    assert croupier._core.decode_png(file, 2**40) is None


@pytest.fixture
def root(tmp_path):
    (tmp_path / "a").mkdir()
    for at in range(N):
        image = photograph(30 + at, 40).convert(["RGB", "L", "P", "RGBA"][at % 4])
        image.save(tmp_path / f"a/{at}.png")
    return tmp_path


def test_its_file_is_closed_once(root):
    with Image.open(root / "a/0.png") as image:
        file = image.fp
        assert load_png(image)
        assert file.closed
    assert image.convert("RGB") == photograph(30, 40)
    image.close()


def of_own_code(first):
    def make(root):
        body = "x = Image.open(self.root / f'a/{i}.png').convert('RGB')\n"
        dataset = dataset_with(
            f"{first}\n{body}return self.t(x), np.array(x)[:9, :9]", root=root, t=training()
        )
        type(dataset).__getitem__.__globals__.update(Image=Image)
        return dataset

    return make


@pytest.mark.parametrize(
    "make",
    [
        lambda root: datasets.ImageFolder(root, training()),
        of_own_code("pass"),
        of_own_code("self.last = i"),
    ],
)
def test_loaders_decode_them_in_rust(make, root):
    assert_path(dataset := make(root), None)
    with mock.patch.object(Image, "_getdecoder", wraps=Image._getdecoder) as decoders:
        list(croupier.DataLoader(dataset, 3))
    # Unknown code makes each call once as it is.
    assert [call.args[1] for call in decoders.call_args_list].count("zip") <= 1


def test_a_patched_loader_keeps_its_effect(root, monkeypatch):
    def load(image):
        pixels = ImageFile.ImageFile.load(image)
        image.im.putpixel((0, 0), 0)
        return pixels

    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load", load, raising=False)
    steps = transforms.Compose([transforms.Resize((9, 9)), transforms.ToTensor()])
    assert_path(datasets.ImageFolder(root, steps), None)
    assert np.array(Image.open(root / "a/1.png"))[0, 0] == 0
