"""Reads a mask: a 0/1 table or a black-and-white image."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageOps

from metafarm.common.arrays import Flags
from metafarm.common.tables import Table, read_table
from metafarm.common.text import read_lines
from metafarm.errors import InputError

MAX_PIXELS = 1 << 20
MAX_STRIPS = 20_000  # a strip is an unbroken run of material pixels along y
SECONDS_PER_STRIP = 1.5e-4  # to join it to the outline
IMAGES = {".png", ".bmp", ".gif", ".tif", ".tiff", ".jpg", ".jpeg", ".pbm", ".pgm"}


def read_mask(path: Path) -> Flags:
    """Return `table[i, j]`, true where there is material at (x_i, y_j)."""
    mask = _read_image(path) if path.suffix.lower() in IMAGES else _read_table(path)
    if (strips := int((np.diff(mask.astype(np.int8), prepend=0) == 1).sum())) > MAX_STRIPS:
        raise InputError(
            f"{path} has {strips:,} separate strips of pixels, and would take over "
            f"{strips * SECONDS_PER_STRIP:,.0f} s merely to outline. The limit is {MAX_STRIPS:,}. "
            "Remove its noise or dithering, or use fewer pixels."
        )
    return mask


def _read_table(path: Path) -> Flags:
    table = read_table(path)
    if all(len(row) == 1 and re.fullmatch("[01]{2,}", row[0]) for _, row in table.rows):
        table = replace(table, rows=[(line, list(row[0])) for line, row in table.rows])
    table = replace(table, header=[])
    _check_size(path, len(table.rows), table.width)
    for line, row in table.rows:
        if len(row) != table.width:
            raise InputError(
                f"{path}, line {line}: {len(row)} values, but the first row has {table.width}. "
                "Write a 0 or a 1 for every pixel."
            )
    values = table.numbers(range(table.width))
    for line, row in table.rows:
        for cell in {cell for cell in row if re.match(r"0\d", cell)}:
            raise InputError(f"{path}, line {line}: {cell!r} is unclear. Separate all the pixels.")
    for at, column in np.argwhere((values != 0) & (values != 1))[:1]:
        line, value = table.rows[at][0], values[at, column]
        raise InputError(f"{path}, line {line}: a mask holds only 0 and 1, not {value:g}.")
    _check_empty_cells(table, has_zeros=not values.all())
    return values == 1


def _check_empty_cells(table: Table, *, has_zeros: bool) -> None:
    """Refuse empty cells that may stand for 0, since leaving them out would change the shape."""
    first, last = table.rows[0][0], table.rows[-1][0]
    for number, line in enumerate(read_lines(table.path), 1):
        ends_empty = table.delimiter != " " and line.rstrip(" \n").endswith(table.delimiter)
        inside = first < number < last and not line.strip(' \t\n,;|"')
        if ends_empty and (inside or not has_zeros):
            raise InputError(
                f"{table.path}, line {number} has empty cells. Write a 0 or a 1 for every pixel, "
                "or remove them."
            )


def read_picture(path: Path, limit: int) -> Image.Image:
    """Read an image of at most `limit` pixels as upright greyscale, black where transparent."""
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
    """Read an image as a mask, in which white is material."""
    material = np.asarray(read_picture(path, MAX_PIXELS)) > 127
    if not material.any():
        raise InputError(f"{path} has no white pixel. Draw the material in white on black.")
    return material[::-1].T


def _check_size(path: Path, width: int, height: int, limit: int = MAX_PIXELS) -> None:
    if width * height > limit:
        raise InputError(f"{path} is {width} by {height}; the limit is {limit:,} pixels.")
