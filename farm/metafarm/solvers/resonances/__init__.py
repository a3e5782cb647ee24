"""Finds a structure's resonances anywhere in its band, however coarsely the wavelengths are listed.

A resonance is a pole of the amplitudes t and r at a complex angular frequency p. Its wavelength is
2π / Re p, and its Q is Re p / (−2 Im p). A frequency-domain solver gives the poles through its
`band` method. Any other solver is asked for many more wavelengths, and `search` fits those.
"""

from metafarm.solvers.resonances.cost import estimate_search
from metafarm.solvers.resonances.lines import solve_with_resonances

__all__ = ["estimate_search", "solve_with_resonances"]
