"""Chooses between the two built-in solvers, once for a whole study.

The choice depends on the study and the accuracy alone, and never on the machine, so the same
command makes the same dataset everywhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from metafarm.errors import StudyError
from metafarm.scene import Scene
from metafarm.solvers import SolverSpec, layered
from metafarm.solvers.rcwa.spectrum import SHORT
from metafarm.solvers.rcwa.truncation import has_patterned_metal
from metafarm.solvers.settings import Settings

# Time stepping takes longer than this on any cell, so it need not be loaded for its estimate.
QUICK_SECONDS = 0.15
# At one accuracy, rcwa's error is about half of yee's, so it may cost this many times as much.
HANDICAP = 2.0
BROAD = 2.0  # the ratio of a broad band's longest wavelength to its shortest


@dataclass(frozen=True)
class Choice:
    """A solver's name, and the reason for it as a clause that may follow "because"."""

    name: str
    reason: str


def suits_fourier(scene: Scene) -> bool:
    """Whether `rcwa` can be trusted to converge on a scene at a bearable cost."""
    return not scene.macrocell and not has_patterned_metal(scene)


def choose(scenes: Sequence[Scene], settings: Settings) -> Choice:
    """Return the solver for a study.

    Args:
        scenes: Some of the study's structures. The cost is that of the first.
        settings: The accuracy, and the study's own solver settings.
    """
    scene, light = scenes[0], scenes[0].light
    fourier, stepping = SolverSpec("rcwa", settings), SolverSpec("yee", settings)
    if settings.terms:
        return Choice("rcwa", "the study sets solver.terms")
    if settings.time_stepping or settings.step or settings.max_periods:
        return Choice("yee", "the study's solver block is for time stepping")
    if all(any(one.envelope.uniform) for one in scenes) and layered.suits(scene):
        return Choice("yee", "both solvers use the same method for flat stacks and gratings")
    if not all(map(suits_fourier, scenes)):
        if (obstacle := stepping.unsupported(scene)) and not fourier.unsupported(scene):
            return Choice("rcwa", f"yee cannot {obstacle}")
        if scene.macrocell:
            return Choice("yee", "a macrocell would need too many Fourier terms")
        return Choice("yee", "a Fourier series converges slowly at the edges of a metal")
    if "resonances" in scene.features:
        return Choice("rcwa", "it finds the poles of narrow lines directly")

    broad = max(light.wavelengths) >= BROAD * min(light.wavelengths)
    broad = broad and len(light.wavelengths) > SHORT and not light.angle
    ours = fourier.estimate(scene).seconds
    if ours < QUICK_SECONDS and not broad:
        return Choice(
            "rcwa", "it needs less time for a structure than time stepping needs to start"
        )
    if obstacle := stepping.unsupported(scene):
        return Choice("rcwa", f"yee cannot {obstacle}")
    try:
        theirs = stepping.estimate(scene).seconds
    except StudyError:
        return Choice("rcwa", "yee cannot plan a grid or fit the materials for this study")
    if broad:
        return Choice("yee", "one pulse covers a band of an octave or more")
    costs = f"a structure should take {ours:.2g} s with rcwa and {theirs:.2g} s with yee"
    if ours > HANDICAP * theirs:
        return Choice("yee", costs)
    return Choice("rcwa", costs + ", which is less accurate" * (ours > theirs))
