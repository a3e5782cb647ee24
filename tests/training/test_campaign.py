"""The whole loop on a private Ray, installed from a git URL and from a wheel."""

import json
import re
import signal
import time

import httpx2
import psutil
import pytest

from helpers import (
    committed,
    film_study,
    finish,
    free_port,
    living,
    named,
    run,
    saved,
    start,
    wait_for,
    watching_litter,
)
from installs import from_wheel_and_git, outside
from metafarm import campaign, load_model, open_dataset
from metafarm.cli import app
from metafarm.errors import DatasetError


def rounds(folder):
    record = folder / "campaign.json"
    return (
        [r for r in json.loads(record.read_text())["rounds"] if "rows" in r]
        if record.exists()
        else []
    )


def explore(root, **installed):
    port = free_port()
    server = start("serve", root, "--port", port, **installed)
    try:
        wait_for(lambda: server.net_connections(), "the server")
        with httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
            files = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', client.get("/").text)
            assert files
            assert all(client.get(file).is_success for file in files)
            assert client.get("api/datasets/out/dataset/rows").json()["num_rows_total"] >= 10
    finally:
        server.kill()
        finish(server, -signal.SIGKILL)


@pytest.fixture(scope="module")
def pythons(tmp_path_factory):
    return from_wheel_and_git(tmp_path_factory.mktemp("pythons"))


def test_a_small_campaign_needs_no_ray_and_no_checkout(tmp_path, pythons):
    watched, litter = watching_litter(tmp_path)
    watched["env"] = outside(watched["env"])
    options = ("--budget", 8, "--accuracy", "draft", "--effort", 0.2, "--out", "out")
    said = run(
        "campaign",
        saved(film_study(), tmp_path),
        *options,
        python=pythons[1],
        cwd=tmp_path,
        **watched,
    )
    assert "Ray" not in said
    assert not litter(said)
    assert [entry["rows"] for entry in rounds(tmp_path / "out")] == [8]
    assert (tmp_path / "out" / "report.html").exists()


def test_a_campaign_on_meep_survives_a_kill_and_ends_in_a_checked_design(
    tmp_path, outside_contacts, pythons, no_ray, request
):
    hostile = '<script>alert("x")</script> $\\frac$'
    study, out = film_study() | {"name": hostile, "description": hostile}, tmp_path / "out"
    command = ("campaign", saved(study, tmp_path), "--out", out, "--budget", 20, "--rounds", 2)
    command += ("--solver", "meep", "--accuracy", "draft", "--recipe", "quick")
    watched, litter = watching_litter(tmp_path)
    watched["env"] = outside(watched["env"])
    wheel, git = ({"python": python, "cwd": tmp_path} | watched for python in pythons)
    # The campaign is begun with one solver worker, and continued with one for each core.
    driver, listening = start(*command, "--workers", 1, **git), set()
    request.addfinalizer(lambda: driver.poll() is None and driver.kill())

    def first_round():
        family = {process.pid for process in driver.children(recursive=True)}
        sockets = psutil.net_connections("tcp")
        listening.update(s.laddr.ip for s in sockets if s.status == "LISTEN" and s.pid in family)
        time.sleep(0.5)
        return rounds(out)

    first = wait_for(first_round, "the first round", 200)
    family = driver.children(recursive=True)
    assert named(family, "ray::RayTrainWorker")
    driver.kill()
    said = finish(driver, -signal.SIGKILL)
    wait_for(lambda: not living(family), "Ray to leave", 30)
    assert not litter(said)
    assert set() < listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    early = committed(out / "dataset")

    explore(tmp_path, **git)

    assert not litter(run(*command, **wheel))
    assert list(out.glob("_tune/*/*/events.out.tfevents.*"))
    explore(tmp_path, **wheel)
    assert rounds(out)[0] == first[0]
    assert [entry["rows"] for entry in rounds(out)] == [10, 20]
    assert set(early) < set(committed(out / "dataset"))
    assert not set(committed(out / "dataset")) & set(committed(out / "test"))
    assert set(open_dataset(out / "dataset").to_pandas()["solver"]) == {"meep"}
    assert load_model(out / "model").provenance["rows"] == 20
    assert (
        rounds(out)[1]["test"]["t_xx_re"]["mse"] < rounds(out)[0]["test"]["t_xx_re"]["mse"] < 0.05
    )

    # The campaign has shown that MEEP runs on Ray, so the design is checked in this process.
    design = ["design", "best", str(out), "--output", "reflectance_x", "--accuracy", "draft"]
    assert not app(design, standalone_mode=False)
    means = json.loads((out / "design.json").read_text())["means"]
    assert means["yee"] == pytest.approx(means["meep"], abs=0.003)
    assert means["yee"] == pytest.approx(means["surrogate"], abs=0.03)
    assert len(committed(out / "dataset")) == 20
    page = (out / "report.html").read_text()
    assert "<script" not in page
    assert "checks/meep-draft" in page
    sources = re.findall(r'(?:src|href)="(.{5})', page)
    assert sources == ["data:"] * 7
    assert outside_contacts.read_text() == ""

    with pytest.raises(DatasetError, match="was started with seed 0, not 1"):
        campaign(study, out, budget=30, seed=1, solver="meep", accuracy="draft")
    with pytest.raises(DatasetError, match="solver is meep there and yee here"):
        campaign(study, out, budget=30, solver="yee", accuracy="draft")
