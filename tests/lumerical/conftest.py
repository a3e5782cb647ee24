from contextlib import closing

import pytest

from lumerical.standin import Installation
from metafarm.solvers import SolverSpec
from metafarm.solvers.fdtd.lumerical.session import load_package


@pytest.fixture
def installation(monkeypatch, tmp_path):
    """Ansys's real package, with the stand-in in place of its `FDTD` class."""
    package, installation = load_package(), Installation()
    (tmp_path / "api" / "python").mkdir(parents=True)
    monkeypatch.setattr(package.InteropPaths, "LUMERICALINSTALLDIR", str(tmp_path))
    monkeypatch.setattr(package, "FDTD", installation.start)
    yield installation
    for api in installation.started:
        api.close()


@pytest.fixture
def solver(installation):
    with closing(SolverSpec("lumerical").build()) as built:
        yield built
