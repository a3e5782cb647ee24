"""`import`: makes a dataset of a sweep that another program made."""

import hashlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np

from metafarm.arrays import Real
from metafarm.dataset import Row, open_writer
from metafarm.dataset.schema import Header, matrix, points_of
from metafarm.errors import InputError
from metafarm.exchange.sweeps import Sweep, read_sweep
from metafarm.generate import find_rows
from metafarm.simulation import StudySource
from metafarm.solvers import SolverSpec
from metafarm.storage import Folder, Location
from metafarm.study import Study, load_study
from metafarm.study.loading import at_wavelengths
from metafarm.study.outputs import POWERS
from metafarm.tables import RADIANS, to_wavelengths

ORIGIN, SOLVER = "_origin.json", "imported"
Convention = Literal["physics", "engineering"]
SLACK = 0.05  # by which another solver's power may stray outside 0 to 1


def import_dataset(
    file: str | PathLike[str],
    study: StudySource,
    out: Location,
    *,
    columns: Mapping[str, str] | None = None,
    output: str | None = None,
    unit: str | None = None,
    convention: Convention | None = None,
    origin: str = "",
) -> int:
    """Add a file's rows to a dataset whose solver is `imported`, and return how many were new.

    The study gives the geometry. Its wavelengths are replaced by the file's.

    Args:
        columns: Our name for each of the file's, such as {"T": "transmittance_x"}.
        output: What a wide table holds, if its columns are headed by wavelengths alone.
        unit: Of the wavelengths or frequencies, if the file does not say.
        convention: Needed for amplitudes: `physics` is exp(−iωt), and `engineering` exp(+jωt).
        origin: Where the rows come from. It is stored with the file's name and hash.
    """
    home = Path(study).parent if isinstance(study, str | PathLike) else Path()
    path, study = Path(file), load_study(study).varied(outputs=None)
    stems = {name.removesuffix("_re") for name in study.outputs if name.endswith("_re")}
    wanted = {*study.outputs, *(stem + end for stem in stems for end in ("", "_abs", "_phase"))}
    sweep = read_sweep(path, study, {"": output or ""} | dict(columns or {}), wanted)
    values = _outputs(path, sweep, study, stems, convention)
    study, order = _relit(path, study, home, sweep, unit)
    study = study.keeping(list(values))
    points = study.space.rounded(sweep.points)
    study.space.check(points, "Widen the study's ranges, or check the units.")
    for name, array in values.items():
        if array.shape[1] != study.output_size(name):
            raise InputError(f"{path}: {name} needs {study.output_size(name)} values in each row.")
        values[name] = array.reshape(len(points), len(order), -1)[:, order].reshape(len(points), -1)
    joined = np.hstack([values[name] for name in study.outputs]).astype(np.float32)

    folder = Folder.at(out)
    with open_writer(folder, Header(study, SolverSpec(SOLVER), 1)) as writer:
        stored = writer.dataset.table() if len(writer.existing) else writer.header.table([])
        known = np.vstack([np.hstack([matrix(stored[name]) for name in study.outputs]), joined])
        first = find_rows(points, np.vstack([points_of(study.space, stored), points]))
        for row in np.flatnonzero(abs(known[first] - joined).max(axis=1) > 1e-6)[:1]:
            raise InputError(
                f"{study.space.describe(points[row])} has two different spectra. Keep one."
            )
        new = np.flatnonzero(first == len(stored) + np.arange(len(points)))
        with path.open("rb") as data:
            entry = {"file": path.name, "sha256": hashlib.file_digest(data, "sha256").hexdigest()}
        earlier = folder.read_json(ORIGIN) if folder.has(ORIGIN) else []
        if len(new):
            folder.write_json(
                ORIGIN,
                [*earlier, entry | {"origin": origin, "convention": convention, "rows": len(new)}],
            )
        for row in new:
            writer.add(Row(points[row], study.split(joined[row]), True, 0.0, 0.0))
    return len(new)


def _outputs(
    path: Path, sweep: Sweep, study: Study, stems: set[str], convention: Convention | None
) -> dict[str, Real]:
    given, values = sweep.columns, {}
    for name, (array, unit) in given.items():
        if name in study.outputs and study.outputs[name].quantity in POWERS:
            values[name] = power = {"%": array / 100, "db": 10 ** (array / 10)}.get(
                unit or "", array
            ).real
            if power.min() < -SLACK or power.max() > 1 + SLACK:
                raise InputError(
                    f"{path}: {name} runs from {power.min():g} to {power.max():g}, not 0 to 1. Put "
                    "(%) or (dB) in its header, or correct its sign."
                )
    for stem in stems:
        parts = {
            end: given[stem + end]
            for end in ("", "_re", "_im", "_abs", "_phase")
            if stem + end in given
        }
        if parts.keys() == {"_abs", "_phase"}:
            (size, scale), (phase, unit) = parts["_abs"], parts["_phase"]
            if unit not in RADIANS:
                raise InputError(f"{path}: head the column `{stem}_phase (deg)`, or (rad).")
            amplitude = (10 ** (size / 20) if scale == "db" else size) * np.exp(
                1j * phase * RADIANS[unit]
            )
        elif parts.keys() == {"_re", "_im"}:
            amplitude = parts["_re"][0] + 1j * parts["_im"][0]
        elif parts.keys() == {""} and np.iscomplexobj(parts[""][0]):
            amplitude = parts[""][0]
        elif parts:
            raise InputError(
                f"{path}: give {stem} as _re and _im, as _abs and _phase, or as complex."
            )
        else:
            continue
        if convention not in ("physics", "engineering"):
            raise InputError(
                f"{path} has phases. Say --convention physics if its fields vary as exp(−iωt), as "
                "in Lumerical and MEEP, or engineering for exp(+jωt), as in CST and HFSS."
            )
        values |= {
            f"{stem}_re": amplitude.real,
            f"{stem}_im": amplitude.imag * (1 if convention == "physics" else -1),
        }
    if not values:
        raise InputError(
            f"{path} has none of the columns {', '.join(list(study.outputs)[:5])}, and so on. "
            "Name one with --column THEIRS=OURS."
        )
    return values


def _relit(
    path: Path, study: Study, home: Path, sweep: Sweep, unit: str | None
) -> tuple[Study, Real]:
    """The study at the sweep's wavelengths, and where each of those is in the sweep."""
    own = study.spec.unit
    if unit and sweep.unit and unit.casefold() != sweep.unit:
        raise InputError(f"{path} says {sweep.unit}, and --unit says {unit}.")
    stated = unit.casefold() if unit else sweep.unit
    by_frequency = stated.endswith("hz") if stated else sweep.by_frequency
    if by_frequency and not stated and not study.spec.light.frequencies_ghz:
        raise InputError(f"{path} does not give its frequencies' unit. Say it with --unit.")
    wavelengths = to_wavelengths(path, sweep.axis, stated or ("ghz" if by_frequency else own), own)
    band = np.array(study.light.wavelengths)
    if wavelengths.min() > 1.001 * band.max() or wavelengths.max() < band.min() / 1.001:
        raise InputError(
            f"{path} covers {wavelengths.min():g} to {wavelengths.max():g} {own}, and the study "
            f"{band.min():g} to {band.max():g}. Give the file's --unit, or change the study."
        )
    if len(np.unique(wavelengths)) < len(wavelengths):
        raise InputError(f"{path} has a wavelength twice. Keep one.")
    order = wavelengths.argsort()
    if len(band) == len(wavelengths) and np.allclose(np.sort(band), wavelengths[order], 1e-5, 0):
        return study, order[band.argsort().argsort()]
    return at_wavelengths(study, wavelengths[order].tolist(), home), order
