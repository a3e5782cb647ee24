"""`import`: makes a dataset of a sweep that another program made."""

import hashlib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from metafarm.common.arrays import Complex, Flags, Integers, Real
from metafarm.common.progress import progress_bar
from metafarm.common.storage import Folder, Location
from metafarm.common.units import require_passive
from metafarm.dataset import Dataset, Row, open_writer
from metafarm.dataset.exchange import array_files, cst
from metafarm.dataset.exchange.array_sweeps import read_array_sweep
from metafarm.dataset.exchange.naming import ENDINGS, Naming, Sweep
from metafarm.dataset.exchange.sweeps import read_text_sweep
from metafarm.dataset.schema import Header, matrix, points_of
from metafarm.errors import InputError
from metafarm.solvers import SolverSpec
from metafarm.study import Study, load_study
from metafarm.study.loading import StudySource, at_wavelengths
from metafarm.study.sampling import find_rows

ORIGIN, SOLVER = "_origin.json", "imported"
Convention = Literal["physics", "engineering"]
SAME = 1e-6  # the most by which two copies of one structure's values may differ


@progress_bar("importing")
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
    axes: Sequence[str] | str | None = None,
    at: Mapping[str, Any] | None = None,
) -> int:
    """Add the rows of another program's sweep to a dataset, whose solver is `imported`.

    The whole file is checked before any row is written.

    Args:
        file: A text table, CST's ASCII export, or an .npz, .mat or .h5 file.
        study: A study file that describes the structures. Its wavelengths are replaced by those
            of the imported file.
        out: The dataset's folder, which may hold earlier imports.
        columns: Renames the file's columns to ours, such as `T` to `transmittance_x`. Our name may
            add a unit, as in `transmittance_x (dB)`, and an empty name leaves the column out.
        output: The quantity in a wide table whose columns are headed by wavelengths alone.
        unit: The unit of the file's wavelengths or frequencies, if the file does not give one.
        convention: The time convention of the file's phases, which complex amplitudes need:
            `physics` is exp(−iωt), and `engineering` is exp(+jωt).
        origin: A note on where the rows come from. It is stored with the file's name and hash.
        axes: What varies along each axis of an array of spectra, such as `width,wavelength`. It is
            needed only where two axes have the same length. `row` stands for all the parameters.
        at: The values of parameters that the file does not list, in the study's unit.

    Returns:
        The number of rows that the dataset did not have before.
    """
    home = Path(study).parent if isinstance(study, str | PathLike) else Path()
    # Only a solver can search between the wavelengths, so imported rows have no resonance columns.
    path, study = Path(file), load_study(study).varied(outputs=None, resonances=None)
    naming, sweep = _read(path, study, dict(columns or {}), output, unit, axes, at or {})
    values = _outputs(naming, sweep.spectra, convention)
    study, order = _relit(path, study, home, sweep.wavelengths)
    study = study.keeping(list(values))
    points = study.space.rounded(sweep.points)
    remedy = "Widen the study's ranges, or state the file's unit: --column 'NAME=NAME (m)'."
    study.space.check(points, remedy)
    for name, array in values.items():
        if array.shape[1] != study.output_size(name):
            raise InputError(f"{path}: {name} needs {study.output_size(name)} values in each row.")
        values[name] = array.reshape(len(points), len(order), -1)[:, order].reshape(len(points), -1)
    first = find_rows(points, points)
    repeats = np.flatnonzero(first != np.arange(len(points)))
    _require_same(study, points, values, repeats, {n: v[first[repeats]] for n, v in values.items()})

    folder = Folder.at(out)
    with open_writer(folder, Header(study, SolverSpec(SOLVER), 1)) as writer:
        is_new = (first == np.arange(len(points))) & ~_stored(writer.dataset, points, values)
        if count := int(is_new.sum()):
            with path.open("rb") as data:
                entry = {
                    "file": path.name,
                    "sha256": hashlib.file_digest(data, "sha256").hexdigest(),
                }
            earlier = folder.read_json(ORIGIN) if folder.has(ORIGIN) else []
            details = {"origin": origin, "convention": convention, "rows": count}
            folder.write_json(ORIGIN, [*earlier, entry | details])
        for row in np.flatnonzero(is_new):
            writer.add(Row(points[row], {n: v[row] for n, v in values.items()}, True, 0.0, 0.0))
    return count


def _read(
    path: Path,
    study: Study,
    columns: dict[str, str],
    output: str | None,
    unit: str | None,
    axes: Sequence[str] | str | None,
    at: Mapping[str, Any],
) -> tuple[Naming, Sweep]:
    has_arrays = path.suffix.lower() in array_files.SUFFIXES
    if not has_arrays and cst.is_cst(path):
        columns = {cst.without_run(theirs): ours for theirs, ours in columns.items()}
    naming = Naming(path, study, columns, output, unit, at)
    if has_arrays:
        return naming, read_array_sweep(naming, axes.split(",") if isinstance(axes, str) else axes)
    if axes:
        raise InputError(f"--axes is for files of arrays, and {path} is a table. Leave it out.")
    sweep = read_text_sweep(naming)
    naming.require_all_used()
    return naming, sweep


def _outputs(
    naming: Naming, spectra: dict[str, Complex], convention: Convention | None
) -> dict[str, Real]:
    """Turn the sweep's spectra into the dataset's columns, freeing each as it is converted."""
    path, values = naming.path, {n: spectra.pop(n) for n in naming.powers if n in spectra}
    for stem in naming.stems:
        parts = {end: spectra.pop(stem + end) for end in ENDINGS if stem + end in spectra}
        if parts.keys() == {"_abs", "_phase"}:
            amplitude = parts["_abs"] * np.exp(1j * parts["_phase"])
        elif parts.keys() == {"_re", "_im"}:
            amplitude = parts["_re"] + 1j * parts["_im"]
        elif parts.keys() == {""} and np.iscomplexobj(parts[""]):
            amplitude = parts[""]
        elif parts:
            raise InputError(
                f"{path}: give {stem} as _re and _im, as _abs and _phase, or as complex. A "
                "magnitude alone can be imported as a power: "
                f"--column 'THEIRS={naming.powers[0]} (amplitude)', or with no unit if it is in dB."
            )
        else:
            continue
        if convention not in ("physics", "engineering"):
            raise InputError(
                f"{path} has phases. Say --convention physics if its fields vary as exp(−iωt), as "
                "in Lumerical and MEEP, or engineering for exp(+jωt), as in CST, COMSOL and HFSS."
            )
        if not stem.startswith("field"):
            require_passive(f"{path}: |{stem}|", abs(amplitude))
        sign = 1 if convention == "physics" else -1
        values |= {f"{stem}_re": amplitude.real, f"{stem}_im": sign * amplitude.imag}
    if not values:
        raise naming.no_spectra()
    return values


def _relit(path: Path, study: Study, home: Path, wavelengths: Real) -> tuple[Study, Integers]:
    """Return the study at the sweep's wavelengths, and each one's position in the sweep."""
    band, unit = np.array(study.light.wavelengths), study.spec.unit
    if wavelengths.min() > 1.001 * band.max() or wavelengths.max() < band.min() / 1.001:
        raise InputError(
            f"{path} covers {wavelengths.min():g} to {wavelengths.max():g} {unit}, and the study "
            f"{band.min():g} to {band.max():g}. Give the file's --unit, or change the study."
        )
    if len(np.unique(wavelengths)) < len(wavelengths):
        raise InputError(f"{path} has a wavelength twice. Keep one.")
    order = wavelengths.argsort()
    if len(band) == len(wavelengths) and np.allclose(np.sort(band), wavelengths[order], 1e-5, 0):
        return study, order[band.argsort().argsort()]
    return at_wavelengths(study, wavelengths[order].tolist(), home), order


def _stored(dataset: Dataset, points: Real, values: dict[str, Real]) -> Flags:
    """Find which points the dataset has already, reading it one shard at a time."""
    found = np.zeros(len(points), bool)
    for table in dataset.tables():
        places = find_rows(points, points_of(dataset.study.space, table))
        if len(rows := np.flatnonzero(places >= 0)):
            stored = {name: matrix(table[name])[places[rows]] for name in values}
            _require_same(dataset.study, points, values, rows, stored)
            found[rows] = True
    return found


def _require_same(
    study: Study, points: Real, values: dict[str, Real], rows: Integers, others: dict[str, Real]
) -> None:
    for name, other in others.items():
        for row in rows[(abs(values[name][rows] - other) > SAME).any(axis=1)][:1]:
            raise InputError(
                f"{study.space.describe(points[row])} has two different spectra of {name}. "
                "Keep one."
            )
