"""Finds the phases of a hologram from the image that it should give."""

from collections.abc import Callable

import numpy as np
from scipy import fft

from metafarm.common.arrays import Complex, Integers, Real
from metafarm.optics.propagation import Waves

FAR_ITERATIONS, NEAR_ITERATIONS = 60, 200


def far_field_levels(intensity: Real, levels: int, seed: int) -> Integers:
    """Return each site's phase level, as [y, x], for a periodic Fourier hologram.

    Args:
        intensity: The wanted power of each diffraction order, in the order of an FFT.
        levels: The number of equally spaced phases.
        seed: Seeds the random phases that the image starts with.
    """
    amplitudes = np.sqrt(intensity)
    phases = np.exp(2j * np.pi * np.random.default_rng(seed).random(intensity.shape))
    start = fft.ifft2(amplitudes * phases)
    return _retrieve(start, amplitudes, fft.fft2, fft.ifft2, levels, FAR_ITERATIONS)


def near_field_levels(
    intensity: Real, pitch: Real, wavelength: float, distance: float, levels: int
) -> Integers:
    """Return each site's phase level, as [y, x], for an image at a finite distance.

    Args:
        intensity: The wanted image, square, with one pixel opposite each site.
        pitch: The distance between sites, as (x, y).
        wavelength: The wavelength in the medium.
        distance: From the array to the image.
        levels: The number of equally spaced phases.
    """
    size = len(intensity)
    wide = fft.next_fast_len(2 * size + int(2 * distance / pitch.min()))
    delay = Waves((wide, wide), pitch, wavelength).delay(distance)

    def forward(field: Complex) -> Complex:
        return fft.ifft2(fft.fft2(field, (wide, wide)) * delay)

    def backward(image: Complex) -> Complex:
        return fft.ifft2(fft.fft2(image) * delay.conj())[:size, :size]

    amplitudes = np.pad(np.sqrt(intensity), (0, wide - size))
    return _retrieve(backward(amplitudes), amplitudes, forward, backward, levels, NEAR_ITERATIONS)


def _retrieve(
    start: Complex,
    target: Real,
    forward: Callable[[Complex], Complex],
    backward: Callable[[Complex], Complex],
    levels: int,
    iterations: int,
) -> Integers:
    """Run the iterative Fourier transform algorithm, which drives the image's |E| to `target`.

    Phases are rounded to their levels a few at a time, since rounding all at once would stall it.
    """
    field, step = start, 2 * np.pi / levels
    for iteration in range(iterations):
        phase = np.angle(field) / step
        near = abs(phase - phase.round()) <= max(0, iteration / iterations - 0.4) / 1.2
        phase = np.where(near, phase.round(), phase)
        image = forward(np.exp(1j * step * phase).astype(np.complex64))
        size = abs(image) + 1e-20
        wanted = target * np.sqrt((size**2).sum() / (target**2).sum())
        # Correcting each pixel by more than its error evens out the speckle.
        aim = np.maximum(1.5 * wanted - 0.5 * size, 0)
        field = backward(image * (aim / size).astype(np.float32))
    return np.rint(np.angle(field) / step).astype(int) % levels
