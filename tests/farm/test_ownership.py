"""Only metafarm's own files are changed, and only by a complete result."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from helpers import make_dataset, scripted_study
from metafarm.common.ownership import KEYS
from metafarm.common.storage import Folder
from metafarm.errors import DatasetError, ForeignFile
from metafarm.plots import png

TESTS = Path(__file__).parents[1]
RELEASED = TESTS / "released" / "4ec2253"
DEVICE = b'{"format_version": 1, "device": "metalens", "sites": %d}'


def test_every_file_of_the_last_release_is_recognised():
    files = [path for path in RELEASED.glob("*/**/*") if path.is_file()]
    assert len(files) == 29
    assert [path for path in files if not Folder.at(path.parent).owns(path.name)] == []


def test_its_unsigned_pictures_are_recognised_beside_their_record(tmp_path):
    Figure((1, 1)).savefig(tmp_path / "design.png", dpi=130)
    assert not Folder.at(tmp_path).owns("design.png")
    shutil.copy(RELEASED / "campaign" / "design.json", tmp_path)
    assert Folder.at(tmp_path).owns("design.png")


@pytest.mark.parametrize(
    "name", [*KEYS, "report.html", "layout.gds", "recipe.yaml", "weights-notes.txt", ".notes.tmp"]
)
def test_a_user_s_file_is_neither_replaced_nor_deleted(name, tmp_path):
    mine = json.dumps({"format_version": 1, "notes": "a week's work"})
    (tmp_path / name).write_text(mine)
    folder = Folder.at(tmp_path)
    for change in (lambda: folder.write(name, b"new"), lambda: folder.remove(name)):
        with pytest.raises(ForeignFile, match=name):
            change()
    assert (tmp_path / name).read_text() == mine


def test_a_user_s_picture_and_table_are_told_from_ours(tmp_path):
    shutil.copy(RELEASED / "lens" / "device.json", tmp_path)
    Figure((1, 1)).savefig(tmp_path / "sweep.png")
    pd.read_parquet(RELEASED / "lens" / "layout.parquet").to_parquet(tmp_path / "layout.parquet")
    (tmp_path / "ours.png").write_bytes(png(Figure((1, 1))))
    assert Folder.at(tmp_path).own_names("*.png", "*.parquet") == ["ours.png"]


def test_a_dataset_clears_only_its_own_leftovers(tmp_path):
    kept = [".notes.tmp", ".notes.1.tmp", ".lock"]
    leftover = tmp_path / ".part-000001-0123456789abcdef.parquet.77.tmp"
    for path in (leftover, *(tmp_path / name for name in kept)):
        path.write_text("text")
    make_dataset(scripted_study(), np.array([[1.0]]), tmp_path)
    assert [(tmp_path / name).read_text() for name in kept] == ["text"] * 3
    assert not leftover.exists()


def test_a_result_is_replaced_only_by_a_complete_one(tmp_path, monkeypatch):
    folder, picture = Folder.at(tmp_path), png(Figure((1, 1)))
    folder.commit({"sweep.png": picture, "device.json": DEVICE % 1})
    (tmp_path / "mine.png").write_text("mine")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    with pytest.raises(KeyboardInterrupt), folder.replacing(stale=["*.png"]) as files:
        files["device.json"] = DEVICE % 2
        raise KeyboardInterrupt
    with monkeypatch.context() as patch, pytest.raises(DatasetError, match="No space left"):
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError(28, "")))
        folder.commit({"images.png": picture, "device.json": DEVICE % 2}, ["sweep.png"])
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before

    with folder.replacing(stale=["*.png"]) as files:
        files["device.json"] = DEVICE % 2
    assert folder.names() == ["device.json", "mine.png"]
    assert folder.read_json("device.json", 1)["sites"] == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"modelTopology": {}}', "was not written by metafarm"),
        ('{"format_version": 1, "layers": []}', "was not written by metafarm"),
        ("[1, 2]", "was not written by metafarm"),
        ("", "is empty"),
        ('{"format_version": 1, "wei', "not valid JSON"),
        ('{"format_version": 2}', "Upgrade metafarm"),
    ],
)
def test_an_unreadable_record_is_refused_with_its_own_cause(text, cause, tmp_path):
    (tmp_path / "model.json").write_text(text)
    with pytest.raises(DatasetError, match=cause):
        Folder.at(tmp_path).read_json("model.json", 1)
