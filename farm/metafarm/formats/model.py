"""A model's folder: `model.json`, the weights that it names, and the training history."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from metafarm.common.storage import Folder, Location, as_json
from metafarm.dataset.schema import Header, digest
from metafarm.errors import DatasetError
from metafarm.formats.versions import Format

MODEL, HISTORY, WEIGHTS = "model.json", "history.json", "weights-"


@dataclass(frozen=True)
class ModelRecord:
    """The content of `model.json`. Reading it does not need torch.

    Attributes:
        weights: The name of the file that holds the network's weights.
        recipe: The recipe that the model was trained with.
        bounds: The lowest and the highest trained value of each parameter, as [2, parameter].
        provenance: How the model was made: its datasets, rows, seed and validation error.
        data: The metadata of the rows that it was trained on, as in `_dataset.json`.
    """

    weights: str
    recipe: dict[str, Any]
    bounds: tuple[list[float], list[float]]
    provenance: dict[str, Any]
    data: dict[str, Any]

    @staticmethod
    def load(folder: Folder) -> ModelRecord:
        return MODEL_FORMAT.read(folder)

    def encoded(self) -> bytes:
        return as_json(MODEL_FORMAT.stamp(asdict(self)))

    @cached_property
    def header(self) -> Header:
        """The study, solver and accuracy of the rows that the model was trained on."""
        return Header.from_json(self.data)

    def read_weights(self, folder: Folder) -> bytes:
        """Read the weights from the model's folder, and check them against the hash in the name."""
        name = self.weights.rpartition("/")[2]
        if weights_name(data := folder.read(name)) != name:
            raise DatasetError(f"{folder / name} is corrupt. Remove {folder} and train it again.")
        return data


MODEL_FORMAT = Format(MODEL, ModelRecord)


def weights_name(data: bytes) -> str:
    """Return the name of the file that holds these weights. It contains their hash."""
    return f"{WEIGHTS}{digest(data)}.safetensors"


def find_model(location: Location) -> Folder:
    """Return the folder of a model, given either that folder or the campaign that holds it."""
    folder = Folder.at(location)
    for place in (folder / "model", folder):
        if place.has(MODEL):
            return place
    raise DatasetError(f"{folder} is not a model: it has no {MODEL}. Run `metafarm train`.")
