from functools import cache
from pathlib import Path

import pytest

from metafarm import load_model

GALLERY = Path(__file__).parents[2] / "gallery"


@pytest.fixture(scope="session")
def gallery():
    return GALLERY


@pytest.fixture(scope="session")
def model_of():
    return cache(lambda study: load_model(GALLERY / study / "model"))


@pytest.fixture
def no_ray(monkeypatch):
    """The solvers and the training loop are the real ones, but run in this process."""
    from contextlib import nullcontext

    from metafarm import jobs
    from metafarm_training.fitting import placement

    monkeypatch.setattr("metafarm.fleet.Fleet", lambda **_: jobs.in_process)
    monkeypatch.setattr("metafarm.fleet.connect", lambda *_, **__: nullcontext())
    monkeypatch.setattr(
        "metafarm_training.fitting.distributed.training_group",
        lambda *_: nullcontext(placement.in_process),
    )
