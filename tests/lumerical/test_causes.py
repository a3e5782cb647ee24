"""A failure to load or to license Lumerical keeps its real cause."""

import pytest

from lumerical.scenes import film
from metafarm.errors import LicenceBusy, SetupError
from metafarm.solvers.fdtd.lumerical import LumericalSolver, session

EXPIRED = "FlexNet: Feature has expired. Feature: lumerical_solve"


@pytest.mark.parametrize(
    "fault",
    [
        {"start_error": f"appOpen error: Failed to start messaging, check licenses... {EXPIRED}"},
        {"run_error": EXPIRED},
        {"status": 0.0, "engine_log": f"Unable to checkout the requested HPC license\n{EXPIRED}"},
    ],
    ids=["program", "engine", "engine's log"],
)
def test_an_expired_licence_stops_the_command_with_lumerical_s_words(solver, installation, fault):
    for name, value in fault.items():
        setattr(installation, name, value)

    with pytest.raises(SetupError, match=EXPIRED):
        solver.solve(film())
    assert all(api.project.process.poll() is not None for api in installation.started)


def test_only_a_licence_that_is_known_to_be_busy_is_waited_for(solver, installation):
    installation.start_error = "Licensed number of users already reached."
    with pytest.raises(LicenceBusy, match="number of users"):
        solver.solve(film())

    installation.start_error = "The license is for another product."
    with pytest.raises(SetupError, match="another product"):
        solver.solve(film())


@pytest.mark.parametrize(
    "error",
    [ImportError("libX11.so.6: cannot open"), ModuleNotFoundError("No module 'gui'", name="gui")],
)
def test_a_package_that_cannot_load_is_not_called_missing(monkeypatch, error):
    def failing(_):
        raise error

    monkeypatch.setattr(session, "import_module", failing)
    with pytest.raises(SetupError, match=f"installed, but cannot be loaded: {error}"):
        LumericalSolver.check()
