"""Image files of every kind, as bytes."""

import io
import struct
import zlib

import numpy as np
from pictures import noise
from PIL import Image


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def with_text_at_the_end(png):
    chunk = b"tEXtlate\0text"
    return png[:-12] + struct.pack(">I13sI", 9, chunk, zlib.crc32(chunk)) + png[-12:]


def turned():
    (exif := Image.Exif())[0x0112] = 6
    return exif


# Each makes a file of a photograph.
FILES = {
    **{
        f"{mode} {kind}": lambda x, mode=mode, kind=kind: saved(x.convert(mode), kind)
        for kind, modes in (("JPEG", "RGB L CMYK"), ("PNG", "RGB L P RGBA LA 1"))
        for mode in modes.split()
    },
    "progressive": lambda x: saved(x, "JPEG", progressive=True),
    "turned": lambda x: saved(x, "JPEG", exif=turned()),
    "16 bits": lambda x: saved(Image.fromarray(np.array(x)[..., 0].astype("u2") * 250), "PNG"),
    "2 bits": lambda x: saved(x.quantize(4), "PNG", bits=2),
    "transparent": lambda x: saved(x.convert("P"), "PNG", transparency=3),
    "colour key": lambda x: saved(x, "PNG", transparency=x.getpixel((0, 0))),
    "late text": lambda x: with_text_at_the_end(saved(x, "PNG")),
    "many chunks": lambda x: saved(Image.fromarray(noise(300, 200 + x.width, 3)), "PNG"),
}
