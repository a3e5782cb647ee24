"""Checking by simulation: of a design, of a whole device, or of a dataset's own rows.

Every check runs on the same executors as `simulate`, and so has its clusters, GPUs, time-outs and
retries. Results are kept in a folder as they arrive, so that nothing is simulated twice and an
interrupted check continues. `check` takes points of a study, and `check_scenes` any other scenes.
"""

import json
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metafarm.common.arrays import Real
from metafarm.common.progress import progress_bar
from metafarm.common.storage import Folder
from metafarm.dataset import open_dataset
from metafarm.dataset.schema import METADATA, Header, digest, matrix
from metafarm.errors import SolverError
from metafarm.jobs import Executor
from metafarm.jobs.scenes import Scenes, Solved, Unsolved
from metafarm.run.generate import generate
from metafarm.run.placement import Automatic
from metafarm.solvers import SolverSpec
from metafarm.study import Study
from metafarm.study.outputs import POWERS
from metafarm.study.sampling import find_rows

ENERGY_SLACK = 0.005  # of the incident power; a row that gains or loses more is reported
UNSETTLED = (
    "Try a finer --accuracy or another --solver. In time stepping, raise solver.max_periods."
)


@dataclass(frozen=True)
class Checked:
    """The simulated outputs of some points, with anything that casts doubt on them.

    Attributes:
        study: The study that was simulated.
        solver: The solver that simulated it.
        points: The parameters, as [point, parameter].
        outputs: Each output as [point, value].
        statuses: Each point's status, which is `ok` if its run converged.
        problems: For each point, a sentence on why it cannot be trusted, or an empty string.
        cpu_seconds: The solver's CPU time for all the points.
    """

    study: Study
    solver: SolverSpec
    points: Real
    outputs: dict[str, Real]
    statuses: list[str]
    problems: list[str]
    cpu_seconds: float

    def trusted(self) -> dict[str, Real]:
        """Return the outputs for work that builds on them, or raise if any run did not converge."""
        for point, status, problem in zip(self.points, self.statuses, self.problems, strict=True):
            if status != "ok":
                raise SolverError(
                    f"{self.solver.name} could not check the design at "
                    f"{self.study.space.describe(point)}: {problem} {UNSETTLED}"
                )
        return self.outputs


def check(
    study: Study,
    points: Real,
    folder: Folder,
    spec: SolverSpec,
    address: str | None = None,
    label: str | None = None,
    *,
    executor: Executor | None = None,
) -> Checked:
    """Simulate points of a study, and keep the rows as a dataset under `folder/checks/`.

    Args:
        study: The structures and their light.
        points: The parameters, as [point, parameter].
        folder: The folder of the design that is being checked.
        spec: The solver and its settings.
        address: A Ray cluster, as HOST:PORT. By default the check runs on this machine.
        label: Begins the name of the dataset, to tell it from the folder's other checks.
        executor: Runs the jobs, if `address` does not say enough about where they should run.

    Raises:
        SolverError: A point could not be solved at all.
    """
    name = "-".join(filter(None, (label, spec.name, spec.settings.accuracy)))
    place = place_for(folder / "checks" / name, Header(study, spec, spec.kind.revision))
    executor = executor or Automatic(address)
    progress = generate(study, spec, points, place, executor, title=f"checking on {name}")
    if progress.failed:
        raise SolverError(f"{spec.name} could not run the check: {progress.last_failure}")
    checks = open_dataset(place)
    table = checks.table().take(find_rows(study.space.rounded(points), checks.points()))
    outputs = {name: matrix(table[name]) for name in (*study.outputs, *study.resonance_columns)}
    statuses = table["status"].to_pylist()
    errors = np.maximum(table["energy_error"].to_numpy(), _beyond_passive(study, outputs))
    problems = [*map(describe_problem, statuses, errors, strict=True)]
    seconds = float(table["cpu_seconds"].to_numpy().sum())
    return Checked(study, spec, points, outputs, statuses, problems, seconds)


def check_scenes[Key: Hashable](
    scenes: Scenes[Key],
    keys: Sequence[Key],
    folder: Folder,
    spec: SolverSpec,
    address: str | None = None,
    *,
    executor: Executor | None = None,
) -> Iterator[tuple[Key, NDArray[Any]]]:
    """Simulate scenes that are no study's points, such as a lens or its tiles.

    Each result is kept as a file in `folder`. Only one is in memory at a time.

    Args:
        scenes: Builds the scenes, and reads what is wanted from their responses.
        keys: The scenes to simulate.
        folder: The folder of the design that is being checked.
        spec: The solver and its settings.
        address: A Ray cluster, as HOST:PORT. By default the check runs on this machine.
        executor: Runs the jobs, if `address` does not say enough about where they should run.

    Yields:
        Each key with what `scenes.read` gave for it, in the order of `keys`.

    Raises:
        SolverError: A scene failed or did not converge. The others are finished and kept first.
    """
    solver = [spec.name, spec.kind.revision, spec.settings.model_dump(exclude_defaults=True)]
    prefix = json.dumps(solver, sort_keys=True).encode()
    files = {key: f"_full-wave-{digest(prefix + scenes.identity(key))}.npy" for key in keys}
    stored = set(folder.names())
    # Scenes that are identical, as tiles of a periodic array may be, are simulated once.
    missing = {name: key for key, name in files.items() if name not in stored}
    problems = []
    for result in solve_scenes(scenes, [*missing.values()], spec, executor or Automatic(address)):
        if isinstance(result, Unsolved):
            problems.append(result.message)
        elif not result.converged:
            problems.append(f"The fields did not settle. {UNSETTLED}")
        else:
            np.save(data := BytesIO(), result.values)
            folder.write(files[result.key], data.getvalue())
    if problems:
        raise SolverError(
            f"{spec.name} could not solve {len(problems)} of {len(files)} scene(s). {problems[-1]}"
        )
    for key in keys:
        yield key, np.load(BytesIO(folder.read(files[key])))


def solve_scenes[Key](
    scenes: Scenes[Key], keys: Sequence[Key], spec: SolverSpec, executor: Executor
) -> Iterator[Solved[Key] | Unsolved[Key]]:
    """Yield each scene's result as it comes, and show progress. Nothing is kept."""
    if not keys:
        return
    with progress_bar() as bar, closing(executor(scenes, spec, iter(keys), len(keys))) as results:
        for done, result in enumerate(filter(None, results), 1):
            if len(keys) > 1:
                bar.show(f"checking on {spec.name}", done, len(keys))
            yield result


def place_for(wanted: Folder, header: Header) -> Folder:
    """Return `wanted`, or a folder beside it if that has another study's or revision's rows."""
    identity = header.identity()
    if not wanted.has(METADATA) or open_dataset(wanted).header.identity() == identity:
        return wanted
    return Folder(f"{wanted.uri}-{digest(json.dumps(identity, sort_keys=True).encode())[:8]}")


def _beyond_passive(study: Study, outputs: dict[str, Real]) -> Real:
    """Measure how far each point's powers, and R + T, leave 0 to 1 at any wavelength."""
    powers = [outputs[n] for n, output in study.outputs.items() if output.quantity in POWERS]
    for source in study.light.polarizations:
        t, r = (outputs.get(f"{power}_{source}") for power in ("transmittance", "reflectance"))
        powers += [] if t is None or r is None else [t + r]
    excesses = [np.maximum(-values, values - 1).max(axis=1) for values in powers]
    return np.max(excesses, axis=0, initial=0)


def describe_problem(status: str, energy_error: float) -> str:
    """Say why a result cannot be trusted, or return an empty string."""
    found = [] if status == "ok" else [f"Its status is {status}."]
    if not energy_error <= ENERGY_SLACK:
        found.append(f"It breaks energy conservation by {energy_error:.3f} of the incident power.")
    return " ".join(found)
