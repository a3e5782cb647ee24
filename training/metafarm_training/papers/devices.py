"""The papers' lenses and holograms, as presets of the general design commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

from metafarm.devices.wanted import Region

LensKind = Literal["single", "bifocal", "two-wavelength", "four-wavelength"]


@dataclass(frozen=True)
class LensPreset:
    """A lens of the tandem-network paper. Its sizes are in periods, so it suits any cell.

    Attributes:
        diameter: In periods. The paper's period is 400 nm.
        focal_length: In periods.
        wavelengths_nm: The design wavelengths.
        regions: Its zones and their foci, unless it is a plain lens with one focus on its axis.
        sweep_nm: The wavelengths at which its focal plane is shown.
    """

    diameter: float
    focal_length: float
    wavelengths_nm: tuple[float, ...]
    regions: tuple[Region, ...] = ()
    sweep_nm: tuple[float, ...] = ()


# The foci of left and right circular light in each quadrant, in focal lengths from its centre. The
# paper's table is not available. Its text has them symmetric in the first and third quadrants only.
_PAIRS = (
    {"left": (0.25, 0.0), "right": (-0.25, 0.0)},
    {"left": (0.0, 0.25), "right": (0.0, -0.125)},
    {"left": (0.0, 0.25), "right": (0.0, -0.25)},
    {"left": (0.25, 0.0), "right": (-0.125, 0.0)},
)
_SWEEP_NM = (500, 532, 550, 582, 600, 632, 650, 682, 700, 732)


def _quadrants(*wavelengths: int) -> tuple[Region, ...]:
    return tuple(Region(wavelengths[at], _PAIRS[at], at) for at in range(4))


LENSES: dict[LensKind, LensPreset] = {
    "single": LensPreset(28, 22.5, (632,)),
    "bifocal": LensPreset(28, 20, (632,), (Region(0, _PAIRS[0]),)),
    "two-wavelength": LensPreset(56, 20, (532, 632), _quadrants(0, 1, 1, 0), _SWEEP_NM),
    "four-wavelength": LensPreset(56, 20, (532, 582, 632, 682), _quadrants(0, 1, 2, 3), _SWEEP_NM),
}

# The dual-band paper's hologram: left circular light goes in, and right circular light comes out.
DUAL_BAND_AMPLITUDE: Final = "t_rl"
DUAL_BAND_GHZ = (8.6, 13.6)
DUAL_BAND_DISTANCE_NM = 61e6

# The macrocell paper's holograms. The models are copies of the gallery's, of its silicon pillars.
MACROCELL_MODELS = Path(__file__).with_name("macrocell_models")
HOLOGRAM_LEVELS = 8
HOLOGRAM_GAP_NM = 50
HOLOGRAM_ERRORS_NM = (-10, -5, 5, 10)
