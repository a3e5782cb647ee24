"""Resonances that a study asks for, found from two or three listed wavelengths."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy.optimize import newton

from metafarm import find_resonances, load_study, solve
from metafarm.errors import StudyError
from metafarm.solvers import SolverSpec

CASES = Path(__file__).parent / "cases"


def stack(indices, thicknesses, **more):
    names = {index: f"m{at}" for at, index in enumerate(dict.fromkeys(indices))}
    layers = [
        {"thickness": d, "material": names[n]} for n, d in zip(indices, thicknesses, strict=True)
    ]
    return {
        "name": "stack",
        "unit": "nm",
        "materials": {name: {"n": n.real, "k": n.imag} for n, name in names.items()},
        "cell": {"period": 300, "layers": layers},
        "light": {"from": "below", "wavelengths": [900, 1200]},
        "resonances": 3,
    } | more


def cavity(pairs, spacer=1.0):
    """A spacer of 515 nm between two Bragg mirrors, as its indices and its thicknesses."""
    indices, thicknesses = ([3.5, 1.0] * pairs)[:-1], ([1000 / 14, 250] * pairs)[:-1]
    return [*indices, spacer, *indices], [*thicknesses, 515, *thicknesses]


def exact_line(indices, thicknesses, near, degrees=0):
    """The wavelength and Q of the complex frequency at which s light leaves with none coming in."""
    sine, cosine = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))

    def mismatch(wavenumber):
        e, h = 1, -cosine
        for index, thickness in zip(indices, thicknesses, strict=True):
            admittance = np.sqrt(index**2 - sine**2 + 0j)
            phase = 2 * np.pi * wavenumber / 1000 * admittance * thickness
            cos, sin = np.cos(phase), 1j * np.sin(phase)
            e, h = cos * e + sin * h / admittance, sin * admittance * e + cos * h
        return h - cosine * e

    pole = newton(mismatch, 1000 / near + 0j, tol=1e-14)
    return 1000 / pole.real, pole.real / (-2 * pole.imag)


@pytest.mark.parametrize(("pairs", "least_q"), [(2, 100), (4, 2e4), (5, 2e5)])
@pytest.mark.parametrize(("solver", "stepped"), [("rcwa", False), ("yee", False), ("yee", True)])
def test_a_bragg_cavity_has_its_exact_pole(pairs, least_q, solver, stepped):
    study = stack(*cavity(pairs), solver={"time_stepping": stepped})
    wavelength, q = exact_line(*cavity(pairs), near=1020)
    response = solve(study, solver=solver)
    (line,) = response.resonances["x"]
    assert response.converged
    assert q > least_q
    # Time stepping has the grid's dispersion; transfer matrices are exact.
    assert line.wavelength == pytest.approx(wavelength, rel=1e-5 if stepped else 1e-9)
    assert line.q == pytest.approx(q, rel=0.01 if stepped else 1e-5)
    assert line.depth == pytest.approx(1, abs=0.02)  # A symmetric cavity transmits all on its line.


def test_loss_and_oblique_light_give_the_pole_and_depth_of_coupled_mode_theory():
    light = {"from": "above", "wavelengths": [900, 1200], "angle": 20, "polarizations": ["y"]}
    lossy = cavity(4, spacer=1 + 3e-5j)
    (line,) = solve(stack(*lossy, light=light), solver="yee").resonances["y"]
    (wavelength, q), (_, radiative) = (exact_line(*c, 975, 20) for c in (lossy, cavity(4)))
    assert (line.wavelength, line.q) == pytest.approx((wavelength, q), rel=1e-6)
    # On the line, r is 1 − Q / Q_radiative, and far from it 1.
    assert line.depth == pytest.approx(1 - (1 - q / radiative) ** 2, abs=2e-3)
    assert line.depth < 0.7
    shallow = stack(*lossy, light=light, resonances={"min_depth": 0.7})
    assert solve(shallow, solver="yee").resonances == {"y": ()}


def test_the_sharpest_of_a_thick_slabs_many_fringes_are_kept_by_falling_wavelength():
    optical = 2 * 3.5 * 40_000
    orders = np.floor(optical / 900) - np.array([2, 1, 0])
    lines = solve(stack([3.5], [40_000]), solver="yee").resonances["x"]
    np.testing.assert_allclose([line.wavelength for line in lines], optical / orders, 1e-8)
    np.testing.assert_allclose(
        [line.q for line in lines], np.pi * orders / np.log(4.5**2 / 2.5**2), 1e-4
    )


def test_a_dispersive_cavity_is_not_moved_by_a_coarse_list():
    study = stack(*cavity(4))
    study["materials"]["m0"] = {"library": "TiO2/Devore-o"}
    wavelengths = np.linspace(920, 945, 501).tolist()
    fine = study | {"light": {"from": "below", "wavelengths": wavelengths}, "resonances": None}
    (wanted,) = find_resonances(wavelengths, solve(fine).scattering["x"].transmittance)
    study["light"]["wavelengths"] = [700, 1200]
    line = max(solve(study).resonances["x"], key=lambda line: line.q)
    assert line.wavelength == pytest.approx(wanted.wavelength, abs=2e-3)


def case(name, band):
    study = yaml.safe_load((CASES / f"{name}.yaml").read_text())
    study["light"]["wavelengths"] = band
    return study | {"resonances": 1}


@pytest.mark.parametrize("name", ["gmr-lossless", "gmr-lossy"])
def test_a_guided_mode_is_that_of_the_reference_spectrum_though_an_order_opens_in_the_band(name):
    known = json.loads((CASES / f"{name}.json").read_text())
    r, t = (known["right"]["y"][power] for power in "RT")
    (wanted,) = find_resonances(known["wavelengths"], r)
    response = solve(case(name, [700, 950]), solver="yee")
    (line,) = response.resonances["y"]
    assert response.converged
    assert line.wavelength == pytest.approx(wanted.wavelength, abs=0.01)
    assert line.q == pytest.approx(wanted.q, rel=0.01)
    assert line.depth == pytest.approx(max(np.ptp(r), np.ptp(t)), abs=0.01)


def test_a_quasi_bound_state_follows_the_inverse_square_law_to_a_q_of_100000():
    study, tilts = case("bic-narrow-band", [770, 810, 850]), np.array([0, 0.56, 2.5])
    found = solve(study, {"tilt": tilts}, solver="rcwa", accuracy="draft")
    assert (found.status == "ok").all()
    assert np.isnan(found.resonance1_q_x[0])  # The true bound state does not couple to the light.
    wanted = 5100 * (np.sin(np.radians(2.5)) / np.sin(np.radians(tilts[1:]))) ** 2
    np.testing.assert_allclose(found.resonance1_q_x[1:], wanted, rtol=0.03)
    (stepped,) = solve(study, {"tilt": 2.5}, solver="yee", accuracy="draft").resonances["x"]
    assert stepped.q == pytest.approx(5100, rel=0.03)
    assert stepped.wavelength == pytest.approx(found.resonance1_wavelength_x[2].item(), rel=5e-3)


@pytest.mark.parametrize(("solver", "angle"), [("yee", 5), ("meep", 5), ("lumerical", 0)])
def test_a_solver_that_could_miss_a_line_says_so_beforehand(solver, angle):
    study = case("bic-narrow-band", [770, 850])
    study["light"]["angle"] = angle
    with pytest.raises(StudyError, match=f"{solver} cannot find these `resonances`"):
        SolverSpec(solver).estimate(load_study(study).scene(tilt=5))


def test_resonances_need_a_band():
    with pytest.raises(StudyError, match="two wavelengths or more"):
        load_study(case("bic-narrow-band", [800]))
