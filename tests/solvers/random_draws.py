"""Seeded random stacks and gratings of library materials, as studies and with their answers.

A structure is the dict that `reference_modal` describes, with its `wavelengths` added, in nm.
"""

from functools import cache

import numpy as np
import refractiveindex
from reference_modal import converged_answer

DIELECTRICS = {
    "silica": "SiO2/Malitson",
    "sapphire": "Al2O3/Malitson",
    "nitride": "Si3N4/Luke",
    "titania": "TiO2/Siefke",
    "silicon": "Si/Green-2008",
    "gaas": "GaAs/Papatryfonos",
    "germanium": "Ge/Nunley",
}
METALS = {
    "gold": "Au/Johnson",
    "silver": "Ag/Johnson",
    "aluminium": "Al/Rakic",
    "copper": "Cu/Johnson",
    "chromium": "Cr/Johnson",
}
PAGES = DIELECTRICS | METALS
TOLERANCE = 0.02  # in R and in T


def draw(seed, number):
    """One structure. It depends only on the seed and its number, not on how many are drawn."""
    rng = np.random.default_rng([seed, number])

    def spread(low, high):
        return round(float(np.exp(rng.uniform(np.log(low), np.log(high)))), 2)

    def pick(names):
        return str(rng.choice(list(names)))

    def material(but=None):
        return pick(name for name in (METALS if rng.random() < 0.4 else DIELECTRICS) if name != but)

    period, count = spread(150, 2500), rng.integers(1, 4)
    patterned = rng.random(count) < 0.5
    patterned[rng.integers(count)] = True
    patterned &= rng.random() < 0.8
    layers = []
    for has_strip in patterned:
        fill = "air" if has_strip and rng.random() < 0.6 else material()
        centre, width = (period * rng.uniform([-0.5, 0.02], [0.5, 0.98])).round(2).tolist()
        strips = [(centre, width, material(but=fill))] if has_strip else []
        layers.append((spread(10, 4000), fill, strips))
    source = pick(["air", "air", "silica"])
    end = material() if rng.random() < 0.3 else pick(["air", "silica"])
    side = pick(["above", "below"])
    return {
        "period": period,
        "lines": pick("xyy"),
        "below": source if side == "below" else end,
        "above": end if side == "below" else source,
        "layers": layers,
        "side": side,
        "angle": round(rng.uniform(-80, 80), 1) if rng.random() < 0.7 else 0.0,
        "polarization": pick("xy"),
        "wavelengths": (spread(400, 1050) * np.linspace(1, 4 / 3, 4)).round(2).tolist(),
    }


def material_names(structure):
    inside = [(fill, *(strip[2] for strip in strips)) for _, fill, strips in structure["layers"]]
    return sorted({structure["below"], structure["above"]}.union(*inside))


def as_study(structure, materials=None, **light):
    """The structure as a study. `materials` adds to the library's pages."""
    turn, length = 1 if structure["lines"] == "y" else -1, 100

    def shape(centre, width, name):
        sizes = {"size": [width, length][::turn], "center": [centre, 0][::turn]}
        return {"type": "rectangle", "material": name} | sizes

    layers = [
        {"thickness": thickness, "material": fill, "shapes": [shape(*strip) for strip in strips]}
        for thickness, fill, strips in structure["layers"]
    ]
    pages = {name: {"library": PAGES[name]} for name in material_names(structure) if name in PAGES}
    cell = {key: structure[key] for key in ("below", "above")}
    return {
        "name": "drawn",
        "unit": "nm",
        "materials": pages | (materials or {}),
        "cell": cell | {"period": [structure["period"], length][::turn], "layers": layers},
        "light": {
            "from": structure["side"],
            "wavelengths": structure["wavelengths"],
            "angle": structure["angle"],
            "polarizations": [structure["polarization"]],
        }
        | light,
    }


def permittivities(structure, wavelength, constants=None):
    """Each material's ε: from `constants` if it is named there, or else from the library."""
    known = {"air": 1.0} | (constants or {})
    return {
        name: known.get(name) or complex(_page(PAGES[name]).get_epsilon(wavelength, "nm"))
        for name in material_names(structure)
    }


def reference_powers(structure):
    """[T, R] at each wavelength, or None at one where the reference does not settle."""
    answers = (
        converged_answer(structure, permittivities(structure, wavelength), wavelength)
        for wavelength in structure["wavelengths"]
    )
    return [answer and [answer.transmittance, answer.reflectance] for answer in answers]


def power_error(structure, response, reference):
    """The largest error in T or R over the wavelengths at which the reference has settled."""
    found = response.scattering[structure["polarization"]]
    powers = np.column_stack([found.transmittance, found.reflectance])
    pairs = zip(powers, reference, strict=True)
    return max((float(abs(ours - right).max()) for ours, right in pairs if right), default=0.0)


@cache
def _page(name):
    return next(p for p in refractiveindex.search() if f"{p.book}/{p.page}" == name).material()
