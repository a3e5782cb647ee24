"""`make test` runs the test_ files here. `make test-hosts` also runs the long proof_ files."""

import pytest

from hosts.lab import Lab, why_impossible


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if reason := why_impossible():
        pytest.skip(reason)
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab
