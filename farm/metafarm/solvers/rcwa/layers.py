"""Carries the fields through a stack of layers, with products and linear solves alone.

Lengths are in units of 1/ω. With e the tangential E, and h = −i(Hy, −Hx), Maxwell's equations in a
layer are de/dz = −P h and dh/dz = Q e. A layer is symmetric about its middle plane, so its fields
are an even part u and an odd part v. At its lower (0) and upper (1) face,

    e0 = u + F P v      h0 = v − Q F u
    e1 = u − F P v      h1 = v + Q F u

where F = tan(√(PQ) d/2) / √(PQ). F is even in the root and bounded for evanescent waves, so no
modes are needed: it has no branch cut, and is smooth where modes are degenerate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from metafarm.common.arrays import Complex, Flags, Integers, Real

# For each degree of the approximant to tan(z)/z: the largest real z that it follows to 1e-6, and
# the largest imaginary z that it follows to about 1%. Only the highest orders reach the latter.
REACH = {2: (0.9, 4.0), 4: (3.4, 13.0), 6: (6.0, 28.0), 8: (9.0, 42.0)}
# Any real number will do as the admittance of a port while the real problem is solved.
STAND_IN = 0.7

Plan = tuple[int, int]  # the degree of the tangent's approximant, and the number of doublings


@dataclass(frozen=True)
class Transfer:
    """A layer's matrices QF and FP."""

    even: Complex
    odd: Complex


def patterned_transfer(
    in_plane: Complex, inverse_z: Complex, k: Real, thickness: float, plan: Plan
) -> Transfer:
    """Return the matrices of a layer.

    Args:
        in_plane: The permittivity over all unknowns. The p channels come first.
        inverse_z: The inverse permittivity along z, over the p channels.
        k: Each unknown's in-plane wavenumber.
        thickness: The layer's.
        plan: How to approximate the tangent.
    """
    count = len(inverse_z)
    # P is the identity over the s channels, so only its block over the p channels is kept.
    p = np.eye(count) - k[:count, None] * inverse_z * k[:count]
    q = in_plane - np.diag(k**2 * (np.arange(len(k)) >= count))
    product = np.vstack([p @ q[:count], q[count:]])
    degree, doublings = plan
    f = _tangent(product, thickness / 2 ** (1 + doublings), degree)
    even, odd = q @ f, np.hstack([f[:, :count] @ p, f[:, count:]])
    # This is the tangent's doubling rule. Applied to F alone, it would amplify rounding errors.
    for _ in range(doublings):
        twice = 2 * np.linalg.inv(np.eye(len(k)) - odd @ even)
        even, odd = even @ twice, twice @ odd
    return Transfer(even, odd)


def uniform_transfer(eps: complex, k: Real, is_p: Flags, thickness: float) -> Transfer:
    """Return the matrices of a uniform, isotropic layer, which are diagonal."""
    squared = eps - k**2
    kz = np.sqrt(squared + 1e-30j)
    f = np.tan(kz * thickness / 2) / kz
    even, odd = f * np.where(is_p, eps, squared), f * np.where(is_p, squared / eps, 1)
    if not eps.imag:
        even, odd = even.real, odd.real
    return Transfer(np.diag(even), np.diag(odd))


def plan_tangent(travelling: float, decaying: float) -> Plan:
    """Return the cheapest plan for these largest values of |z|."""
    doublings = {
        degree: math.ceil(math.log2(max(1, travelling / real, decaying / imaginary)))
        for degree, (real, imaginary) in REACH.items()
    }
    return min(doublings.items(), key=products)


def products(plan: Plan) -> float:
    """The cost of a tangent, counted in matrix products. A linear solve costs about three."""
    degree, doublings = plan
    return 4 + (degree > 2) * degree / 2 + 5 * doublings


def _tangent(matrix: Complex, step: float, degree: int) -> Complex:
    """Return a Padé approximant to tan(√matrix·step)/√matrix."""
    powers = np.empty((max(2, degree // 2), *matrix.shape), matrix.dtype)
    np.multiply(matrix, step**2, out=powers[0])
    for at in range(1, len(powers)):
        np.matmul(powers[at - 1], powers[0], out=powers[at])
    coefficients, low = _pade(degree), len(powers) + 1
    sums = np.tensordot(coefficients[:, 1:low], powers, 1)
    sums[:, *np.diag_indices(len(matrix))] += 1
    if degree >= low:
        sums += np.tensordot(coefficients[:, low:], powers, 1) @ powers[-1]
    return step * np.linalg.solve(*sums)


@cache
def _pade(degree: int) -> Real:
    """The denominator and numerator of tan(z)/z as polynomials in z², lowest power first."""
    order = 2 * degree + 1
    terms = [
        (-1) ** (j // 2) * 2**j * math.comb(order, j) / math.perm(2 * order, j)
        for j in range(order + 1)
    ]
    return np.array([terms[::2], terms[1::2]])


def face_fields(
    layers: Sequence[Transfer], loads: Complex, sources: Complex, ports: Integers
) -> tuple[Complex, Complex]:
    """Return e and h on every face of a stack, bottom to top, each as [face, unknown, column].

    The boundary conditions are h + loads[0]·e = sources[0] on the lowest face, and
    h − loads[1]·e = sources[1] on the highest.

    A lossless half-space has a real load for every evanescent wave. So the stack is solved with
    real stand-ins for the few travelling waves, the ports, and with a unit source at each port.
    A small complex system then finds the sum of those solutions that meets the true conditions.

    Args:
        layers: Bottom to top.
        loads: −i times the admittance that is seen outwards, as [face, unknown].
        sources: As [face, unknown, column]. They must be real, except at `ports`.
        ports: Unknowns that are to be ports on the lowest face, even if their load is real.
    """
    is_port = abs(loads.imag) > 1e-9 * abs(loads)
    is_port[0, ports] = True
    real = not any(np.iscomplexobj(layer.even) for layer in layers)
    if not real or is_port.mean() > 0.25:
        return _sweep(layers, loads, sources)
    face, unknown = np.nonzero(is_port)
    count = len(face)
    units = np.zeros((*loads.shape, count))
    units[face, unknown, np.arange(count)] = 1
    others = np.where(is_port[..., None], 0, sources.real)
    e, h = _sweep(layers, np.where(is_port, STAND_IN, loads.real), np.dstack([units, others]))
    missing = (2 * face - 1) * (loads[is_port] - STAND_IN)
    feedback = missing[:, None] * e[-face, unknown]
    weights = np.linalg.solve(
        np.eye(count) - feedback[:, :count], sources[is_port] + feedback[:, count:]
    )
    return e[..., :count] @ weights + e[..., count:], h[..., :count] @ weights + h[..., count:]


def _sweep(layers: Sequence[Transfer], loads: Complex, sources: Complex) -> tuple[Complex, Complex]:
    """Carry the condition h = load·e + source down to the lowest face, and the fields back up."""
    size = loads.shape[1]
    eye, load, source, steps = np.eye(size), np.diag(loads[1]), sources[1], []
    for at, layer in enumerate(reversed(layers)):
        loaded = load @ layer.odd if at else loads[1][:, None] * layer.odd
        # The upper face ties the odd part to the even part: v = coupling·u + offset.
        solved = np.linalg.solve(eye + loaded, np.hstack([load - layer.even, source]))
        coupling, offset = solved[:, :size], solved[:, size:]
        e_of_u, h_of_u, e_offset = (
            eye + layer.odd @ coupling,
            coupling - layer.even,
            layer.odd @ offset,
        )
        if at == len(layers) - 1:
            break
        u_of_e = np.linalg.inv(e_of_u)
        load = h_of_u @ u_of_e
        source = offset - load @ e_offset
        steps.append((layer, coupling, offset, u_of_e, e_offset))

    below = loads[0][:, None]
    u = np.linalg.solve(h_of_u + below * e_of_u, sources[0] - offset - below * e_offset)
    e, h = [e_of_u @ u + e_offset], [h_of_u @ u + offset]
    while True:
        v = coupling @ u + offset
        e.append(u - layer.odd @ v)
        h.append(v + layer.even @ u)
        if not steps:
            return np.array(e), np.array(h)
        layer, coupling, offset, u_of_e, e_offset = steps.pop()
        u = u_of_e @ (e[-1] - e_offset)
