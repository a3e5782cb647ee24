"""Finds out what works on this machine."""

import subprocess
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from metafarm.common.errors import DatasetError, MetafarmError, SetupError, SolverError
from metafarm.common.storage import Folder, Location
from metafarm.run.conformance import CASES, SCALE, Case
from metafarm.solvers import Solver, SolverSpec, solver_names
from metafarm.solvers.settings import Accuracy, Settings

# In a process of its own, because the farm never imports torch.
_GPUS = (
    "import torch; torch.cuda.init(); "
    "print(', '.join(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))))"
)


@dataclass(frozen=True)
class Finding:
    name: str
    works: bool
    detail: str
    needed: bool = True  # False for what the user may simply not have


def diagnose(storage: Iterable[Location] = (".",)) -> Iterator[Finding]:
    """Try each solver on a slab, look for GPUs, and write and read a file in each place."""
    for name in solver_names():
        yield _attempt(f"solver {name}", partial(_try_solver, name), needed=name == "yee")
    yield _attempt("GPU", _find_gpus, needed=False)
    yield _try_yee_on_gpu()
    for place in storage:
        yield _attempt(f"storage {place}", partial(_try_storage, place))


def conform(solver: str, accuracy: Accuracy = "standard") -> Iterator[Finding]:
    """Run the conformance suite on one solver, in this process.

    Every case is stepped in time. Those that yee would solve in the frequency domain are then
    solved in that way too.
    """
    spec = SolverSpec(solver, Settings(accuracy=accuracy, time_stepping=True))
    spec.kind.check()
    with closing(spec.build()) as built:
        for case in CASES:
            yield _attempt(case.name, partial(_try_case, case, built, accuracy))
    plain = SolverSpec(solver, Settings(accuracy=accuracy))
    with closing(plain.build()) as built:
        for case in CASES:
            scene = case.load().scene()
            if plain.estimate(scene).method != spec.estimate(scene).method:
                name = f"{case.name}, in the frequency domain"
                yield _attempt(name, partial(_try_case, case, built, accuracy))


def _attempt(name: str, action: Callable[[], str], *, needed: bool = True) -> Finding:
    try:
        return Finding(name, True, action(), needed)
    except MetafarmError as error:
        return Finding(name, False, str(error), needed)


def _try_case(case: Case, solver: Solver, accuracy: Accuracy) -> str:
    error, allowed = case.run(solver), case.tolerance * SCALE[accuracy]
    verdict = f"error {error:.1e}, where {allowed:.1e} is allowed"
    if not error <= allowed:
        raise SolverError(verdict)
    return verdict


def _try_solver(name: str) -> str:
    spec = SolverSpec(name, Settings(accuracy="draft", time_stepping=True))
    found = spec.kind.check()
    with closing(spec.build_on_cpu()) as solver:
        _try_case(CASES[0], solver, "draft")
    return found


def _try_yee_on_gpu() -> Finding:
    """A GPU that is there must work, since yee would choose it."""
    name = "solver yee on a GPU"
    try:
        solver = SolverSpec("yee", Settings(accuracy="draft", time_stepping=True)).build_on_gpu()
    except SetupError as error:
        return Finding(name, False, str(error), needed=False)
    with closing(solver):
        return _attempt(name, lambda: f"{solver.gpu}; {_try_case(CASES[0], solver, 'draft')}")


def _find_gpus() -> str:
    done = subprocess.run([sys.executable, "-c", _GPUS], capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2].split(": ", 1)[-1]
        raise SetupError(f"torch sees none, so training will use the CPU. It says: {reason}")
    return done.stdout.strip()


def _try_storage(place: Location) -> str:
    folder, name = Folder.at(place), f".doctor-{uuid.uuid4().hex}"
    try:
        folder.write(name, b"metafarm")
        folder.read(name)
        folder.remove(name)
    except DatasetError as error:
        remedy = "Check the bucket, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        raise DatasetError(
            f"{error} {'Choose another folder.' if folder.is_local else remedy}"
        ) from None
    return "can be written and read"
