"""Every symmetric copy that a study offers equals a direct simulation of that point."""

import numpy as np
import pytest
import yaml

from metafarm import load_study, solve
from metafarm.study.symmetric_copies import find_twins

# A trapezium has no symmetry of its own, unless a parameter supplies one.
STUDY = """
name: copies
unit: nm
parameters: {{lean: {{min: -60, max: 60}}, {parameters}}}
materials: {{glass: {{n: 1.45}}, core: {material}}}
cell:
  period: {period}
  lattice: {lattice}
  below: glass
  substrate: {substrate}
  layers:
    - thickness: 150
      sidewall: {sidewall}
      shapes: [{{material: core, {shape}}}]
light: {{from: below, wavelengths: 520, polarizations: both, {light},
         orders: [[1, 1], [-1, 1], [1, -1], [-1, -1]]}}
"""
LEANING = "type: polygon, vertices: [[-130, -90], [130, -90], [lean + 50, 110], [lean - 50, 110]]"
DIAGONAL = "type: polygon, vertices: [[-120, -120], [130 + lean, -70], [-70, 130 - lean]]"
TURNED = "type: rectangle, size: [260, 140], angle: lean"
USUAL = {"parameters": "", "material": "{n: 2.2}", "lattice": "rectangular", "shape": LEANING}
USUAL |= {"substrate": "null", "sidewall": 90, "period": 420}
CASES = {
    "sloped walls on a wafer": (
        {"sidewall": 80, "substrate": "{thickness: 5e5}", "period": 640}
        | {"light": "angle: 30, azimuth: 90", "material": "{n: 2.6}", "shape": TURNED},
        1,
    ),
    "a swept angle": (
        {"parameters": "tilt: {min: -40, max: 40}", "light": "angle: tilt", "shape": TURNED},
        3,
    ),
    "a swept azimuth": (
        {"parameters": "p: {min: 0, max: 90}", "light": "angle: 30, azimuth: p", "shape": DIAGONAL},
        1,
    ),
    "a plane of incidence that is a mirror": ({"light": "angle: 30, azimuth: 90"}, 1),
    "a plane of incidence that is none": ({"light": "angle: 30, azimuth: 30"}, 0),
    "diagonal polarisations": ({"light": "azimuth: 45"}, 1),
    "a hexagonal lattice": ({"lattice": "hexagonal", "light": "angle: 20", "shape": TURNED}, 1),
    "no diagonal mirror in it": (
        {"lattice": "hexagonal", "light": "angle: 0", "shape": DIAGONAL},
        0,
    ),
    "a crystal that turns": (
        {"material": "{n: [2.4, 2, 2.1], angle: lean}", "light": "angle: 0"},
        1,
    ),
    "one that does not": ({"material": "{n: [2.4, 2, 2.1], angle: 20}", "light": "angle: 0"}, 0),
}


@pytest.mark.parametrize(("keys", "count"), CASES.values(), ids=CASES)
def test_a_copy_equals_a_direct_solve(keys, count):
    study = load_study(yaml.safe_load(STUDY.format(**USUAL | keys)))
    twins = find_twins(study)
    assert len(twins) == count

    def solved(point):
        response = solve(study, study.space.named(point), solver="rcwa", accuracy="draft")
        return {name: output.read(response, study.light) for name, output in study.outputs.items()}

    point = study.space.from_unit(np.full((1, study.space.size), 0.8))[0]
    original = solved(point) if twins else {}
    for twin in twins:
        assert twin.holds(study, point)
        direct, copied = solved(twin.apply(study, point)), twin.outputs(original)
        # The solver's Fourier terms are as symmetric as the lattice, so only rounding remains.
        np.testing.assert_allclose([*copied.values()], [*direct.values()], atol=1e-4)
        changed = max(abs(direct[name] - original[name]).max() for name in direct)
        assert changed > 0.01 or twin.matrix.trace() == -2  # the copy is no mere repeat
