"""The protocol that every solver meets, and how one is chosen by name."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import ClassVar, Protocol, runtime_checkable

from metafarm.common.errors import SetupError
from metafarm.response import Response
from metafarm.scene import Scene
from metafarm.scene.cell import Polarization
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.maps import Cut, FieldMap
from metafarm.solvers.settings import Settings

DEFAULT_SOLVER = "yee"
ENTRY_POINTS = "metafarm.solvers"
GPU_SWITCH = "METAFARM_GPU"


class Solver(Protocol):
    """Solves one scene after another, and keeps nothing of one that could change the next."""

    # Raised whenever a release changes the solver's numbers, so that old and new rows never mix.
    revision: ClassVar[int]
    # A solver that also sets `licensed = True` takes one of the cluster's seats for each worker.
    # One that can use a GPU also has the class method `on_gpu(settings) -> GpuSolver`.

    def __init__(self, settings: Settings, threads: int = 1) -> None: ...

    @classmethod
    def check(cls) -> str:
        """Say what would run on this machine, or raise `SetupError` with the remedy."""
        ...

    @classmethod
    def estimate(cls, scene: Scene, settings: Settings) -> Estimate: ...

    def solve(self, scene: Scene) -> Response:
        """Raises `SolverError` if this structure cannot be solved."""
        ...

    def fields(
        self, scene: Scene, cuts: Sequence[Cut], polarization: Polarization = "x"
    ) -> list[FieldMap]: ...

    def cpu_seconds(self) -> float:
        """A clock that runs with this process's work and with that of the solver's children."""
        ...

    def close(self) -> None: ...


@runtime_checkable
class GpuSolver(Solver, Protocol):
    """Threads that solve at the same time share its GPU. `cpu_seconds` is each thread's own."""

    gpu: str  # its name

    def prepare(self, scene: Scene) -> None:
        """Compile and check what scenes like this need, or raise `SetupError`."""
        ...

    def turn(self) -> AbstractContextManager[None]:
        """Only one thread is within this at a time, not counting those that wait for the GPU."""
        ...


def gpus_allowed() -> bool:
    return os.environ.get(GPU_SWITCH) != "0"


def solver_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINTS).names)


@cache  # each search reads the metadata of every installed package
def _load(name: str) -> type[Solver]:
    for entry in entry_points(group=ENTRY_POINTS, name=name):
        try:
            return entry.load()
        except ImportError as error:
            raise SetupError(f"{entry.value} cannot be loaded: {error}. Reinstall it.") from None
    raise SetupError(f"There is no solver {name!r}. Use one of: {', '.join(solver_names())}.")


@dataclass(frozen=True)
class SolverSpec:
    """Enough to build a solver in another process."""

    name: str = DEFAULT_SOLVER
    settings: Settings = field(default_factory=Settings)

    @property
    def kind(self) -> type[Solver]:
        return _load(self.name)

    @property
    def can_use_gpu(self) -> bool:
        return hasattr(self.kind, "on_gpu")

    def build(self, threads: int = 1) -> Solver:
        """On this process's GPU if the solver can use one, and otherwise on the CPU."""
        if self.can_use_gpu:
            with suppress(SetupError):
                return self.build_on_gpu()
        return self.build_on_cpu(threads)

    def build_on_cpu(self, threads: int = 1) -> Solver:
        return self.kind(self.settings, threads)

    def build_on_gpu(self) -> GpuSolver:
        """Raises `SetupError` if this process has no GPU that the solver can use."""
        return self.kind.on_gpu(self.settings)  # type: ignore[attr-defined]
