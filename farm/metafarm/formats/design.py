"""A design's folder: `design.json` for one unit cell, or `device.json` for a whole device."""

from typing import Any, NotRequired, TypedDict

from pydantic import ConfigDict, with_config

from metafarm.common.storage import Folder
from metafarm.errors import DatasetError
from metafarm.formats.model import MODEL, ModelRecord
from metafarm.formats.versions import Format

DESIGN, DEVICE = "design.json", "device.json"
SWEEP_VERSION = 1  # of tolerance.json, angles.json and parts.json, which metafarm never reads


@with_config(ConfigDict(extra="allow"))
class Design(TypedDict):
    """The content of `design.json`.

    Attributes:
        model: The `job` in the provenance of the model that chose the structure.
        output: The spectrum that `curves` hold.
        goal: What was asked for, in words.
        objective: The expression that was maximised, if the goal is one.
        accuracy: The accuracy of the simulations that checked the structure.
        parameters: The chosen structure's parameters, by name.
        figures: The figures of merit from each source: `surrogate`, and each solver by its name.
        means: The spectrum's mean over the band, from each source.
        skipped: For each solver that did not check the structure, the reason.
        problems: For each solver whose result cannot be trusted, the reason.
        curves: The spectrum from each source, with one value for each of the study's wavelengths.
        std: The standard deviation of the surrogate's curve.
        target: The wanted spectrum, if there is one. It holds None where any value will do.
        study: The study, as `Study.to_json` gives it.
    """

    format_version: int
    model: str
    output: str
    goal: str
    objective: NotRequired[str | None]
    accuracy: str
    parameters: dict[str, Any]
    figures: dict[str, dict[str, float | None]]
    means: dict[str, float]
    skipped: dict[str, str]
    problems: NotRequired[dict[str, str]]
    curves: dict[str, list[float]]
    std: list[float]
    target: list[float | None] | None
    study: dict[str, Any]


@with_config(ConfigDict(extra="allow"))
class DeviceRecord(TypedDict):
    """The content of `device.json`. Its other keys depend on the kind of `device`."""

    format_version: int
    device: str


DESIGN_FORMAT = Format(DESIGN, Design)
DEVICE_FORMAT = Format(DEVICE, DeviceRecord)


def current_design(folder: Folder) -> Design:
    """Read a folder's design, and refuse it if the model there has been trained again since."""
    design = DESIGN_FORMAT.read(folder)
    for place in (folder / "model", folder):
        if place.owns(MODEL) and ModelRecord.load(place).provenance["job"] != design["model"]:
            raise DatasetError(
                f"{folder / DESIGN} is out of date: it was not chosen by the model that is now in "
                f"{place}. Make the design again, as with `metafarm design best {folder}`."
            )
    return design
