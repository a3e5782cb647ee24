"""`plot` draws the rows that it says it does."""

import numpy as np
import pytest

import metafarm
from metafarm.errors import InputError

WAVELENGTHS = np.linspace(500, 700, 5)
FILM = {
    "name": "film",
    "unit": "nm",
    "parameters": {
        "height": {"min": 100, "max": 400, "step": 100},
        "tilt": {"min": 0, "max": 40, "step": 20},
    },
    "materials": {"film": {"n": 2}},
    "cell": {"period": 200, "layers": [{"thickness": "height", "material": "film"}]},
    "light": {
        "from": "below",
        "wavelengths": [*WAVELENGTHS],
        "angle": "tilt",
        "polarizations": "y",
    },
}


def airy(height, tilt):
    """A film's transmission amplitude for s light, as [row, wavelength]."""
    outside, inside = np.cos(np.radians(tilt)), np.sqrt(4 - np.sin(np.radians(tilt)) ** 2)
    bounce = np.reshape(((inside - outside) / (inside + outside)) ** 2, (-1, 1))
    crossing = np.exp(2j * np.pi * np.reshape(inside * height, (-1, 1)) / WAVELENGTHS)
    return (1 - bounce) * crossing / (1 - bounce * crossing**2)


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    rows = np.random.default_rng(0).permutation([(h, t) for h in (1, 2, 3, 4) for t in (0, 20, 40)])
    for part in np.split(rows, 2):  # two shards, in no order
        metafarm.simulate(FILM, folder, points={"height": 100 * part[:, 0], "tilt": part[:, 1]})
    return folder


def test_the_angle_is_mapped_by_default(grid, tmp_path):
    sweep = metafarm.plot_sweep(grid, at={"height": "300"}, out=tmp_path / "map.png")
    assert sweep.describe() == "transmittance_y against tilt, from 3 rows at height = 300"
    drawn = sweep.figure.axes[0].collections[0].get_array()
    np.testing.assert_allclose(drawn.T, abs(airy(300, [0, 20, 40])) ** 2, atol=1e-5)
    assert (tmp_path / "map.png").exists()


def test_a_size_gets_transmission_and_phase(grid):
    sweep = metafarm.plot_sweep(grid, "height", wavelengths=[650], output="t_yy")
    assert sweep.fixed == {"tilt": 20}
    power, phase = (axes.lines[0].get_ydata() for axes in sweep.figure.axes)
    exact = airy(np.array([100, 200, 300, 400]), 20)[:, 3]
    np.testing.assert_allclose(np.sqrt(power) * np.exp(1j * np.radians(phase)), exact, atol=1e-5)


def test_sampled_points_are_dots_and_never_a_map(tmp_path):
    metafarm.simulate(FILM, tmp_path, samples=4)
    sweep = metafarm.plot_sweep(tmp_path)
    assert sweep.fixed is None
    assert [axes.lines[0].get_linestyle() for axes in sweep.figure.axes] == ["None", "None"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"at": {"height": 260}}, "no row with height = 260. The nearest value is 300"),
        ({"against": "tlit"}, "Did you mean 'tilt'"),
        ({"against": "tilt", "at": {"tilt": 0}}, "tilt has one value"),
        ({"output": "transmittance_x"}, "Did you mean 'transmittance_y'"),
    ],
)
def test_what_cannot_be_drawn_is_refused(grid, options, expected):
    with pytest.raises(InputError, match=expected):
        metafarm.plot_sweep(grid, **options)
