"""Studies and process handling that several test files share."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import yaml
from click.testing import CliRunner

from metafarm import load_study, open_dataset
from metafarm.cli import app
from metafarm.common.storage import Folder
from metafarm.errors import MetafarmError
from metafarm.run.conformance import cell_study
from metafarm.run.generate import generate
from metafarm.solvers import SolverSpec

# The real command line, committing more often so that a test need not wait to interrupt it.
MAIN = (
    "import metafarm.dataset.writer as w; w.COMMIT_SECONDS = 0.3; "
    "import metafarm.cli; metafarm.cli.main()"
)


def patterned(*shapes, thickness=200, wavelengths=(900, 1100), below="glass", **options):
    layers = [{"thickness": thickness, "shapes": list(shapes)}]
    return cell_study(layers, wavelengths, below=below, **options)


def rectangle(size, material="pillar", **more):
    return {"type": "rectangle", "size": size, "material": material} | more


def scene_of(study, **values):
    return load_study(study).scene(**values)


def scripted_study(milliseconds=0, **solver):
    study = cell_study([{"thickness": "cue", "material": "glass"}], [2000, 3000], polarizations="x")
    solver |= {"max_periods": milliseconds} if milliseconds else {}
    return study | {"parameters": {"cue": {"min": 0, "max": 1000, "step": 10}}, "solver": solver}


def film_study():
    """Two parameters, and a few milliseconds for each point on the real solvers."""
    layers = [{"thickness": "a", "material": "glass"}, {"thickness": "b", "material": "oil"}]
    study = cell_study(layers, {"min": 900, "max": 1300, "points": 9}, polarizations="x")
    return study | {"parameters": {name: {"min": 50, "max": 250} for name in "ab"}}


def make_dataset(study, points, path, solver="scripted", accuracy="draft"):
    study = load_study(study)
    return generate(study, SolverSpec(solver, study.settings(accuracy)), points, Folder.at(path))


def saved(study, folder, name="study.yaml"):
    path = folder / name
    path.write_text(yaml.safe_dump(study, sort_keys=False))
    return path


def start(*arguments, python=sys.executable, **options):
    command = [python, "-c", MAIN, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return psutil.Popen(command, **pipes, **options)


def finish(process, status=0):
    try:
        said = process.communicate(timeout=300)[0]
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert process.returncode == status, said
    assert "Traceback" not in said, said
    return said


def run(*arguments, status=0, **options):
    return finish(start(*arguments, **options), status)


def run_here(*arguments, status=0, env=None):
    """Do as `run` does in this process, which saves the seconds that Python takes to start."""
    result = CliRunner().invoke(app, [*map(str, arguments)], env=env)
    assert result.exit_code == status, (result.output, result.exception)
    assert not status or isinstance(result.exception, MetafarmError), result.exception
    return result.output + str(result.exception or "")


def watching_litter(folder):
    """Options for `start` that give it a temporary folder, and a function that lists its litter.

    The function takes what the command said, which names the folder that Ray was given.
    """
    (temporary := folder / "tmp").mkdir(exist_ok=True)

    def litter(said):
        named = [Path(path) for path in re.findall(r"its token is in (\S+)/token", said)]
        return [*temporary.iterdir(), *(path for path in named if path.exists())]

    return {"env": os.environ | {"TMPDIR": str(temporary)}}, litter


def wait_for(condition, what, seconds=120):
    """The limit only keeps a broken run from hanging the suite."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def committed(path):
    """The ids that a plain reader finds right now."""
    if not list(path.glob("part-*.parquet")):
        return []
    return pd.read_parquet(path, columns=["id"])["id"].tolist()


def rows(location):
    """A dataset's content, without what differs from one run to the next."""
    table = open_dataset(location).table().drop_columns("cpu_seconds")
    return table.sort_by("id").to_pylist()


def named(processes, text):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if text in " ".join(process.cmdline()):
                found.append(process)
    return found


def living(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found
