"""Flat stacks and one-dimensional gratings, which `yee` solves in the frequency domain."""

import json
from pathlib import Path

import numpy as np
import pytest
from random_draws import as_study, permittivities
from reference_modal import converged_answer, grating_answer, stack_answer

import metafarm
from metafarm.response.resonances import find_resonances
from metafarm.solvers import layered
from metafarm.solvers.layered import refinement
from metafarm.solvers.settings import Settings

CASES = Path(__file__).parent / "cases"
INDICES = {"glass": 1.5, "film": 2.0, "dense": 3.5, "murky": 2 + 0.1j, "tenuous": 1 + 1e-11}
CONSTANTS = {name: {"n": n.real, "k": n.imag} for name, n in INDICES.items()}


def structure(layers, wavelengths, **more):
    """A structure as `reference_modal` describes it. A layer is (thickness, fill, *strips)."""
    light = {"side": "below", "angle": 0, "polarization": "x", "wavelengths": list(wavelengths)}
    cell = {"period": 600, "lines": "y", "below": "air", "above": "air"}
    layers = [(thickness, fill, strips) for thickness, fill, *strips in layers]
    return cell | light | {"layers": layers} | more


def solved(cell, solver=None, **light):
    study = as_study(cell, CONSTANTS, polarizations="both", **light) | {"solver": solver or {}}
    response = metafarm.solve(study)
    assert response.converged
    return response


def references(cell, polarization, method=converged_answer, *arguments):
    constants = {name: n**2 for name, n in INDICES.items()}
    lit = cell | {"polarization": polarization}
    return [
        method(lit, permittivities(cell, wavelength, constants), wavelength, *arguments)
        for wavelength in cell["wavelengths"]
    ]


def assert_agrees(found, answers, tolerance):
    for name in ("t", "r", "transmittance", "reflectance"):
        right = [getattr(answer, name) for answer in answers]
        np.testing.assert_allclose(getattr(found, name), right, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("name", sorted(path.stem for path in CASES.glob("*.json")))
def test_each_reference_case_gives_its_known_answer(name):
    known = json.loads((CASES / f"{name}.json").read_text())
    response = metafarm.solve(CASES / f"{name}.yaml", solver="rcwa")
    assert response.converged
    for polarization, right in known["right"].items():
        found, axis = response.scattering[polarization], "xy".index(polarization)
        ours = {"T": found.transmittance, "R": found.reflectance}
        ours |= {"t": found.t[:, axis], "r": found.r[:, axis]}
        for key, values in right.items():
            values = values if key in "TR" else values["re"] + 1j * np.array(values["im"])
            np.testing.assert_allclose(ours[key], values, rtol=0, atol=0.02, err_msg=key)
        assert (found.transmittance + found.reflectance).max() < 1 + 1e-6
    if name.startswith("gmr"):
        spectra = response.scattering["y"].reflectance, known["right"]["y"]["R"]
        (line,), (right_line,) = (find_resonances(known["wavelengths"], s) for s in spectra)
        assert line.wavelength == pytest.approx(right_line.wavelength, rel=0.003)
        assert line.q == pytest.approx(right_line.q, rel=0.05)
        assert max(spectra[0]) == pytest.approx(max(spectra[1]), rel=0.05)


STACKS = {
    "opaque": structure([(80, "film"), (50_000, "gold"), (10, "glass")], [600, 900], angle=30),
    "frustrated reflection": structure(
        [(150, "air")], [700], below="glass", above="film", angle=60
    ),
    "total reflection": structure([(90, "dense")], [500, 800], below="glass", angle=-55),
    "onto silver from above": structure(
        [(30, "murky"), (2000, "dense")], [450, 900], below="silver", side="above", angle=80
    ),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_flat_stack_agrees_with_transfer_matrices(name):
    for polarization, found in solved(STACKS[name]).scattering.items():
        assert_agrees(found, references(STACKS[name], polarization, stack_answer), 1e-6)


@pytest.mark.parametrize(
    ("beyond", "above"),
    [([], "pec"), ([(0, "pec"), (70, "dense")], "air"), ([(9, "pec")], "glass")],
)
def test_a_film_on_a_perfect_conductor_reflects_everything(beyond, above):
    # At 600 nm the film is exactly half a wave thick.
    wavelengths = np.array([600, 750, 1200])
    found = solved(structure([(200, "glass"), *beyond], wavelengths, above=above)).scattering["x"]
    trip = -np.exp(4j * np.pi * 1.5 * 200 / wavelengths)
    np.testing.assert_allclose(found.r[:, 0], (trip - 0.2) / (1 - 0.2 * trip), atol=1e-8)
    assert not found.transmittance.any()


STEPS = [
    (60, "film"),
    (150, "air", (-100, 250, "dense"), (140, 90, "murky")),
    (40, "glass"),
    (80, "glass", (280, 200, "film")),
    (110, "film"),
]
RIDGE = [(220, "air", (77, 400, "dense"))]
GRATINGS = {
    "oblique": structure(STEPS, [520], below="glass", angle=25),
    "from above": structure(STEPS, [520], below="glass", angle=-40, side="above"),
    "conical": structure(STEPS, [520], below="glass", angle=35, lines="x"),
    "conical from above": structure(RIDGE, [480], angle=-50, lines="x", side="above"),
    "mirrored": structure(RIDGE, [450, 700], above="glass"),
    "mirrored, along x": structure(RIDGE, [450], above="glass", lines="x"),
    "on gold": structure([(50, "air", (0, 200, "film"))], [800], above="gold", angle=20),
    "silver corners": structure([(40, "air", (0, 90, "silver"))], [345, 520], period=250),
    "many waves wide and thick": structure([(5000, "air", (0, 1700, "glass"))], [530], period=4000),
    "orders at their cut-off": structure(RIDGE, [300, 600, 900], below="glass"),
    # Here the TE and the TM mode of the first orders merge in the gap, and nearly so in the film.
    "merging modes": structure(
        [*RIDGE, (100, "air"), (50, "air", (0, 300, "tenuous"))], [600], angle=30, lines="x"
    ),
}


@pytest.mark.parametrize("name", GRATINGS)
def test_a_grating_agrees_with_the_fourier_modal_method(name):
    cell, numbers = GRATINGS[name], (-2, -1, 0, 1, 2)
    turn = 1 if cell["lines"] == "y" else -1
    response = solved(cell, orders=[[m, 0][::turn] for m in numbers] + [[1, 1]])
    for polarization, found in response.scattering.items():
        # With 121 terms, the reference is within 3e-4 of its limit on each of these.
        answers = references(cell, polarization, grating_answer, 121)
        assert_agrees(found, answers, 2e-3)
        for side in ("transmitted_orders", "reflected_orders"):
            right = [[getattr(answer, side)[m] for m in numbers] + [0] for answer in answers]
            np.testing.assert_allclose(getattr(found, side), right, atol=2e-3, err_msg=side)


def test_a_patterned_layer_that_is_exactly_half_a_wave_thick_is_transparent():
    layers = [(300, "air", (0, 300, "tenuous")), (300, "air"), (600, "air", (0, 100, "tenuous"))]
    response = solved(structure(layers, [600], period=400))
    np.testing.assert_allclose(response.jones()[0], np.eye(2), atol=1e-4)


def test_conical_light_on_conducting_strips_follows_weinstein():
    """On a perfect conductor, conical light scatters as normal light of wavenumber k·cos(angle)."""
    wavelengths = np.array([500, 700, 1200])
    sheet = structure([(0, "air", (30, 300, "pec"))], wavelengths, lines="x", angle=40)
    x, n = 300 * np.cos(np.radians(40)) / wavelengths[:, None], np.arange(1, 100_000)
    angle = (np.arcsin(x / (n - 0.5)) - np.arcsin(x / n)).sum(axis=1)
    diagonal = np.column_stack([-1j * np.sin(angle), np.cos(angle)]) * np.exp(1j * angle)[:, None]
    np.testing.assert_allclose(solved(sheet).jones(), diagonal[..., None] * np.eye(2), atol=1e-3)


def slit_transmission(period, slit, thickness, wavelength, polarization):
    """t of slits in a thick perfect conductor, by matching waveguide modes to plane waves."""
    k, across = 2 * np.pi / wavelength, polarization == "x"
    outer = 2 * np.pi / period * np.arange(-600, 601)
    inner = np.pi / slit * (2 * np.arange(100) + (not across))
    sincs = sum(np.sinc((outer[:, None] + s * inner) * slit / (2 * np.pi)) for s in (-1, 1))
    overlap = sincs * np.sqrt(slit / period / np.where(inner, 2, 4))
    outer_kz, inner_kz = (np.sqrt(k**2 - q**2 + 0j) for q in (outer, inner))
    outside, inside = ((kz / k) ** (-1 if across else 1) for kz in (outer_kz, inner_kz))
    load, crossing = overlap.T * outside @ overlap, np.exp(1j * inner_kz * thickness)
    even, odd = (
        np.linalg.solve(
            load + np.diag(inside * (1 - s * crossing) / (1 + s * crossing)), overlap[600]
        )
        for s in (1, -1)
    )
    return overlap[600] @ (even - odd)


def test_slits_in_a_thick_conductor_agree_with_waveguide_modes():
    wavelengths = [500, 650, 1300]
    response = solved(structure([(400, "pec", (0, 280, "air"))], wavelengths))
    right = [[slit_transmission(600, 280, 400, w, p) for p in "xy"] for w in wavelengths]
    np.testing.assert_allclose(response.jones().diagonal(0, 1, 2), right, atol=2e-3)


def test_conducting_strips_on_a_grounded_slab_conserve_energy_at_any_angle():
    layers = [(0, "air", (0, 200, "pec")), (0, "air", (150, 200, "pec")), (90, "film")]
    joined = [(0, "air", (75, 350, "pec")), (90, "film")]
    for lines in "xy":
        first, second = (
            solved(structure(stack, [500, 900], above="pec", angle=30, lines=lines))
            for stack in (layers, joined)
        )
        assert first.energy_error < 1e-6
        np.testing.assert_allclose(first.jones("r"), second.jones("r"), atol=2e-3)


@pytest.mark.parametrize("width", [0, 1e-4, 600 - 1e-4, 600])
def test_a_strip_that_all_but_vanishes_or_fills_the_period_is_a_film(width):
    layers = [(0, "air", (0, 100, "film")), (120, "air", (0, width, "dense"))]
    film = structure([(120, "dense" if width > 300 else "air")], [700], angle=10)
    for polarization, found in solved(structure(layers, [700], angle=10)).scattering.items():
        assert_agrees(found, references(film, polarization, stack_answer), 1e-4)


def test_a_mirror_changes_nothing():
    cell = structure([(40, "air", (-65, 120, "gold"), (65, 120, "gold"))], [800], below="glass")
    folded, whole = (solved(cell, {"symmetry": symmetry}) for symmetry in (True, False))
    np.testing.assert_allclose(folded.jones(), whole.jones(), atol=1e-4)


def test_a_gold_strip_s_spectrum_moves_smoothly_with_its_width():
    cell = structure([(30, "air", (0, "width", "gold"))], [650, 750], below="glass", period=400)
    study = metafarm.load_study(
        as_study(cell, CONSTANTS) | {"parameters": {"width": {"min": 100, "max": 160}}}
    )
    spectra = [metafarm.solve(study, {"width": w}).scattering["x"].t for w in range(100, 161, 2)]
    steps = abs(np.diff(spectra, axis=0)).max(axis=(1, 2))
    assert steps.max() < 3 * np.median(steps)
    assert abs(np.diff(spectra, 4, axis=0)).max() < 2e-3


@pytest.mark.parametrize("last_level", [refinement.LAST_LEVEL, 2])
def test_a_narrow_line_is_judged_by_its_place_height_and_q(last_level, monkeypatch):
    """A bound state, opened by a slight tilt. By level 2, the values on its flanks still move."""
    monkeypatch.setattr(refinement, "LAST_LEVEL", last_level)
    wavelengths = np.linspace(1059.38, 1059.43, 21)
    cell = structure([(250, "air", (0, 350, "dense"))], wavelengths.tolist(), angle=0.25)
    ours = solved(cell).scattering["x"].reflectance
    right = [answer.reflectance for answer in references(cell, "x", grating_answer, 41)]
    (line,), (right_line,) = (find_resonances(wavelengths, spectrum) for spectrum in (ours, right))
    assert right_line.q > 1e5
    assert line.q == pytest.approx(right_line.q, rel=0.05)
    assert line.wavelength == pytest.approx(right_line.wavelength, rel=1e-5)
    assert np.ptp(ours) == pytest.approx(np.ptp(right), rel=0.05)


def test_a_corner_plasmon_that_never_settles_is_not_converged():
    """With so little loss and ε at −2 times the substrate's, ever finer detail matters."""
    cell = structure([(30, "air", (0, 80, "metal"))], [500], below="film", period=200)
    metal = np.sqrt(-8.5 + 0.02j)
    response = metafarm.solve(
        as_study(cell, CONSTANTS | {"metal": {"n": metal.real, "k": metal.imag}})
    )
    assert not response.converged


def test_only_stacks_and_gratings_suit():
    def scene(**keys):
        study = as_study(structure(RIDGE, [700]), CONSTANTS)
        study["cell"]["layers"][0]["shapes"][0]["size"][1] = keys.pop("length", 100)
        study["cell"] |= keys
        return metafarm.load_study(study).scene()

    assert layered.suits(scene())
    assert not layered.suits(scene(length=60))
    assert not layered.suits(scene(array={"shape": [2, 2], "readout": 50}))
    costs = [layered.estimate(scene(), Settings(accuracy=level)) for level in ("standard", "fine")]
    assert 0 < costs[0].seconds < costs[1].seconds < costs[1].longest_seconds
