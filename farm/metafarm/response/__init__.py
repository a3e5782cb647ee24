"""What a solver returns, and the one post-processor from fields to r, t and orders.

Everything here is in the solvers' frame, in which light comes from below and travels along +z.
"""

from metafarm.response.monitors import Monitor, incident_field, scatter
from metafarm.response.orders import (
    GRAZING,
    grazing,
    in_plane_wavenumber,
    order_exists,
    order_range,
    wavenumbers,
)
from metafarm.response.results import Response, Scattering, circular, energy_error

__all__ = [
    "GRAZING",
    "Monitor",
    "Response",
    "Scattering",
    "circular",
    "energy_error",
    "grazing",
    "in_plane_wavenumber",
    "incident_field",
    "order_exists",
    "order_range",
    "scatter",
    "wavenumbers",
]
