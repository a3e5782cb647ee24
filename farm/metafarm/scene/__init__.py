"""What is simulated: frozen values with no I/O.

Lengths share one unit, c = 1, angular frequency is 2π / wavelength, and fields vary as exp(−iωt).
"""

from metafarm.scene.cell import Envelope, Macrocell, Scene, Substrate
from metafarm.scene.layer import Layer
from metafarm.scene.light import Light
from metafarm.scene.medium import AIR, PEC, Medium, Pole
from metafarm.scene.regions import Region, paint

__all__ = [
    "AIR",
    "PEC",
    "Envelope",
    "Layer",
    "Light",
    "Macrocell",
    "Medium",
    "Pole",
    "Region",
    "Scene",
    "Substrate",
    "paint",
]
