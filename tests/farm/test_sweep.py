"""`solve` with many points, and the labelled arrays that it and datasets return."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import stand_ins
import tmm

import metafarm
from helpers import film_study, scripted_study
from metafarm import jobs
from metafarm.errors import InputError, SolverError
from metafarm.response import Response

FILM = film_study() | {"constraints": ["a + b < 400"]}


def test_a_grid_is_labelled_and_agrees_with_transfer_matrices():
    found = metafarm.solve(FILM, {"b": [60, 240], "a": np.array([50, 120, 200])})
    assert found.t_xx.dims == ("b", "a", "wavelength")
    assert (found.a.units, found.wavelength.units, found.t_xx.units) == ("nm", "nm", "1")
    assert found.status.values.tolist() == [["ok"] * 3, ["ok", "ok", "infeasible"]]
    assert found.t_xx.sel(a=200, b=240).isnull().all()
    study = metafarm.load_study(FILM)
    glass, oil = (study.spec.materials[name].n for name in ("glass", "oil"))
    for a, b in ((50, 240), (200, 60)):
        exact = tmm.coh_tmm("s", [1, glass, oil, 1], [np.inf, a, b, np.inf], 0, 1100)
        own = found.sel(a=a, b=b, wavelength=1100)
        assert complex(own.t_xx) == pytest.approx(exact["t"], abs=0.01)
        assert float(own.reflectance_x) == pytest.approx(exact["R"], abs=0.005)


def test_one_point_is_a_response_and_a_table_keeps_its_order_and_repeats(tmp_path):
    one = metafarm.solve(FILM, {"a": 70, "b": [90]}, accuracy="draft")
    assert isinstance(one, Response)
    rows = [{"a": 200, "b": 50}, {"a": 70, "b": 90}, {"a": 200, "b": 50}]
    pd.DataFrame(rows).to_csv(tmp_path / "points.csv", index=False)
    metafarm.simulate(FILM, tmp_path / "data", points=pd.DataFrame(rows), accuracy="draft")
    stored = metafarm.open_dataset(tmp_path / "data").to_xarray().sortby("a")
    assert stored.id.size == 2
    for table in (rows, pd.DataFrame(rows), tmp_path / "points.csv"):
        found = metafarm.solve(FILM, table, accuracy="draft")
        assert found.a.values.tolist() == [200, 70, 200]
        np.testing.assert_allclose(found.t_xx[1], one.scattering["x"].t[:, 0], atol=1e-6)
        np.testing.assert_array_equal(found.t_xx, stored.t_xx[[1, 0, 1]])


def test_a_macrocell_s_fields_and_parameters_have_their_sites(tmp_path):
    study = metafarm.load_study("macrocell-diameter").resized(3, 2)
    study = study.varied(solver={"step": 80, "tolerance": 0.05})
    metafarm.simulate(study, tmp_path, samples=1, accuracy="draft")
    dataset = metafarm.open_dataset(tmp_path)
    found, (name,) = dataset.to_xarray(), study.spec.parameters
    assert found.field_xx.dims == ("point", "wavelength", "site_y", "site_x")
    assert found[name][0, 1, 0] == dataset.points()[0, 3]
    assert found.field_xx[0, 0, 1, 0] == dataset.array("field_xx")[0, 3]


def test_a_failed_point_costs_only_itself(monkeypatch, caplog):
    monkeypatch.setattr("metafarm.fleet.Fleet", lambda **_: jobs.in_process)
    cues = [10, stand_ins.DIVERGES, stand_ins.RINGS]
    found = metafarm.solve(scripted_study(), {"cue": cues}, solver="scripted")
    assert found.status.values.tolist() == ["ok", "failed", "unconverged"]
    assert "The fields diverged" in caplog.text
    with pytest.raises(SolverError, match=r"Every point failed.*diverged"):
        metafarm.solve(scripted_study(), [{"cue": stand_ins.DIVERGES}], solver="scripted")


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ({"a": [60, 900], "b": [60, 70]}, "a = 900, outside the range"),
        ({"a": [60, 70]}, "b has no value"),
        ({"a": [60, 70], "b": 60, "c": 1}, "'c' is not a parameter"),
        ({"a": [60, "1o0"], "b": 60}, "values of a must be numbers.*1o0"),
        ({"a": "1o0", "b": 60}, "a needs one number.*1o0"),
        ({"a": [], "b": 60}, "flat list"),
        ({"a": [60, np.nan], "b": 60}, "finite"),
        ({"a": [240, 250], "b": 240}, "breaks the constraint"),
        (dict.fromkeys("ab", np.linspace(50, 99, 50_000)), "2,500,000,000 points would take"),
    ],
)
def test_bad_points_are_refused(at, message):
    with pytest.raises(InputError, match=message):
        metafarm.solve(FILM, at)


SCRIPT = """
import json, sys
import psutil
import metafarm, metafarm.jobs.local, metafarm.run.placement
print("began")
metafarm.run.placement.usable_cores = lambda: 2
metafarm.jobs.local.HELPER_SECONDS = 1e-6
found = metafarm.solve(json.loads(sys.argv[1]), {"a": [60, 70, 80], "b": 60}, accuracy="draft")
print(found.status.values.tolist(), {"ray", "torch"} & sys.modules.keys())
"""


def test_a_script_needs_no_main_guard_and_neither_ray_nor_torch(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", json.dumps(FILM)]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ran.stdout == "began\n['ok', 'ok', 'ok'] set()\n"
