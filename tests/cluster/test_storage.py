"""Datasets on a real S3 server."""

import signal

import numpy as np
import pytest

from helpers import finish, make_dataset, rows, run_here, saved, scripted_study, start, wait_for
from metafarm import open_dataset
from metafarm.common import locks
from metafarm.common.locks import exclusive
from metafarm.common.storage import Folder
from metafarm.errors import DatasetError


def test_a_dataset_on_s3_survives_its_driver(cluster, tmp_path):
    study, out = saved(scripted_study(60), tmp_path), "s3://farm/sweep"
    command = (
        "simulate",
        study,
        "--out",
        out,
        "--grid",
        "--solver",
        "scripted",
        "--address",
        cluster.address,
    )
    driver = start(*command)
    wait_for(
        lambda: sum(n.startswith("part-") for n in Folder.at(out).names()) > 1, "the first rows"
    )
    driver.kill()
    finish(driver, -signal.SIGKILL)
    early = rows(out)
    run_here(*command)
    assert len({row["id"] for row in rows(out)}) == len(rows(out)) == 101
    assert all(row in rows(out) for row in early[:3])
    assert not [name for name in Folder.at(out).names() if name.startswith("_lease")]


def test_one_writer_at_a_time_and_a_lost_lease_is_noticed(s3):
    folder = Folder.at("s3://farm/held")
    with exclusive(folder) as check:
        with pytest.raises(DatasetError, match="Another command is writing"), exclusive(folder):
            pass
        check()
        folder.remove(folder.names()[0])
        with pytest.raises(DatasetError, match="Another command is writing"):
            check()


def test_a_lease_from_another_machine_is_watched_until_it_is_renewed_or_expires(s3, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 4)
    folder = Folder.at("s3://farm/elsewhere")
    with exclusive(folder) as check:
        monkeypatch.setattr(locks, "_machine_id", lambda: "0" * 32)
        with pytest.raises(DatasetError, match="Another command is writing"), exclusive(folder):
            pass
        check()
        (left,) = folder.names()
    folder.write(left, b"")  # as its command would have left it, had it been killed
    with exclusive(folder):
        assert left not in folder.names()


def test_a_corrupt_object_is_made_again(s3):
    out, points = "s3://farm/corrupt", np.array([[1.0], [2.0]])
    make_dataset(scripted_study(), points, out)
    before = rows(out)
    Folder.at(out).write(open_dataset(out).shards[-1], b"junk")
    make_dataset(scripted_study(), points, out)
    assert rows(out) == before


def test_a_missing_bucket_is_named(s3):
    with pytest.raises(DatasetError, match="s3://nowhere/data"):
        make_dataset(scripted_study(), np.array([[1.0]]), "s3://nowhere/data")
