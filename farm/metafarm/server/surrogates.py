"""Loads the models that the server predicts with. No other part of the server needs torch."""

from functools import lru_cache
from typing import TYPE_CHECKING

from metafarm.common.storage import Folder
from metafarm.errors import DatasetError
from metafarm.formats.model import MODEL
from metafarm.server.catalog import reporting_damage

if TYPE_CHECKING:
    from metafarm_training.models.surrogate import Surrogate


def served_surrogate(folder: Folder) -> Surrogate:
    """Return the model in `folder`. It is loaded again only when its `model.json` has changed."""
    try:
        return _load(folder, folder.read(MODEL))
    except DatasetError:  # A running campaign may have replaced the weights during the read.
        return _load(folder, folder.read(MODEL))


@lru_cache(maxsize=8)
def _load(folder: Folder, _metadata: bytes) -> Surrogate:
    # The import takes seconds, so it waits for the first prediction.
    from metafarm_training.models.loading import load_surrogate

    with reporting_damage(folder):
        return load_surrogate(folder)
