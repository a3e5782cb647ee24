"""Profiles, and the choice of cells from libraries whose amplitudes are made up for the purpose."""

from dataclasses import replace

import numpy as np
import pytest

from helpers import patterned, rectangle
from metafarm import load_study
from metafarm.devices.lattice import Aperture
from metafarm.devices.lens import aim
from metafarm.devices.lens_design import lay_out
from metafarm.devices.library import Library
from metafarm.devices.matching import Lookup, Rules, Search, phase_coverage
from metafarm.devices.profiles import read_profile
from metafarm.devices.wanted import Zone
from metafarm.errors import InputError
from metafarm.optics.focus import find_peak

WIDTHS = np.linspace(50, 350, 61)
PHASES = np.linspace(0, 2 * np.pi, 500)[None, None]
RAMP = np.exp(1j * np.linspace(0, 4 * np.pi, 61))  # each phase is given by two widths


def library_of(t, *shapes, points=WIDTHS[:, None], wavelengths=(900,), along_y=1):
    study = patterned(*shapes or [rectangle(["w", "w"])], wavelengths=list(wavelengths))
    ranges = zip("wv", points.min(axis=0), points.max(axis=0), strict=False)
    study["parameters"] = {name: {"min": low, "max": high} for name, low, high in ranges}
    matrices = np.reshape(t, (len(points), -1, 1, 1)) * np.diag([1, along_y])
    return Library(load_study(study), points, matrices)


def chosen(library, **rules):
    return Lookup.best(Rules(library, **rules), 900, PHASES)(PHASES)[0]


def overlap(t, phases):
    return abs((t * np.exp(-1j * phases)).mean(axis=-1))


def test_a_bright_cell_is_preferred_to_a_dim_one_of_the_same_phase():
    t = RAMP * np.where(WIDTHS < 190, 0.6, 1)
    cells = chosen(library_of(t))
    assert WIDTHS[cells].min() >= 190
    assert overlap(t[cells], PHASES[0, 0]) > 0.99


def test_a_resonance_is_avoided_though_it_is_the_brightest_cell():
    t = 0.9 * RAMP
    t[20] = RAMP[20] * np.exp(2j)
    assert 20 not in chosen(library_of(t))


def test_the_least_feature_and_gap_are_kept_within_and_between_cells():
    widths = WIDTHS[chosen(library_of(RAMP), min_feature=150, gap=120)]
    assert (widths.min(), widths.max()) == (150, 280)
    frame = {"type": "frame", "inner_size": "w - 40", "outer_size": 360, "material": "pillar"}
    allowed = Rules(library_of(RAMP, frame), min_feature=60, gap=30).allowed(turned=False)
    assert WIDTHS[allowed[:, 0]][[0, -1]].tolist() == [70, 280]  # a hole of 30, and walls of 60
    with pytest.raises(InputError, match="with --min-feature 300 and --gap 120"):
        chosen(library_of(RAMP), min_feature=300, gap=120)


def test_a_sloped_pillar_is_measured_where_it_is_narrowest_and_widest():
    for angle, expected in ((80, [175, 300]), (100, [100, 225])):  # each wall moves by 35
        library = library_of(RAMP)
        cell = library.study.spec.cell.model_dump()
        cell["layers"][0]["sidewall"] = angle
        library = Library(library.study.varied(cell=cell), library.points, library.t)
        allowed = Rules(library, min_feature=100, gap=100).allowed(turned=False)
        assert WIDTHS[allowed[:, 0]][[0, -1]].tolist() == expected


def test_the_coverage_counts_only_cells_that_pass_light():
    assert phase_coverage(RAMP) == pytest.approx(348)
    assert phase_coverage(RAMP * np.where(RAMP.imag < -1e-9, 0.1, 1)) == pytest.approx(180)


def test_the_geometric_phase_turns_the_best_plate_that_fits():
    library = library_of(WIDTHS / 350 + 0j, rectangle(["w", 100]), along_y=-1)
    cells, turns = Search.best(Rules(library, gap=80), [900], PHASES, geometric=True)(PHASES)
    assert set(WIDTHS[cells]) == {300}  # its diagonal is 316, and that of the next is 321
    # A half-wave plate at θ mirrors left circular light, (1, i), into exp(2iθ) (1, −i).
    assert overlap(np.exp(2j * np.radians(turns)), PHASES[0, 0]) > 0.999


@pytest.mark.parametrize("geometric", [False, True])
def test_an_achromat_finds_the_delays_that_the_library_has(geometric):
    """The cells have every phase, with delays from 3 to 4.5 um. The lens needs a range of 1.4."""
    wavelengths = np.array([800.0, 870, 950, 1020, 1100])
    points = np.stack(np.meshgrid(*[np.linspace(100, 200, 30)] * 2), -1).reshape(-1, 2)
    delays, phases = 3000 + 15 * (points[:, :1] - 100), 0.0607 * points[:, 1:]
    t = np.exp(1j * (phases + 2 * np.pi * delays * (1 / wavelengths - 1 / 950)))
    shape, along_y = rectangle(["w", "v"]), -1 if geometric else 1
    library = library_of(t, shape, points=points, wavelengths=wavelengths, along_y=along_y)
    wanted = -2 * np.pi / wavelengths[:, None] * np.linspace(0, 1400, 300)
    search = Search.best(Rules(library, gap=0), wavelengths, wanted[None], geometric=geometric)
    cells, turns = search.prepared(wanted[None])(wanted[None])
    assert (overlap(t[cells].T * np.exp(2j * np.radians(turns)), wanted) > 0.99).all()


def test_a_lens_is_aimed_anew_until_the_check_finds_its_focus_in_place():
    library, focus = library_of(RAMP), np.array([0, 0, 8000.0])
    zones = [Zone({900: 900}, {"x": focus})]
    lens = lay_out(Rules(library), Aperture(library.lattice, 12_000), zones, {})

    def check(lens):
        """Stands for coupling that the library knows nothing of, and that adds focusing power."""
        light = lens.predicted()(900, "x")
        extra = np.exp(-1j * np.pi * (light.x**2 + light.y**2) / (900 * 100_000))
        return lambda *_: replace(light, field=light.field * extra)

    assert find_peak(check(lens)(), focus)[2] < 0.95 * 8000
    _, response, runs = aim(lens, check, 4)
    assert find_peak(response(), focus)[2] == pytest.approx(8000, rel=0.01)
    assert runs > 1


PLACES = np.random.default_rng(0).uniform(-700, 700, (2, 200))
SQUARES = (PLACES**2).sum(axis=0) / 1e6


def test_every_way_of_writing_a_profile_gives_the_same_phase(tmp_path):
    def phase(x, y):
        return -40 * (x**2 + y**2) / 1e6 + 3 * ((x**2 + y**2) / 1e6) ** 2

    r, (x, y) = np.linspace(0, 1000, 101), np.mgrid[-700:701:50, -700:701:50].reshape(2, -1)
    tables = {
        "radial.csv": ("r (um),phase (rad)", r / 1000, phase(r, 0)),
        "wrapped.csv": ("radius,Phase (deg)", r, np.degrees(phase(r, 0)) % 360),
        "grid.csv": ("x,y,phase (rad)", x, y, phase(x, y)),
    }
    for name, (header, *columns) in tables.items():
        np.savetxt(
            tmp_path / name, np.transpose(columns), delimiter=",", header=header, comments=""
        )
    written = ["binary2:1000,-40,3", "-40 * (r / f) ** 2 + 3 * (hypot(x, y) / 1000) ** 4", phase]
    for source in [*written, *(str(tmp_path / name) for name in tables)]:
        found = read_profile(source, "nm", 1000)(PLACES, 600, 400)
        np.testing.assert_allclose(np.exp(1j * found), np.exp(1j * phase(*PLACES)), atol=0.005)

    vortex = read_profile("lens + 2 * theta", "nm", 1000)(PLACES, 600, 400)
    spherical = -2 * np.pi / 400 * 1000 * (np.sqrt(SQUARES + 1) - 1)
    assert vortex == pytest.approx(spherical + 2 * np.angle(PLACES[0] + 1j * PLACES[1]))
    tilt = read_profile(lambda x, y, wavelength: x / wavelength, "nm", None)
    assert tilt(PLACES, 600, 400) == pytest.approx(PLACES[0] / 600)


def test_a_hologram_s_wrapped_pixels_are_not_blurred(tmp_path):
    (tmp_path / "p.csv").write_text("x,y,phase (deg)\n-1,-1,0\n1,-1,350\n-1,1,90\n1,1,180")
    found = read_profile(tmp_path / "p.csv", "um", None)(np.array([[0.1, -1.9], [-0.1, 0.1]]), 1, 1)
    assert np.degrees(found) == pytest.approx([350, 90])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("binary2:-40,3", "positive normalisation radius"),
        ("lens + theta", "needs --focal-length"),
        ("radius * k", "'radius', which is none of"),
        ("sqrt(x)", "no finite phase at x = -"),
        (lambda x, y: np.exp(1j * x), "one real phase"),
        ("r,phase (rad)\n0,0\n0.5,1\n1,3", "does not reach the site"),
        ("r,phase\n0,0\n1000,3", r"Put \(deg\) or \(rad\)"),
        ("x,y,phase (rad)\n0,0,1\n1,0,1\n0,1,1", "each point of a rectangular grid"),
    ],
)
def test_a_wrong_profile_is_explained(source, message, tmp_path):
    if "\n" in str(source):
        (path := tmp_path / "p.csv").write_text(source)
        source = path
    with pytest.raises(InputError, match=message):
        read_profile(source, "nm", None)(PLACES, 600, 600)
