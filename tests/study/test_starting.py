"""A newcomer's first steps, and seeded attacks on what reads their files."""

import json
import math
from copy import deepcopy

import jsonschema
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import patterned, rectangle, run
from metafarm import MetafarmError, define_study, load_study, new_study, search_materials
from metafarm.errors import InputError, StudyError
from metafarm.scene.symmetry import is_copy
from metafarm.study.loading import BUILT_IN, built_in_studies
from metafarm.study.schema import study_schema

LIGHT = {"from": "below", "wavelengths": [900]}
SIZES = {"size": {"min": 50, "max": 150}, "turn": {"min": 0, "max": 90}}


def test_a_new_study_loads_and_never_replaces_a_file(tmp_path):
    assert "Edit" in run("new", tmp_path / "my lens")
    assert load_study(tmp_path / "my lens.yaml").name == "my lens"
    schema = json.loads((tmp_path / "study.schema.json").read_text())
    jsonschema.validate(yaml.safe_load((tmp_path / "my lens.yaml").read_text()), schema)
    with pytest.raises(InputError, match="exists already"):
        new_study(tmp_path / "my lens.yaml", "pillar")


@pytest.mark.parametrize("name", built_in_studies())
def test_the_schema_takes_each_built_in_study_but_no_misspelt_key(name):
    study = yaml.safe_load((BUILT_IN / f"{name}.yaml").read_text())
    jsonschema.validate(study, study_schema())
    study["cell"]["layers"][-1]["shapes"][0]["centre"] = [0, 0]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(study, study_schema())


def test_materials_are_found_by_band_and_plotted(tmp_path):
    assert "Au/Johnson" in search_materials("gold", (500, 900))
    infrared = search_materials("Au", (3, 8), "um")
    assert "Au/Olmon-ev" in infrared
    assert "Au/Johnson" not in infrared
    said = run("materials", "Au/Olmon-ev", "--band", 3000, 8000, "--plot", tmp_path / "au.png")
    assert "pole(s)" in said
    assert (tmp_path / "au.png").exists()


def test_a_saved_page_of_the_library_is_read(tmp_path):
    page = (
        "DATA:\n  - type: formula 5\n    wavelength_range: 0.4 2\n    coefficients: 1.5 0.0081 -2\n"
    )
    (tmp_path / "film.yml").write_text(page, encoding="utf-16")
    study = patterned(rectangle([100, 100]), wavelengths=[900])
    study["materials"]["pillar"] = {"file": str(tmp_path / "film.yml")}
    loaded = load_study(study)
    assert loaded.materials["pillar"].medium.index(loaded.light.omega) == pytest.approx([1.51])
    (tmp_path / "film.yml").write_text("n: 1.5\n")
    with pytest.raises(StudyError, match="not a page"):
        load_study(study)


def stars(size, turn):
    angles = np.radians(turn) + np.arange(6) * np.pi / 3
    radii = size * np.array([1, 0.5] * 3)
    vertices = np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])
    shape = {"type": "polygon", "vertices": vertices, "material": "si", "when": size > 60}
    return {
        "period": [400, 400],
        "layers": [{"thickness": np.maximum(size, 100), "shapes": [shape]}],
    }


def in_python(cell, **keys):
    return define_study(cell, SIZES, unit="nm", materials={"si": {"n": 3.5}}, light=LIGHT, **keys)


def test_a_geometry_function_becomes_a_study_with_no_code_in_it():
    study = in_python(stars, constraints=lambda size, turn: [(size < 140) | (turn > 45)])
    stored = load_study(json.loads(json.dumps(study.spec.model_dump(mode="json"))))
    for size, turn in ((55, 10), (120, 33)):
        cell = stars(float(size), turn)
        shape = cell["layers"][0]["shapes"][0]
        shape |= {"vertices": shape["vertices"].tolist(), "when": int(shape["when"])}
        plain = load_study(
            study.spec.model_dump() | {"cell": cell, "parameters": {}, "constraints": []}
        )
        assert is_copy(stored.scene(size=size, turn=turn), plain.scene(), np.eye(2))
    assert study.space.feasible(np.array([[145.0, 10], [145, 50]])).tolist() == [False, True]


@pytest.mark.parametrize(
    ("use", "remedy"),
    [(lambda x: 1 if x > 3 else 2, "`when`"), (math.sqrt, "NumPy's"), (np.tanh, "np.tanh")],
)
def test_what_cannot_be_traced_says_what_can(use, remedy):
    with pytest.raises(StudyError, match=remedy):
        in_python(lambda size, turn: {"period": [use(size), 400]})


def places(part, path=()):
    yield path
    items = (
        part.items()
        if isinstance(part, dict)
        else enumerate(part)
        if isinstance(part, list)
        else ()
    )
    for key, value in items:
        yield from places(value, (*path, key))


GOOD = json.loads(json.dumps(patterned(rectangle(["a", 100], angle=10)))) | {
    "parameters": {"a": {"min": 50, "max": 200}},
    "constraints": ["a > 60"],
}
JUNK = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text("a1+-*/(), .x", max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text("minax", max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.sampled_from(list(places(GOOD))[1:]), JUNK)
def test_any_value_anywhere_gives_a_study_or_our_own_error(path, junk):
    study = part = deepcopy(GOOD)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = junk
    try:
        loaded = load_study(study)
    except MetafarmError as error:
        assert len(str(error)) > 20
    else:
        assert all(map(math.isfinite, loaded.envelope.period))
