"""The CUDA target, in Numba's simulator, or on the GPU if this machine has one."""

import os
import re
import subprocess
import sys
import threading
from contextlib import closing
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import numba
import numpy as np
import pytest

from helpers import patterned, rectangle, scene_of
from metafarm import Cut, load_study
from metafarm.errors import SetupError
from metafarm.jobs import in_process
from metafarm.jobs.rows import RowJob, Rows
from metafarm.run.conformance import CASES, SCALE
from metafarm.solvers import GpuSolver, SolverSpec
from metafarm.solvers.fdtd.grid.run import Run
from metafarm.solvers.fdtd.grid.sources import Source
from metafarm.solvers.fdtd.yee.equations import MU
from metafarm.solvers.fdtd.yee.gpu import find_gpu
from metafarm.solvers.settings import Settings

pytestmark = pytest.mark.skipif(
    not find_spec("numba_cuda") and "CI" not in os.environ, reason="numba-cuda is not installed"
)
DRAFT = SolverSpec("yee", Settings(accuracy="draft", time_stepping=True))
COARSE = SolverSpec("yee", Settings(accuracy="draft", step=70, time_stepping=True))
# Device functions ask the GPU what to compile for, so an H100's answer is given in its place.
COMPILE = """
import sys, types
from metafarm.solvers.fdtd.yee.gpu import image, kernel, target
from numba.cuda import dispatcher
dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=(9, 0))
for kind in (image.Kind(oblique=False, huge=False), image.Kind(oblique=True, huge=True)):
    print(target.cuda.compile_ptx(*kernel.build_kernel(kind), cc=(9, 0))[0])
assert "ray" not in sys.modules
"""


def part(name):
    """Imported late, since numba-cuda decides on import whether it simulates."""
    return import_module(f"metafarm.solvers.fdtd.yee.gpu.{name}")


@pytest.fixture(scope="module", autouse=True)
def ptx():
    """Compiled by another process, while the other tests run."""
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0"}
    command = [sys.executable, "-c", COMPILE]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        yield cache(lambda: (process.communicate()[0], process.returncode))
        process.kill()


@pytest.fixture(scope="module", autouse=True)
def simulated():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("METAFARM_GPU", raising=False)
        try:
            find_gpu()
        except SetupError:
            patch.setenv("NUMBA_ENABLE_CUDASIM", "1")
            numba.config.reload_config()
        if part("target").SIMULATED:
            # The simulator spins while its threads work, which would double the time.
            def start(thread):
                threading.Thread.start(thread)
                if part("target").THREADS == 1:
                    thread.join()

            patch.setattr("numba.cuda.simulator.kernel.BlockThread.start", start)
        yield part("target").SIMULATED
    numba.config.reload_config()


def distance(one, other):
    return max(one.scattering[p].distance(other.scattering[p]).max() for p in one.scattering)


def samples(solver, run, count):
    with solver.start(run) as stepper:
        return stepper.advance(count)[0]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_conformance(case):
    scene = case.load().scene()
    with closing(DRAFT.build()) as gpu:
        assert isinstance(gpu, GpuSolver)
        found = gpu.solve(scene)
    assert found.converged
    assert case.error(scene, found) <= case.tolerance * SCALE["draft"]
    assert distance(found, DRAFT.build_on_cpu().solve(scene)) < 1e-4


@pytest.mark.parametrize("angle", [0, 25])
def test_every_term_gives_the_cpu_s_fields_with_no_symmetry_to_help(angle):
    study = patterned(rectangle([330, 150], angle=30, center=[120, 90]), wavelengths=[1100])
    study["materials"]["cr"] = {"library": "Cr/Rakic-BB"}
    study["materials"]["crystal"] = {"n": [1.7, 1.5, 1.6], "angle": 30}
    study["cell"]["layers"] += [
        {"thickness": 0, "shapes": [rectangle([210, 130], "pec", angle=-20)]},
        {"thickness": 70, "material": "crystal"},
        {"thickness": 70, "shapes": [{"type": "circle", "diameter": 230, "material": "cr"}]},
    ]
    study["light"] |= {"angle": angle, "azimuth": 2 * angle}
    scene, cuts = scene_of(study), [Cut("x", 50, margin=100), Cut("z", 120)]
    for polarization in "x" if angle else "xy":  # at an azimuth, each is a sum of the same two runs
        found, exact = (
            solver.fields(scene, cuts, polarization)
            for solver in (COARSE.build_on_gpu(), COARSE.build_on_cpu())
        )
        for one, other in zip(found, exact, strict=True):
            assert abs(other.e).max() > 0.1
            np.testing.assert_allclose(one.e, other.e, atol=1e-4)
            np.testing.assert_allclose(one.h, other.h, atol=1e-4)


@pytest.mark.parametrize("source", [Source(), Source(side=1, component=1, order=(1, 1))], ids=str)
def test_a_gold_disc_on_a_graded_grid_gives_the_cpu_s_fields_from_either_side(source):
    disc = {"type": "circle", "diameter": 240, "material": "gold"}
    study = patterned(disc, thickness=60)
    study["materials"]["gold"] = {"library": "Au/Johnson"}
    scene = scene_of(study)
    run = Run(scene, scene, source=source)
    with DRAFT.build_on_cpu().start(run) as stepper:
        exact = stepper.advance(4)[0]
        assert stepper.memory.table[:, MU].all()  # which is how the kernels learn of the grading
    found = samples(DRAFT.build_on_gpu(), run, 4)
    assert abs(found - exact).max() < 1e-4 * abs(exact).max()


def test_a_flat_stack_does_not_start_the_gpu(monkeypatch):
    monkeypatch.setattr(part("solver"), "require_agreement", lambda _: pytest.fail("it compiled"))
    scene, gpu = CASES[0].load().scene(), SolverSpec("yee").build_on_gpu()
    gpu.prepare(scene)
    assert gpu.solve(scene).converged


def test_more_threads_shorter_columns_and_wider_indices_change_nothing(simulated, monkeypatch):
    if not simulated:
        pytest.skip("a GPU always has many threads")
    scene = scene_of(patterned(rectangle([230, 120], angle=30), wavelengths=[900, 1500]))
    run, solver, device = Run(scene, scene), COARSE.build_on_gpu(), part("device")
    alone = samples(solver, run, 2)
    monkeypatch.setattr(part("target"), "THREADS", 7)
    monkeypatch.setattr(device, "HEIGHT", 2)
    monkeypatch.setattr(part("image"), "HUGE", 0)
    monkeypatch.setattr(part("solver"), "require_agreement", lambda _: None)  # too slow in threads
    monkeypatch.setattr(device, "compiled", device.compiled.__wrapped__)
    assert abs(alone).max() > 0
    np.testing.assert_array_equal(samples(solver, run, 2), alone)


@pytest.mark.parametrize(("pool_bytes", "shared"), [(1 << 24, True), (1, False)])
def test_jobs_share_launches_or_wait_for_room_and_keep_their_answers(
    monkeypatch, pool_bytes, shared
):
    study = patterned(rectangle(["v", 140], angle="v - 100"), thickness="v", polarizations="x")
    study = load_study(study | {"parameters": {"v": {"min": 100, "max": 300}}})
    # The pool grows to the largest run, so no two of these may fit in the room of one.
    jobs = [RowJob(np.array([v])) for v in (210.0, 230.0, 250.0, 270.0, 300.0)]
    alone = [row for job in jobs for row in in_process(Rows(study), COARSE, iter([job]), 1)]

    device, batches = part("device"), []

    def launch(self, batch, steps, launch=device.Device.launch):
        batches.append(len(batch))
        return launch(self, batch, steps)

    monkeypatch.setattr(device.Device, "launch", launch)
    monkeypatch.setattr(device, "POOL_BYTES", pool_bytes)
    monkeypatch.setattr(part("queue"), "LAUNCH_STEPS", 37)  # so that launches end between samples
    together = sorted(in_process(Rows(study), COARSE, iter(jobs), 5), key=lambda row: row.point[0])
    assert (max(batches) > 1) == shared
    for one, other in zip(alone, together, strict=True):
        np.testing.assert_equal(one.outputs, other.outputs)
        assert other.cpu_seconds > 0


def test_a_run_that_diverges_on_the_gpu_is_done_on_a_core(monkeypatch):
    def advance(self, count):
        return np.full((count, 2, 4, self.memory.ny, self.memory.nx), np.nan), []

    scene = scene_of(patterned(rectangle([230, 120])))
    with closing(COARSE.build_on_gpu()) as solver:
        solver.prepare(scene)
        monkeypatch.setattr(part("stepper").GpuStepper, "advance", advance)
        np.testing.assert_array_equal(
            solver.solve(scene).jones(), COARSE.build().solve(scene).jones()
        )


def test_a_gpu_that_differs_from_the_cpu_is_refused(monkeypatch):
    device = part("device").Device
    monkeypatch.setattr(part("check"), "_passed", set())
    monkeypatch.setattr(device, "fetch", lambda *given, fetch=device.fetch: fetch(*given) * 1.0002)
    with pytest.raises(SetupError, match=r"differ from the CPU's by 2.0e-04.*METAFARM_GPU=0"):
        DRAFT.build().solve(CASES[0].load().scene())


def test_a_failed_launch_and_a_full_device_are_reported(monkeypatch):
    scene, gpu = CASES[0].load().scene(), DRAFT.build_on_gpu()
    gpu.prepare(scene)
    gpu.close()
    with monkeypatch.context() as patch:
        context = type(part("target").cuda.current_context())
        patch.setattr(context, "get_memory_info", lambda _: type("Info", (), {"free": 1000}))
        with pytest.raises(SetupError, match=r"needs 0.0 GB on the GPU"):
            gpu.solve(scene)
    with monkeypatch.context() as patch:
        patch.setattr(part("device").Device, "launch", lambda *_: 1 / 0)
        with pytest.raises(SetupError, match="The GPU failed: ZeroDivisionError"):
            gpu.solve(scene)
    assert gpu.solve(scene).converged


def test_the_gpu_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("METAFARM_GPU", "0")
    assert not isinstance(DRAFT.build(), GpuSolver)


def test_the_kernels_compile_to_single_precision_ptx(ptx):
    code, status = ptx()
    assert status == 0
    assert code.count(".target sm_90") == code.count(".entry") == 2
    assert "fma.rn.f32" in code
    assert ".f64" not in code
    # Only the barrier is called, and no field is read through the cache that barriers leave stale.
    calls = set(re.findall(r"\.func\s+(?:\(.*?\))?\s*(\w+)", code))
    assert calls == {"cudaCGGetIntrinsicHandle", "cudaCGSynchronize"}
    assert "ld.global.nc" not in code
