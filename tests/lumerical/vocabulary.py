"""The names and values that the stand-in accepts. docs/lumerical.md says where each was found."""

import numpy as np

PEC = "PEC (Perfect Electrical Conductor)"


def number(value):
    return isinstance(value, int | float) and np.isfinite(value)


def positive(value):
    return number(value) and value > 0


def text(value):
    return isinstance(value, str) and value != ""


def one_of(*choices):
    return lambda value: isinstance(value, int | str) and value in choices


def matrix(columns, least):
    def accepts(value):
        if not isinstance(value, np.ndarray) or value.ndim != 2:
            return False
        return value.shape[1] == columns and len(value) >= least and np.isfinite(value).all()

    return accepts


def each(check, *names):
    return dict.fromkeys(names, check)


flag = one_of(0, 1)
boundary = one_of("PML", "Metal", "Periodic", "Bloch", "Symmetric", "Anti-Symmetric", "PMC")
POSITION = each(number, "x", "y", "z")
BOX = POSITION | each(positive, "x span", "y span", "z span") | each(number, "z min", "z max")
SOLID = {
    "name": text,
    "material": text,
    "override mesh order from material database": flag,
    "mesh order": one_of(*range(1, 10)),
}
OBJECTS = {
    "addrect": BOX | SOLID,
    "addpoly": POSITION | SOLID | each(number, "z min", "z max") | {"vertices": matrix(2, 3)},
    "add2dpoly": POSITION
    | each(text, "name", "material")
    | {"vertices": matrix(2, 3), "surface normal": one_of(1, 2, 3)},
    "addfdtd": BOX
    | each(boundary, *(f"{axis} {end} bc" for axis in "xyz" for end in ("min", "max")))
    | each(positive, "simulation time", "auto shutoff min", "min mesh step")
    | each(positive, "mesh wavelength min", "mesh wavelength max")
    | each(flag, "allow symmetry on all boundaries", "set based on source angle")
    | each(number, "kx", "ky")
    | {
        "dimension": one_of("2D", "3D"),
        "mesh type": one_of("auto non-uniform", "custom non-uniform", "uniform"),
        "mesh accuracy": one_of(*range(1, 9)),
        "mesh refinement": one_of("staircase", *(f"conformal variant {n}" for n in range(3))),
        "override simulation bandwidth for mesh generation": flag,
        "bloch units": one_of("bandstructure", "SI"),
        "pml profile": one_of(1, 2, 3, 4),
        "pml layers": one_of(*range(8, 65)),
    },
    "addmesh": BOX
    | each(positive, "dx", "dy", "dz")
    | each(flag, "override x mesh", "override y mesh", "override z mesh")
    | {"name": text},
    "addplane": BOX
    | each(number, "angle theta", "angle phi", "polarization angle")
    | each(positive, "wavelength start", "wavelength stop")
    | each(flag, "override global source settings", "optimize for short pulse")
    | {
        "name": text,
        "injection axis": one_of("x-axis", "y-axis", "z-axis"),
        "direction": one_of("Forward", "Backward"),
    },
    "adddftmonitor": BOX
    | {
        "name": text,
        "monitor type": one_of("2D X-normal", "2D Y-normal", "2D Z-normal"),
        "spatial interpolation": one_of("specified position", "nearest mesh cell", "none"),
        "override global monitor settings": flag,
        "sample spacing": one_of("uniform", "chebyshev", "custom"),
        "custom frequency samples": matrix(1, 1),
    },
}
MATERIALS = {
    "Dielectric": {
        "anisotropy": flag,
        "Refractive Index": lambda value: positive(value) or matrix(1, 3)(value),
    },
    "Sampled data": each(positive, "tolerance", "wavelength min", "wavelength max")
    | {
        "anisotropy": flag,
        "sampled data": lambda value: matrix(2, 2)(value) or matrix(4, 2)(value),
        "max coefficients": one_of(*range(1, 21)),
        "specify fit range": flag,
    },
}
# A property on the left is inactive until those on the right have these values.
NEEDS = {
    "mesh order": {"override mesh order from material database": 1},
    "kx": {"x min bc": "Bloch", "set based on source angle": 0},
    "ky": {"y min bc": "Bloch", "set based on source angle": 0},
    "sample spacing": {"override global monitor settings": 1},
    "custom frequency samples": {"sample spacing": "custom"},
    **{f"d{axis}": {f"override {axis} mesh": 1} for axis in "xyz"},
    **each({"allow symmetry on all boundaries": 1}, "x max bc", "y max bc"),
    **each({"override global source settings": 1}, "wavelength start", "wavelength stop"),
    **each({"specify fit range": 1}, "wavelength min", "wavelength max"),
    **each(
        {"override simulation bandwidth for mesh generation": 1},
        "mesh wavelength min",
        "mesh wavelength max",
    ),
}
