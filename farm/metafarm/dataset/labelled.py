"""Results as an xarray Dataset: arrays with named dimensions, coordinates and units."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr

from metafarm.common.arrays import Real
from metafarm.dataset.schema import CONVENTIONS, Header, matrix, points_of
from metafarm.solvers import SolverSpec
from metafarm.study import Study
from metafarm.study.dimensions import unit_of

ROW = "point"
SITES = ("site_y", "site_x")
_FACTS = {"id": {}, "status": {}, "energy_error": {"units": "1"}, "cpu_seconds": {"units": "s"}}


def to_xarray(header: Header, table: pa.Table) -> xr.Dataset:
    """Label the rows of a dataset, which lie along the dimension `point`."""
    study = header.study
    facts = {name: table[name].to_numpy() for name in _FACTS}
    outputs = {name: matrix(table[name]) for name in (*study.outputs, *study.resonance_columns)}
    points = points_of(study.space, table)
    return labelled(study, header.solver, points, outputs, facts)


def labelled(
    study: Study,
    solver: SolverSpec,
    points: Real,
    outputs: Mapping[str, Real],
    facts: Mapping[str, np.ndarray],
    axes: Mapping[str, Real] | None = None,
) -> xr.Dataset:
    """Label rows of results. Real and imaginary columns are joined into complex variables.

    Args:
        points: The parameters' values, as [row, parameter].
        outputs: Each of the study's columns, as [row, value].
        facts: `id`, `status`, `energy_error` and `cpu_seconds`, or some of them, for each row.
        axes: If the rows are a grid, the values of each parameter that varies. The last varies
            fastest. These then take the place of the dimension `point`.
    """
    values, spectral, unit = study.axis
    taken = {ROW, spectral, "wavelength", *SITES, *outputs, *facts}
    for name in taken & study.spec.parameters.keys():
        raise study.refusal(f"its parameter {name} has the name of a dimension or of a result")
    rows = tuple(axes or [ROW])
    shape = tuple(map(len, axes.values())) if axes else (len(points),)
    coordinates: dict[str, Any] = {spectral: (spectral, values, {"units": unit})}
    coordinates["wavelength"] = (spectral, np.array(study.light.wavelengths), _length(study))
    for name, at in study.space.slices.items():
        sites = study.spec.parameters[name].shape or ()
        own = points[:, at].reshape(len(points), *sites[::-1])
        dimensions: tuple[str, ...] = SITES if sites else ()
        if axes:
            dimensions, own = ((name,), axes[name]) if name in axes else (dimensions, own[0])
        else:
            dimensions = (ROW, *dimensions)
        coordinates[name] = (dimensions, own, _units(study, name))
    variables: dict[str, Any] = {}
    for name, output in study.outputs.items():
        stem, column = name.rpartition("_")[0], outputs[name]
        if output.part and {f"{stem}_re", f"{stem}_im"} <= outputs.keys():
            if stem in variables:
                continue
            name, column = stem, outputs[f"{stem}_re"] + 1j * outputs[f"{stem}_im"]
        array = study.spec.cell.array if output.quantity == "field" else None
        dimensions = (*rows, spectral, *(SITES if array else ()))
        column = column.reshape(*shape, len(values), *(array.shape[::-1] if array else ()))
        variables[name] = (dimensions, column, {"units": "1"})
    for name, line in study.resonance_columns.items():
        units = _length(study) if line.quantity == "wavelength" else {"units": "1"}
        variables[name] = (rows, outputs[name].reshape(shape), units)
    for name, fact in facts.items():
        variables[name] = (rows, fact.reshape(shape), _FACTS[name])
    about = {"study": study.name, "solver": solver.name, "accuracy": solver.settings.accuracy}
    conventions = " ".join(f"{key}: {CONVENTIONS[key]}" for key in ("time", "t", "r", "jones"))
    return xr.Dataset(variables, coordinates, about | {"conventions": conventions})


def _length(study: Study) -> dict[str, str]:
    return {"units": study.spec.unit}


def _units(study: Study, parameter: str) -> dict[str, str]:
    return {"units": unit} if (unit := unit_of(study, parameter)) else {}
