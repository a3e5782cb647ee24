"""The small jobs that the hosts are given, and what they should produce."""

import hashlib
import json
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import stand_ins

from helpers import make_dataset, rows, scripted_study
from metafarm import load_study
from metafarm.study.sampling import grid

SCRIPTED = "--solver scripted --accuracy draft"


def recipe(steps):
    stage = {"steps": steps, "batch": 33, "learning_rate": 0.003}
    model = {"architecture": "mlp", "width": 16, "depth": 2, "components": 4}
    return {"members": 2, "stages": [stage], "checkpoint_seconds": 0.2, "model": model}


def fingerprint(location):
    """How many rows a dataset has, how many ids, and a hash of everything in them."""
    found = rows(location)
    content = hashlib.sha256(json.dumps(found, default=str).encode()).hexdigest()
    return [len(found), len({row["id"] for row in found}), content]


def make_grid(milliseconds, location):
    """The 101 rows of a `scripted_study`, made in this process and without the solver's waits."""
    study = scripted_study(milliseconds)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stand_ins.time, "sleep", lambda seconds: None)
        make_dataset(study, grid(load_study(study).space), location)


@cache
def clean_run(milliseconds):
    with TemporaryDirectory() as folder:
        make_grid(milliseconds, Path(folder))
        return fingerprint(folder)


def stored(host, location):
    """The `fingerprint` of a dataset that only this host can reach."""
    return host.evaluate(f"from hosts.work import *; result = fingerprint({location!r})")


def on_s3(lab, prefix):
    """How many objects have a name that starts so. It is quick enough to ask repeatedly."""
    request = f"GET /farm?list-type=2&prefix={prefix} HTTP/1.0\\r\\nHost: switch\\r\\n\\r\\n"
    ask = f"exec 3<>/dev/tcp/$TEST_SWITCH/5000 && printf '{request}' >&3 && cat <&3"
    return lab.switch.run(ask).count("<Key>")
