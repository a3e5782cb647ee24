"""The work of solving scenes that are not a study's points, such as a lens or its tiles."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from metafarm.jobs.work import Work
from metafarm.response import Response
from metafarm.scene import Scene
from metafarm.solvers import Solver, solve_scene


@dataclass(frozen=True)
class Solved[Key]:
    """What was read from the response of the scene that `key` names."""

    key: Key
    values: NDArray[Any]
    converged: bool
    cpu_seconds: float


@dataclass(frozen=True)
class Unsolved[Key]:
    """Why the scene that `key` names has no result. The fields are those of a row's `Failure`."""

    key: Key
    cause: str
    message: str
    attempts: int = 1


class Scenes[Key](Work[Key, Solved[Key] | Unsolved[Key]]):
    """A family of scenes, each named by a small key. A job is a key.

    `scene` and `read` run on the workers, so neither a built scene nor a whole response passes
    through the driver. A subclass must be importable there.
    """

    @abstractmethod
    def scene(self, key: Key) -> Scene:
        """Build the scene that `key` names."""

    @abstractmethod
    def read(self, key: Key, response: Response) -> NDArray[Any]:
        """Take from that scene's response the values that the caller needs."""

    @abstractmethod
    def identity(self, key: Key) -> bytes:
        """Return bytes that change whenever that scene, or what is read from it, would."""

    def run(self, solver: Solver, job: Key) -> list[Solved[Key] | Unsolved[Key]]:
        began = solver.cpu_seconds()
        response = solve_scene(solver, self.scene(job))
        values = self.read(job, response)
        return [Solved(job, values, response.converged, solver.cpu_seconds() - began)]

    def failed(
        self, job: Key, cause: str, message: str, attempts: int = 1
    ) -> list[Solved[Key] | Unsolved[Key]]:
        return [Unsolved(job, cause, message, attempts)]
