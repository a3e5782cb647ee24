"""A strict stand-in for Ansys's `FDTD` class. It knows only the commands that it was sent."""

import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import shapely
from ansys.api.lumerical.lumapi import LumApiError
from scipy.constants import speed_of_light
from scipy.interpolate import CubicSpline

from lumerical.vocabulary import MATERIALS, NEEDS, OBJECTS, PEC
from lumerical.waves import stack_waves, superpose

# Like the real program, it lingers whatever becomes of its parent, and runs engines as children.
PROGRAM = """
import os, sys, time
for line in sys.stdin:
    if not os.fork():
        while time.process_time() < float(line): pass
        os._exit(0)
    os.wait()
    print(flush=True)
time.sleep(60)
"""


@dataclass
class Installation:
    """How the stand-in behaves, and the programs that have been started."""

    waves: object = stack_waves
    status: float = 2.0
    start_error: str = ""
    run_error: str = ""
    engine_log: str = ""
    engine_seconds: float = 0.0
    dies_in_run: bool = False
    refit: float = 1.0  # its fit of ε over the samples
    unfolds: bool = True
    detuning: float = 1.0
    missing: tuple[str, ...] = ("addpower",)
    started: list = field(default_factory=list)

    def start(self, *, hide, serverArgs):
        assert hide
        assert serverArgs.keys() <= {"platform", "threads"}
        assert all(isinstance(value, str) for value in serverArgs.values())
        if self.start_error:
            raise LumApiError(self.start_error)
        self.started.append(Api(Project(self)))
        return self.started[-1]


class Api:
    """Has a method for each known command, and no other."""

    COMMANDS = (
        *("newproject", "set", "addmaterial", "setmaterial", "getfdtdindex", "setresource"),
        *("save", "run", "getresult", "version", "addpower", *OBJECTS),
    )

    def __init__(self, project):
        self.project = project
        command = [sys.executable, "-S", "-c", PROGRAM, "fdtd-solutions"]
        project.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __getattr__(self, name):
        if name not in self.COMMANDS or name in self.project.installation.missing:
            raise AttributeError(name)

        def command(*arguments):
            if self.project.process.poll() is not None:
                raise LumApiError("Error validating the connection")
            if name in OBJECTS or name == "addpower":
                return self.project.add(name.replace("power", "dftmonitor"), *arguments)
            return getattr(self.project, name)(*arguments)

        return command

    def close(self):
        with self.project.process as process:
            process.kill()


def _assign(properties, accepted, name, value):
    if name not in accepted:
        raise LumApiError(f"the requested property '{name}' was not found")
    if any(properties.get(other) != needed for other, needed in NEEDS.get(name, {}).items()):
        raise LumApiError(f"the requested property '{name}' is inactive")
    if not accepted[name](value):
        raise LumApiError(f"the value of '{name}' is not valid")
    properties[name] = value


def extent(item, axis):
    if f"{axis} min" in item:
        return item[f"{axis} min"], item[f"{axis} max"]
    half = item.get(f"{axis} span", 0) / 2
    return item[axis] - half, item[axis] + half


class Project:
    def __init__(self, installation):
        self.installation, self.resources, self.runs = installation, {}, 0
        self.newproject()

    def newproject(self):
        self.objects, self.materials, self.file, self.solved = [], {}, None, False

    def version(self):
        return "8.35"

    def all(self, kind):
        return [item for item in self.objects if item["kind"] == kind]

    @property
    def region(self):
        (region,) = self.all("addfdtd")
        return region

    def add(self, kind):
        if self.solved:
            raise LumApiError("you cannot modify most objects in analysis mode")
        self.objects.append({"kind": kind})

    def set(self, name, value):
        item = self.objects[-1]
        if name == "name" and any(other.get("name") == value for other in self.objects):
            raise LumApiError("the name is taken")
        if name == "material" and value != PEC and value not in self.materials:
            raise LumApiError("the material is not available")
        if name == item.get("monitor type", "    ")[3].lower() + " span":
            raise LumApiError(f"the requested property '{name}' is inactive")
        _assign(item, OBJECTS[item["kind"]], name, value)

    def addmaterial(self, kind):
        self.materials["New material 1"] = {"accepted": MATERIALS[kind]}
        return "New material 1"

    def setmaterial(self, material, name, value):
        if name != "name":
            properties = self.materials[material]
            _assign(properties, properties["accepted"], name, value)
        elif value in (*self.materials, PEC, "etch"):
            raise LumApiError("the name is taken")
        else:
            self.materials[value] = self.materials.pop(material)

    def index(self, material, hertz, component=1):
        properties = self.materials[material]
        axes = 3 if properties.get("anisotropy") else 1
        if "Refractive Index" in properties:
            return np.reshape(properties["Refractive Index"], axes)[component - 1] + 0j * hertz
        assert properties["sampled data"].shape[1] == 1 + axes
        frequencies, eps = properties["sampled data"].T[[0, component]]
        fit = CubicSpline(frequencies.real, eps * self.installation.refit)
        assert (abs(np.clip(hertz, *fit.x[[0, -1]]) / hertz - 1) < 1e-9).all()
        return np.sqrt(fit(hertz))

    def getfdtdindex(self, material, hertz, lowest, highest, component=1):
        assert lowest < highest
        return self.index(material, hertz, component)

    def setresource(self, solver, row, name, value):
        assert (solver, row) == ("FDTD", 1) and name in ("processes", "threads")
        self.resources[name] = int(value)

    def save(self, name):
        self.file = Path(name)
        self.file.touch()

    def run(self):
        installation = self.installation
        assert self.file, "an unsaved project opens a dialog"
        self.file.with_name(f"{self.file.stem}_p0.log").write_text(installation.engine_log)
        self.process.stdin.write(f"{installation.engine_seconds}\n".encode())
        self.process.stdin.flush()
        self.process.stdout.readline()
        if installation.dies_in_run:
            self.process.kill()
            self.process.wait()
            raise LumApiError("Failed to get variable")
        if installation.run_error:
            raise LumApiError(installation.run_error)
        self.solved, self.runs = True, self.runs + 1

    def material_at(self, x, y, z):
        """By Lumerical's rule: sheets first, then the lowest mesh order, then the latest object."""
        found = []
        for item in self.objects:
            if "material" not in item or not extent(item, "z")[0] <= z <= extent(item, "z")[1]:
                continue
            if "vertices" in item:
                outline = shapely.Polygon(item["vertices"] + (item["x"], item["y"]))
            else:
                outline = shapely.box(*np.transpose([extent(item, "x"), extent(item, "y")]).flat)
            assert outline.is_valid
            found.append((item.get("mesh order", 0), item["material"], outline))
        names = np.full(np.broadcast(x, y).shape, "", object)
        for _, name, outline in sorted(found, key=lambda entry: -entry[0]):
            names[shapely.contains_xy(outline, x, y)] = name
        return names

    def bloch(self):
        """The in-plane wavevector, on which the source and the boundaries must agree."""
        region, (source,) = self.region, self.all("addplane")
        assert (source["injection axis"], source["direction"]) == ("z-axis", "Forward")
        hertz = np.mean([speed_of_light / source[f"wavelength {end}"] for end in ("start", "stop")])
        index = self.index(self.material_at(source["x"], source["y"], source["z"]).item(), hertz)
        theta, phi = np.radians([source["angle theta"], source["angle phi"]])
        k = 2 * np.pi * hertz / speed_of_light * index.real
        injected = k * np.sin(theta) * np.array([np.cos(phi), np.sin(phi)])
        assert region.get("bloch units", "SI") == "SI"
        allowed = np.array([region.get("kx", 0), region.get("ky", 0)])
        np.testing.assert_allclose(injected, allowed, rtol=0, atol=1e-9 * k)
        return allowed

    def getresult(self, name, quantity):
        if not self.solved:
            raise LumApiError(f"{name} has no results")
        if (name, quantity) == ("FDTD", "status"):
            return np.array([[self.installation.status]])
        assert quantity in ("E", "H")
        (monitor,) = (item for item in self.all("adddftmonitor") if item["name"] == name)
        assert monitor["spatial interpolation"] == "specified position"
        assert monitor["z"] > self.all("addplane")[0]["z"]
        axes = [self._samples(monitor, axis) for axis in "xyz"]
        hertz = monitor["custom frequency samples"][::-1] * self.installation.detuning
        waves = [self.installation.waves(self, f) for f in hertz.flat]
        values = [superpose(w, f, axes, quantity) for w, f in zip(waves, hertz.flat, strict=True)]
        result = {axis: positions[:, None] for axis, positions in zip("xyz", axes, strict=True)}
        return result | {"f": hertz, quantity: np.stack(values, axis=3)}

    def _samples(self, monitor, axis):
        """A graded mesh that has both ends: its step varies by a factor of two."""
        (low, high), (start, end) = extent(monitor, axis), extent(self.region, axis)
        assert start - 1e-15 <= low <= high <= end + 1e-15
        halved = "Symmetric" in self.region[f"{axis} min bc"]
        assert not halved or high >= self.region[axis], "the monitor is in the half left out"
        if low == high:
            return np.array([low])
        even = np.linspace(0, 1, 41)
        positions = low + (high - low) * (even + np.sin(2 * np.pi * even) / (6 * np.pi))
        return positions[20:] if halved and not self.installation.unfolds else positions
