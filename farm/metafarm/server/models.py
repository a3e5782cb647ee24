"""The routes under /api/models. Only a prediction loads torch."""

from typing import Any

import pyarrow as pa
from fastapi import APIRouter, Response
from pydantic import Field

from metafarm.common.storage import Folder
from metafarm.common.strict import Spec
from metafarm.dataset.schema import points_of
from metafarm.errors import InputError
from metafarm.formats.model import ModelRecord
from metafarm.objectives.vocabulary import UNCERTAINTIES
from metafarm.server.catalog import reporting_damage
from metafarm.server.datasets import ServedCatalog
from metafarm.server.describe import describe_structure, describe_study
from metafarm.server.encoding import json_response, json_rows, records, require_rows
from metafarm.server.surrogates import served_surrogate
from metafarm.study.messages import suggestion

router = APIRouter(prefix="/api/models", tags=["models"])


class PredictionRequest(Spec):
    """The structures to predict, each as its parameters' values in the study's units."""

    points: list[dict[str, float | list[float]]] = Field(
        min_length=1, examples=[[{"length": 200, "width": 120}]]
    )
    columns: list[str] | None = Field(None, description="Outputs to return. Default: all.")
    extrapolate: bool = Field(False, description="Allow points outside the trained ranges.")
    structure: bool = Field(False, description="Also return the first point's layers.")


@router.get("")
def list_models(catalog: ServedCatalog) -> dict[str, Any]:
    """List the models, with the snapshots of the datasets that each was trained on."""

    def summary(folder: Folder) -> dict[str, Any]:
        record = ModelRecord.load(folder)
        return {
            "study": record.data["study"]["spec"]["name"],
            "provenance": record.provenance,
        }

    return {"models": catalog.describe("model", summary)}


@router.post("/{name:path}/predict")
def predict(catalog: ServedCatalog, name: str, asked: PredictionRequest) -> Response:
    """Predict each point's outputs, with `<name>_std` and the 90% interval's `_low` and `_high`."""
    surrogate = served_surrogate(catalog.find("model", name))
    study, points = surrogate.study, asked.points
    predictable = [*study.outputs, *study.resonance_columns]
    outputs = list(dict.fromkeys(asked.columns or predictable))
    for given, known in ((outputs, predictable), (set().union(*points), study.spec.parameters)):
        for unknown in set(given) - set(known):
            raise InputError(f"The model has no {unknown!r:.80}. {suggestion(unknown, known)}")
    # Every output is computed, whichever are returned.
    most = json_rows(2 * study.output_count)
    require_rows(len(points), most, "Send them in parts, or run `metafarm predict`.")
    try:
        table = pa.table({n: [point.get(n) for point in points] for n in study.spec.parameters})
    except pa.ArrowException as error:
        raise InputError(
            f"Give each parameter as a number in every point, or as a list in every point: {error}"
        ) from None
    predicted = surrogate.predict(table, extrapolate=asked.extrapolate)
    suffixes = ("", *UNCERTAINTIES)
    kept = [*study.spec.parameters, *(name + end for end in suffixes for name in outputs)]
    rows = [{"row_idx": at, "row": row} for at, row in enumerate(records(predicted.select(kept)))]
    answer = {"rows": rows, "datasets": surrogate.provenance["datasets"]}
    if asked.structure:
        answer["structure"] = describe_structure(study, points_of(study.space, table)[0])
    return json_response(answer)


@router.get("/{name:path}")
def model(catalog: ServedCatalog, name: str) -> Response:
    """Describe a model: its study, recipe and provenance, and each parameter's trained range."""
    folder = catalog.find("model", name)
    with reporting_damage(folder):
        record = ModelRecord.load(folder)
        study, (low, high) = record.header.study, record.bounds
        bounds = {n: {"min": low[at], "max": high[at]} for n, at in study.space.slices.items()}
        own = {"name": str(folder), "bounds": bounds}
        own |= {"recipe": record.recipe, "provenance": record.provenance}
        return json_response(own | describe_study(study, record.data))
