"""The `Study` class, which turns points into scenes and says what is stored for each."""

import base64
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from metafarm.common.arrays import Flags, Real
from metafarm.errors import InputError, StudyError
from metafarm.scene import AIR, PEC, Envelope, Light, Scene
from metafarm.scene.cell import Feature
from metafarm.scene.layer import VERTICAL
from metafarm.scene.light import WantedResonances
from metafarm.scene.regions import Region
from metafarm.scene.shapes import mask_outline
from metafarm.solvers.settings import Accuracy, Settings
from metafarm.study.drawing import Drawing
from metafarm.study.media import Material
from metafarm.study.messages import explain
from metafarm.study.outputs import Output, select_outputs
from metafarm.study.resonance_columns import ResonanceColumn, select_resonance_columns
from metafarm.study.sampling import sample
from metafarm.study.space import Space
from metafarm.study.spec import StudySpec
from metafarm.study.whole_shapes import paint_whole

TYPICAL_TRIES = 16  # points that are looked at to find a steep angle or a sloped wall
NEAR = 0.01  # the share by which a sample may differ from the wavelength that was asked for


@dataclass(frozen=True)
class Mask:
    """A table of pixels, in the compact form that is stored with a study."""

    shape: tuple[int, int]
    bits: str  # eight pixels to a byte, in base 64
    shape_in_ids: bool = False  # false in studies stored by release 0.1, whose ids omit the shape

    @classmethod
    def pack(cls, table: Flags) -> Mask:
        bits = base64.b64encode(np.packbits(table).data).decode()
        return cls((table.shape[0], table.shape[1]), bits, shape_in_ids=True)

    def unpack(self) -> Flags:
        packed = np.frombuffer(base64.b64decode(self.bits), np.uint8)
        return np.unpackbits(packed, count=math.prod(self.shape)).reshape(self.shape) == 1


@dataclass(frozen=True)
class Study:
    """A study file with its materials and masks read in. Use `load_study` to make one.

    Attributes:
        spec: The file's keys.
        sources: For each material, a text that changes whenever its values over the band do.
        envelope: The sizes from which a solver chooses one grid for all of the study's points.
    """

    spec: StudySpec
    materials: dict[str, Material]
    masks: dict[str, Mask]
    sources: dict[str, str]
    envelope: Envelope | None = None

    def __repr__(self) -> str:
        return f"<Study {self.name}: {', '.join(self.spec.parameters)} → {', '.join(self.outputs)}>"

    @property
    def name(self) -> str:
        return self.spec.name

    @cached_property
    def space(self) -> Space:
        """The parameters' ranges and constraints."""
        return Space(self.spec.parameters, self.spec.constraints)

    @cached_property
    def light(self) -> Light:
        """The light that all points share. `scene` gives that of one point.

        An angle or azimuth that depends on the parameters is here at about its largest.
        """
        light = self.spec.light
        wavelengths = light.wavelengths_in(self.spec.unit)
        angle, azimuth = self._largest(light.angle), self._largest(light.azimuth)
        plain = Light(wavelengths, light.side, light.polarizations, angle, light.orders, azimuth)
        lines = self.spec.resonances
        return replace(plain, resonances=WantedResonances(**dict(lines)) if lines else None)

    def _largest(self, value: float | str) -> float:
        if not isinstance(value, str):
            return value
        space, found = self.space, [0.0]
        inner = space.from_unit(np.random.default_rng(0).random((TYPICAL_TRIES, space.size)))
        for point in (*space.bounds, *inner):
            with suppress(StudyError):  # the constraints may rule this point out
                found.append(space.evaluator(point)(value, "light"))
        return max(found, key=abs)

    @property
    def features(self) -> frozenset[Feature]:
        """All that `Scene.features` may hold at any point."""
        spec, cell = self.spec, self.spec.cell
        shapes = (shape for layer in cell.layers for shape in layer.shapes)
        used = {*(x.material for x in cell.layers), *(shape["material"] for shape in shapes)}
        found: dict[Feature, bool] = {
            "azimuth": spec.light.azimuth != 0,
            "sidewall": any(layer.sidewall != VERTICAL for layer in cell.layers),
            "anisotropy": any(m.principal for name, m in spec.materials.items() if name in used),
            "substrate": cell.substrate is not None,
            "resonances": spec.resonances is not None,
        }
        return frozenset(name for name, present in found.items() if present)

    def typical_point(self) -> Real:
        """A point to estimate costs and to choose a solver by.

        If only some points have oblique light or one of the `features`, it is one of those.
        """

        def demands(point: Real) -> tuple[int, bool]:
            scene = self.scene(point)
            return len(scene.features), bool(scene.light.angle)

        first = sample(self.space, 1)[0]
        plain = not (self.features or self.spec.light.varies)
        if plain or demands(first) == (len(self.features), bool(self.light.angle)):
            return first
        return max(sample(self.space, TYPICAL_TRIES), key=demands)

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """The result columns that each row stores, by name."""
        return select_outputs(self.light, self.spec.outputs, self.spec.cell)

    @cached_property
    def resonance_columns(self) -> dict[str, ResonanceColumn]:
        """The columns that hold one number for each line, if the study asks for `resonances`."""
        return select_resonance_columns(self.light)

    @property
    def main_output(self) -> str:
        """The column that is shown by default: absorptance if there is metal, else the first."""
        absorbs = any(m.medium.is_metal(self.light.omega) for m in self.materials.values())
        preferred = [name for name in self.outputs if absorbs and name.startswith("absorptance")]
        return (preferred or list(self.outputs))[0]

    def output_size(self, name: str) -> int:
        """The number of values that one row has in this column."""
        array = self.spec.cell.array
        sites = math.prod(array.shape) if array and self.outputs[name].quantity == "field" else 1
        return sites * len(self.light.wavelengths)

    @cached_property
    def output_count(self) -> int:
        """The number of values in one row, over all of its outputs."""
        return sum(map(self.output_size, self.outputs))

    def split(self, values: Any) -> dict[str, Any]:
        """Split an array or tensor whose last axis holds all outputs end to end, by output name."""
        ends = np.cumsum([*map(self.output_size, self.outputs)]).tolist()
        spans = zip(self.outputs, [0, *ends], ends, strict=False)
        return {name: values[..., start:stop] for name, start, stop in spans}

    @property
    def axis(self) -> tuple[Real, str, str]:
        """The spectral axis as the file gives it: its values, its name and its unit."""
        name = (
            ("frequency", "GHz")
            if self.spec.light.frequencies_ghz
            else ("wavelength", self.spec.unit)
        )
        return np.array(self.spec.light.listed), *name

    def sample_at(self, value: float, *, wavelength: bool = False) -> int:
        """Return the index of the sample nearest to `value`, which must lie within 1% of it.

        This is the one rule for finding a wavelength, so 633 finds a sample at 632 everywhere.

        Args:
            value: A wavelength in the study's unit, or GHz if the study lists frequencies.
            wavelength: Take `value` as a wavelength even if the study lists frequencies.
        """
        listed = np.array(self.light.wavelengths if wavelength else self.spec.light.listed)
        nearest = int(abs(listed - value).argmin())
        if not abs(listed[nearest] - value) <= NEAR * listed[nearest]:
            raise self.refusal(
                f"its light has no sample at {value:g}, or within {NEAR:.0%} of it; the nearest "
                f"sample is at {listed[nearest]:g}"
            )
        return nearest

    def varied(self, **keys: Any) -> Study:
        """The study with some of its file's keys replaced, and the same materials and grid."""
        try:
            return replace(self, spec=StudySpec.model_validate(self.spec.model_dump() | keys))
        except ValidationError as error:
            raise explain(error) from None

    def resized(self, nx: int, ny: int) -> Study:
        """The same macrocell with another number of sites, on the same grid."""
        cell, array = self.spec.cell.model_dump(), self.spec.cell.array
        if not array:
            raise self.refusal("it has no cell.array")
        parameters = {
            name: p.model_dump() | {"shape": p.shape and (nx, ny)}
            for name, p in self.spec.parameters.items()
        }
        study = self.varied(
            parameters=parameters, cell=cell | {"array": cell["array"] | {"shape": (nx, ny)}}
        )
        assert self.envelope
        px, py = (np.array(self.envelope.period) / array.shape * (nx, ny)).tolist()
        return replace(study, envelope=replace(self.envelope, period=(px, py)))

    def keeping(self, outputs: Sequence[str] | None) -> Study:
        """The same study with only some of its outputs, named as in the study file."""
        if not outputs:
            return self
        kept: set[str] = set()
        for name in outputs:
            if not (found := self.outputs.keys() & self.varied(outputs=[name]).outputs):
                raise self.refusal(f"{name} is needed, but is not among its outputs")
            kept |= found
        names = [name for name in self.outputs if name in kept]
        return self.varied(outputs=names) if len(names) < len(self.outputs) else self

    def refusal(self, reason: str) -> InputError:
        """The error to raise when a command cannot be used with this study."""
        return InputError(f"This does not suit the study {self.name}: {reason}.")

    @cached_property
    def _drawing(self) -> Drawing:
        media = {"air": AIR, "pec": PEC} | {n: m.medium for n, m in self.materials.items()}
        masks = {name: mask_outline(mask.unpack()) for name, mask in self.masks.items()}
        return Drawing(self.spec, self.space, self.light, media, masks)

    def scene(self, point: Real | None = None, **values: Any) -> Scene:
        """Return the structure and the light at one point.

        Args:
            point: The parameters' values in the study's order, as [parameter].
            values: In place of `point`, each parameter's value by name.
        """
        if point is None:
            point = np.hstack([[], *(np.ravel(values[name]) for name in self.spec.parameters)])
        scene, envelope = self._drawing.scene(point), self.envelope
        # The envelope comes from a few points. If those were all gratings, this one may not be.
        if envelope and any(envelope.uniform) and scene.regions:
            along_x, along_y = np.logical_and(envelope.uniform, scene.envelope.uniform).tolist()
            envelope = replace(envelope, uniform=(along_x, along_y))
        return replace(scene, shared_envelope=envelope)

    def whole_shapes(self, point: Real) -> list[tuple[Region, ...]]:
        """Each layer's regions at its foot, as a layout needs them.

        A shape that crosses the cell's edge is left in one piece, and a hexagonal lattice has only
        its site at the origin.
        """
        scene = self._drawing.scene(point, paint_whole, one_site=True)
        return [layer.regions for layer in scene.layers]

    def settings(self, accuracy: Accuracy = "standard") -> Settings:
        """Return the solver settings for an accuracy level, with the file's `solver` overrides."""
        return Settings(accuracy=accuracy, **self.spec.solver.model_dump())

    def physics(self, *, for_ids: bool = False) -> dict[str, Any]:
        """All that decides a row's values. Two studies that agree here can share a dataset.

        Args:
            for_ids: Give the form that the ids of this study's stored rows were hashed from.
        """
        spec = self.spec.model_dump(
            mode="json", exclude={"name", "description", "materials"}, exclude_defaults=True
        )
        for parameter in spec.get("parameters", {}).values():
            parameter.pop("dimension", None)  # it describes a parameter, and changes no structure
        masks = {
            name: mask.bits
            if for_ids and not mask.shape_in_ids
            else {"shape": "{} by {}".format(*mask.shape), "pixels": mask.bits}
            for name, mask in self.masks.items()
        }
        order = list(self.spec.parameters)
        return spec | {"parameter order": order, "materials": self.sources, "masks": masks}

    def to_json(self) -> dict[str, Any]:
        return _JSON.dump_python(self, mode="json")

    @staticmethod
    def from_json(data: dict[str, Any]) -> Study:
        return _JSON.validate_python(data)


_JSON = TypeAdapter(Study)
