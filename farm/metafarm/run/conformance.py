"""Structures with answers from other methods, which every solver must give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tmm

from metafarm.response import Response
from metafarm.scene import Scene
from metafarm.solvers import Solver
from metafarm.solvers.settings import Accuracy
from metafarm.study import Study, load_study

# Multiplies each case's tolerance, which is given for standard accuracy.
SCALE: dict[Accuracy, float] = {"draft": 3.0, "standard": 1.0, "fine": 1.0}
MATERIALS: dict[str, dict[str, Any]] = {
    "glass": {"n": 1.5},
    "dense": {"n": 3.5},
    "oil": {"n": 1.4},
    "nearly_clear": {"n": 1.45, "k": 1e-11},
    "lossy": {"n": 2.0, "k": 0.1},
    "pillar": {"n": 3.48},
    "silica": {"n": 1.444},
    "sio2": {"library": "SiO2/Malitson"},
    "si": {"library": "Si/Green-2008"},
    "cr": {"library": "Cr/Rakic-BB"},
    "au": {"library": "Au/Johnson"},
    "ag": {"library": "Ag/Johnson"},
    "al": {"library": "Al/Rakic"},
}


def cell_study(
    layers: list[dict[str, Any]],
    wavelengths: Any,
    *,
    below: str = "air",
    above: str = "air",
    period: tuple[float, float] = (400, 400),
    **light: Any,
) -> dict[str, Any]:
    """A study in nm, lit from below in both polarisations, of materials from `MATERIALS`."""
    parts = [part for layer in layers for part in (layer, *layer.get("shapes", ()))]
    used = {below, above, *(part.get("material") for part in parts)}
    return {
        "name": "cell",
        "unit": "nm",
        "materials": {name: spec for name, spec in MATERIALS.items() if name in used},
        "cell": {"period": period, "below": below, "above": above, "layers": layers},
        "light": {"from": "below", "wavelengths": wavelengths, "polarizations": "both"} | light,
    }


def transfer_matrix_error(scene: Scene, response: Response) -> float:
    """The largest difference from `tmm` in complex r and t and in power, for uniform layers."""
    scene, errors = scene.lit_from_below(), []
    media = (scene.below, *(layer.fill for layer in scene.layers), scene.above)
    indices = np.array([medium.index(scene.light.omega) for medium in media]).T
    depths = [np.inf, *(layer.thickness for layer in scene.layers), np.inf]
    for polarization, found in response.scattering.items():
        axis, kind = {"x": (0, "p"), "y": (1, "s")}[polarization]
        for at, (n, wavelength) in enumerate(zip(indices, scene.light.wavelengths, strict=True)):
            n[0] = n[0].real
            exact = tmm.coh_tmm(kind, n, depths, np.radians(scene.light.angle), wavelength)
            # tmm gives the whole E, and signs a reflected p wave against its tangential part.
            r = -exact["r"] if kind == "p" else exact["r"]
            t = exact["t"] * (np.cos(exact["th_list"][-1]) if kind == "p" else 1)
            t *= np.sqrt(max(exact["T"], 0)) / abs(t)
            errors += [found.r[at, axis] - r, found.t[at, axis] - t, found.t[at, 1 - axis]]
            errors += [found.transmittance[at] - exact["T"], found.reflectance[at] - exact["R"]]
    return float(np.abs(errors).max())


def _strip_grating_error(scene: Scene, response: Response) -> float:
    """The difference from Weinstein's exact t, for conducting strips that fill half the period."""
    x, n = scene.period[0] / 2 / np.array(scene.light.wavelengths)[:, None], np.arange(1, 100_000)
    angle = (np.arcsin(x / (n - 0.5)) - np.arcsin(x / n)).sum(axis=1)
    across, along = np.cos(angle) * np.exp(1j * angle), -1j * np.sin(angle) * np.exp(1j * angle)
    return float(abs(response.jones().diagonal(0, 1, 2) - np.column_stack([across, along])).max())


def _turned_ellipse_error(scene: Scene, response: Response) -> float:
    """The difference from the Jones matrix of fmmax with 437 terms, which is within 6e-4."""
    exact = [
        [-0.92603 - 0.29657j, 0.03215 - 0.14935j],
        [0.03237 - 0.14932j, -0.96470 - 0.11591j],
    ]
    return float(abs(response.jones()[0] - exact).max())


@dataclass(frozen=True)
class Case:
    """A study whose answer is known.

    Attributes:
        tolerance: The largest error that is allowed at standard accuracy.
        error: Measures how far a response is from the known answer.
    """

    name: str
    study: dict[str, Any]
    tolerance: float
    error: Callable[[Scene, Response], float] = transfer_matrix_error

    def load(self) -> Study:
        return load_study(self.study)

    def run(self, solver: Solver) -> float:
        """The solver's error, which is infinite if its answer did not converge."""
        scene = self.load().scene()
        response = solver.solve(scene)
        return self.error(scene, response) if response.converged else np.inf


def _film(thickness: float, material: str) -> list[dict[str, Any]]:
    return [{"thickness": thickness, "material": material}]


def _band(low: float, high: float, points: int = 21) -> dict[str, float]:
    return {"min": low, "max": high, "points": points}


_STRIP = {"type": "rectangle", "size": [200, 400], "material": "pec"}
_ELLIPSE = {"type": "ellipse", "size": [229.9, 125.5], "angle": 30, "material": "pillar"}
# A uniform stack's grid allows each layer 2e-3 rad of phase, and the boundaries reflect 1e-3.
CASES = [
    Case("air onto glass", cell_study([], [600], above="glass"), 2e-3),
    Case("empty cell", cell_study(_film(130, "air"), [700], period=(305, 417)), 3e-3),
    Case("glass slab", cell_study(_film(200, "glass"), [1550]), 3e-3),
    Case("thick slab", cell_study(_film(1000, "dense"), _band(1200, 1800, 61)), 5e-3),
    Case("total reflection", cell_study([], [600], below="glass", angle=50), 3e-3),
    Case(
        "fixed angle over a band",
        cell_study([], _band(700, 1400), below="oil", above="dense", angle=20.6),
        3e-3,
    ),
    Case(
        "stack lit from above at an angle",
        cell_study(
            _film(300, "glass") + _film(10, "cr") + _film(70, "dense"),
            [900, 1500],
            below="nearly_clear",
            angle=-40,
            **{"from": "above"},  # type: ignore[arg-type]
        ),
        5e-3,
    ),
    Case("lossy film", cell_study(_film(300, "lossy"), _band(450, 1000)), 4e-3),
    Case("silicon on silica", cell_study(_film(180, "si"), _band(500, 800), below="sio2"), 4e-3),
    Case("opaque chromium", cell_study(_film(100, "cr"), [365]), 4e-3),
    Case("gold half-space", cell_study([], _band(450, 1000), above="au"), 4e-3),
    Case("silver film", cell_study(_film(20, "ag"), _band(450, 1000)), 4e-3),
    Case("aluminium film", cell_study(_film(10, "al"), _band(450, 1000)), 4e-3),
    Case(
        "conducting strips",
        cell_study([{"thickness": 0, "shapes": [_STRIP]}], [500, 700, 1200]),
        1e-2,
        _strip_grating_error,
    ),
    Case(
        "turned elliptical pillar",
        cell_study([{"thickness": 600, "shapes": [_ELLIPSE]}], [1350], below="silica"),
        1e-2,
        _turned_ellipse_error,
    ),
]
