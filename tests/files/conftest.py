from pathlib import Path

import pytest

from metafarm import load_study

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture(scope="session")
def fin():
    """A fin whose length and width run from 80 to 300 nm, lit at 650, 700 and 750 nm."""
    return load_study(SAMPLES / "study.yaml")


@pytest.fixture
def file(tmp_path):
    """Gives the path of the sample with this name, or of a new file with this text."""

    def file(source, encoding="utf-8"):
        if "\n" not in source:
            return SAMPLES / source
        (tmp_path / "given.txt").write_bytes(source.encode(encoding))
        return tmp_path / "given.txt"

    return file
