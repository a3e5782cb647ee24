"""Reads a mask: a 0/1 table or a black-and-white image."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageOps

from metafarm.arrays import Flags
from metafarm.errors import InputError
from metafarm.tables import read_table

MAX_PIXELS = 1 << 20
IMAGES = {".png", ".bmp", ".gif", ".tif", ".tiff", ".jpg", ".jpeg", ".pbm", ".pgm"}


def read_mask(path: Path) -> Flags:
    """Return `table[i, j]`, true where there is material at (x_i, y_j)."""
    if path.suffix.lower() in IMAGES:
        return _read_image(path)
    table = read_table(path)
    width = len(table.rows[0][1])
    _check_size(path, len(table.rows), width)
    values = table.numbers(list(range(width)))
    wrong = np.argwhere((values != 0) & (values != 1))
    if len(wrong):
        line, value = table.rows[wrong[0, 0]][0], values[tuple(wrong[0])]
        raise InputError(f"{path}, line {line}: a mask holds only 0 and 1, not {value:g}.")
    return values == 1


def read_picture(path: Path, limit: int) -> Image.Image:
    """An image in shades of grey, upright, on black where it is transparent."""
    try:
        with Image.open(path) as image:
            _check_size(path, *image.size, limit)
            drawn = ImageOps.exif_transpose(image)
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}.") from None
    if drawn.mode.startswith(("I", "F")):  # Pillow would clip 16 bits to 8, and not scale them
        values = np.asarray(drawn, float).clip(0)
        drawn = Image.fromarray((255 * values / (values.max() or 1)).round().astype(np.uint8))
    return ImageChops.multiply(*drawn.convert("LA").split())


def _read_image(path: Path) -> Flags:
    """White is material, as 1 is in a table."""
    material = np.asarray(read_picture(path, MAX_PIXELS)) > 127
    if not material.any():
        raise InputError(f"{path} has no white pixel. Draw the material in white on black.")
    return material[::-1].T


def _check_size(path: Path, width: int, height: int, limit: int = MAX_PIXELS) -> None:
    if width * height > limit:
        raise InputError(f"{path} is {width} by {height}; the limit is {limit:,} pixels.")
