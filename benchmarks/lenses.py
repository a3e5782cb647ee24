"""Measures `design metalens`: a wide lens's time and memory, and an achromat's efficiency.

python benchmarks/lenses.py wide 1      # the diameter in mm; above 1 mm, no GDSII file is written
python benchmarks/lenses.py achromat    # predicted from uniform arrays, with no full-wave check
"""

import resource
import sys
from pathlib import Path

import metafarm
from metafarm.common.scratch import scratch_folder


def study(period, height, parameters, shapes, wavelength, constraints=()):
    shapes = [shape | {"material": "titania"} for shape in shapes]
    return {
        "name": "cell",
        "unit": "nm",
        "parameters": parameters,
        "materials": {"titania": {"library": "TiO2/Siefke"}, "glass": {"n": 1.46}},
        "cell": {"period": [period, period], "below": "glass"}
        | {"layers": [{"thickness": height, "shapes": shapes}]},
        "light": {"from": "below", "wavelengths": wavelength},
        "constraints": constraints,
    }


def wide(out, millimetres):
    sizes, disc = {"d": {"min": 100, "max": 350, "step": 5}}, {"type": "circle", "diameter": "d"}
    cell = study(430, 900, sizes, [disc], {"min": 760, "max": 840, "points": 5})
    diameter = 1e6 * float(millimetres)
    return metafarm.design_metalens(
        cell, out, diameter=diameter, focal_length=2 * diameter, gds=diameter <= 1e6
    )


def achromat(out, height=1200, samples=128):
    """Hollow square pillars, for a lens of NA 0.2 that is 25 um across."""
    sizes = {"outer": {"min": 60, "max": 230}, "hole": {"min": 0, "max": 0.85}}
    frame = {"type": "frame", "outer_size": "outer", "inner_size": "hole * outer"}
    cell = study(260, float(height), sizes, [frame], [570])
    lens = {"diameter": 25_000, "focal_length": 61_240, "band": (470, 670), "field_angles": []}
    return metafarm.design_metalens(cell, out, samples=int(samples), **lens)


if __name__ == "__main__":
    with scratch_folder() as out:
        found = {"wide": wide, "achromat": achromat}[sys.argv[1]](out, *sys.argv[2:])
        sizes = {path.name: path.stat().st_size / 1e6 for path in Path(out).glob("layout.*")}
    used = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    seconds, memory = sum(u.ru_utime + u.ru_stime for u in used), used[0].ru_maxrss / 1e6
    print(f"{found['cells']:,} cells, {seconds:.1f} CPU s, {memory:.2f} GB; files in MB: {sizes}")
    for name, row in found["figures"].items():
        print(name, {key: round(row[key], 3) for key in ("strehl", "efficiency", "focal_error")})
    print(found.get("mean_efficiency", ""), *found["notes"])
