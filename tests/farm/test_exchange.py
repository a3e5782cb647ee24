"""Other programs' files, in and out."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from helpers import film_study, make_dataset, run, saved
from metafarm import export_dataset, import_dataset, load_study, open_dataset
from metafarm.errors import InputError
from metafarm.study.sampling import sample

STUDY = film_study() | {"light": film_study()["light"] | {"wavelengths": [1200, 1000]}}
POINTS, POWER = [[60, 100], [70, 100]], [[0.25, 0.5], [0.75, 1.0]]  # at 1,200 and 1,000 nm
LONG = "a,b,wavelength,transmittance_x\n"
LONG += "60,100,1000,0.5\n70,100,1200,0.75\n60,100,1200,0.25\n70,100,1000,1\n"


def imported(tmp_path, text, **options):
    (tmp_path / "sweep.csv").write_text(text, encoding="utf-8")
    import_dataset(tmp_path / "sweep.csv", STUDY, tmp_path / "out", **options)
    return open_dataset(tmp_path / "out")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (LONG, {}),
        (LONG.replace("transmittance_x", "Transmittance X"), {}),
        (LONG.replace("1000", "1e-6").replace("1200", "1.2e-6"), {"unit": "m"}),
        (
            "Sweep 3\n\nA (nm);thick;Frequency (THz);T (%)\n60;100;299,792458;50\n"
            "60;100;249,827048;25\n70;100;299,792458;100\n70;100;249,827048;75\n",
            {"columns": {"thick": "b", "T": "transmittance_x"}},
        ),
        ("a,b,transmittance_x@1000,transmittance_x@1200\n60,100,0.5,0.25\n70,100,1,0.75\n", {}),
        ("a,b,1000,1200\n60,100,0.5,0.25\n70,100,1,0.75\n", {"output": "transmittance_x"}),
        (
            "a\tb\t1.2 um\t1 um\n60\t100\t0.25\t0.5\n70\t100\t0.75\t1\n",
            {"output": "transmittance_x"},
        ),
    ],
)
def test_long_and_wide_tables_give_one_dataset(tmp_path, text, options):
    dataset = imported(tmp_path, text, **options)
    assert dataset.points().tolist() == POINTS
    assert dataset.array("transmittance_x").tolist() == POWER
    assert list(dataset.study.outputs) == ["transmittance_x"]


def test_a_microwave_solver_s_phases_change_sign(tmp_path):
    text = "a,b,wavelength,S21 (dB),arg (deg)\n60,100,1000,-6.0206,90\n60,100,1100,0,-180\n"
    options = {"columns": {"S21": "t_xx_abs", "arg": "t_xx_phase"}}
    with pytest.raises(InputError, match="--convention"):
        imported(tmp_path, text, **options)
    dataset = imported(tmp_path, text, convention="engineering", origin="CST, 2024", **options)
    assert dataset.wavelengths.tolist() == [1000, 1100]
    np.testing.assert_allclose(dataset.array("t_xx"), [[-0.5j, -1]], atol=1e-5)
    (origin,) = json.loads((tmp_path / "out" / "_origin.json").read_text())
    assert (origin["file"], origin["origin"], origin["rows"]) == ("sweep.csv", "CST, 2024", 1)
    assert set(dataset.to_pandas()["solver"]) == {"imported"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LONG.replace("70,100,1000,1\n", ""), "0 rows for a = 70, b = 100 at 1000"),
        (LONG + "70,100,1000,0.9\n", "2 rows for a = 70"),
        (LONG.replace("1000", "1.0").replace("1200", "1.2"), "Give the file's --unit"),
        (LONG.replace("wavelength", "frequency"), "frequencies' unit"),
        (LONG.replace("0.75", "-0.75"), "correct its sign"),
        (LONG.replace("transmittance_x", "T"), "--column"),
        (LONG.replace("70,", "700,"), "outside the range"),
        ("a,b,1000,1200\n60,100,0.5,0.25\n", "--output"),
        ("a,b,transmittance_x@1000\n60,100,0.5\n60,100,0.6\n", "two different spectra"),
    ],
)
def test_an_unclear_sweep_is_refused_and_adds_no_row(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        imported(tmp_path, text)
    assert not (tmp_path / "out").exists() or pd.read_parquet(tmp_path / "out").empty


def test_a_matlab_grid_is_unrolled_and_a_second_import_adds_nothing(tmp_path):
    a, b, band = (
        np.array([60.0, 70, 80]),
        np.array([100.0, 200]),
        np.array([1000.0, 1100, 1200, 1300]),
    )
    power = a[:, None, None] * b[:, None] / band / 20
    savemat(tmp_path / "s.mat", {"a": a, "b": b, "lambda_um": band / 1000, "T": power})
    command = (
        "import",
        tmp_path / "s.mat",
        "--study",
        saved(STUDY, tmp_path),
        "--out",
        tmp_path / "o",
    )
    assert "6 new rows" in run(*command, "--column", "T=transmittance_x")
    dataset = open_dataset(tmp_path / "o")
    wanted = dataset.points().prod(axis=1)[:, None] / band / 20
    np.testing.assert_allclose(dataset.array("transmittance_x"), wanted, rtol=1e-6)
    assert (
        import_dataset(tmp_path / "s.mat", STUDY, tmp_path / "o", columns={"T": "transmittance_x"})
        == 0
    )


def test_exports_hold_every_value_and_come_back_whole(tmp_path):
    points = sample(load_study(STUDY).space, 5)
    make_dataset(STUDY, points, tmp_path / "data", "yee")
    t = open_dataset(tmp_path / "data").array("t_xx")
    for suffix in ("csv", "npz", "h5"):
        export_dataset(tmp_path / "data", tmp_path / f"d.{suffix}")
    with h5py.File(tmp_path / "d.h5") as store:
        np.testing.assert_array_equal(store["t_xx_im"], t.imag)
        assert store["wavelengths_nm"][:].tolist() == [1200, 1000]
    for suffix in ("csv", "npz"):
        import_dataset(tmp_path / f"d.{suffix}", STUDY, tmp_path / suffix, convention="physics")
        back = open_dataset(tmp_path / suffix)
        np.testing.assert_array_equal(
            back.array("t_xx")[back.points()[:, 0].argsort()], t[points[:, 0].argsort()]
        )
    with pytest.raises(InputError, match="is a dataset"):
        export_dataset(tmp_path / "data", tmp_path / "data" / "d.csv")


def test_a_study_s_own_files_are_found_when_the_sweep_has_other_wavelengths(tmp_path):
    (tmp_path / "glass.csv").write_text("wavelength (nm),n\n800,1.5\n1400,1.5\n")
    study = STUDY | {"materials": STUDY["materials"] | {"glass": {"file": "glass.csv"}}}
    (tmp_path / "sweep.csv").write_text(LONG.replace("1200", "1300"))
    assert import_dataset(tmp_path / "sweep.csv", saved(study, tmp_path), tmp_path / "out") == 2
    assert open_dataset(tmp_path / "out").study.light.wavelengths == (1000, 1300)
