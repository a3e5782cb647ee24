"""Resonance columns, from a dataset through filters, export and training to a design."""

import httpx2
import numpy as np
import pandas as pd
import pytest

import metafarm
from metafarm.study.symmetric_copies import find_twins
from served_data import RECIPE, fins, serving

pytestmark = pytest.mark.usefixtures("no_ray")
WAVELENGTH, Q = "resonance1_wavelength_x", "resonance1_q_x"
MIRROR = [{"thickness": 1000 / 14, "material": "high"}, {"thickness": 250, "material": "air"}] * 4
# The cavity's line leaves the band at 1,100 nm, where its spacer is about 571 nm.
CAVITY = {
    "name": "cavity",
    "unit": "nm",
    "parameters": {
        "spacer": {"min": 470, "max": 620},
        "index": {"min": 3, "max": 4},
        "fixed": {"values": [1]},
    },
    "materials": {"high": {"n": "index"}},
    "cell": {
        "period": 300,
        "layers": [*MIRROR[:-1], {"thickness": "spacer", "material": "air"}, *MIRROR[:-1]],
    },
    "light": {"from": "below", "wavelengths": [900, 1000, 1100]},
    "resonances": 2,
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("cavities")
    metafarm.simulate(CAVITY, root / "data", samples=64, workers=1)
    metafarm.train(root / "data", root / "model", recipe=RECIPE)
    return root


def test_a_missing_line_is_null_in_filters_statistics_and_exports(root):
    dataset = metafarm.open_dataset(root / "data")
    frame, sharp = dataset.to_pandas(), f"{Q} > 20000"
    missing = frame[Q].isna()
    assert 10 < missing.sum() == dataset.table()[Q].null_count < 40
    assert frame.spacer[missing].min() > 550
    assert frame.resonance2_q_x.isna().all()
    assert metafarm.figure_of_merit(dataset, sharp).tolist() == (frame[Q] > 2e4).tolist()
    np.testing.assert_array_equal(dataset.to_xarray()[WAVELENGTH], frame[WAVELENGTH])

    for name in ("rows.csv", "rows.npz"):
        metafarm.export_dataset(dataset.folder, root / name)
    np.testing.assert_allclose(pd.read_csv(root / "rows.csv")[Q][::3], frame[Q], 1e-14)
    np.testing.assert_array_equal(np.load(root / "rows.npz")[Q], frame[Q])
    assert (
        metafarm.import_dataset(root / "rows.csv", CAVITY, root / "again", convention="physics")
        == 64
    )

    with serving(root) as url, httpx2.Client(base_url=f"{url}/api/") as api:
        asked = {"where": f"NOT {sharp}", "orderby": f"{Q} DESC", "columns": Q}
        rows = api.get("datasets/data/rows", params=asked).json()["rows"]
        statistics = api.get("datasets/data/statistics").json()["statistics"]
        points = [{"spacer": spacer, "index": 3.5, "fixed": 1} for spacer in (500, 615)]
        predicted = api.post("models/model/predict", json={"points": points, "columns": [Q]}).json()
    assert [row["row"][Q] for row in rows] == sorted(frame[Q][frame[Q] <= 2e4], reverse=True)
    found = {entry["column_name"]: entry["column_statistics"] for entry in statistics}
    assert (found[Q]["nan_count"], found["resonance2_q_x"]["nan_proportion"]) == (missing.sum(), 1)
    for figure in ("min", "mean", "median", "std"):
        assert found[Q][figure] == pytest.approx(frame[Q].agg(figure))
    assert [row["row"][Q] is None for row in predicted["rows"]] == [False, True]


def test_a_model_predicts_lines_that_its_three_wavelengths_do_not_show(root):
    points = np.random.default_rng(0).uniform([475, 3.05, 1], [550, 3.95, 1], (30, 3))
    truth = metafarm.solve(CAVITY, points, workers=1)
    found = metafarm.load_model(root / "model").predict(points).to_pandas()
    np.testing.assert_allclose(found[WAVELENGTH], truth[WAVELENGTH], rtol=1e-4)
    np.testing.assert_allclose(found[Q], truth[Q], rtol=0.01)
    assert (found[f"{Q}_low"].le(truth[Q]) & found[f"{Q}_high"].ge(truth[Q])).mean() > 0.75


def test_designs_take_the_lines_as_goals_and_as_constraints(root, tmp_path):
    line = metafarm.design_resonance(root / "model", 1040, 3e4, tmp_path / "a", solvers=["yee"])
    assert line["figures"]["yee"]["wavelength 1"] == pytest.approx(1040, abs=0.05)
    assert line["figures"]["yee"]["Q 1"] == pytest.approx(3e4, rel=0.01)

    objective = f"{WAVELENGTH} WHERE spacer <= 520 AND index < 3.5"
    best = metafarm.design_best(
        root / "model", tmp_path / "b", objective=objective, solvers=["yee"]
    )
    assert best["parameters"] == pytest.approx({"spacer": 520, "index": 3.5, "fixed": 1}, rel=1e-3)
    assert best["figures"]["yee"] == pytest.approx(best["figures"]["surrogate"], rel=1e-4)
    assert best["figures"]["yee"]["condition met"] == 1


def test_a_turned_copy_swaps_the_lines_of_the_two_polarisations():
    study = fins().varied(resonances=1)
    (twin,) = find_twins(study)
    names = [*study.outputs, *study.resonance_columns]
    values = {name: np.array([float(at)]) for at, name in enumerate(names)}
    copy = twin.outputs(values)
    assert list(copy) == names
    assert (copy[Q], copy["resonance1_q_y"]) == (values["resonance1_q_y"], values[Q])
