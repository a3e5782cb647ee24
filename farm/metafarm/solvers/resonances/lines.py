"""Turns a spectrum's poles into the lines that a study asks for, each with its depth."""

from dataclasses import replace
from typing import Any

import numpy as np

from metafarm.common.arrays import Complex, Real
from metafarm.response import Response
from metafarm.response.resonances import Resonance
from metafarm.scene import Scene
from metafarm.scene.light import Polarization
from metafarm.solvers.resonances.search import (
    HIGHEST_Q,
    Sampled,
    amplitudes,
    on_lines,
    search,
)

NEIGHBOURS = 8  # other poles within this many half widths of a line are fitted along with it


def solve_with_resonances(solver: Any, scene: Scene) -> Response:
    """Solve a scene whose light asks for resonances, and return the response with its lines."""
    light = scene.light

    def solve(omega: Real) -> Response:
        wavelengths = tuple((2 * np.pi / omega).tolist())
        return solver.solve(replace(scene, light=replace(light, wavelengths=wavelengths)))

    if band := hasattr(solver, "band") and solver.band(scene):
        poles = {p: np.asarray(band.poles(p), complex) for p in light.polarizations}
        across = on_lines(np.concatenate([*poles.values()])).clip(*np.sort(light.omega)[[0, -1]])
        omega = np.union1d(light.omega, across)
        sampled = Sampled(omega, band.response(2 * np.pi / omega), poles, band.converged)
    else:
        sampled = search(solve, scene)
    own, response = sampled.omega.searchsorted(light.omega), sampled.response
    return Response(
        {p: scattering.take(own) for p, scattering in response.scattering.items()},
        response.converged and sampled.settled,
        response.energy_error,
        resonances={p: _lines(scene, sampled, p) for p in light.polarizations},
    )


def _lines(scene: Scene, sampled: Sampled, polarization: Polarization) -> tuple[Resonance, ...]:
    """Return the sharpest of the lines that meet the study's limits, by falling wavelength."""
    wanted, omega, poles = scene.light.resonances, sampled.omega, sampled.poles[polarization]
    values, lines = amplitudes(sampled.response.scattering[polarization]), []
    assert wanted
    for pole in poles[(poles.imag < 0) & (poles.real > omega[0]) & (poles.real < omega[-1])]:
        q = pole.real / (-2 * pole.imag)
        # The band's samples say too little about a line that is over half as wide as the band.
        if not wanted.min_q <= q <= HIGHEST_Q or -4 * pole.imag > np.ptp(omega):
            continue
        if (depth := _depth(pole, poles, omega, values)) >= wanted.min_depth:
            lines.append(Resonance(float(2 * np.pi / pole.real), float(q), depth))
    sharpest = sorted(lines, key=lambda line: -line.q)[: wanted.count]
    return tuple(sorted(sharpest, key=lambda line: -line.wavelength))


def _depth(pole: complex, poles: Complex, omega: Real, values: Complex) -> float:
    """Return how far one pole moves |t|² or |r|² from peak to dip, whichever it moves more.

    Across a line, each amplitude is a background b plus c / (1 − ix), where x is the detuning in
    half widths. That is a circle of diameter c round b + c/2, on which the power has a closed form.
    The slope of the background and the neighbouring lines thus add nothing to the depth.
    """
    x, others = ((at - pole.real) / -pole.imag for at in (omega, poles[poles != pole]))
    near, others = abs(x) < 2, others[abs(others) < NEIGHBOURS]
    x = x[near, None]
    # Every term but the first two is zero at the line's centre.
    basis = np.hstack([1 / (1 - 1j * x), x**0, x, x**2, x / (x - others)])
    diameter, background = np.linalg.lstsq(basis, values[near])[0][:2]
    swings = (background + diameter / 2).conj() * diameter
    return float(min(1, 2 * abs(swings.reshape(2, 2).sum(axis=1)).max()))
