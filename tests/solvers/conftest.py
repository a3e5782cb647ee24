from functools import partial

import pytest


@pytest.fixture(scope="session")
def solver_for(solver_for):
    """These tests are of time stepping, which flat stacks and gratings would otherwise skip."""
    return partial(solver_for, time_stepping=True)
