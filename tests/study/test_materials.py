import numpy as np
import pytest
from refractiveindex import RefractiveIndexMaterial

from helpers import saved
from metafarm import load_study
from metafarm.errors import StudyError
from metafarm.run.conformance import cell_study
from metafarm.solvers.fdtd.poles import fit_whole_band
from metafarm.study.loading import at_wavelengths


def material(spec, low, high):
    study = cell_study(
        [{"thickness": 50, "material": "m"}], {"min": low, "max": high, "points": 60}
    )
    study = load_study(study | {"materials": {"m": spec}})
    return study.materials["m"], study.light


@pytest.mark.parametrize(
    ("page", "low", "high", "allowed"),
    [
        ("Cr/Rakic-BB", 800, 2200, 2e-3),
        ("Si/Green-2008", 450, 800, 5e-3),
        # These tables are not quite causal: no number of poles does better than 0.7% and 3.2%.
        ("Si/Green-2008", 450, 1100, 1e-2),
        ("SiO2/Malitson", 400, 1600, 1e-3),
        ("Au/Johnson", 450, 1500, 4e-2),
        ("Al/Rakic", 400, 1200, 2e-2),
    ],
)
def test_a_fit_is_passive_and_its_recorded_error_is_true(page, low, high, allowed):
    fitted, light = material({"library": page}, low, high)
    measured = RefractiveIndexMaterial("main", *page.split("/")).get_epsilon(
        np.array(light.wavelengths)
    )
    np.testing.assert_allclose(fitted.medium.permittivity(light.omega), measured, rtol=1e-6)
    fitted = fit_whole_band(fitted.medium)
    error = abs(fitted.medium.permittivity(light.omega) / measured - 1).max()
    assert error == pytest.approx(fitted.fit_error, rel=1e-6)
    assert error < allowed
    assert fitted.medium.eps_inf >= 1
    assert (fitted.medium.permittivity(np.geomspace(1e-5, 1, 500)).imag >= 0).all()


@pytest.mark.parametrize(
    "table",
    [
        "wavelength,n,k\n400,2.0,0.1\n900,2.0,0.1\n",
        "My film\n\nWavelength (µm);N;K\n0,9;2,0;0,1\n0,4;2,0;0,1\n",
        "400 2.0 0.1\n900   2.0 0.1\n",
    ],
)
def test_a_table_gives_its_index(tmp_path, table):
    (tmp_path / "film.csv").write_text(table)
    fitted, light = material({"file": str(tmp_path / "film.csv")}, 500, 800)
    np.testing.assert_allclose(fitted.medium.index(light.omega), 2 + 0.1j, atol=1e-12)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("wl,n,k\n0.4,2,0\n0.9,2,0\n", "covers 0.4 to 0.9 nm, but the light spans 500 to 800 nm"),
        ("wl,n,alpha\n400,2,1\n900,2,1\n", "Name them wavelength, n and k"),
        ("wl (eV),n,k\n1,2,1\n4,2,1\n", "'ev' is not a unit of wavelength"),
        ("wl,n,k\n400,2,-1\n900,2,-1\n", "Loss is a positive k"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, table, expected):
    (tmp_path / "film.csv").write_text(table)
    with pytest.raises(StudyError, match=expected):
        material({"file": str(tmp_path / "film.csv")}, 500, 800)


def test_copper_at_microwaves_is_a_perfect_conductor_unless_it_is_too_thin():
    study = cell_study([{"thickness": 0.035, "material": "cu"}], [20, 50], period=(12, 12))
    study |= {"unit": "mm", "materials": {"cu": {"n": 7000, "k": 7000}}}
    assert load_study(study).materials["cu"].medium.pec
    study["cell"]["layers"][0]["thickness"] = 1e-5
    with pytest.raises(StudyError, match="1e-05 of cu lets light through"):
        load_study(study)


def test_other_wavelengths_need_the_very_file_that_the_study_was_made_with(tmp_path):
    for folder, n in (("own", 2.0), ("other", 3.0)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "film.csv").write_text(f"wavelength,n,k\n400,{n},0\n900,{n},0\n")
    study = cell_study([{"thickness": 50, "material": "m"}], [500])
    study = load_study(saved(study | {"materials": {"m": {"file": "film.csv"}}}, tmp_path / "own"))
    assert at_wavelengths(study, [800], tmp_path / "own").materials["m"].medium.eps_inf == 4
    for folder, expected in ((tmp_path / "other", "other values"), (tmp_path, "does not exist")):
        with pytest.raises(StudyError, match=expected):
            at_wavelengths(study, [800], folder)
