"""Every check and benchmark that needs a GPU. It runs without Ray, and without being installed.

python benchmarks/gpu.py [conformance nanofins macrocell lens training]

The exit status is 1 if a check fails. With NUMBA_ENABLE_CUDASIM=1 the same steps run on tiny
grids, and no speed is printed.
"""

import os
import sys
import time
import traceback
from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import product, starmap, takewhile
from pathlib import Path

import numpy as np
import yaml

sys.path.insert(0, str(Path(__file__).parents[1] / "farm"))
sys.path.insert(0, str(Path(__file__).parents[1] / "training"))

from metafarm import Cut, MetafarmError, load_study
from metafarm.dataset import Row
from metafarm.jobs.rows import RowJob, Rows, typical_scene
from metafarm.jobs.this_process import run_jobs
from metafarm.run.conformance import CASES, SCALE
from metafarm.solvers import SolverSpec
from metafarm.solvers.fdtd.grid.run import Run
from metafarm.solvers.fdtd.yee import YeeSolver
from metafarm.solvers.fdtd.yee.cpu import YeeStepper
from metafarm.solvers.fdtd.yee.gpu import find_gpu
from metafarm.solvers.settings import Settings
from metafarm.study.loading import BUILT_IN
from metafarm.study.sampling import sample

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM", "0") != "0"
AGREEMENT = 1e-4
SECONDS = 30  # after which a benchmark starts no more work
GOLD_DISC = {
    "name": "gold-disc",
    "unit": "nm",
    "materials": {"gold": {"library": "Au/Johnson"}, "glass": {"n": 1.5}},
    "cell": {
        "period": [300, 300],
        "below": "glass",
        "above": "air",
        "layers": [
            {"thickness": 40, "shapes": [{"type": "circle", "diameter": 120, "material": "gold"}]}
        ],
    },
    "light": {"from": "below", "wavelengths": [650, 700, 800], "polarizations": ["x"]},
}
failures = []


def check(name, value, allowed=AGREEMENT):
    passed = value <= allowed
    print(f"{'ok' if passed else 'FAILED':<7}{name}: {value:.1e}, where {allowed:.1e} is allowed")
    failures.extend([] if passed else [name])


def speed(name, cell_steps, seconds, target=None):
    if not SIMULATED:
        aim = f"; the target on an H100 is {target:,} M" if target else ""
        print(f"{'':<7}{name}: {cell_steps / seconds / 1e6:,.0f} M cell-steps/s{aim}")


def settings_of(study, accuracy="standard"):
    return (
        study.settings("draft").model_copy(update={"step": 45})
        if SIMULATED
        else study.settings(accuracy)
    )


def relative(found, exact):
    return abs(found - exact).max() / abs(exact).max()


def distance(one, other):
    return max(one.scattering[p].distance(other.scattering[p]).max() for p in one.scattering)


class Louder(YeeSolver):
    """The CPU with a stronger source, which changes nothing but the rounding."""

    def start(self, run):
        stepper = YeeStepper(run, self.settings, self.threads)
        stepper.pulse = replace(stepper.pulse, current=1.1 * stepper.pulse.current)
        return nullcontext(stepper)


def compare(name, study, accuracy="standard"):
    """Summing the ring-down magnifies rounding, so a spectrum is allowed what the CPU's shows."""
    settings, scene = settings_of(study, accuracy), typical_scene(study).lit_from_below()
    cpu, run = YeeSolver(settings), Run(scene, scene)
    exact = cpu.solve(scene)
    rounding = distance(exact, Louder(settings).solve(scene))
    with closing(YeeSolver.on_gpu(settings)) as gpu:
        with gpu.start(run) as one, cpu.start(run) as other:
            runs = len(scene.light.polarizations)
            count = exact.cell_steps // (runs * other.cells * other.pulse.every)
            check(
                f"{name}: fields against the CPU",
                relative(one.advance(count)[0], other.advance(count)[0]),
            )
        label = f"{name}: spectra against the CPU, whose rounding moves them by {rounding:.1e}"
        check(label, distance(gpu.solve(scene), exact), max(AGREEMENT, 5 * rounding))


def array_of(sites):
    study = yaml.safe_load((BUILT_IN / "macrocell-diameter.yaml").read_text())
    study["parameters"]["diameter"]["shape"] = study["cell"]["array"]["shape"] = [sites, sites]
    study = load_study(study)
    return study, study.scene(np.random.default_rng(0).uniform(100, 240, sites**2))


def time_stepping(name, stepper, samples, target=None):
    """Steps and monitors alone. The device may be a call ahead, at the end as at the start."""
    stepper.advance(samples)
    began, calls = time.perf_counter(), 0
    while calls < (1 if SIMULATED else 50) and time.perf_counter() < began + SECONDS:
        stepper.advance(samples)
        calls += 1
    cell_steps = calls * samples * stepper.pulse.every * stepper.cells
    speed(f"{name}, stepping", cell_steps, time.perf_counter() - began, target)


def conformance():
    from metafarm.solvers.fdtd.yee.gpu.check import disagreement
    from metafarm.solvers.fdtd.yee.gpu.image import Kind

    for kind in starmap(Kind, product((False, True), repeat=2)):
        check(f"the first-use check of {kind}", disagreement(kind))
    settings = Settings(accuracy="draft" if SIMULATED else "standard", time_stepping=True)
    cpu = YeeSolver(settings)
    with closing(YeeSolver.on_gpu(settings)) as gpu:
        for case in CASES:
            scene = case.load().scene()
            found = gpu.solve(scene)
            error = case.error(scene, found) if found.converged else np.inf
            check(case.name, error, case.tolerance * SCALE[settings.accuracy])
            check(f"{case.name} against the CPU", distance(found, cpu.solve(scene)))
        cuts = [Cut("y", 0, margin=200), Cut("z", 300)]
        for found, exact in zip(gpu.fields(scene, cuts), cpu.fields(scene, cuts), strict=True):
            check(f"E on a {found.cut.axis} cut", relative(found.e, exact.e))
    for name in ("pillar", "absorber", "double-ellipse"):
        compare(name, load_study(name))
    compare("a gold disc on a graded grid", load_study(GOLD_DISC), "draft")


def nanofins():
    """Whole jobs, from the geometry to the row, as a worker takes them."""
    study = load_study("nanofin")
    settings, points, counted = settings_of(study), sample(study.space, 8 if SIMULATED else 512), []
    spec = SolverSpec("yee", settings)
    with closing(YeeSolver.on_gpu(settings)) as gpu:
        gpu.solve(typical_scene(study))  # compiles the kernel, and designs the boundaries

        def solve(scene, solve=gpu.solve):
            response = solve(scene)
            counted.append(response.cell_steps)
            return response

        gpu.solve, began = solve, time.perf_counter()
        jobs = takewhile(lambda _: time.perf_counter() < began + SECONDS, map(RowJob, points))
        rows = list(run_jobs(Rows(study), gpu, jobs, spec))
        speed(f"{len(rows)} nanofins", sum(counted), time.perf_counter() - began, 20_000)
    check("failed nanofins", sum(not isinstance(row, Row) for row in rows), 0)
    rows = rows[:: max(1, len(rows) // 8)]
    exact = run_jobs(Rows(study), YeeSolver(settings), (RowJob(row.point) for row in rows), spec)
    errors = [
        abs(row.outputs[name] - other.outputs[name]).max()
        for row, other in zip(rows, exact, strict=True)
        for name in row.outputs
    ]
    check(f"{len(rows)} batched nanofins against the CPU", max(errors))


def macrocell():
    study, scene = array_of(2 if SIMULATED else 9)
    compare("a draft macrocell", study, "draft")
    with closing(YeeSolver.on_gpu(settings_of(study))) as gpu:
        with gpu.start(Run(scene, scene)) as stepper:
            time_stepping("9x9 macrocell", stepper, 4, 40_000)
        began = time.perf_counter()
        cell_steps = gpu.solve(scene).cell_steps
        speed("9x9 macrocell, with set-up and spectra", cell_steps, time.perf_counter() - began)


def lens():
    """About 10 GB of fields, which is more than signed 32-bit indices can reach."""
    study, scene = array_of(3 if SIMULATED else 42)
    settings, run = settings_of(study), Run(scene, scene)
    with YeeSolver(settings, os.cpu_count()).start(run) as stepper:
        exact = stepper.advance(2)[0]
    with closing(YeeSolver.on_gpu(settings)) as gpu, gpu.start(run) as stepper:
        found = stepper.advance(2)[0]
        check("a lens's first samples against the CPU", relative(found, exact))
        time_stepping(f"a lens of {stepper.cells / 1e6:.0f} M cells", stepper, 1)


def training():
    """Our loop against a plain DataLoader loop on the same ensemble, and GPU weights on the CPU."""
    import torch

    from metafarm_training.data.examples import open_examples
    from metafarm_training.fitting.loop import fit
    from metafarm_training.fitting.process import TrainingProcess, best_device
    from metafarm_training.fitting.train import plan_task
    from metafarm_training.models.surrogate import Surrogate
    from metafarm_training.recipes.recipe import Recipe

    examples = open_examples(Path(__file__).parents[1] / "gallery" / "absorber" / "dataset")
    device, steps = best_device(), 5 if SIMULATED else 300

    def task(steps):
        stage = {"steps": steps, "batch": 512, "learning_rate": 0.003}
        return plan_task(
            examples, Recipe(members=8, model={"architecture": "mlp"}, stages=[stage]), 0
        )

    small = task(20)
    fits = [fit(small, TrainingProcess(device=where)) for where in (device, torch.device("cpu"))]
    header, points = small.examples.header, examples.points[:64]
    models = [
        Surrogate.assemble(header, small.recipe, f.weights, None, {}).validated(f.validation)
        for f in fits
    ]
    check(
        "a model trained on the GPU, against the CPU's",
        relative(*(m.evaluate(points)[0] for m in models)),
        1e-3,
    )

    long = task(steps)
    history = fit(long, TrainingProcess(device=device)).history
    ours = (history[-1]["epoch"] - history[0]["epoch"]) / (
        history[-1]["seconds"] - history[0]["seconds"]
    )
    network = models[1].network.requires_grad_()
    rows = long.examples.take(slice(long.training))
    rows = torch.utils.data.TensorDataset(
        *network.encode(torch.tensor(rows.points).float(), torch.tensor(rows.values))
    )
    loader = torch.utils.data.DataLoader(rows, 512, shuffle=True)
    optimizer, began = torch.optim.Adam(network.to(device).parameters()), time.perf_counter()
    for _ in range(epochs := steps // len(loader)):
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss = network.errors(inputs.to(device), targets.to(device), None).square().mean()
            loss.backward()
            optimizer.step()
    loss.item()  # waits for the device
    ratio = ours * (time.perf_counter() - began) / epochs
    if not SIMULATED:
        print(
            f"{'':<7}training: {ratio:.1f} times a DataLoader's samples a second; the target is 5"
        )


# A section is a function that calls `check`, and prints what it measures.
SECTIONS = {
    section.__name__: section for section in (conformance, nanofins, macrocell, lens, training)
}


def main(names):
    if unknown := set(names) - set(SECTIONS):
        return f"There is no section {min(unknown)!r}. Use any of: {', '.join(SECTIONS)}."
    try:
        print(f"On {find_gpu()}")
    except MetafarmError as error:
        return f"There is no GPU to check. {error}"
    for name in names or SECTIONS:
        began = time.perf_counter()
        try:
            SECTIONS[name]()
        except Exception:  # time on a GPU is short, so the other sections still run
            traceback.print_exc()
            failures.append(name)
        print(f"{name} took {time.perf_counter() - began:.0f} s\n")
    return f"Failed: {', '.join(failures)}." if failures else 0


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(main(sys.argv[1:]))
