"""What a design or a campaign maximises. Each named goal is a shorthand for an expression."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, get_args

import numpy as np
import pyarrow as pa

from metafarm.common.arrays import Real
from metafarm.dataset.schema import parameter_columns
from metafarm.errors import InputError
from metafarm.objectives.grammar import parse_expression, parse_objective
from metafarm.objectives.spectra import spectra_of, spectrum_named
from metafarm.objectives.terms import TRUE, Rows, Term, columns_of
from metafarm.objectives.vocabulary import UNCERTAINTIES, Vocabulary
from metafarm.study import Study
from metafarm.study.messages import suggestion

Measure = Literal["mean", "coverage", "bandwidth"]
TIE_BREAK = 1e-3  # the weight of the mean, which ranks spectra of equal coverage or bandwidth
TYPICAL_Q = 100  # sets the scale of a wavelength's error where no Q is asked for


@dataclass(frozen=True)
class Objective:
    """An expression to maximise over a study's parameters, and how to report the result.

    Attributes:
        study: The study whose parameters and outputs the expression may name.
        expression: A figure, which may be followed by `WHERE` and a condition to meet.
        goal: What it asks for, in words that follow "For".
        output: The spectrum to draw.
        reported: The figures to state beside a design, as expressions by their titles.
        target: The spectrum that expressions call `target`, if there is one. It has a value for
            each of the study's wavelengths, and NaN where any value will do.
    """

    study: Study
    expression: str
    goal: str
    output: str
    reported: Mapping[str, str] = field(default_factory=dict)
    target: Real | None = None

    def __post_init__(self) -> None:
        self._parse()  # A mistake is refused before any work is done.

    @cached_property
    def columns(self) -> frozenset[str]:
        """The columns that the expression reads."""
        return columns_of([term for term in self._parse() if term])

    def merit(self, points: Real, outputs: Mapping[str, Real]) -> Real:
        """Return the expression's value for each structure. Higher is better.

        Args:
            points: The structures, as [row, parameter].
            outputs: Their columns, as [row, value]. A prediction may add those that end in `_std`,
                `_low` and `_high`. Without them, the values count as exact.

        Returns:
            An array of shape [row]. It is −inf where the figure is missing or the condition fails.
        """
        (value, condition), rows = self._parse(), self._rows(points, outputs)
        merit = value.evaluate(rows)
        allowed = ~np.isnan(merit) & (condition is None or condition.evaluate(rows) == TRUE)
        return np.where(allowed, merit, -np.inf)

    def figures(self, point: Real, outputs: Mapping[str, Real]) -> dict[str, float | None]:
        """Return the reported figures of one structure, whose `outputs` each have shape [value].

        A missing figure is None. A condition is 1 if it holds, and 0 if it does not.
        """
        rows = self._rows(point[None], {name: np.asarray(v)[None] for name, v in outputs.items()})
        found = {}
        for title, expression in self.reported.items():
            term = parse_expression(self._vocabulary, expression)
            value = term.evaluate(rows).item()
            found[title] = float(value == TRUE if term.kind == "condition" else value)
        return {title: value if np.isfinite(value) else None for title, value in found.items()}

    def _parse(self) -> tuple[Term, Term | None]:
        # Terms are closures, so keeping them would stop an objective from being pickled.
        return parse_objective(self._vocabulary, self.expression)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return _vocabulary(self.study, self.target)

    def _rows(self, points: Real, outputs: Mapping[str, Real]) -> Rows:
        space, columns = self.study.space, {}
        for name, at in space.slices.items():
            columns[name] = points[:, at if space.parameters[name].shape else at.start]
        lines = tuple(self.study.resonance_columns)
        outputs = {name: v[:, 0] if name.startswith(lines) else v for name, v in outputs.items()}
        for name, values in outputs.items():
            exact = {"_std": np.broadcast_to(0.0, values.shape), "_low": values, "_high": values}
            columns |= {name + end: exact[end] for end in UNCERTAINTIES}
        return Rows(columns | outputs)


def objective_for(
    study: Study,
    objective: str,
    output: str | None = None,
    *,
    minimize: bool = False,
    threshold: float = 0.9,
) -> Objective:
    """Return the objective for an expression, or for `mean`, `coverage` or `bandwidth`.

    Args:
        study: The study whose parameters and outputs it may name.
        objective: The expression, or one of those three shorthands.
        output: The spectrum that a shorthand measures, and the one to draw. By default it is the
            first that the expression names, or else the study's main one.
        minimize: Seek the lowest value or, for coverage and bandwidth, values below `threshold`.
        threshold: The level that coverage and bandwidth are measured against.
    """
    if objective in get_args(Measure):
        return _shorthand(study, objective, spectrum_named(study, output), minimize, threshold)
    vocabulary = _vocabulary(study)
    if objective.isidentifier() and objective not in vocabulary.schema.names:
        remedy = suggestion(objective, get_args(Measure), "an expression, or one of")
        raise InputError(f"There is no objective {objective!r}. {remedy}")
    value, condition = parse_objective(vocabulary, objective)
    named = [name for name in spectra_of(study) if name in value.columns]
    output = spectrum_named(study, output or next(iter(named), None))
    where = f" WHERE {condition.text}" if condition else ""
    return Objective(
        study,
        (f"-({value.text})" if minimize else value.text) + where,
        f"the {'lowest' if minimize else 'highest'} {value.text}{where}",
        output,
        {"objective": value.text} | ({"condition met": condition.text} if condition else {}),
    )


def band_figures(study: Study, output: str, spectrum: Real) -> dict[str, float | None]:
    """Return the mean of one spectrum, and its coverage and bandwidth above 0.9."""
    return objective_for(study, "mean", output).figures(
        np.zeros(study.space.size), {output: spectrum}
    )


def closest_to(study: Study, output: str, target: Real) -> Objective:
    """Return the objective of matching a spectrum, which is NaN where any value will do."""
    covered = study.axis[0][~np.isnan(target)].tolist()
    miss, band = f"{output} - target", f"{min(covered)}, {max(covered)}"
    squared = f"mean(({miss}) ^ 2, {band})"
    reported = {"rms error": f"sqrt({squared})", "largest": f"max(abs({miss}), {band})"}
    goal = f"the {output} that is closest to the target"
    return Objective(study, f"-{squared}", goal, output, reported, target)


def resonance_at(study: Study, output: str, wavelength: float, q: float | None) -> Objective:
    """Return the objective of a line at a wavelength and, if `q` is given, of that Q.

    A line that is one linewidth off counts as much as one whose Q is off by a factor of e. The
    lines are the study's resonance columns if it has those, or else are fitted to the spectrum.
    """
    band, (axis, name, _) = study.light.wavelengths, study.axis
    if not min(band) < wavelength < max(band):
        raise InputError(
            f"{wavelength:g} is outside the band, {min(band):g} to {max(band):g} {study.spec.unit}."
        )
    if q is not None and not 0 < q < np.inf:
        raise InputError(f"Q must be positive, not {q:g}.")

    def miss(place: str, found_q: str) -> str:
        squared = f"(({place} / {wavelength} - 1) * {q or TYPICAL_Q}) ^ 2"
        return f"sqrt({squared} + log({found_q} / {q}) ^ 2)" if q else f"sqrt({squared})"

    source = study.outputs[output].source
    if wanted := study.spec.resonances:
        lines = {
            f" {n}" * (wanted.count > 1): [
                f"resonance{n}_{x}_{source}" for x in ("wavelength", "q")
            ]
            for n in range(1, wanted.count + 1)
        }
    elif name == "frequency":
        scale = band[0] * axis[0]  # any wavelength times its frequency
        near = f"({output}, {scale / wavelength})"
        lines = {"": [f"{scale} / line_wavelength{near}", f"line_q{near}"]}
    else:
        lines = {"": [f"line_{x}({output}, {wavelength})" for x in ("wavelength", "q")]}
    reported = {
        title + number: figure
        for number, figures in lines.items()
        for title, figure in zip(("wavelength", "Q"), figures, strict=True)
    }
    goal = f"a resonance in {output} at {wavelength:g}" + (f" with a Q of {q:g}" if q else "")
    expression = f"-least({', '.join(miss(*line) for line in lines.values())})"
    return Objective(study, expression, goal, output, reported)


def _shorthand(
    study: Study, measure: str, output: str, minimize: bool, threshold: float
) -> Objective:
    if not np.isfinite(threshold):
        raise InputError(f"The threshold must be a finite number, not {threshold}.")
    sign, level = ("-", -threshold) if minimize else ("", threshold)
    mean = f"{sign}mean({output})"
    reported = {"mean": f"mean({output})"}
    reported |= {name: f"{name}({sign}{output}, {level})" for name in ("coverage", "bandwidth")}
    goal = f"the {'lowest' if minimize else 'highest'} mean {output}"
    objective = Objective(study, mean, goal, output, reported)
    if measure == "mean":
        return objective
    # A dip that just clears the threshold in the model may cut the real band in two, so the
    # stretch is measured on the worse edge of the prediction's 90% interval.
    stretch = f"{measure}({sign}{output}{'_high' if minimize else '_low'}, {level})"
    if measure == "bandwidth":
        stretch += f" / {np.ptp(study.light.wavelengths) or 1:g}"
    goal = f"the greatest {measure} with {output} {'below' if minimize else 'above'} {threshold:g}"
    return replace(objective, expression=f"{stretch} + {TIE_BREAK} * {mean}", goal=goal)


def _vocabulary(study: Study, target: Real | None = None) -> Vocabulary:
    """An objective may name a structure's parameters and all that a model predicts of it."""
    parameters = parameter_columns(study.space, np.empty((0, study.space.size)))
    fields = [(name, column.type) for name, column in parameters.items()]
    for name in study.outputs:
        kind = pa.list_(pa.float32(), study.output_size(name))
        fields += [(name + end, kind) for end in ("", *UNCERTAINTIES)]
    for name in study.resonance_columns:
        fields += [(name + end, pa.float64()) for end in ("", *UNCERTAINTIES)]
    return Vocabulary(study, pa.schema(fields), {} if target is None else {"target": target})
