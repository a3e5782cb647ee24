"""Acquisition and a campaign's rounds, without Ray."""

from dataclasses import replace

import numpy as np
import pytest

from helpers import committed, film_study, patterned, rectangle, scripted_study, wait_for
from metafarm import load_model, load_study, open_dataset
from metafarm.common.storage import Folder
from metafarm.errors import InputError
from metafarm.formats.campaign import Record
from metafarm.jobs import in_process as simulate_here
from metafarm.study.sampling import find_rows, grid, sample
from metafarm.study.symmetric_copies import find_twins
from metafarm_training.campaigns.acquisition import PointChooser, disagreement_at
from metafarm_training.campaigns.options import Options, make_plan
from metafarm_training.campaigns.report import compare_curves
from metafarm_training.campaigns.rounds import run_round
from metafarm_training.campaigns.running import copy_rows
from metafarm_training.fitting.placement import in_process

FILM = load_study(film_study())
TRIED = sample(FILM.space, 32)


class Unsure:
    """Stands in for a surrogate whose members disagree in one corner."""

    network = None

    def __init__(self, there=1.0, edge=200):
        self.there, self.edge = there, edge

    def disagreement(self, points):
        return np.where((points > self.edge).all(axis=1), self.there, 0.01)


def chooser(strategy, **options):
    return PointChooser(FILM, [], strategy, 0, TRIED[:0], **options)


@pytest.mark.parametrize("strategy", ["active", "variance", "lcmd"])
def test_a_batch_leans_to_the_unsure_corner_without_huddling(strategy):
    active, sobol = (
        chooser(strategy).guided(24, TRIED, Unsure()),
        chooser("sobol").unguided(24, TRIED),
    )
    np.testing.assert_array_equal(sobol, sample(FILM.space, 56)[32:])
    assert (active > 200).all(axis=1).sum() > 4 * (sobol > 200).all(axis=1).sum()
    gaps = np.linalg.norm(active[:, None] - active, axis=2) + 1000 * np.eye(24)
    assert gaps.min() > 4


def test_the_random_strategy_continues_its_own_sequence():
    sequence = sample(FILM.space, 12, "random", 0)
    np.testing.assert_array_equal(chooser("random").unguided(8, sequence[:4]), sequence[4:])


def test_one_tiny_patch_of_great_doubt_does_not_take_the_batch():
    model = Unsure(1e6, 230)  # a hundredth of the ranges
    active, top = (chooser(name).guided(12, TRIED, model) for name in ("active", "top"))
    assert (top > 230).all()
    assert (active > 230).all(axis=1).sum() <= 2


def test_structures_that_are_slow_to_simulate_are_picked_less_often():
    costs = (TRIED, np.where(TRIED[:, 0] > 150, 10.0, 1.0))
    free, priced = (chooser("active").guided(24, TRIED, Unsure(0.01), c) for c in (None, costs))
    assert (priced[:, 0] > 150).sum() < (free[:, 0] > 150).sum() / 2


def test_test_points_and_symmetric_copies_are_never_picked():
    values = {"values": [100, 150, 200, 250]}
    study = load_study(
        patterned(rectangle(["a", "b"])) | {"parameters": {"a": values, "b": values}}
    )
    tried, reserved = np.array([[100.0, 150]]), np.array([[200.0, 250]])
    picked = PointChooser(study, find_twins(study), "active", 0, reserved).guided(
        16, tried, Unsure()
    )
    assert len(picked) == 8  # of ten distinct structures
    both_ways = np.vstack([picked, picked[:, ::-1]])
    missing = grid(study.space)[find_rows(grid(study.space), both_ways) < 0]
    assert missing.tolist() == [[100, 150], [150, 100], [200, 250], [250, 200]]


def finished(folder, study=FILM, strategy="active", fitter=in_process, overlap=False, **options):
    options = {"recipe": "quick", "effort": 0.04, "accuracy": "draft"} | options
    plan = make_plan(study, Folder.at(folder), Options(**options))
    plan, record = replace(plan, executor=simulate_here, overlap=overlap), Record(strategy, 0, 4)
    if not (folder / "campaign.json").exists():
        record.save(plan.folder)
    while not plan.limits.reached(record):
        record = run_round(plan, fitter)
    return record.finished


def test_rounds_warm_start_and_pick_the_same_whether_or_not_they_overlap(tmp_path):
    starts = []

    def fitter(task, *rest):
        starts.append(task.start is not None)
        # The next round's Sobol share must come in while this fit is still going on.
        wanted, dataset = [12, 22, 30][len(starts) - 1], tmp_path / "busy" / "dataset"
        wait_for(lambda: len(committed(dataset)) == wanted, f"{wanted} rows", 30)
        return in_process(task, *rest)

    busy = finished(tmp_path / "busy", fitter=fitter, overlap=True, budget=30, rounds=3)
    plain = finished(tmp_path / "plain", budget=30, rounds=3)
    assert [entry["rows"] for entry in busy] == [10, 20, 30]
    assert [entry["points"] for entry in busy] == [entry["points"] for entry in plain]
    assert starts == [False, True, True]
    model = load_model(tmp_path / "busy")
    assert (~model.has_seen(open_dataset(tmp_path / "busy/dataset").points(), "fitted")).sum() >= 4


def test_a_campaign_stops_at_its_error_or_its_solver_time(tmp_path):
    errors = [e["validation_mse"] for e in finished(tmp_path / "whole", budget=24, rounds=3)][:2]
    stopped = finished(tmp_path / "a", budget=24, rounds=3, target_error=min(errors))
    assert [entry["rows"] for entry in stopped] == [8, 16][: 1 + np.argmin(errors)]
    each = finished(tmp_path / "b", budget=8)[-1]["solver_cpu_seconds"] / 8
    spent = [
        e["solver_cpu_seconds"] / each for e in finished(tmp_path / "c", solver_seconds=40 * each)
    ]
    assert spent[-2] < 40
    assert spent[-1] == pytest.approx(40, rel=0.25)
    with pytest.raises(InputError, match="--budget"):
        finished(tmp_path / "d", target_error=1e-4)


def test_a_campaign_goes_on_from_a_dataset_and_a_model_within_its_candidates(tmp_path):
    finished(tmp_path / "old", budget=12, rounds=1)
    old, allowed = open_dataset(tmp_path / "old" / "dataset"), sample(FILM.space, 30, "random", 9)
    copy_rows(old, Folder.at(tmp_path / "new" / "dataset"))
    options = {"from_model": tmp_path / "old", "candidates": allowed}
    (entry,) = finished(tmp_path / "new", budget=20, rounds=2, **options)
    assert (entry["rows"], len(entry["points"])) == (20, 8)
    assert (find_rows(np.array(entry["points"]), allowed) >= 0).all()
    first = load_model(tmp_path / "old").provenance["job"]
    assert load_model(tmp_path / "new").provenance["started_from"] == first


def test_each_fidelity_is_a_dataset_of_its_own(tmp_path):
    last = finished(tmp_path, budget=8, drafts=4, accuracy="standard")[-1]
    parts = {name: open_dataset(tmp_path / name) for name in ("dataset", "draft", "test")}
    levels = [part.header.solver.settings.accuracy for part in parts.values()]
    assert levels == ["standard", "draft", "standard"]
    assert (last["rows"], last["draft_rows"]) == (8, 32)
    assert (find_rows(parts["dataset"].points(), parts["draft"].points()) >= 0).all()
    costs = [parts[name].to_pandas()["cpu_seconds"].sum() for name in ("dataset", "draft")]
    assert last["solver_cpu_seconds"] == pytest.approx(sum(costs))


def test_a_goal_draws_the_picks_to_the_quarter_wave_film(tmp_path):
    options = {"goal": "mean", "output": "reflectance_x", "effort": 1}
    points = np.array(finished(tmp_path, budget=32, rounds=2, **options)[-1]["points"])[2:]
    assert np.median(abs(points @ [1.5, 1.4] - 1100 / 4)) < 40  # of 145 to 725


def test_a_failed_point_is_replaced_and_not_tried_again(tmp_path):
    study, cues = load_study(scripted_study()), [903.0, *range(0, 900, 50)]
    options = {"solver": "scripted", "candidates": np.array(cues)[:, None]}
    rounds = finished(tmp_path, study, budget=16, rounds=2, **options)
    assert [entry["failed"] for entry in rounds] == [1, 0]
    assert rounds[-1]["rows"] == 16


def test_a_campaign_runs_on_macrocells(tmp_path):
    study = load_study("macrocell-diameter").resized(2, 2)
    study = study.varied(solver={"step": 60, "tolerance": 0.05})
    rounds = finished(tmp_path, study, budget=16, rounds=2, effort=0.05)
    assert rounds[-1]["rows"] == 16
    assert set(rounds[-1]["test"]) == {f"field_{a}x_{p}" for a in "xy" for p in ("re", "im")}


def test_the_share_of_sobol_s_cost_is_read_off_the_curves():
    def falling(scale):
        return [
            [{"rows": n, "solver_cpu_seconds": 2 * n, "test_mse": scale / n**2} for n in (10, 100)]
        ]

    found = compare_curves({"sobol": falling(1), "better": falling(0.25), "worse": falling(2)})
    assert found["better"]["share_of_sobol_rows"] == pytest.approx(0.5)
    assert found["worse"]["share_of_sobol_solver_cpu_seconds"] is None


def test_the_quick_doubt_is_the_members_spread_over_the_spectra(model_of):
    model = model_of("absorber")
    points = sample(model.study.space, 8)
    np.testing.assert_allclose(
        disagreement_at(model, points), model.disagreement(points), rtol=1e-3
    )
