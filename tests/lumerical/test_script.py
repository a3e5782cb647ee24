"""The script builds what the solver builds."""

import ast
import re
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import metafarm
from lumerical.waves import given_orders
from metafarm.cli import app
from metafarm.errors import InputError

AWKWARD = 'gold\\"); system("ls"); # é'
TOKEN = r'"(?:[^"\\\n]|\\["\\])*"|\[[^]]*]|[-+.\de]+(?=[,)])|\w+|[(),;]'


def study(unit="nm", material="film", **light):
    ring = {"type": "ring", "inner_radius": 60, "outer_radius": "r", "material": material}
    return {
        "name": "rings",
        "unit": unit,
        "parameters": {"r": {"min": 100, "max": 150}},
        "materials": {material: {"n": 2.0, "k": 0.1}},
        "cell": {
            "period": [500, 400],
            "below": "air",
            "above": "air",
            "layers": [{"thickness": 80, "shapes": [ring]}],
        },
        "light": {"from": "above", "wavelengths": [900, 1000], "polarizations": ["y"], **light},
    }


def replay(text, installation):
    """Read a script by the language's rules, and send its commands to the stand-in."""
    api = installation.start(hide=True, serverArgs={})
    code = re.sub(r"(?m)^#.*", "", text)
    assert not re.sub(TOKEN, "", code).strip()
    tokens = re.findall(TOKEN, code)[::-1]

    def value():
        token = tokens.pop()
        if token[0] == "[":
            rows = [row.split(",") for row in token[1:-1].replace("*1i", "j").split(";")]
            return np.real_if_close([[complex(cell) for cell in row] for row in rows])
        if not token[0].isalpha():
            return ast.literal_eval(token)
        arguments = []
        if tokens[-1] == "(":
            while tokens.pop() != ")":
                arguments.append(value())
        return getattr(api, token)(*arguments)

    while tokens:
        value()
        assert tokens.pop() == ";"
    return api.project


def test_the_script_and_the_solver_build_the_same_project(installation):
    installation.waves = given_orders({}, {})
    metafarm.solve(study(), {"r": 120}, solver="lumerical")
    solved = installation.started[0].project

    scripted = replay(metafarm.lumerical_script(study(), {"r": 120}), installation)

    assert list(scripted.materials) == list(solved.materials) == ["1: air", "2: film"]
    ours, theirs = ([*p.objects, *p.materials.values()] for p in (scripted, solved))
    for one, other in zip(ours, theirs, strict=True):
        assert list(one) == list(other)
        for name, value in one.items():
            if isinstance(value, str | dict):
                assert value == other[name]
            else:
                np.testing.assert_allclose(value, other[name], rtol=1e-12, atol=1e-20)


def test_names_stay_text(installation):
    described = study(material=AWKWARD) | {"name": "rings\nexit;"}

    project = replay(metafarm.lumerical_script(described), installation)

    assert {shape["material"] for shape in project.all("addpoly")} == {f"2: {AWKWARD}"}


def test_the_script_has_the_true_size_and_says_how_it_was_turned(installation):
    text = metafarm.lumerical_script(study("mm", angle=30), polarization="x")

    project = replay(text, installation)

    assert project.region["x span"] == pytest.approx(0.5)
    assert project.all("addplane")[0]["angle theta"] == pytest.approx(30)
    assert "mirrored in z" in text and "here, 1000" in text and "exchanged" not in text


def test_the_command_needs_no_lumerical(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ansys.lumerical.core", None)
    out = tmp_path / "new" / "cell.lsf"

    result = CliRunner().invoke(app, ["script", "nanofin", "--at", "length=150", "--out", str(out)])

    assert result.exit_code == 0
    assert out.read_text() == metafarm.lumerical_script("nanofin", {"length": 150})
    assert re.match(r"# nanofin: length ?= ?150", out.read_text())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--at", "lenght=150"], "not a parameter"), (["--out", "."], "Choose another --out")],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(app, ["script", "nanofin", *arguments], catch_exceptions=False)


def test_a_script_for_an_azimuth_turns_the_source_and_not_the_cell(installation):
    text = metafarm.lumerical_script(study(angle=20, azimuth=30), {"r": 120})
    project = replay(text, installation)
    (source,) = project.all("addplane")
    assert (source["angle phi"], source["polarization angle"]) == (30, 90)
    assert project.region["x span"] == pytest.approx(500e-9)
    assert np.degrees(np.arctan2(*project.bloch()[::-1])) == pytest.approx(30)
