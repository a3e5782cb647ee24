"""Simulates designed structures. The rows are kept as datasets, so each is paid for once."""

import json
from dataclasses import dataclass

import numpy as np

from metafarm.common.arrays import Real
from metafarm.common.errors import SolverError
from metafarm.common.storage import Folder
from metafarm.dataset import open_dataset
from metafarm.dataset.schema import METADATA, Header, digest, matrix
from metafarm.run.generate import generate
from metafarm.run.placement import Automatic
from metafarm.run.simulate import choose_solver
from metafarm.solvers import DEFAULT_SOLVER, SolverSpec
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study
from metafarm.study.outputs import POWERS
from metafarm.study.sampling import find_rows

ENERGY_SLACK = 0.005  # of the incident power; a row that gains or loses more is reported


@dataclass(frozen=True)
class Checked:
    """Simulated structures, with all that casts doubt on them.

    Attributes:
        outputs: Each output as [point, value].
        statuses: Each point's status, which is `ok` if the solver vouches for it.
        problems: For each point, a sentence on why it cannot be trusted, or an empty one.
    """

    outputs: dict[str, Real]
    statuses: list[str]
    problems: list[str]


def check(
    study: Study,
    points: Real,
    folder: Folder,
    spec: SolverSpec,
    address: str | None = None,
    label: str | None = None,
) -> Checked:
    """Simulate the [point, parameter] points. The rows are kept under `folder/checks/`."""
    name = "-".join(filter(None, (label, spec.name, spec.settings.accuracy)))
    place = place_for(folder / "checks" / name, Header(study, spec, spec.kind.revision))
    progress = generate(study, spec, points, place, Automatic(address), title=f"checking on {name}")
    if progress.failed:
        raise SolverError(f"{spec.name} could not check the design: {progress.last_failure}")
    checks = open_dataset(place)
    table = checks.table().take(find_rows(study.space.rounded(points), checks.points()))
    outputs = {name: matrix(table[name]) for name in study.outputs}
    statuses = table["status"].to_pylist()
    errors = np.maximum(table["energy_error"].to_numpy(), _beyond_passive(study, outputs))
    return Checked(outputs, statuses, [*map(_problem, statuses, errors, strict=True)])


def simulate_again(
    study: Study,
    points: Real,
    folder: Folder,
    solver: str = DEFAULT_SOLVER,
    accuracy: Accuracy = "standard",
    address: str | None = None,
    label: str | None = None,
) -> dict[str, Real]:
    """Each output as [point, value], for work that builds on them. Every row must be `ok`."""
    spec = choose_solver(study, solver, accuracy, address)
    found = check(study, points, folder, spec, address, label)
    for point, status, problem in zip(points, found.statuses, found.problems, strict=True):
        if status != "ok":
            raise SolverError(
                f"{solver} could not check the design at {study.space.describe(point)}: {problem} "
                "Try a finer --accuracy, or raise solver.max_periods in the study."
            )
    return found.outputs


def place_for(wanted: Folder, header: Header) -> Folder:
    """`wanted`, or a folder beside it if that holds rows of another study or solver revision."""
    identity = header.identity()
    if not wanted.has(METADATA) or open_dataset(wanted).header.identity() == identity:
        return wanted
    return Folder(f"{wanted.uri}-{digest(json.dumps(identity, sort_keys=True).encode())[:8]}")


def _beyond_passive(study: Study, outputs: dict[str, Real]) -> Real:
    """How far each point's powers leave 0 to 1, or R + T exceeds 1, at any wavelength."""
    powers = [outputs[n] for n, output in study.outputs.items() if output.quantity in POWERS]
    for source in study.light.polarizations:
        t, r = (outputs.get(f"{power}_{source}") for power in ("transmittance", "reflectance"))
        powers += [] if t is None or r is None else [t + r]
    excesses = [np.maximum(-values, values - 1).max(axis=1) for values in powers]
    return np.max(excesses, axis=0, initial=0)


def _problem(status: str, energy_error: float) -> str:
    found = [] if status == "ok" else [f"Its status is {status}."]
    if not energy_error <= ENERGY_SLACK:
        found.append(f"It breaks energy conservation by {energy_error:.3f} of the incident power.")
    return " ".join(found)
