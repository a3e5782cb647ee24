"""Study files, good and bad."""

import json

import numpy as np
import pytest

from metafarm import load_study
from metafarm.errors import StudyError
from metafarm.solvers.fdtd.poles import fit_whole_band
from metafarm.study import Study, built_in_studies

GOOD = """\
name: fin
unit: nm
parameters:
  length: {min: 100, max: 300, step: 50}
materials:
  si: {library: Si/Green-2008}
  glass: {n: 1.5}
cell:
  period: [400, 400]
  below: glass
  layers:
    - thickness: 180
      shapes:
        - {type: rectangle, size: [length, 100], material: si}
light:
  from: below
  wavelengths: [632, 700]
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "study.yaml").write_text(text, encoding)
        return load_study(tmp_path / "study.yaml")

    return load


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("thickness:", "thicknes:", r"layers\[0\].thicknes: unknown key. Did you mean 'thickness'"),
        ("unit: nm\n", "", "unit: missing. Add it"),
        ("unit: nm", "unit: inch", "unit: should be 'nm', 'um' or 'mm', but is 'inch'"),
        ("[length,", "[lenght,", r"size\[0\]: 'lenght' is not a parameter. Did you mean 'length'"),
        ("[length,", "[length - 200,", r"size\[0\]: should be greater than or equal to 0"),
        ("[length,", "[length ^ 2,", r"write a power as \*\*"),
        ("[length,", "[().__class__,", "use only numbers"),
        ("[length,", "[9 ** 9 ** 9,", "cannot evaluate"),
        ("[length,", "[length * 1000,", "same unit"),
        ("180", "180 nm", "thickness: cannot evaluate '180 nm': write a number with no unit"),
        ("180", "yes", "thickness: must be a number"),
        ("180", "-5", "thickness: is -5. Make it zero or more"),
        ("180", ".nan", "thickness: "),
        ("material: si", "material: Si", "material: unknown material 'Si'. Did you mean 'si'"),
        (", material: si", "", r"shapes\[0\].material: missing"),
        ("rectangle", "rectangel", "type: unknown shape 'rectangel'. Did you mean 'rectangle'"),
        ("size:", "centre: [0, 0], size:", "centre: unknown key. Did you mean 'center'"),
        ("min: 100", "min: 400", r"parameters.length: min \(400\) must be below max"),
        ("Green-2008", "Green-2080", "materials.si: .* Did you mean 'Si/Green-2008'"),
        ("[632, 700]", "[632, 2000]", "covers 250 to 1450 nm, but the light spans 632 to 2000 nm"),
        ("{n: 1.5}", "{n: 1.5, k: -1}", "materials.glass.k: is -1. Make it zero or more"),
        ("{n: 1.5}", "{n: 1.5, k: 0.3}", "cell.below: the light comes from glass, which absorbs"),
        ("{n: 1.5}", "{n: 1.5, permittivity: 2}", "materials.glass: needs exactly one"),
        ("[632, 700]", "{min: 700, max: 632, points: 5}", "wavelengths: .*Put min below max"),
        ("[632, 700]", "{min: 632, max: 700, points: 100000000}", "points: should be less"),
        ("name: fin", "name: fin\nname: other", "line 2: 'name' is repeated"),
        ("name: fin", "name: fin\noutputs: [transmitance]", r"outputs\[0\]: .*'transmittance_x'"),
        ("name: fin", "name: fin\nconstraints: [length > 900]", "constraints: none of"),
        ("name: fin", "name: !!python/object/apply:os.getcwd []", "line 1: "),
        ("name: fin", "name: " + "[" * 500 + "]" * 500, "nested over 20 deep"),
        ("name: fin", "name: &a [*a]", "more than 100,000 values"),
        ("  period", "\tperiod", "line 9: "),
        ("length: {", "status: {", "parameters.status: a dataset has a column of that name"),
        ("step: 50", "shape: [3, 3]", r"Set cell.array.shape to \[3, 3\]"),
    ],
)
def test_a_bad_file_gets_one_message_that_names_the_key(load, old, new, expected):
    assert old in GOOD
    with pytest.raises(StudyError, match=expected) as refusal:
        load(GOOD.replace(old, new))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("wavelength", ["0.002", "0.632", "632000000"])
def test_a_wavelength_in_the_wrong_unit_is_refused(load, wavelength):
    text = GOOD.replace("[632, 700]", f"[{wavelength}]").replace("library: Si/Green-2008", "n: 3")
    with pytest.raises(StudyError, match="unit mistake"):
        load(text)


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("180", "1.8e2", "utf-8"),
        ("400,", "0400,", "utf-8"),
        ("\n", "\r\n", "utf-8-sig"),
        ("", "", "utf-16"),
    ],
)
def test_other_spellings_give_the_same_study(load, old, new, encoding):
    assert load(GOOD.replace(old, new), encoding).scene(length=200) == load(GOOD).scene(length=200)


@pytest.mark.parametrize("name", built_in_studies())
def test_a_built_in_study_survives_being_stored(name):
    study = load_study(name)
    assert Study.from_json(json.loads(json.dumps(study.to_json()))) == study
    assert all(fit_whole_band(m.medium).fit_error < 2e-3 for m in study.materials.values())


def test_frequencies_become_wavelengths_in_the_study_s_unit(load):
    text = GOOD.replace("wavelengths: [632, 700]", "frequencies_ghz: {min: 1, max: 2, points: 2}")
    study = load(text.replace("unit: nm", "unit: mm").replace("library: Si/Green-2008", "n: 3"))
    np.testing.assert_allclose(study.light.wavelengths, [299.792458, 149.896229])


def test_outputs_keep_whole_families(load):
    study = load(GOOD + "  orders: [[-1, 0]]\noutputs: [t, reflectance_x_m1_0]\n")
    assert list(study.outputs) == ["t_xx_re", "t_xx_im", "t_yx_re", "t_yx_im", "reflectance_x_m1_0"]
