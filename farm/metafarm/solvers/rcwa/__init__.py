"""A Fourier modal solver (RCWA), which needs no eigensolve.

The fields in each layer are expanded in diffraction orders (`basis`). The shapes' Fourier
coefficients (`patterns`) give each layer's permittivity matrices (`permittivity`), and a matrix
function carries the fields across it (`layers`). `problem` does that at one frequency, `spectrum`
interpolates across a band, and `checking` compares the result with a coarser `truncation`.

Within this package the light comes from below.
"""

from metafarm.solvers.rcwa.solver import RcwaSolver

__all__ = ["RcwaSolver"]
