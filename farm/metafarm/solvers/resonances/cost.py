"""What a search for resonances costs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from metafarm.scene import Scene
from metafarm.solvers.estimate import Estimate
from metafarm.solvers.resonances.search import FEWEST_SAMPLES, MOST_RUNS, TYPICAL_RUNS

SAMPLES_PER_OCTAVE = 200  # about as many as a frequency-domain search solves


def estimate_search(estimate: Callable[[Scene], Estimate], scene: Scene, solver: type) -> Estimate:
    """Estimate a search as several runs over the band.

    Args:
        estimate: Gives the cost of a scene that does not ask for resonances.
        scene: A scene that does.
        solver: The solver's class. It may state in `search_runs` how many runs a search is worth.
    """
    light = scene.light
    octaves = np.log2(max(light.wavelengths) / min(light.wavelengths))
    count = max(FEWEST_SAMPLES, len(light.wavelengths), int(SAMPLES_PER_OCTAVE * octaves))
    band = tuple(np.linspace(min(light.wavelengths), max(light.wavelengths), count).tolist())
    one = estimate(replace(scene, light=replace(light, wavelengths=band, resonances=None)))
    runs = getattr(solver, "search_runs", TYPICAL_RUNS)
    return replace(one, seconds=runs * one.seconds, longest_seconds=MOST_RUNS * one.longest_seconds)
