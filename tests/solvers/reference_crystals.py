"""Berreman's 4 by 4 method for a stack of anisotropic films. No metafarm code is used."""

import numpy as np
from scipy.linalg import expm


def turned_tensor(principal, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    axes = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    return axes @ np.diag(principal) @ axes.T


def berreman(films, below, above, wavelength, angle):
    """Return the Jones matrices t and r, scaled to power and signed as tangential E.

    Args:
        films: Each film's thickness and ε tensor, in axes whose xz is the plane of incidence.
        below, above: The half-spaces' indices. The light comes from below.
    """
    q = below * np.sin(np.radians(angle))
    transfer = np.eye(4)  # of (Ex, Ey, Hy, −Hx)
    for thickness, eps in films:
        series = np.diag([1 - q**2 / eps[2, 2], 1])
        shunt = eps[:2, :2] - np.diag([0, q**2])
        system = np.block([[0 * series, series], [shunt, 0 * shunt]])
        transfer = expm(2j * np.pi / wavelength * thickness * system) @ transfer
    near, far = (
        np.diag([n**2 / np.sqrt(n**2 - q**2), np.sqrt(n**2 - q**2)]) for n in (below, above)
    )
    up, down, out = (np.vstack([np.eye(2), y]) for y in (near, -near, far))
    t, r = np.vsplit(np.linalg.solve(np.hstack([out, -transfer @ down]), transfer @ up), 2)
    scale = np.linalg.inv(np.sqrt(near))
    return np.sqrt(far) @ t @ scale, np.sqrt(near) @ r @ scale
