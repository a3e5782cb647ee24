"""Jones vectors of linear and circular light, and the Jones matrix of a cell that is turned."""

import numpy as np

from metafarm.common.arrays import Complex, Real

_VECTORS = {"x": (1, 0), "y": (0, 1), "left": (1, 1j), "right": (1, -1j)}


def jones_vector(light: str, direction: int) -> Complex:
    """Return (Ex, Ey) of `x`, `y`, `left` or `right` polarised light that travels along ±z."""
    vector = np.array(_VECTORS[light]) / np.linalg.norm(_VECTORS[light])
    return vector if direction > 0 else vector.conj()


def jones_element(matrices: Complex, leaving: str, arriving: str, direction: int) -> Complex:
    """Return the amplitude that [..., output, input] matrices pass from one light to another."""
    return matrices @ jones_vector(arriving, direction) @ jones_vector(leaving, direction).conj()


def turned(matrices: Complex, degrees: Real) -> Complex:
    """Return the Jones matrices of cells that are turned counter-clockwise about z."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rotation = np.moveaxis(np.array([[cos, -sin], [sin, cos]]), (0, 1), (-2, -1))
    return rotation @ matrices @ rotation.swapaxes(-1, -2)
