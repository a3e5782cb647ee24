"""Simulates designed structures. Each check is a dataset of its own, so it is paid for once."""

from metafarm.arrays import Real
from metafarm.dataset import open_dataset
from metafarm.dataset.schema import matrix
from metafarm.errors import SolverError
from metafarm.generate import find_rows, generate
from metafarm.jobs import Executor, in_process, typical_scene
from metafarm.simulation import choose_solver, on_fleet
from metafarm.solvers.settings import Accuracy
from metafarm.storage import Folder
from metafarm.study import Study

DESIGN, DESIGN_VERSION = "design.json", 1
RAY_SECONDS = 15  # yee does less work than this sooner than Ray starts and shares it out


def simulate_again(
    study: Study,
    points: Real,
    folder: Folder,
    solver: str = "yee",
    accuracy: Accuracy = "standard",
    address: str | None = None,
    label: str | None = None,
    executor: Executor | None = None,
) -> dict[str, Real]:
    """Each output as [point, value]. The rows are kept in `folder/checks/`."""
    spec = choose_solver(study, solver, accuracy, address)
    place = folder / "checks" / "-".join(filter(None, (label, solver, accuracy)))
    if solver == "yee" and not (executor or address):
        seconds = len(points) * spec.kind.estimate(typical_scene(study), spec.settings).seconds
        executor = in_process if seconds < RAY_SECONDS else None
    progress = generate(study, spec, points, place, executor or on_fleet(address=address))
    if progress.failed or progress.unconverged:
        cause = progress.last_failure or "its run did not settle"
        raise SolverError(f"{solver} could not check the design: {cause}")
    checks = open_dataset(place)
    table = checks.table().take(find_rows(study.space.rounded(points), checks.points()))
    return {name: matrix(table[name]) for name in study.outputs}
