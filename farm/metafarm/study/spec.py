"""The study file's schema. Shapes are checked once their expressions have values."""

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
from metafarm.scene.cell import Order, Polarization
from metafarm.solvers.settings import Overrides
from metafarm.study.expressions import RESERVED

MAX_WAVELENGTHS = 10_000
MAX_SITES = 200  # along each side of a macrocell
Unit = Literal["nm", "um", "mm"]
SpectralUnit = Literal[Unit, "m", "angstrom", "Hz", "GHz", "THz", "eV", "cm-1"]


def _respelled(value: Any) -> Any:
    """Accept a unit's other spellings, such as µm."""
    ours = {unit_named(unit): unit for unit in get_args(SpectralUnit)}
    return ours.get(unit_named(value), value) if isinstance(value, str) else value


def _as_text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f"must be a number or an expression, not {value!r}")
    return value if isinstance(value, str) else repr(float(value))


Expression = Annotated[str, BeforeValidator(_as_text)]
Sites = Annotated[int, Field(ge=1, le=MAX_SITES)]


class Parameter(Spec):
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
    library: str | None = None
    file: str | None = None
    # The unit of the file's wavelengths or frequencies, where its header does not say.
    unit: Annotated[SpectralUnit | None, BeforeValidator(_respelled)] = None
    n: PositiveFloat | None = None
    k: NonNegativeFloat | None = None
    permittivity: float | None = None
    loss_tangent: NonNegativeFloat | None = None
    max_fit_error: PositiveFloat = 0.05

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        given = [
            s for s in ("library", "file", "n", "permittivity") if getattr(self, s) is not None
        ]
        if len(given) != 1:
            found = " and ".join(given) or "none"
            raise ValueError(
                f"needs exactly one of library, file, n or permittivity, but has {found}"
            )
        for extra, owner in (("k", "n"), ("loss_tangent", "permittivity"), ("unit", "file")):
            if getattr(self, extra) is not None and given != [owner]:
                raise ValueError(f"`{extra}` goes only with `{owner}`. Remove it")
        return self


class LayerSpec(Spec):
    thickness: Expression
    material: str | None = None
    shapes: tuple[dict[str, Any], ...] = ()


class ArraySpec(Spec):
    shape: tuple[Sites, Sites]
    readout: NonNegativeFloat


class CellSpec(Spec):
    period: tuple[Expression, Expression]
    below: str = "air"
    above: str = "air"
    layers: tuple[LayerSpec, ...] = ()
    array: ArraySpec | None = None


class Band(Spec):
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
    model_config = ConfigDict(serialize_by_alias=True)

    side: Literal["above", "below"] = Field(alias="from")
    wavelengths: Samples | None = None
    frequencies_ghz: Samples | None = None
    polarizations: tuple[Polarization, ...] = Field(("x",), min_length=1)
    angle: float = Field(0.0, ge=-85, le=85)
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
    def listed(self) -> tuple[float, ...]:
        """The wavelengths, or the frequencies."""
        return self.wavelengths or self.frequencies_ghz or ()

    def wavelengths_in(self, unit: Unit) -> tuple[float, ...]:
        scale = NANOMETRES_TIMES_GHZ / NANOMETRES[unit]
        return self.wavelengths or tuple(scale / ghz for ghz in self.frequencies_ghz or ())


class StudySpec(Spec):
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
