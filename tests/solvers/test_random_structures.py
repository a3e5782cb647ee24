"""A few of the random structures that benchmarks/random_structures.py draws by the hundred."""

import numpy as np
import pytest
from random_draws import TOLERANCE, as_study, draw, power_error, reference_powers
from reference_modal import grating_answer, stack_answer

import metafarm


@pytest.mark.parametrize("number", range(6))
def test_a_random_structure_agrees_with_an_independent_method(number):
    structure = draw(seed=2, number=number)
    reference = reference_powers(structure)
    response = metafarm.solve(as_study(structure))
    assert any(reference), "only wavelengths at which the reference settles can be compared"
    # A corner plasmon that the reference cannot settle may be left unconverged. Nothing else may.
    assert response.converged or not all(reference)
    assert power_error(structure, response, reference) < TOLERANCE


@pytest.mark.parametrize("lines", "xy")
@pytest.mark.parametrize("polarization", "xy")
def test_the_fourier_reference_agrees_with_tmm_on_a_strip_of_its_layer_s_own_material(
    lines, polarization
):
    eps = {"air": 1.0, "glass": 2.25, "metal": -12 + 1j}
    layers = [(25, "metal", [(40, 130, "metal")]), (300, "glass", [])]
    cell = {"period": 400, "lines": lines, "below": "glass", "above": "air", "layers": layers}
    structure = cell | {"side": "above", "angle": 35, "polarization": polarization}
    found, right = grating_answer(structure, eps, 633, 41), stack_answer(structure, eps, 633)
    for name in ("t", "r", "transmittance", "reflectance"):
        np.testing.assert_allclose(getattr(found, name), getattr(right, name), atol=1e-6)
