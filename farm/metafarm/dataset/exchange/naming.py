"""Decides what each of an imported file's columns or arrays holds, and converts its values."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from metafarm.common.arrays import Complex, Real
from metafarm.common.columns import (
    AXES,
    PARTS,
    Column,
    axis_unit,
    find_column,
    find_meaning,
    folded,
    meaning,
    split_title,
)
from metafarm.common.units import KNOWN, require_passive, to_radians, to_ratio, to_wavelengths
from metafarm.errors import InputError
from metafarm.study import Study
from metafarm.study.messages import suggestion
from metafarm.study.outputs import POWERS

MAX_VALUES = 50_000_000  # in one file; they are all held in memory
ENDINGS = ("", "_re", "_im", "_abs", "_phase")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep:
    """The structures and spectra that an imported file holds.

    Attributes:
        points: The structures, as [row, parameter].
        wavelengths: In the study's unit and the file's order.
        spectra: By our name, [row, sample] values as plain ratios or, for a phase, in radians.
    """

    points: Real
    wavelengths: Real
    spectra: dict[str, Complex]


@dataclass(frozen=True)
class Naming:
    """The user's options for one file. They are explained in `import_dataset`."""

    path: Path
    study: Study
    columns: Mapping[str, str]
    output: str | None
    unit: str | None
    at: Mapping[str, Any]
    _seen: dict[str, None] = field(default_factory=dict)
    _used: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        parameters = self.study.spec.parameters
        known = [*parameters, *self.wanted, *AXES]
        for ours in (*self.columns.values(), self.output):
            title = (ours or "").partition("@")[0].strip()
            names = {folded(title), folded(split_title(title)[0])}
            if title and not names & {*map(folded, known)} and meaning(title)[0] not in AXES:
                remedy = suggestion(title, known)
                raise InputError(f"{title!r} is not a parameter or a column of the study. {remedy}")
        for name in self.at.keys() - parameters.keys():
            raise InputError(f"{name!r} is not a parameter. {suggestion(name, parameters)}")

    @cached_property
    def stems(self) -> list[str]:
        """List the names of the study's complex amplitudes, such as `t_xx`."""
        return [name.removesuffix("_re") for name in self.study.outputs if name.endswith("_re")]

    @cached_property
    def powers(self) -> list[str]:
        return [name for name, own in self.study.outputs.items() if own.quantity in POWERS]

    @cached_property
    def wanted(self) -> list[str]:
        """List every name under which a spectrum may be given."""
        return [*self.powers, *(stem + ending for stem in self.stems for ending in ENDINGS)]

    def renamed(self, title: str) -> str:
        """Return one of the file's titles with our name in it, and the unit that holds for it."""
        self._seen[title] = None
        name, unit = split_title(title)
        if title not in self.columns and "@" in title and name not in self.columns:
            before, _, after = title.partition("@")
            return f"{self.renamed(before.strip())}@{after}"
        theirs = next((own for own in (title, name) if own in self.columns), None)
        if theirs is not None:
            self._used.add(theirs)
            if not self.columns[theirs]:
                return ""
            if unit not in {*KNOWN, *PARTS} and re.search(r"\S\([^()]*\)$", title):
                unit = None  # the brackets of S(2,1) or abs(S21) are part of the name
            unit = unit or ("db" if title.startswith("dB(") else None)
            name, given = self._split_ours(self.columns[theirs])
        elif unit in PARTS and name in self.wanted:
            given = None
        else:
            return title
        name, unit = self._with_part(title, name, unit, given)
        if given and unit in KNOWN - {"1", given}:
            raise InputError(f"{self.path}: {title} is in {unit}, and --column says {given}.")
        return f"{name} ({given or unit})" if given or unit else name

    def _split_ours(self, ours: str) -> tuple[str, str | None]:
        return (ours, None) if ours in self.study.spec.parameters else split_title(ours)

    def _with_part(
        self, title: str, name: str, unit: str | None, given: str | None
    ) -> tuple[str, str | None]:
        """Move a part such as CST's `[Magnitude in dB]` from a title's brackets to our name."""
        if unit not in PARTS:
            return name, unit
        ending, unit = PARTS[unit]
        if name in self.stems:
            return name + ending, unit
        if not (name.endswith(ending) or (name in self.powers and ending in ("_abs", "_re"))):
            raise InputError(f"{self.path}: {title} cannot be {name}. Correct --column.")
        if (
            name in self.powers
            and title.startswith("S")
            and not (unit or given or name in self._used)
        ):
            self._used.add(name)
            log.warning(
                "%s is taken as a power. If it is an amplitude, rename it to '%s (amplitude)'.",
                title,
                name,
            )
        return name, unit

    def spectra_in(self, header: Sequence[str], taken: Collection[int]) -> dict[str, Column]:
        """Find the spectra among renamed titles, leaving out the columns at `taken`."""
        free = [title if at not in taken else "" for at, title in enumerate(header)]
        found = {name: own for name in self.wanted if (own := find_column(self.path, free, name))}
        if found or len(sources := self.study.light.polarizations) > 1:
            return found
        # With one polarisation, a title such as `Total transmittance` can mean only one thing.
        named = {power: find_meaning(self.path, free, power) for power in POWERS}
        return {f"{power}_{sources[0]}": own for power, own in named.items() if own}

    def wavelengths(self, values: Real, kind: str | None, stated: str | None) -> Real:
        """Convert a spectral axis. `kind` is a key of `AXES`, or None if the file does not say."""
        study, given = self.study, self.unit
        by_frequency = bool(study.spec.light.frequencies_ghz)
        if kind is None:
            kind = meaning(stated or given or ("GHz" if by_frequency else "nm"))[0] or "wavelength"
        unit = axis_unit(self.path, kind, stated, given, "--unit")
        if not unit and kind != "wavelength" and not (kind == "frequency" and by_frequency):
            whose = "frequencies'" if kind == "frequency" else f"{kind}'s"
            raise InputError(f"{self.path} does not give its {whose} unit. Say it with --unit.")
        unit = unit or (study.spec.unit if kind == "wavelength" else "ghz")
        return to_wavelengths(self.path, values, unit, study.spec.unit)

    def converted(self, name: str, values: Complex, unit: str | None) -> Complex:
        """Return a spectrum in single precision, as a plain ratio or in radians."""
        where = f"{self.path}: {name}"
        if name not in self.stems:
            if np.iscomplexobj(values) and values.imag.any():
                raise InputError(
                    f"{where} is complex, but must be real. If it is an amplitude, name it as one: "
                    "--column THEIRS=t_xx."
                )
            values = values.real
        if name.endswith("_phase"):
            return to_radians(where, values, unit).astype(np.float32)
        if unit == "db" and not (name in self.powers or name.endswith("_abs")):
            raise InputError(f"{where} cannot be in dB. Name a magnitude with _abs.")
        values = to_ratio(where, values, unit, power=name in self.powers)
        if not name.startswith("field") and (name in self.powers or name.endswith("_abs")):
            require_passive(where, values)
        return values.astype(np.complex64 if np.iscomplexobj(values) else np.float32)

    def require_room(self, values: int) -> None:
        if values > MAX_VALUES:
            raise InputError(
                f"{self.path} holds at least {values:,} numbers, and the limit is {MAX_VALUES:,}. "
                "Split it into several files, and import each into the same dataset."
            )

    def require_all_used(self) -> None:
        """Refuse a renaming that matched nothing, since it is probably misspelt."""
        for theirs in self.columns.keys() - self._used:
            names = dict.fromkeys(split_title(title)[0] for title in self._seen)
            raise InputError(
                f"--column: {self.path} has no column named {theirs!r}. "
                f"{suggestion(theirs, list(names)[:50])}"
            )

    def no_spectra(self) -> InputError:
        self.require_all_used()
        return InputError(
            f"{self.path} has none of the columns {', '.join(self.wanted[:5])}, and so on, but "
            f"{', '.join(self._seen):.300}. Name one with --column THEIRS=OURS, as in --column "
            f"T={self.wanted[0]}."
        )
