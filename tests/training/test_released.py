"""Folders that release 0.1 wrote open whole, and designs can still be made from them."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import klayout.db
import numpy as np
import pandas as pd
import pytest

import metafarm
from metafarm.cli import app
from metafarm.common.storage import Folder
from metafarm.dataset.schema import Header
from metafarm.errors import DatasetError, MetafarmError
from metafarm.formats.campaign import Record
from metafarm.solvers.fdtd.yee import YeeSolver
from metafarm.study.study import Mask
from metafarm_training.papers.devices import MACROCELL_MODELS

pytestmark = pytest.mark.usefixtures("no_ray")
RELEASED = Path(__file__).parents[1] / "released" / "4ec2253"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "old")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("campaign/dataset", 24),
        ("campaign/test", 8),
        ("campaign/checks/yee-draft", 1),
        ("imported", 24),
    ],
)
def test_a_dataset_keeps_its_rows_and_their_ids(name, count):
    dataset = metafarm.open_dataset(RELEASED / name)
    plain, ours = pd.read_parquet(RELEASED / name), dataset.to_pandas()
    pd.testing.assert_frame_equal(ours[plain.columns], plain)
    assert [*map(dataset.header.row_id, dataset.points())] == plain["id"].tolist()
    assert metafarm.summarise(dataset).rows == count
    assert dataset.study.physics() == metafarm.load_study(RELEASED / "cylinders.yaml").physics()


def test_an_old_dataset_resumes_and_says_which_rows_are_new(old, caplog, capsys):
    folder = old / "campaign" / "dataset"
    shards = {
        path: data for path, data in contents(folder).items() if path.name != "_progress.json"
    }
    before = pd.read_parquet(folder)
    points = {"diameter": [before["diameter"][0], 101, 102]}
    done = metafarm.simulate(old / "cylinders.yaml", folder, points=points, accuracy="draft")
    assert (done.existing, done.written) == (1, 2)
    assert contents(folder).items() > shards.items()
    after = metafarm.open_dataset(folder).to_pandas()
    assert after["id"][:24].tolist() == before["id"].tolist()
    assert after["solver"].tolist() == ["yee"] * 24 + [f"yee@{YeeSolver.revision}"] * 2
    assert "was begun with revision 2 of yee" in caplog.text
    app(["info", str(folder)], standalone_mode=False)
    assert "24 rows from revision 2, 2 rows from revision" in capsys.readouterr().out


def test_an_old_campaign_resumes(old):
    folder, before = old / "campaign", pd.read_parquet(old / "campaign" / "dataset")
    small = {"accuracy": "draft", "test_points": 8, "effort": 0.01}
    record = metafarm.campaign(old / "cylinders.yaml", folder, budget=26, **small)
    assert [entry["rows"] for entry in record.finished] == [12, 24, 26]
    assert set(before["id"]) < set(pd.read_parquet(folder / "dataset")["id"])
    assert metafarm.load_model(folder).provenance["rows"] == 26


def test_the_gallery_s_rows_keep_their_ids(gallery):
    for dataset in map(metafarm.open_dataset, gallery.glob("*/dataset")):
        assert (
            dataset.header.row_id(dataset.points()[-1]) == dataset.table(["id"])["id"][-1].as_py()
        )


def test_rows_with_a_mask_keep_their_ids():
    stored = metafarm.open_dataset(RELEASED / "imported").metadata
    stored["study"]["masks"] = {"m.csv": {"shape": [2, 8], "bits": "wMA="}}
    header, point = Header.from_json(stored), np.array([100.0])
    assert header.row_id(point) == "cab51eecfb930ee2f560"  # as release 0.1 computes it
    mask = Mask.pack(header.study.masks["m.csv"].unpack())
    anew = replace(header, study=replace(header.study, masks={"m.csv": mask}))
    assert anew.identity() == header.identity()
    assert anew.row_id(point) != header.row_id(point)


def test_the_models_give_what_they_gave():
    design = json.loads((RELEASED / "campaign" / "design.json").read_text())
    model = metafarm.load_model(RELEASED / "campaign")
    (found,) = model.predict({"diameter": [design["parameters"]["diameter"]]}).to_pylist()
    np.testing.assert_allclose(found["transmittance_x"], design["curves"]["surrogate"], atol=1e-5)
    np.testing.assert_allclose(found["transmittance_x_std"], design["std"], rtol=1e-2)
    assert [e["rows"] for e in Record.load(Folder.at(RELEASED / "campaign")).finished] == [12, 24]

    inverse = metafarm.load_model(RELEASED / "inverse")
    wanted = inverse.read(model.evaluate(np.array([[120.0], [200]]))[0]).numpy()
    inverse.study.space.check(inverse.propose(wanted), "")


def test_the_lens_s_layout_has_a_shape_for_each_site():
    assert Folder.at(RELEASED / "lens").read_json("device.json", 1)["sites"] == 28
    (file := klayout.db.Layout()).read(str(RELEASED / "lens" / "layout.gds"))
    shapes = klayout.db.Region(file.top_cell().begin_shapes_rec(file.layer(1, 0))).merged()
    assert shapes.count() == len(pd.read_parquet(RELEASED / "lens" / "layout.parquet"))


def test_an_old_campaign_is_designed_from_and_its_rows_are_left_alone(old):
    campaign = old / "campaign"
    checks, before = (
        contents(campaign / "checks"),
        json.loads((campaign / "design.json").read_text()),
    )
    assert len(metafarm.sweep_tolerance(campaign, accuracy="draft")["curves"]) == 5
    after = metafarm.design_best(campaign, solvers=["yee"], accuracy="draft")
    assert after["means"] == pytest.approx(before["means"], abs=0.005)
    assert "The design" in (campaign / "report.html").read_text()
    assert contents(campaign / "checks").items() > checks.items()


def test_a_design_that_an_earlier_model_chose_is_not_swept(old):
    path = old / "campaign" / "design.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model": "0" * 16}))
    with pytest.raises(DatasetError, match="out of date"):
        metafarm.sweep_tolerance(path.parent)


def test_a_user_s_design_file_is_refused_before_any_work(old, tmp_path):
    (tmp_path / "design.json").write_text('{"mine": 1}')
    with pytest.raises(DatasetError, match=r"design\.json would be replaced"):
        metafarm.design_best(old / "campaign", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["design.json", "old"]


def test_an_old_lens_is_replaced_only_by_a_finished_one(old):
    before, size = contents(old / "lens"), {"diameter": 1650, "focal_length": 1500, "check": False}

    def interrupt(doing):
        if doing.startswith("measuring"):
            raise KeyboardInterrupt

    for wrong in ({"solver": "nope"}, {"watch": interrupt}):
        with pytest.raises((MetafarmError, KeyboardInterrupt)):
            metafarm.design_metalens(old / "campaign", old / "lens", **size, **wrong)
        assert contents(old / "lens") == before
    assert metafarm.design_metalens(old / "campaign", old / "lens", **size)["sites"] == 5
    assert len(pd.read_parquet(old / "lens" / "layout.parquet")) <= 25


def test_the_installed_models_are_the_gallery_s_and_serve_in_any_folder(
    gallery, tmp_path, monkeypatch
):
    copies = list(MACROCELL_MODELS.glob("*/*"))
    assert len(copies) == 4
    for copy in copies:
        original = gallery / f"macrocell-{copy.parent.name}" / "model" / copy.name
        assert copy.read_bytes() == original.read_bytes()
    monkeypatch.chdir(tmp_path)
    options = ["--size", "8", "--iterations", "1", "--no-check", "--error", "5"]
    app(["design", "hologram", "text:L", *options], standalone_mode=False)
    assert {"dx", "dy"} < set(pd.read_parquet("hologram/layout.parquet"))


def test_a_sweep_needs_neither_torch_nor_ray(old):
    script = (
        "import sys, metafarm.cli as cli; cli.app(standalone_mode=False); "
        "assert not {'torch', 'ray'} & set(sys.modules)"
    )
    command = ["design", "tolerance", old / "campaign", "--accuracy", "draft", "--error", "4"]
    assert "all +4" in subprocess.check_output([sys.executable, "-c", script, *command], text=True)
