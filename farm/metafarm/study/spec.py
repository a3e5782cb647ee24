"""The keys of a study file. Shapes are checked later, once their expressions have values."""

import keyword
import math
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from metafarm.common.strict import Spec
from metafarm.common.units import NANOMETRES, NANOMETRES_TIMES_GHZ, unit_named
from metafarm.scene.layer import VERTICAL
from metafarm.scene.light import Order, Polarization, Side
from metafarm.scene.medium import MAX_FIT_ERROR
from metafarm.solvers.settings import Overrides
from metafarm.study.expressions import RESERVED
from metafarm.study.values import Expression, Incidence, NotNegative, Positive, Sidewall, Value

MAX_WAVELENGTHS = 10_000
MAX_RESONANCES = 10
MAX_SITES = 200  # along each side of a macrocell
# The keys of a material that may list three values, one for each principal axis.
PER_AXIS = ("library", "file", "n", "k", "permittivity", "loss_tangent")
Unit = Literal["nm", "um", "mm"]
SpectralUnit = Literal[Unit, "m", "angstrom", "Hz", "GHz", "THz", "eV", "cm-1"]


def _respelled(value: Any) -> Any:
    """Accept a unit's other spellings, such as µm."""
    ours = {unit_named(unit): unit for unit in get_args(SpectralUnit)}
    return ours.get(unit_named(value), value) if isinstance(value, str) else value


Sites = Annotated[int, Field(ge=1, le=MAX_SITES)]


class Parameter(Spec):
    """Something that varies: over a range, or among listed values."""

    min: float | None = None
    max: float | None = None
    step: PositiveFloat | None = None
    values: tuple[float, ...] | None = Field(None, min_length=1)
    shape: tuple[Sites, Sites] | None = None
    dimension: Literal["length", "angle", "number"] | None = None

    @model_validator(mode="after")
    def _is_range_or_list(self) -> Self:
        if self.values is not None:
            if (self.min, self.max, self.step) != (None, None, None):
                raise ValueError("has both `values` and a range. Keep one of them")
        elif self.min is None or self.max is None:
            raise ValueError("needs `min` and `max`, or `values`")
        elif self.min >= self.max:
            raise ValueError(
                f"min ({self.min:g}) must be below max ({self.max:g}). "
                "To fix a parameter, give it `values` with one entry"
            )
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        known = self.values or [bound for bound in (self.min, self.max) if bound is not None]
        return min(known), max(known)

    @property
    def size(self) -> int:
        return math.prod(self.shape or ())


class MaterialSpec(Spec):
    """A material from the library, from a file, or with a constant index or permittivity."""

    library: str | None = None
    file: str | None = None
    # The unit of the file's wavelengths or frequencies, where its header does not say.
    unit: Annotated[SpectralUnit | None, BeforeValidator(_respelled)] = None
    n: Positive | None = None
    k: NotNegative | None = None
    permittivity: Value | None = None
    loss_tangent: NotNegative | None = None
    max_fit_error: PositiveFloat = MAX_FIT_ERROR
    # An anisotropic material: the materials along its axes, and the degrees it is turned about z.
    principal: tuple[MaterialSpec, MaterialSpec, MaterialSpec] | None = None
    angle: Value = 0.0

    @model_validator(mode="before")
    @classmethod
    def _split_into_axes(cls, data: Any) -> Any:
        """Rewrite the short form, such as `n: [1.7, 1.5, 1.5]`, as three `principal` materials."""
        given = data if isinstance(data, dict) else {}
        lists = {key: given[key] for key in PER_AXIS if isinstance(given.get(key), list | tuple)}
        if not lists:
            return data
        for key, values in lists.items():
            if len(values) != 3:
                raise ValueError(
                    f"`{key}` lists {len(values)} values. Give one, or three for an anisotropic "
                    "material: along x, y and z"
                )
        shared = {key: value for key, value in given.items() if key != "angle"}
        axes = [shared | {key: values[at] for key, values in lists.items()} for at in range(3)]
        return {"principal": axes, "angle": given.get("angle", 0.0)}

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        sources = ("library", "file", "n", "permittivity", "principal")
        given = [source for source in sources if getattr(self, source) is not None]
        if len(given) != 1:
            found = " and ".join(given) or "none"
            raise ValueError(
                f"needs exactly one of library, file, n or permittivity, but has {found}"
            )
        for extra, owner in (("k", "n"), ("loss_tangent", "permittivity"), ("unit", "file")):
            if getattr(self, extra) is not None and given != [owner]:
                raise ValueError(f"`{extra}` goes only with `{owner}`. Remove it")
        if self.angle and not self.principal:
            raise ValueError(
                "`angle` turns the axes of an anisotropic material. Remove it, or list three "
                "values, as in n: [1.7, 1.5, 1.5]"
            )
        if any(axis.principal for axis in self.principal or ()):
            raise ValueError("each of the `principal` materials must be isotropic")
        return self

    @property
    def varies(self) -> bool:
        """Whether the material depends on the parameters."""
        own = (self.n, self.k, self.permittivity, self.loss_tangent, self.angle)
        return str in map(type, own) or any(axis.varies for axis in self.principal or ())


class LayerSpec(Spec):
    """A slab of `material` with `shapes` in it, whose walls are at `sidewall` degrees."""

    thickness: Expression
    material: str | None = None
    shapes: tuple[dict[str, Any], ...] = ()
    sidewall: Sidewall = VERTICAL

    @model_validator(mode="after")
    def _has_walls(self) -> Self:
        if self.sidewall != VERTICAL and not self.shapes:
            raise ValueError("has a `sidewall`, but no shapes. Move it to the patterned layer")
        return self


class ArraySpec(Spec):
    """Makes the cell a macrocell, whose fields are read `readout` beyond the exit face."""

    shape: tuple[Sites, Sites]
    readout: NonNegativeFloat


class SubstrateSpec(Spec):
    """Makes the half-space on one `side` a thick, incoherent slab, with `behind` beyond it."""

    thickness: Expression
    side: Side = "below"
    behind: str = "air"


def _pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


class CellSpec(Spec):
    """The unit cell: layers, bottom to top, between the half-spaces `below` and `above`."""

    period: Annotated[tuple[Expression, Expression], BeforeValidator(_pair)]
    below: str = "air"
    above: str = "air"
    layers: tuple[LayerSpec, ...] = ()
    array: ArraySpec | None = None
    lattice: Literal["rectangular", "hexagonal"] = "rectangular"
    substrate: SubstrateSpec | None = None

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        if self.hexagonal and self.period[0] != self.period[1]:
            raise ValueError(
                "a hexagonal lattice has one pitch. Give `period` one value, the distance between "
                "neighbouring sites"
            )
        if self.array and self.hexagonal:
            raise ValueError("an `array` has a rectangular lattice. Remove `array` or `lattice`")
        if self.array and self.substrate:
            raise ValueError(
                "an `array` stores fields, which have no phase beyond a thick `substrate`. "
                "Remove one of them"
            )
        return self

    @property
    def hexagonal(self) -> bool:
        return self.lattice == "hexagonal"


class Band(Spec):
    """Evenly spaced wavelengths or frequencies."""

    min: PositiveFloat
    max: PositiveFloat
    points: PositiveInt = Field(le=MAX_WAVELENGTHS)

    @model_validator(mode="after")
    def _ascends(self) -> Self:
        if self.min > self.max or (self.min == self.max) != (self.points == 1):
            raise ValueError(
                f"{self.points} points cannot run from min {self.min:g} to max {self.max:g}. "
                "Put min below max, or list a single value"
            )
        return self


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        band = Band.model_validate(value)
        return np.linspace(band.min, band.max, band.points).tolist()
    return [value] if isinstance(value, int | float | str) else value


Samples = Annotated[
    tuple[PositiveFloat, ...],
    Field(min_length=1, max_length=MAX_WAVELENGTHS),
    BeforeValidator(_listed),
]


class LightSpec(Spec):
    """The plane wave. Its `angle` and `azimuth` are in degrees, and may be expressions."""

    model_config = ConfigDict(serialize_by_alias=True)

    side: Side = Field(alias="from")
    wavelengths: Samples | None = None
    frequencies_ghz: Samples | None = None
    polarizations: tuple[Polarization, ...] = Field(("x",), min_length=1)
    angle: Incidence = 0.0
    azimuth: Value = 0.0
    orders: tuple[Order, ...] = ()

    @field_validator("polarizations", mode="before")
    @classmethod
    def _spelled_out(cls, value: Any) -> Any:
        return ["x", "y"] if value in ("both", ["both"]) else _listed(value)

    @model_validator(mode="after")
    def _is_one_band(self) -> Self:
        if (self.wavelengths is None) == (self.frequencies_ghz is None):
            raise ValueError("needs either `wavelengths` or `frequencies_ghz`")
        for name in ("polarizations", "orders"):
            if len(set(listed := getattr(self, name))) < len(listed):
                raise ValueError(f"`{name}` lists an entry twice. Remove the repeat")
        return self

    @property
    def varies(self) -> bool:
        """Whether the light's direction depends on the parameters."""
        return isinstance(self.angle, str) or isinstance(self.azimuth, str)

    @property
    def listed(self) -> tuple[float, ...]:
        """The wavelengths, or the frequencies."""
        return self.wavelengths or self.frequencies_ghz or ()

    def wavelengths_in(self, unit: Unit) -> tuple[float, ...]:
        scale = NANOMETRES_TIMES_GHZ / NANOMETRES[unit]
        return self.wavelengths or tuple(scale / ghz for ghz in self.frequencies_ghz or ())


class ResonanceSpec(Spec):
    """Asks for the `count` sharpest resonances in the band, of those that meet both limits."""

    count: int = Field(1, ge=1, le=MAX_RESONANCES)
    min_q: float = Field(20, ge=5)
    min_depth: float = Field(0.05, ge=0.01, le=1)


class StudySpec(Spec):
    """A family of structures, and the light that falls on them."""

    name: str = Field(min_length=1, max_length=100)
    description: Annotated[str, BeforeValidator(lambda text: "" if text is None else text)] = ""
    unit: Annotated[Unit, BeforeValidator(_respelled)]
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    materials: dict[str, MaterialSpec] = Field(default_factory=dict)
    cell: CellSpec
    light: LightSpec
    constraints: tuple[Expression, ...] = ()
    outputs: tuple[str, ...] | None = Field(None, min_length=1)
    solver: Overrides = Overrides()
    resonances: ResonanceSpec | None = Field(None, exclude_if=lambda value: value is None)

    @field_validator("resonances", mode="before")
    @classmethod
    def _counted(cls, value: Any) -> Any:
        return {"count": value} if isinstance(value, int) else value

    @model_validator(mode="after")
    def _can_have_resonances(self) -> Self:
        if self.resonances and len(set(self.light.listed)) < 2:
            raise ValueError("`resonances` are sought within a band. List two wavelengths or more")
        if self.resonances and (self.cell.array or self.cell.substrate):
            raise ValueError(
                "`resonances` are not found for an `array`, or behind a thick `substrate`. Remove "
                "one of the two keys"
            )
        return self

    @model_validator(mode="after")
    def _orders_exist(self) -> Self:
        for m, n in self.light.orders if self.cell.hexagonal else ():
            if (m + n) % 2:
                raise ValueError(
                    f"light.orders has [{m}, {n}], which a hexagonal lattice does not diffract "
                    "into. Use orders whose m + n is even; the first are [±1, ±1] and [0, ±2]"
                )
        return self

    @field_validator("parameters")
    @classmethod
    def _have_usable_names(cls, parameters: dict[str, Parameter]) -> dict[str, Parameter]:
        for name in parameters:
            if not (name.isidentifier() and name.isascii()) or keyword.iskeyword(name):
                raise ValueError(
                    f"{name!r} cannot stand in an expression. Use letters, digits and _"
                )
            if name in RESERVED:
                raise ValueError(f"{name!r} is a function or a constant. Choose another name")
        return parameters

    @field_validator("materials")
    @classmethod
    def _keep_predefined(cls, materials: dict[str, MaterialSpec]) -> dict[str, MaterialSpec]:
        for name in {"air", "pec"} & set(materials):
            raise ValueError(f"{name!r} is predefined. Choose another name")
        return materials
