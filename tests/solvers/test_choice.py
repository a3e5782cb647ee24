"""`auto`, which chooses a solver once for a study."""

import pytest

import metafarm
from helpers import film_study, patterned, rectangle

FIN = patterned(rectangle(["a", 120])) | {"parameters": {"a": {"min": 100, "max": 300}}}
SOMETIMES_GOLD = patterned(rectangle([200, 120]), rectangle([50, 50], "au", when="a > 280"))
OCTAVE = {"min": 700, "max": 1500, "points": 101}


@pytest.mark.parametrize(
    ("study", "name", "reason"),
    [
        ("nanofin", "rcwa", "s with rcwa and"),
        ("absorber", "yee", "metal"),
        ("macrocell-diameter", "yee", "macrocell"),
        (film_study(), "yee", "flat stacks"),
        (FIN | {"solver": {"step": 20}}, "yee", "time stepping"),
        (FIN | {"solver": {"terms": 90}}, "rcwa", "solver.terms"),
        (FIN | {"light": FIN["light"] | {"wavelengths": OCTAVE}}, "yee", "octave"),
        (FIN | {"light": FIN["light"] | {"wavelengths": OCTAVE, "angle": 30}}, "rcwa", "with yee"),
        (SOMETIMES_GOLD | {"parameters": FIN["parameters"]}, "yee", "metal"),
    ],
)
def test_show_says_which_solver_and_why(study, name, reason):
    choice = metafarm.show(study).solver
    assert choice.name == name
    assert reason in choice.reason


@pytest.mark.parametrize(("first", "stored"), [("auto", "rcwa"), ("yee", "yee")])
def test_a_dataset_names_its_real_solver_and_keeps_it(tmp_path, first, stored):
    metafarm.simulate(FIN, tmp_path, samples=1, solver=first, accuracy="draft")
    metafarm.simulate(FIN, tmp_path, samples=2, accuracy="draft")
    dataset = metafarm.open_dataset(tmp_path)
    assert dataset.metadata["solver"]["name"] == stored
    assert dataset.to_pandas()["solver"].tolist() == [stored] * 2
