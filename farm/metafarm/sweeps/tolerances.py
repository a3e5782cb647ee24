"""The structures that a fabrication error turns a design into."""

from collections.abc import Sequence

import numpy as np

from metafarm.common.arrays import Real
from metafarm.common.units import NANOMETRES
from metafarm.errors import InputError, StudyError
from metafarm.study import Study
from metafarm.study.dimensions import LATERAL, dimension_of, expressions, names_in
from metafarm.study.expressions import Evaluator
from metafarm.study.messages import suggestion

DEFAULT_ERROR_NM = 10
NUDGE = 1e-4  # of a parameter's largest value, by which it is moved to see what it changes


def faulty_copies(
    study: Study, point: Real, error: float | None, parameters: Sequence[str] | None
) -> dict[str, Real]:
    """Return the point to simulate for each case, by name. See `sweep_tolerance`."""
    known = study.spec.parameters
    for name in set(parameters or ()) - set(known):
        raise InputError(f"{name!r} is not a parameter. {suggestion(name, known)}")
    names = list(dict.fromkeys(parameters or _lateral_sizes(study, point)))
    if not names:
        raise study.refusal("no parameter is a lateral size. Name some with --parameter")
    error = _error(study, names, error)
    rates = {name: _change_per_unit(study, point, name) for name in names}

    def moved(chosen: Sequence[str], change: float) -> Real:
        return _moved(study, point, {name: change * rates[name] for name in chosen})

    cases = {"as designed": point}
    cases |= {f"all {c:+g}": moved(names, c) for c in error * np.array([-1, -0.5, 0.5, 1])}
    for name in names if len(names) > 1 else ():
        cases |= {f"{name} {change:+g}": moved([name], change) for change in (-error, error)}
    return cases


def _kind(study: Study, name: str) -> str:
    """What an error in this parameter is measured in: lengths, angles or optical constants."""
    drawn = names_in(expressions(study, *LATERAL, "thickness", "angle"))
    if name in names_in(expressions(study, "index")) - drawn:
        return "optical constants"
    return "angles" if dimension_of(study, name) == "angle" else "lengths"


def _error(study: Study, names: list[str], given: float | None) -> float:
    """Check the given error, or choose the default one."""
    kinds = sorted({_kind(study, name) for name in names})
    if len(kinds) > 1:
        raise InputError(
            f"{', '.join(names)} include both {kinds[0]} and {kinds[1]}, which one --error cannot "
            "suit. Sweep them separately."
        )
    if given is None:
        if kinds != ["lengths"] or study.spec.unit == "mm":
            what = "sizes, in mm," if kinds == ["lengths"] else kinds[0]
            raise InputError(f"Say with --error how far the {what} may be off.")
        return DEFAULT_ERROR_NM / NANOMETRES[study.spec.unit]
    if not 0 < abs(given) < np.inf:
        raise InputError(f"An --error of {given:g} cannot be swept. Give a size above zero.")
    return abs(given)


def _lateral_sizes(study: Study, point: Real) -> list[str]:
    """The parameters that change an outline's area, other than periods and angles."""

    def areas(at: Real) -> list[float]:
        return [region.outline.area for region in study.scene(at).regions]

    sizes = names_in(expressions(study, "size")) - names_in(expressions(study, "period"))
    return [
        name
        for name, parameter in study.spec.parameters.items()
        if name in sizes
        and not parameter.values
        and not np.allclose(
            areas(_moved(study, point, {name: _nudge(study, name)})), areas(point), 1e-8, 0
        )
        and dimension_of(study, name) != "angle"
    ]


def _change_per_unit(study: Study, point: Real, name: str) -> float:
    """How far the parameter moves for one unit of error.

    That is 1, except for a plain number that sets a size: it moves enough to add 1 to that size.
    """
    if dimension_of(study, name) != "number" or _kind(study, name) != "lengths":
        return 1.0
    nudge = _nudge(study, name)
    before, after = (
        Evaluator(next(study.space.sites(at)))
        for at in (point, _moved(study, point, {name: nudge}))
    )

    def slope(text: str) -> float:
        try:
            return (after(text, name) - before(text, name)) / nudge
        except StudyError:  # of a shape that does not exist at this point
            return 0.0

    for role in ("size", "thickness", "position", "period"):
        # The first of equal slopes counts, as with two layers that share a total thickness.
        slopes = [float(f"{slope(text):.9g}") for text in expressions(study, role)]
        if steepest := max(slopes, key=abs, default=0):
            return 1 / steepest
    raise InputError(f"{name} sets no length or angle, so a fabrication error cannot move it.")


def _nudge(study: Study, name: str) -> float:
    return NUDGE * max(map(abs, study.spec.parameters[name].bounds)) or NUDGE


def _moved(study: Study, point: Real, changes: dict[str, float]) -> Real:
    point = point.copy()
    for name, change in changes.items():
        point[study.space.slices[name]] += change
    return point
