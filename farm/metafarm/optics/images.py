"""Reads the picture that a hologram should show, and measures how close it comes to it."""

from os import PathLike
from pathlib import Path

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont, ImageOps
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from metafarm.common.arrays import Real
from metafarm.errors import InputError
from metafarm.study.masks import read_picture

MAX_PIXELS, LETTERS = 1 << 25, "text:"


def read_target(source: str | PathLike[str], size: int) -> Real:
    """Return a picture's brightness from 0 to 1, as [y, x] with y ascending.

    Args:
        source: An image file, or `text:AB` for those letters.
        size: The number of pixels on each side of the square that the picture is fitted into.
    """
    if str(source).startswith(LETTERS):
        picture = _lettered(str(source).removeprefix(LETTERS))
    else:
        picture = read_picture(Path(source), MAX_PIXELS)
    fitted = ImageOps.pad(picture, (size, size), Image.Resampling.BOX)
    brightness = np.asarray(fitted, float)[::-1]
    if not brightness.any():
        raise InputError(f"{source} is black. Draw what should be bright in white on black.")
    return brightness / brightness.max()


def _lettered(text: str) -> Image.Image:
    if not text.strip() or len(text) > 40:
        raise InputError("Write from 1 to 40 letters after `text:`.")
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 400)
    left, top, right, bottom = font.getbbox(text)
    picture = Image.new("L", (int(right - left), int(bottom - top)))
    ImageDraw.Draw(picture).text((-left, -top), text, 255, font)
    return ImageOps.expand(picture, 30)


def likeness(image: Real, reference: Real) -> dict[str, float]:
    """Return the PSNR in dB, the SSIM and the correlation, at equal total brightness."""
    reference = reference / reference.max()
    image = image * (reference.sum() / image.sum())
    window = min(7, (min(image.shape) - 1) | 1)
    with np.errstate(divide="ignore"):
        psnr = min(200.0, peak_signal_noise_ratio(reference, image, data_range=1))
    return {
        "psnr_db": float(psnr),
        "ssim": float(structural_similarity(reference, image, data_range=1, win_size=window)),
        "correlation": float(np.corrcoef(reference.ravel(), image.ravel())[0, 1]),
    }
