"""Sharp resonances, and what happens when a run does not settle."""

import numpy as np
import pytest
import tmm

from helpers import patterned, scene_of
from metafarm.response import scatter
from metafarm.run.conformance import cell_study, transfer_matrix_error
from metafarm.solvers.fdtd.grid.ringdown import fourier_weights
from metafarm.solvers.fdtd.grid.run import Run


def test_the_sum_over_all_time_is_found_from_its_start():
    poles = np.exp(np.array([-1e-5 + 0.9j, -2e-3 + 1.1j, -0.05 + 1.4j]))
    amplitudes = np.array([[1e-3, 2e-3j], [0.1, 0.05], [1, -1j]])
    traces = (poles ** np.arange(120)[:, None] @ amplitudes).real
    turns = np.linspace(0.8, 1.5, 50)
    both = [(poles, amplitudes), (poles.conj(), amplitudes.conj())]
    exact = sum(1 / (1 - np.outer(np.exp(1j * turns), p)) @ a for p, a in both) / 2
    np.testing.assert_allclose(
        fourier_weights(traces, 0, turns) @ traces, exact, rtol=1e-5, atol=1e-5
    )


def cavity(wavelengths):
    mirror = [
        {"thickness": 1000 / 4 / 3.5, "material": "dense"},
        {"thickness": 250, "material": "air"},
    ]
    layers = [*mirror * 3, {"thickness": 250, "material": "air"}, *(mirror * 3)[:-1]]
    return scene_of(cell_study(layers, wavelengths, polarizations="x"))


@pytest.mark.parametrize("name", ["yee", "meep"])
def test_a_cavity_is_resolved_long_before_it_stops_ringing(solver_for, name):
    """Its Q is about 2,000, so the field takes some 4,000 periods to fall to a thousandth."""
    scene = cavity(np.linspace(998, 1002, 201).tolist())
    response = solver_for(name, max_periods=150).solve(scene)
    assert response.converged
    found, wavelengths = response.scattering["x"].transmittance, np.array(scene.light.wavelengths)
    assert found.max() == pytest.approx(1, abs=0.02)
    assert wavelengths[found.argmax()] == pytest.approx(1000, abs=0.5)
    # The area under the line is set by Q alone, wherever the grid has moved its centre.
    assert found.sum() == pytest.approx(exact_transmittance(scene).sum(), rel=0.03)


def exact_transmittance(scene):
    indices = [1, *(layer.fill.eps_inf**0.5 for layer in scene.layers), 1]
    depths = [np.inf, *(layer.thickness for layer in scene.layers), np.inf]
    return np.array([tmm.coh_tmm("s", indices, depths, 0, w)["T"] for w in scene.light.wavelengths])


def quasi_bound_state():
    pair = [
        {
            "type": "ellipse",
            "size": [180, 340],
            "center": [200 * s, 0],
            "angle": 8 * s,
            "material": "pillar",
        }
        for s in (1, -1)
    ]
    band = {"min": 1200, "max": 1400, "points": 801}
    return scene_of(
        patterned(*pair, thickness=300, wavelengths=band, period=(800, 400), polarizations="x")
    )


def test_a_quasi_bound_state_agrees_with_a_much_longer_run(solver_for):
    scene = quasi_bound_state()
    quick, long = (
        solver_for(accuracy="draft", **more).record(Run(scene, scene))
        for more in ({}, {"tolerance": 1e-9, "max_periods": 2000})
    )
    assert quick.settled
    assert quick.cell_steps < long.cell_steps / 10
    found, later = (scatter(scene, (0, 0), *run.monitors) for run in (quick, long))
    assert found.transmittance.min() < 0.1
    assert found.distance(later).max() < 0.01


def test_cancelling_an_echo_on_a_line_leaves_no_step_on_its_flanks(solver_for):
    """A recheck cancels far weaker echoes, and so corrects the whole line."""
    usual, thorough = (
        solver_for(accuracy="draft", recheck=on).solve(quasi_bound_state()) for on in (False, True)
    )
    assert usual.converged
    assert usual.scattering["x"].distance(thorough.scattering["x"]).max() < 0.03


def test_a_run_that_reaches_its_cap_is_not_passed_as_converged(solver_for):
    scene = scene_of(cell_study([{"thickness": 3000, "material": "dense"}], [1200, 1500, 1800]))
    assert not solver_for(accuracy="draft", max_periods=5).solve(scene).converged
    continued = solver_for(accuracy="draft").solve(scene)
    assert continued.converged
    assert transfer_matrix_error(scene, continued) < 0.03
