"""`lumerical_script`: the Lumerical script of one structure. Writing it needs no Lumerical."""

from collections.abc import Mapping
from typing import Any

from metafarm.common.units import NANOMETRES
from metafarm.errors import InputError
from metafarm.run.simulate import choose_solver
from metafarm.run.solve import show
from metafarm.scene.cell import Polarization
from metafarm.solvers.fdtd.lumerical.export import scene_script
from metafarm.solvers.settings import Accuracy
from metafarm.study.loading import StudySource, load_study


def lumerical_script(
    study: StudySource,
    at: Mapping[str, Any] | None = None,
    *,
    polarization: Polarization | None = None,
    accuracy: Accuracy = "standard",
) -> str:
    """Return the Lumerical FDTD script that builds one structure, as the `lumerical` solver does.

    Args:
        study: A study file, or a built-in study's name.
        at: The parameters' values, in the study's unit. One that is left out takes a typical value.
        polarization: The polarisation of the source. By default it is the study's first.
        accuracy: How fine a mesh the script asks for.

    Returns:
        The text of an .lsf file.
    """
    if polarization not in (None, "x", "y"):
        raise InputError(f"There is no polarisation {polarization!r}. Use x or y.")
    study = load_study(study)
    # The time-domain solvers share their settings, and this one needs no installation.
    settings = choose_solver(study, "yee", accuracy, None).settings
    seen = show(study, at, solver="yee", accuracy=accuracy)
    return scene_script(
        seen.scene,
        settings,
        polarization or study.light.polarizations[0],
        metres=NANOMETRES[study.spec.unit] * 1e-9,
        title=f"{study.name}: {study.space.describe(seen.point)}",
    )
