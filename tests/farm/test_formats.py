"""The readers of models, campaigns and designs: older, newer and damaged files."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from metafarm.common.storage import Folder
from metafarm.errors import DatasetError
from metafarm.formats.campaign import CAMPAIGN_FORMAT
from metafarm.formats.design import DESIGN_FORMAT, DEVICE_FORMAT
from metafarm.formats.model import MODEL_FORMAT
from metafarm.formats.versions import Format

RELEASED = Path(__file__).parents[1] / "released" / "4ec2253"


@pytest.mark.parametrize(
    ("form", "place", "key"),
    [
        (MODEL_FORMAT, "campaign/model", "bounds"),
        (CAMPAIGN_FORMAT, "campaign", "rounds"),
        (DESIGN_FORMAT, "campaign", "curves"),
        (DEVICE_FORMAT, "lens", "device"),
    ],
)
def test_a_released_file_is_read_and_a_newer_or_damaged_one_is_refused(form, place, key, tmp_path):
    path = Path(shutil.copy(RELEASED / place / form.file, tmp_path))
    stored, read = json.loads(path.read_text()), form.read(Folder.at(tmp_path))
    read = json.loads(json.dumps(read if isinstance(read, dict) else vars(read)))
    assert {name: (read | {"format_version": 1})[name] for name in stored} == stored

    for change, cause in (
        ({"format_version": form.version + 1}, "Upgrade metafarm"),
        ({key: 7}, rf"{form.file} is damaged \({key}"),
    ):
        path.write_text(json.dumps(stored | change))
        with pytest.raises(DatasetError, match=cause):
            form.read(Folder.at(tmp_path))


@pytest.mark.parametrize(
    "stored",
    [
        {"format_version": 1, "size_um": 2},
        {"format_version": 2, "size": 2000},
        {"format_version": 3, "radius": 1000},
    ],
)
def test_an_older_file_passes_through_only_the_later_migrations(stored, tmp_path):
    @dataclass
    class Disc:
        radius: float

    steps = (lambda old: {"size": 1000 * old["size_um"]}, lambda old: {"radius": old["size"] / 2})
    (tmp_path / "disc.json").write_text(json.dumps(stored))

    assert Format("disc.json", Disc, steps).read(Folder.at(tmp_path)) == Disc(1000)
