"""`design angles` finds a solver's faults. Each is put into the real solver's answers."""

from dataclasses import replace

import numpy as np
import pytest

import metafarm
from helpers import film_study
from metafarm.solvers.fdtd.yee import YeeSolver

pytestmark = pytest.mark.usefixtures("no_ray")


def swept(tmp_path, monkeypatch, fault=None, angles=(0, 20), repeated=False):
    """`fault(scene)` gives the power to take from T and to add to R, and whether the run is ok."""
    solve = YeeSolver.solve

    def faulty(solver, scene):
        response = solve(solver, scene)
        if not fault or (solver.settings.recheck and not repeated):
            return response
        less, more, ok = fault(scene)
        changed = {
            axis: replace(s, transmittance=s.transmittance - less, reflectance=s.reflectance + more)
            for axis, s in response.scattering.items()
        }
        return replace(response, scattering=changed, converged=ok)

    monkeypatch.setattr(YeeSolver, "solve", faulty)
    options = {"at": {"a": 80, "b": 100}, "out": tmp_path, "solver": "yee"}
    return metafarm.sweep_angles(film_study(), angles, **options)


def test_a_sound_sweep_reports_small_differences_and_no_problem(tmp_path, monkeypatch):
    found = swept(tmp_path, monkeypatch)
    assert found["problems"] == {}
    assert len(found["rechecks"]) == 4
    rows = metafarm.open_dataset(tmp_path / "checks" / "angles-yee-standard")
    assert sorted(rows.points().tolist()) == [[80, 100, 0], [80, 100, 20]]
    assert max(own["recheck_difference"] for own in found["figures"].values()) < 0.005


def test_a_narrow_step_between_oblique_runs_is_found(tmp_path, monkeypatch, caplog):
    def step(scene):
        wrong = 0.033 * np.isin(scene.light.wavelengths, [1200, 1250]) * (scene.light.angle > 0)
        return wrong, wrong, True

    found = swept(tmp_path, monkeypatch, step)
    assert set(found["problems"]) == {"TM 20°", "TE 20°"}
    assert found["figures"]["TE 20°"]["recheck_difference"] == pytest.approx(0.033, abs=0.005)
    assert "independent repeat differs" in caplog.text


def test_a_jump_between_normal_and_barely_oblique_light_is_found(tmp_path, monkeypatch):
    def jump(scene):
        wrong = 0.03 * (scene.light.angle == 0)
        return wrong, wrong, True

    found = swept(tmp_path, monkeypatch, jump, [0], repeated=True)
    assert set(found["problems"]) == {"TM 0°", "TE 0°"}


@pytest.mark.parametrize(
    ("fault", "said"), [((0, 0.01, True), "conservation by 0.01"), ((0, 0, False), "status is")]
)
def test_a_doubtful_row_is_reported_beside_the_result(fault, said, tmp_path, monkeypatch):
    assert said in swept(tmp_path, monkeypatch, lambda _: fault, [0])["problems"]["TM 0°"]
    assert (tmp_path / "angles.png").exists()
