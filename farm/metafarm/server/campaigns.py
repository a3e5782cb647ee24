"""The routes under /api/campaigns."""

import time
from typing import Any

from fastapi import APIRouter, Response

from metafarm.dataset.schema import METADATA
from metafarm.formats.campaign import Record
from metafarm.formats.model import MODEL
from metafarm.run.summary import SILENT_SECONDS
from metafarm.server.catalog import ConfinedFolder, reporting_damage
from metafarm.server.datasets import ServedCatalog
from metafarm.server.describe import describe_run
from metafarm.server.encoding import json_response
from metafarm.server.shards import DatasetView

router = APIRouter(prefix="/api/campaigns", tags=["campaigns"])
POINT_LISTS = ("points", "drafts", "ahead")  # a round's picked points, which the API leaves out


@router.get("")
def list_campaigns(catalog: ServedCatalog) -> dict[str, Any]:
    """List the campaigns. Each `state` is starting, simulating, training, interrupted or idle."""

    def summary(folder: ConfinedFolder) -> dict[str, Any]:
        about = _describe(folder)
        return {key: about[key] for key in ("study", "state")} | {"rounds": len(about["rounds"])}

    return {"campaigns": catalog.describe("campaign", summary)}


@router.get("/{name:path}")
def campaign(catalog: ServedCatalog, name: str) -> Response:
    """Describe a campaign: its finished rounds with their errors, and the running round."""
    folder = catalog.find("campaign", name)
    with reporting_damage(folder):
        return json_response(_describe(folder))


def _describe(folder: ConfinedFolder) -> dict[str, Any]:
    record = Record.load(folder)
    finished = record.finished
    parts = [part for part in ("dataset", "draft", "test") if (folder / part).has(METADATA)]
    views = {part: DatasetView(folder / part) for part in parts}
    runs = {part: describe_run(folder / part) for part in parts}
    datasets = {
        part: {"name": str(view.folder), "num_rows": view.rows, "progress": runs[part]}
        for part, view in views.items()
    }
    if any(run and run["running"] for run in runs.values()):
        state = "simulating"
    elif len(finished) < len(record.rounds):
        state = "training" if _recently_written(folder) else "interrupted"
    else:
        state = "starting" if not finished and _recently_written(folder) else "idle"
    study = next((view.study for view in views.values()), None)
    return {
        "strategy": record.strategy,
        "seed": record.seed,
        "test_points": record.test_points,
        "name": str(folder),
        "study": study and study.name,
        "main_output": study and study.main_output,
        "state": state,
        "datasets": datasets,
        "model": str(folder / "model") if (folder / "model").has(MODEL) else None,
        "rounds": [{k: v for k, v in entry.items() if k not in POINT_LISTS} for entry in finished],
    }


def _recently_written(folder: ConfinedFolder) -> bool:
    """Tell whether a campaign is alive from its files' times, since training saves checkpoints.

    Its lock would say for certain, but trying that lock could disturb the campaign.
    """
    places = (folder, folder / "dataset", folder / "model")
    times = [entry.mtime_ns or 0 for place in places for entry in place.entries()]
    return max(times) / 1e9 > time.time() - SILENT_SECONDS
