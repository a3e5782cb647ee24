"""Finds the rows nearest to a target spectrum, or to target phases at one wavelength."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from metafarm.common.arrays import Real
from metafarm.common.strict import Spec
from metafarm.errors import InputError
from metafarm.objectives.functions import figure
from metafarm.objectives.grammar import parse_columns, parse_expression, parse_where
from metafarm.objectives.spectra import samples_in, spectrum_named
from metafarm.objectives.terms import Term, both, elementwise
from metafarm.server.encoding import json_rows, records, require_rows
from metafarm.server.query import Query
from metafarm.server.shards import DatasetView
from metafarm.study.spec import MAX_WAVELENGTHS


class NearestRequest(Spec):
    """Give `target`, or `phases` and `wavelength`. A study given in GHz is searched in GHz."""

    target: list[float] | None = Field(None, min_length=1, max_length=MAX_WAVELENGTHS)
    column: str | None = Field(None, description="Default: the study's main spectrum.")
    wavelengths: list[PositiveFloat] | None = Field(
        None, description="The wavelengths of `target`. Default: the study's own."
    )
    phases: dict[str, float] | None = Field(
        None, min_length=1, description="In radians.", examples=[{"t_xx": 1.57, "t_yy": -1.57}]
    )
    wavelength: PositiveFloat | None = None
    metric: Literal["phase", "complex"] = Field(
        "phase", description="`complex` measures |t − exp(iφ)|, which also asks for full amplitude."
    )
    k: int = Field(10, ge=1, le=1000)
    where: str | None = Field(None, max_length=8192)
    columns: str | None = Field(None, max_length=8192)
    include_unconverged: bool = False

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.target is None) == (self.phases is None):
            raise ValueError("give either `target` or `phases`")
        if (self.phases is None) != (self.wavelength is None):
            raise ValueError("`phases` and `wavelength` go together")
        return self


def nearest(view: DatasetView, search: NearestRequest) -> dict[str, Any]:
    distance = _to_phases(view, search) if search.phases else _to_spectrum(view, search)
    where = parse_where(view.vocabulary, search.where)
    if not search.include_unconverged:
        is_ok = parse_expression(view.vocabulary, "status = 'ok'")
        where = (
            replace(both(is_ok, where), text=f"{is_ok.text} AND ({where.text})") if where else is_ok
        )
    query = Query(view, parse_columns(view.vocabulary, search.columns), where)
    require_rows(search.k, json_rows(query.row_values), "Lower `k`, or ask for fewer `columns`.")
    best = query.ordered([(distance, False)], 0, search.k)
    found = records(query.take(best["row"].to_numpy()))
    return {
        "rows": [
            {"row_idx": rank["row"], "distance": rank["0"], "row": row}
            for rank, row in zip(best.to_pylist(), found, strict=True)
        ],
        "num_rows_total": query.total,
        "snapshot": view.snapshot,
    }


def _to_spectrum(view: DatasetView, search: NearestRequest) -> Term:
    """Return the root mean square difference, over the stored samples that the target spans."""
    study, axis = view.study, view.study.axis[0]
    spectrum = view.vocabulary.term(spectrum_named(study, search.column))
    given, target = np.array(search.wavelengths or axis), np.array(search.target)
    if len(given) != len(target):
        raise InputError(
            f"`target` has {len(target)} values for {len(given)} wavelengths. Give one value for "
            "each, or list the target's own `wavelengths`."
        )
    inside = samples_in(study, given) if len(given) > 1 else [study.sample_at(given[0])]
    order = np.argsort(given)
    wanted = np.interp(axis[inside], given[order], target[order])
    return figure(spectrum, lambda values: _rms(values[:, inside].T - wanted[:, None]), "")


def _to_phases(view: DatasetView, search: NearestRequest) -> Term:
    """Return the root mean square, over the named amplitudes, of the error in radians or in t."""
    assert search.phases and search.wavelength
    view.study.sample_at(search.wavelength)
    errors = []
    for name, phase in search.phases.items():
        view.vocabulary.require_amplitude(name)
        turned = f"at({name}, {search.wavelength}) * exp({-phase}i)"
        error = f"phase({turned})" if search.metric == "phase" else f"abs({turned} - 1)"
        errors.append(parse_expression(view.vocabulary, error))
    return elementwise(lambda *each: _rms(np.array(each)), *errors)


def _rms(differences: Real) -> Real:
    """Reduce [difference, row] values to one for each row."""
    return np.sqrt(np.mean(differences**2, axis=0))
