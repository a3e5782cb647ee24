"""The PSF, MTF, Strehl ratio and efficiency of ideal pupils, against diffraction theory."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import j0, j1

from metafarm.devices.lattice import Aperture, Lattice
from metafarm.devices.profiles import lens_phase
from metafarm.optics.exit_light import ExitLight
from metafarm.optics.focus import Focus, find_peak, find_peak_in_plane


def pupil(diameter, focus, step, aberration=lambda x, y: 0, hexagonal=False):
    """A perfect lens at a wavelength of 1. The aberration is in radians, over the unit disc."""
    pitch = step * np.array([1, 0.75**0.5 if hexagonal else 1])
    aperture = Aperture(Lattice(pitch, hexagonal), diameter)
    places = aperture.sample()
    phase = lens_phase(places, focus, 1) + aberration(*(2 * places / diameter))
    field = np.outer([1, 0], np.exp(1j * phase))
    split, reach = 1 + hexagonal, 1.5 * focus[2]
    return ExitLight(*places, field, 1.0, pitch, split, aperture.shape, reach, aperture.block**2)


def focus_at(light, peak):
    return Focus(light, peak, np.ones(len(light.x), bool))


@pytest.mark.parametrize(
    ("diameter", "step", "hexagonal"), [(400, 5, False), (4000, 0.4, False), (4000, 0.4, True)]
)
def test_a_perfect_lens_gives_airy_s_pattern(diameter, step, hexagonal, monkeypatch):
    """At an NA of 0.05, scalar theory holds to about NA² = 0.25%."""
    monkeypatch.setattr("metafarm.devices.lattice.SAMPLED_ACROSS", 400)
    wanted = np.array([10, -5, 10.0 * diameter])
    # So narrow a cone needs no room to spread in.
    light = replace(pupil(diameter, wanted, step, hexagonal=hexagonal), reach=0)
    focus, aperture = focus_at(light, wanted), np.sin(np.arctan(0.05))
    assert light.is_small == (diameter == 400)

    line, *cuts = focus.cuts(focus.beam)
    v = 2 * np.pi * aperture * line + 1e-9
    peak = (np.pi * diameter**2 / 4 / wanted[2]) ** 2
    np.testing.assert_allclose(np.array(cuts) / peak, [(2 * j1(v) / v) ** 2] * 2, atol=0.01)
    found, edge = focus.figures(), 2 * np.pi * 1.5 * 0.5145
    assert [found["fwhm_x"], found["fwhm_y"]] == pytest.approx([0.5145 / aperture] * 2, rel=0.005)
    assert found["efficiency"] == pytest.approx(1 - j0(edge) ** 2 - j1(edge) ** 2, abs=0.005)
    assert found["strehl"] == pytest.approx(1)

    # The window leaves out the 1% of the light that is beyond the 24th ring.
    mtf = focus.mtf()
    share = np.minimum(np.array(mtf["frequency"]) / (2 * aperture), 1)
    limit = 2 / np.pi * (np.arccos(share) - share * np.sqrt(1 - share**2))
    np.testing.assert_allclose([mtf["x"], mtf["y"], mtf["perfect"]], [limit] * 3, atol=0.015)


def test_aberrations_lower_the_strehl_ratio_and_the_mtf_as_the_pupil_says():
    def aberration(x, y):
        return 1.2 * (3 * (x**2 + y**2) - 2) * x + 0.8 * (x**2 - y**2)  # coma and astigmatism

    wanted = np.array([0, 0, 40_000.0])
    focus = focus_at(pupil(4000, wanted, 10, aberration), wanted)
    x, y = np.meshgrid(*[np.linspace(-0.9975, 0.9975, 400)] * 2)
    field = (np.hypot(x, y) <= 1) * np.exp(1j * aberration(x, y))
    area = (abs(field) ** 2).sum()
    assert focus.figures()["strehl"] == pytest.approx(abs(field.sum() / area) ** 2, abs=0.003)
    for name, turned in (("x", field.T), ("y", field)):
        overlaps = [abs(np.vdot(turned[s:], turned[: 400 - s])) / area for s in range(0, 401, 20)]
        np.testing.assert_allclose(focus.mtf()[name], overlaps, atol=0.015)


@pytest.mark.parametrize(("radius", "focal", "step"), [(8.86, 14.24, 0.3165), (100, 4000, 1)])
def test_a_narrow_lens_is_brightest_short_of_its_focus(radius, focal, step):
    light = pupil(2 * radius, wanted := np.array([0, 0, focal], float), step)
    assert light.is_small == (radius < 10)
    # The Rayleigh-Sommerfeld integral along the axis, ring by ring.
    r, z = np.linspace(0, radius, 2000)[:, None], focal * np.linspace(0.8, 1.05, 501)
    path, k = np.hypot(r, z), 2 * np.pi
    rings = r * z * (1 / path - 1j * k) * np.exp(1j * k * (path - np.hypot(r, focal))) / path**2
    expected = z[abs(rings.sum(axis=0)).argmax()]
    assert expected < 0.98 * focal
    assert find_peak(light, wanted) == pytest.approx([0, 0, expected], abs=0.003 * focal)


def test_both_ways_of_propagating_agree_at_a_high_aperture_and_a_slant(monkeypatch):
    wanted, found = np.array([0, 0, 12.0]), []
    for largest in (1000, 0):
        monkeypatch.setattr("metafarm.optics.exit_light.LARGEST_FFT", largest)
        light = pupil(24, wanted, 0.4, hexagonal=True).tilted(0.05)
        found.append(focus_at(light, find_peak_in_plane(light, wanted)).figures())
    assert found[0]["fwhm_x"] > 1.1 * found[0]["fwhm_y"]  # Ez widens the spot along E
    assert found[0]["x"] == pytest.approx(0.05 * 12, rel=0.3)
    assert found[1] == pytest.approx(found[0], rel=0.02, abs=0.005)
