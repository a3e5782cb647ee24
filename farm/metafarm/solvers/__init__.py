"""The protocol that every solver meets, and how one is chosen by name."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import entry_points
from typing import ClassVar, Protocol, runtime_checkable

from metafarm.errors import SetupError, StudyError
from metafarm.response import Response
from metafarm.scene import Scene
from metafarm.scene.cell import Polarization
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.maps import Cut, FieldMap
from metafarm.solvers.resonances import estimate_search, solve_with_resonances
from metafarm.solvers.settings import Settings
from metafarm.solvers.substrate import ThickSubstrate

AUTO = "auto"  # not a solver, but a request to choose one: see `choice`
DEFAULT_SOLVER = AUTO
ENTRY_POINTS = "metafarm.solvers"
GPU_SWITCH = "METAFARM_GPU"
FEATURES = {
    "anisotropy": "simulate anisotropic materials",
    "azimuth": "turn the light by an azimuth",
    "sidewall": "simulate sloped walls",
}


class Solver(Protocol):
    """Solves one scene after another, and keeps nothing of one scene that could change the next.

    A solver may also declare any of the following. General code reads them through `SolverSpec`.

    - `unsupported(scene, settings) -> str | None`, a class method that says why the solver cannot
      do a scene. The reason completes the sentence "It cannot ...", as in "simulate sloped walls".
      A solver without this method is refused any scene that has one of the `Scene.features`.
    - `in_process = True`, if it runs no other program and cannot hang or crash its process. Small
      jobs are then run without Ray, whose time-outs and retries they do not need.
    - `finds_resonances(scene, settings) -> bool`, a class method that says whether the spectrum is
      smooth and right on the narrowest line, at any wavelengths. Without it, a study that asks for
      `resonances` is refused. `metafarm.solvers.resonances` says how they are found.
    - `licensed = True`, if each worker takes one of the cluster's licence seats.
    - `on_gpu(settings) -> GpuSolver`, a class method, if it can use a GPU.
    """

    # Raised whenever a release changes the solver's numbers, so that old and new rows never mix.
    revision: ClassVar[int]

    def __init__(self, settings: Settings, threads: int = 1) -> None: ...

    @classmethod
    def check(cls) -> str:
        """Say what would run on this machine, or raise `SetupError` with the remedy."""
        ...

    @classmethod
    def estimate(cls, scene: Scene, settings: Settings) -> Estimate:
        """Predict the time and the memory that `solve` will take, without solving."""
        ...

    def solve(self, scene: Scene) -> Response:
        """Return the response to each polarisation, or raise `SolverError` for this structure."""
        ...

    def fields(
        self, scene: Scene, cuts: Sequence[Cut], polarization: Polarization = "x"
    ) -> list[FieldMap]:
        """Return E and H on each cut, at every wavelength of the scene's light."""
        ...

    def cpu_seconds(self) -> float:
        """Read a clock that counts the CPU time of this process and of the solver's children."""
        ...

    def close(self) -> None:
        """Release the processes, licences and GPU memory that the solver holds."""
        ...


@runtime_checkable
class GpuSolver(Solver, Protocol):
    """A solver whose GPU is shared by several threads, each of which solves its own scene.

    Its `cpu_seconds` counts the time of the calling thread only.
    """

    gpu: str  # the GPU's name

    def prepare(self, scene: Scene) -> None:
        """Compile and check the kernels that scenes like this one need, or raise `SetupError`."""
        ...

    def turn(self) -> AbstractContextManager[None]:
        """Let one thread at a time use the CPU. A thread that waits for the GPU yields its turn."""
        ...


def solve_scene(solver: Solver, scene: Scene) -> Response:
    """Solve any scene. A solver's own `solve` is never given one with a thick substrate."""
    if scene.substrate:
        return ThickSubstrate(scene).solve(solver.solve)
    if scene.light.resonances:
        return solve_with_resonances(solver, scene)
    return solver.solve(scene)


def _coherent_scenes(scene: Scene) -> list[Scene]:
    """The scenes that `solve_scene` gives to the solver, or one like them if it needs none."""
    parts = ThickSubstrate(scene).scenes if scene.substrate else []
    return parts or [replace(scene, substrate=None) if scene.substrate else scene]


def _beyond_plain_cells(scene: Scene, settings: Settings) -> str | None:
    """Stands in for the `unsupported` of a solver that has none, and so knows only plain cells."""
    if scene.light.measured_in and scene.light.angle:
        return "light a thick substrate at an angle"
    return next((FEATURES[feature] for feature in sorted(scene.features)), None)


def gpus_allowed() -> bool:
    """Whether the user leaves the solvers free to use a GPU."""
    return os.environ.get(GPU_SWITCH) != "0"


def solver_names() -> list[str]:
    """The names of all installed solvers, those of other packages included."""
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
    """A solver's name and settings, which are enough to build it in another process."""

    name: str = "yee"
    settings: Settings = field(default_factory=Settings)

    @property
    def kind(self) -> type[Solver]:
        """The solver's class."""
        return _load(self.name)

    @property
    def can_use_gpu(self) -> bool:
        return hasattr(self.kind, "on_gpu")

    @property
    def in_process(self) -> bool:
        """Whether the solver is safe to run without the fleet's time-outs and retries."""
        return getattr(self.kind, "in_process", False)

    @property
    def licensed(self) -> bool:
        return getattr(self.kind, "licensed", False)

    def unsupported(self, scene: Scene) -> str | None:
        """Say what in the scene this solver cannot do, or return None if it can do all of it."""
        if scene.light.resonances:
            finds = getattr(self.kind, "finds_resonances", None)
            if not (finds and finds(scene, self.settings)):
                return (
                    "find these `resonances`. rcwa can, and so can yee and meep at normal incidence"
                )
            scene = replace(scene, light=replace(scene.light, resonances=None))
        if scene.substrate and scene.macrocell:
            return "give a macrocell's field behind a thick substrate, which loses the phase"
        refuse = getattr(self.kind, "unsupported", _beyond_plain_cells)
        reasons = (refuse(part, self.settings) for part in _coherent_scenes(scene))
        return next(filter(None, reasons), None)

    def require_supported(self, scene: Scene) -> None:
        """Raise `StudyError`, with the reason, if this solver cannot do the scene."""
        if reason := self.unsupported(scene):
            raise StudyError(f"The solver {self.name} cannot {reason}. Choose another --solver.")

    def estimate(self, scene: Scene) -> Estimate:
        """Predict the cost of `solve_scene`, or raise `StudyError` if the scene is unsupported."""
        self.require_supported(scene)
        if scene.light.resonances:
            return estimate_search(self.estimate, scene, self.kind)
        parts = [self.kind.estimate(part, self.settings) for part in _coherent_scenes(scene)]
        return replace(
            parts[0],
            seconds=sum(part.seconds for part in parts),
            longest_seconds=sum(part.longest_seconds for part in parts),
            bytes=max(part.bytes for part in parts),
        )

    def build(self, threads: int = 1) -> Solver:
        """Build the solver on this process's GPU if it can use one, and otherwise on the CPU."""
        if self.can_use_gpu:
            with suppress(SetupError):
                return self.build_on_gpu()
        return self.build_on_cpu(threads)

    def build_on_cpu(self, threads: int = 1) -> Solver:
        return self.kind(self.settings, threads)

    def build_on_gpu(self) -> GpuSolver:
        """Build the solver on this process's GPU, or raise `SetupError` if there is none to use."""
        return self.kind.on_gpu(self.settings)  # type: ignore[attr-defined]
