"""Solvers that misbehave on cue, installed through the entry point as a third party's would be.

The height of the layers is the cue; `helpers.scripted_study` makes it the parameter `cue`.
"""

import os
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from metafarm.errors import LicenceBusy, SetupError, SolverError
from metafarm.response import Response, Scattering
from metafarm.solvers.estimate import Estimate

HANGS, ABORTS, DIVERGES, RINGS, HAS_A_BUG = 901, 902, 903, 904, 905
UNUSABLE, WRONG = 0.1, 0.2  # as the study's tolerance, they say what is amiss with the GPU


class Scripted:
    revision = 1

    def __init__(self, settings, threads=1):
        # The study's `solver` block stands in for the cost of a run.
        self.seconds = (settings.max_periods or 0) / 1000

    @classmethod
    def check(cls):
        return "a stand-in"

    @classmethod
    def estimate(cls, scene, settings):
        return Estimate((1, 1, 1), 1.0, 0.1, 1.0, int(settings.step or 1e6))

    def solve(self, scene):
        cue = scene.height
        time.sleep(3600 if cue == HANGS else self.seconds)
        if cue == ABORTS:
            os.abort()
        if cue == DIVERGES:
            raise SolverError("The fields diverged.")
        if cue == HAS_A_BUG:
            raise KeyError("oops")
        phase = cue * scene.light.omega
        t = np.column_stack([np.cos(phase) * np.exp(1j * phase), 0 * phase])
        power, none = abs(t[:, 0]) ** 2, np.empty((len(t), 0))
        result = Scattering(t, 0 * t, power, 1 - power, none, none, np.empty((len(t), 2, 0, 0)))
        return Response(
            dict.fromkeys(scene.light.polarizations, result),
            converged=cue != RINGS,
            energy_error=0.0,
        )

    def cpu_seconds(self):
        return time.process_time()

    def close(self):
        pass


class Licensed(Scripted):
    """Is refused a licence until its log shows four refusals, and logs each use of one."""

    licensed = True

    def solve(self, scene):
        log = Path(os.environ["STAND_IN_LOG"])
        with log.open("a") as file:
            if log.read_text().count("refused") < 4:
                print("refused", file=file)
                raise LicenceBusy("All seats are taken.")
            began, response = time.time(), super().solve(scene)
            print("used", began, time.time(), file=file)
        return response


class Accelerated(Scripted):
    """Its jobs look long enough to be worth a GPU."""

    @classmethod
    def estimate(cls, scene, settings):
        return replace(super().estimate(scene, settings), seconds=4.0, grid=(200, 200, 100))

    @classmethod
    def on_gpu(cls, settings):
        if settings.tolerance == UNUSABLE or not os.environ.get("CUDA_VISIBLE_DEVICES"):
            raise SetupError("This machine has no driver.")
        return OnGpu(settings)


class OnGpu(Accelerated):
    """Gives, as its energy error, how many jobs it had at once. On the CPU that is 0."""

    gpu, turn = "a stand-in", nullcontext

    def __init__(self, settings):
        super().__init__(settings)
        self.wrong, self.running = settings.tolerance == WRONG, set()

    def prepare(self, scene):
        if self.wrong:
            raise SetupError("The GPU's fields differ from the CPU's.")

    def solve(self, scene):
        self.running.add(scene.height)
        together, response = len(self.running), super().solve(scene)
        self.running.remove(scene.height)
        return replace(response, energy_error=together)
