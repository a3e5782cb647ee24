"""Solves flat stacks and one-dimensional gratings in the frequency domain.

A flat stack has an exact answer. A grating is expanded in spectral elements across its period, and
in each layer's own modes along z, so a layer's thickness costs nothing. Each wavelength is solved
with the materials' own permittivity there, on finer and finer meshes until the answer stands still.

Within this package u is the direction across a grating's lines, v the direction along them, and
light comes from below. An admittance is tangential H over tangential E, and is 1 in vacuum at
normal incidence.
"""

from metafarm.solvers.layered.cost import estimate, suits
from metafarm.solvers.layered.poles import LayeredBand, band
from metafarm.solvers.layered.refinement import solve

__all__ = ["LayeredBand", "band", "estimate", "solve", "suits"]
