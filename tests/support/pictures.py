"""Small images with enough detail that a wrong pixel changes a model's output."""

import base64
import io

import numpy as np
from PIL import Image


def picture(seed, width, height, mode="RGB"):
    noise = np.random.default_rng(seed).integers(0, 256, (height, width, 4), dtype=np.uint8)
    image = Image.fromarray(noise)
    return image if mode == "RGBA" else image.convert("RGB").convert(mode)


def encoded(image, kind="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def data_url(contents):
    return "data:image/png;base64," + base64.b64encode(contents).decode()
