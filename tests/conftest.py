import os
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from metafarm.common.scratch import scratch_folder
from metafarm.solvers import SolverSpec
from metafarm.solvers.settings import Settings

PLUGINS = Path(__file__).parent / "plugins"
sys.path.append(str(PLUGINS))


STARTS_RAY = (
    "cluster/",
    "hosts/",
    "test_commands",
    "test_campaign",
    "server_training",
    "gpu_fleet",
)
# These join the tests that start Ray, so that both processes take about as long.
BESIDE_RAY = ("test_invariance", "test_conformance", "test_fields")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Put all temporary files in one folder, which is removed. Use --basetemp to keep some."""
    if not hasattr(config, "workerinput"):
        held = ExitStack()
        config.add_cleanup(held.close)
        os.environ["TMPDIR"] = tempfile.tempdir = str(held.enter_context(scratch_folder()))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process runs those that start Ray, and the other the rest, each in its own order."""
    for item in items:
        on_ray = any(name in item.nodeid.partition("::")[0] for name in STARTS_RAY + BESIDE_RAY)
        item.add_marker(pytest.mark.xdist_group("ray" if on_ray else "plain"))


@pytest.fixture(scope="session", autouse=True)
def outside_contacts(tmp_path_factory):
    """Gives every child process the stand-in solvers and the guard on its sockets."""
    log = tmp_path_factory.mktemp("guard") / "contacts"
    log.touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(PLUGINS), prepend=os.pathsep)
        patch.setenv("OUTSIDE_CONTACTS", str(log))
        patch.setenv("STAND_IN_LOG", str(log.with_name("licences")))
        # At Ray's usual low priority, its workers would wait for the other test process.
        patch.setenv("RAY_worker_niceness", "0")
        patch.delenv("RAY_ADDRESS", raising=False)
        yield log


@pytest.fixture(scope="session")
def solver_for():
    """Builds each solver once, so that MEEP's process is reused as a worker would reuse it."""
    built = []

    @cache
    def build(name="yee", **settings):
        built.append(SolverSpec(name, Settings(**settings)).build())
        return built[-1]

    yield build
    for solver in built:
        solver.close()
