"""Figures of merit and objectives, against integrals and published values."""

import numpy as np
import pyarrow as pa
import pytest

from metafarm import figure_of_merit
from metafarm.dataset.schema import list_column
from metafarm.errors import InputError
from metafarm.objectives.goals import objective_for, resonance_at
from served_data import WAVELENGTHS, fin_outputs, fins, write

UNEVEN = [700.0, 500, 510, 560, 640]
VISIBLE = np.arange(380.0, 781, 5)


def of_spectra(expression, study, *spectra):
    table = pa.table({"transmittance_x": list_column(np.array(spectra, float))})
    return figure_of_merit(table, expression, study)


@pytest.mark.parametrize("band", [(500, 700), (505, 650), (400, 560), (560, 560), (650, 505)])
def test_the_mean_of_a_straight_line_is_its_value_in_the_middle_of_the_band(band):
    """Only an integral over wavelength gives that on uneven samples, with ends between them."""
    found = of_spectra(
        f"mean(transmittance_x, {band[0]}, {band[1]})", fins(wavelengths=UNEVEN), UNEVEN
    )
    assert found == pytest.approx([np.clip(band, 500, 700).mean()])


def test_a_band_in_gigahertz_is_still_integrated_over_wavelength():
    study = fins(frequencies_ghz={"min": 4e5, "max": 6e5, "points": 5})
    found = of_spectra("mean(transmittance_x, 4.2e5, 5.7e5)", study, study.light.wavelengths)
    assert found == pytest.approx([299_792_458 * (1 / 4.2e5 + 1 / 5.7e5) / 2])


def test_stored_rows_and_arrays_give_the_same_figures(tmp_path):
    write(tmp_path, study := fins(), 2, 4)
    length, width = (figure_of_merit(tmp_path, name) for name in ("length", "width"))
    points = np.column_stack([length, width])
    outputs = {name: np.array([fin_outputs(p)[name] for p in points]) for name in study.outputs}
    xx, yy = (outputs[f"t_{a}_re"] + 1j * outputs[f"t_{a}_im"] for a in ("xx", "yy"))
    wanted = {
        "mean(power(t_xx - t_yy)) / 4": np.trapezoid(abs(xx - yy) ** 2, WAVELENGTHS) / 800,
        "degrees(phase(t_xx / t_yy, 603))": np.angle(xx / yy, deg=True)[:, 10],
        "im(at(t_xx * 2i, 700)) - -2^2": 2 * xx[:, -1].real + 4,
        "max(transmittance_x * wavelength / length)": (abs(xx) ** 2 * WAVELENGTHS).max(1) / length,
        "greatest(length, 200, width / (length - length))": np.maximum(length, 200),
    }
    for expression, values in wanted.items():
        np.testing.assert_allclose(figure_of_merit(tmp_path, expression), values, 1e-4)
        np.testing.assert_allclose(objective_for(study, expression).merit(points, outputs), values)
    assert figure_of_merit(tmp_path, "length > width").tolist() == (length > width).tolist()
    lowest = objective_for(study, "length where width > 200", minimize=True).merit(points, outputs)
    assert lowest.tolist() == np.where(width > 200, -length, -np.inf).tolist()


def test_a_bandwidth_is_measured_on_the_worse_edge_of_a_prediction():
    objective = objective_for(fins(), "bandwidth", "transmittance_x")
    flat, point = np.full((1, 21), 0.95), np.zeros((1, 2))
    doubtful = np.where(WAVELENGTHS == 550, 0.85, flat)
    assert objective.merit(point, {"transmittance_x": flat}) == pytest.approx([1.00095])
    both = {"transmittance_x": flat, "transmittance_x_low": doubtful}
    assert objective.merit(point, both) == pytest.approx([145 / 200 + 0.00095])


def test_a_line_is_found_near_a_wavelength_in_a_study_that_lists_frequencies():
    study = fins(frequencies_ghz={"min": 4e5, "max": 6e5, "points": 401})
    dips = [
        1 / (1 + (2 * q * (study.axis[0] / f - 1)) ** 2) for f, q in ((4.4e5, 90), (5.5e5, 200))
    ]
    spectrum = 1 - 0.8 * sum(dips)
    objective = resonance_at(study, "transmittance_x", 550, 100)
    found = objective.figures(np.zeros(2), {"transmittance_x": spectrum})
    assert found == pytest.approx({"wavelength": 299_792_458 / 5.5e5, "Q": 200}, rel=2e-3)
    assert of_spectra("line_q(transmittance_x)", study, spectrum) == pytest.approx([90], rel=0.01)
    assert of_spectra("line_q(transmittance_x) IS NULL", study, 0 * spectrum).all()


@pytest.mark.parametrize(
    ("illuminant", "white"),
    [("", (0.31272, 0.32903)), (", 'A'", (0.44757, 0.40745)), (", 'E'", (1 / 3, 1 / 3))],
)
def test_a_grey_has_the_published_chromaticity_of_its_illuminant(illuminant, white):
    study, grey = fins(wavelengths=VISIBLE.tolist()), np.full(len(VISIBLE), 0.2)
    found = [
        of_spectra(f"{name}(transmittance_x{illuminant})", study, grey)[0]
        for name in ("cie_x", "cie_y", "luminance")
    ]
    assert found == pytest.approx([*white, 0.2], abs=5e-5)


def test_narrow_lines_lie_on_the_published_spectral_locus():
    wavelengths = np.arange(400.0, 701)
    study, lines = (
        fins(wavelengths=wavelengths.tolist()),
        [wavelengths == w for w in (470, 520, 600)],
    )
    found = [of_spectra(f"cie_{axis}(transmittance_x)", study, *lines) for axis in "xy"]
    np.testing.assert_allclose(
        found, [[0.1241, 0.0743, 0.6270], [0.0578, 0.8338, 0.3725]], atol=1e-4
    )


def test_srgb_encodes_greys_and_colours():
    study = fins(wavelengths=VISIBLE.tolist())
    spectra = [np.full(len(VISIBLE), level) for level in (0, 0.18, 1)] + [VISIBLE > 600]
    codes = of_spectra("srgb(transmittance_x)", study, *spectra)
    assert codes[:3].tolist() == ["#000000", "#767676", "#ffffff"]  # 18% grey is 118 of 255
    red, green = (
        of_spectra(f"srgb_{n}(transmittance_x)", study, *spectra) for n in ("red", "green")
    )
    assert (red[3] > 0.8, green[3]) == (True, 0)
    differences = of_spectra("delta_e(transmittance_x, '#ffffff')", study, *spectra)
    assert differences[[0, 2]] == pytest.approx([100, 0], abs=0.05)


@pytest.mark.parametrize(
    ("objective", "cause"),
    [
        ("bandwith", "Did you mean 'bandwidth'"),
        ("transmittance_x", r"holds a list. Use a figure, as in mean\(transmittance_x\)"),
        ("at(t_xx, 600)", "is complex"),
        ("at(transmittance_x, 710)", "nearest sample is at 700"),
        ("at(transmittance_x, length)", "takes one wavelength"),
        ("mean(transmittance_x, 600)", "a band as two numbers"),
        ("max(length, width)", r"use least\(\) or greatest\(\)"),
        ("cie_x(transmittance_x)", "needs wavelengths from 400 to 700 nm"),
        ("length WHERE width", "where a condition value must"),
        ("1 + 2", "names no column"),
    ],
)
def test_a_mistaken_objective_is_refused_with_its_cause(objective, cause):
    with pytest.raises(InputError, match=cause):
        objective_for(fins(), objective)
