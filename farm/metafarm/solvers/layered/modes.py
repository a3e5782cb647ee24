"""Finds a patterned layer's modes, and from them the admittance matrices between its two faces.

With E and H the tangential fields on the lower (0) and upper (1) face,

    H0 = own @ E0 − mutual @ E1        H1 = mutual @ E0 − own @ E1

The modes form two families, TE with no E across the lines and TM with no H across them. Light that
travels along the lines with wavenumber kv has the same modes, with kz² lowered by kv².
"""

import numpy as np

from metafarm.common.arrays import Complex, Flags
from metafarm.solvers.layered.mesh import Mesh

# A lossless layer that is exactly half a wave thick has an infinite admittance. This much loss in ε
# keeps it finite, and is felt only by a resonance with a Q above 10⁸.
LOSS = 1e-10


def face_factors(kz: Complex, thickness: float) -> Complex:
    """A mode's own and mutual admittance over that of a half-space, as [2, mode]."""
    phase = 1j * kz * thickness
    odd = -np.expm1(2 * phase)
    return np.array([2 - odd, 2 * np.exp(phase)]) / odd


def layer_admittances(
    mesh: Mesh,
    eps: Complex,
    conducting: Flags,
    thickness: float,
    omega: float,
    wavenumbers: tuple[float, float],
) -> Complex:
    """The own and mutual admittance matrices, as [2, unknown, unknown].

    Args:
        mesh: The elements across the period. The unknowns are E at its points (tm), at its nodes
            (te), or both in that order (conical). Those on a perfect conductor are left out.
        eps: The permittivity of each element.
        conducting: Which elements are perfect conductors.
        thickness: The layer's, above zero.
        omega: The angular frequency.
        wavenumbers: The light's, across and along the lines.
    """
    ku, kv = np.divide(wavenumbers, omega)
    points, nodes = mesh.free(conducting)
    eps = eps if eps.imag.any() else eps.real
    # From here on, lengths are in units of 1 / omega.
    slope = mesh.derivative(ku * omega)[points][:, nodes] / omega
    node_eps = mesh.at_nodes(eps)[nodes]

    def weights(squares: Complex) -> Complex:
        kz = np.sqrt(squares - kv**2 + 1j * LOSS)
        kz = np.where(kz.imag < 0, -kz, kz)
        return face_factors(kz, omega * thickness) / kz

    if mesh.kind != "tm":
        te_squares, te, te_inverse = _modes(
            slope.conj().T @ slope, node_eps, hermitian=np.isrealobj(eps)
        )
        te_weights = weights(te_squares)
        along = (te * (te_weights * te_squares)[:, None]) @ te_inverse
        if mesh.kind == "te":
            return along

    point_eps = mesh.at_points(eps)[points]
    root = np.emath.sqrt(point_eps)[:, None]
    curvature = (root * slope / node_eps) @ (root * slope.conj()).T
    tm_squares, tm, tm_inverse = _modes(curvature, point_eps, hermitian=np.isrealobj(root))
    tm, tm_inverse, tm_weights = root * tm, tm_inverse * root.T, weights(tm_squares)
    if mesh.kind == "tm":
        return (tm * tm_weights[:, None]) @ tm_inverse

    # Where a TE and a TM mode both have kz² + kv² = 0 they merge, and two infinite terms cancel.
    # Summed over all modes, a constant in the weights gives a multiple of the identity, so the
    # weights' value at that point can be taken out of the sums.
    merging = abs(te_squares).min() < 1e-3
    offset = weights(np.zeros(1)) * merging

    def coupling(squares: Complex) -> Complex:
        squares = np.where(abs(squares) < 1e-8, 1e-8, squares)
        return kv**2 * (weights(squares) - offset) / squares

    sloped, sloped_inverse = -1j * slope @ te, 1j * te_inverse @ slope.conj().T
    across = (
        (tm * (tm_weights - coupling(tm_squares))[:, None]) @ tm_inverse
        + (sloped * coupling(te_squares)[:, None]) @ sloped_inverse
        - kv**2 * offset[:, None] * np.eye(len(tm))
    )
    mixing = kv * te_weights[:, None]
    return np.block(
        [[across, (sloped * mixing) @ te_inverse], [(te * mixing) @ sloped_inverse, along]]
    )


def _modes(
    curvature: Complex, eps: Complex, *, hermitian: bool
) -> tuple[Complex, Complex, Complex]:
    """The eigenvalues and eigenvectors of diag(eps) − curvature, and the eigenvectors' inverse.

    A graded mesh spreads the eigenvalues over twenty decades. Inverting the matrix about their
    geometric middle keeps both the smallest and the largest accurate.
    """
    shift = 4 * abs(eps).max() + np.sqrt(abs(curvature).max())
    inverted = np.linalg.inv(curvature + np.diag(shift - eps))
    if hermitian:
        values, vectors = np.linalg.eigh((inverted + inverted.conj().T) / 2)
        return shift - 1 / values, vectors, vectors.conj().T
    values, vectors = np.linalg.eig(inverted)
    return shift - 1 / values, vectors, np.linalg.inv(vectors)
