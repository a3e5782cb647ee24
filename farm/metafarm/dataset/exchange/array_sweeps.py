"""Reads a sweep from named arrays, and works out what varies along each axis of a spectrum."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from metafarm.common.arrays import Complex, Real
from metafarm.common.columns import AXES, find_axis, meaning, split_title
from metafarm.dataset.exchange.array_files import Array, read_arrays
from metafarm.dataset.exchange.naming import Naming, Sweep
from metafarm.errors import InputError
from metafarm.study.listed import in_study_unit, parameter_places
from metafarm.study.messages import suggestion

ROW, WAVELENGTH = "row", "wavelength"
# A way to lay out a spectrum: for each of its axes, the parameters that vary along it, in a
# tuple; or WAVELENGTH. Parameters that are arrays of one shape span several axes together.
Order = list[tuple[str, ...] | str]


def read_array_sweep(naming: Naming, axes: Sequence[str] | None) -> Sweep:
    """Read a file of arrays. `axes` names a spectrum's axes, for when their lengths do not."""
    path, study = naming.path, naming.study
    if naming.output:
        raise InputError("--output is for wide tables. Name an array with --column THEIRS=OURS.")
    read = read_arrays(path)
    header = [*map(naming.renamed, read), *naming.at]
    arrays = [*read.values(), *(Array(_constant(n, v)) for n, v in naming.at.items())]
    naming.require_all_used()

    def numbers(at: int, *, real: bool = True) -> Complex:
        values = arrays[at].values.squeeze()
        if not np.isfinite(values).all() or (
            real and np.iscomplexobj(values) and values.imag.any()
        ):
            raise InputError(
                f"{path}: {header[at]} must hold only finite{', real' * real} numbers."
            )
        return values.real.astype(float) if real else values

    try:
        places = parameter_places(study, path, header)
    except InputError as error:
        raise InputError(f"{error} Use --column THEIRS=OURS, or --at NAME=VALUE.") from None
    taken = [column.at for column in places.values()]
    if not (found := find_axis(path, header, taken)):
        raise InputError(
            f"{path} has no array named wavelengths or frequencies, but {', '.join(read):.300}. "
            "Use --column THEIRS=wavelength."
        )
    kind, axis = found
    wavelengths = naming.wavelengths(numbers(axis.at), kind, axis.unit)
    values = {
        name: in_study_unit(study, f"{path} gives {name}", numbers(column.at), column.unit)
        for name, column in places.items()
    }
    if not (columns := naming.spectra_in(header, [*taken, axis.at])):
        raise naming.no_spectra()
    # What each of the file's own names stands for, as its axes are listed under those.
    roles = {title: _role(places, header, at) for at, title in enumerate(read)}
    roles |= {split_title(title)[0]: role for title, role in roles.items()}
    roles |= {name: name for name in places} | {ROW: ROW}

    results = []
    for name, column in columns.items():
        spectrum = naming.converted(name, numbers(column.at, real=False), column.unit)
        named = [_roles_of(roles, own.split("+"), typed=True) for own in axes or ()]
        named = named or [
            _roles_of(roles, own, typed=False) for own in arrays[column.at].axes or ()
        ]
        if study.spec.cell.array:
            results.append(_macrocells(naming, name, values, wavelengths, spectrum))
        elif wavelengths.shape == spectrum.shape and _is_long(values, wavelengths):
            results.append(_elementwise(naming, values, wavelengths, spectrum))
        elif wavelengths.ndim > 1:
            raise InputError(f"{path}: {header[axis.at]} is {wavelengths.shape}. Give one list.")
        else:
            order = _order(naming, name, spectrum.shape, values, wavelengths.size, named)
            results.append(_unrolled(values, wavelengths.ravel(), spectrum, order))
    points, wavelengths, _ = results[0]
    if not all(np.array_equal(points, other) for other, _, _ in results):
        raise InputError(f"{path}: {' and '.join(columns)} are not of the same structures.")
    return Sweep(points, wavelengths, {n: own[2] for n, own in zip(columns, results, strict=True)})


def _constant(name: str, value: object) -> Real:
    try:
        return np.array(value, float)
    except ValueError as error:
        raise InputError(f"--at {name}: {error}.") from None


def _role(places: dict, header: list[str], at: int) -> str | None:
    named = next((name for name, column in places.items() if column.at == at), None)
    return named or (WAVELENGTH if meaning(header[at])[0] in AXES else None)


def _roles_of(roles: dict[str, str | None], names: Sequence[str], *, typed: bool) -> set[str]:
    """Translate one axis's names into parameters, ROW or WAVELENGTH."""
    found = set()
    for name in map(str.strip, names):
        if role := roles.get(name) or (meaning(name)[0] in AXES and WAVELENGTH):
            found.add(role)
        elif typed:
            known = dict.fromkeys([WAVELENGTH, *filter(None, roles.values())])
            raise InputError(f"--axes: {name!r} is not an axis. {suggestion(name, known)}")
    return found


def _order(
    naming: Naming,
    name: str,
    shape: tuple[int, ...],
    values: dict[str, Real],
    samples: int,
    named: list[set[str]],
) -> Order:
    """Find the one layout that fits a spectrum's shape, or check the one that is `named`."""
    varying = tuple(parameter for parameter, own in values.items() if own.size > 1)
    spectral: Order = [WAVELENGTH] * (samples > 1)

    def extent(part: tuple[str, ...] | str) -> tuple[int, ...] | None:
        shapes = {(samples,)} if isinstance(part, str) else {values[n].shape for n in part}
        return shapes.pop() if len(shapes) == 1 else None

    def fits(parts: Order, rest: tuple[int, ...], ordered: bool) -> Iterator[Order]:
        if not parts and not rest:
            yield []
        for at, part in enumerate(parts[:1] if ordered else parts):
            if (own := extent(part)) and rest[: len(own)] == own:
                others = parts[:at] + parts[at + 1 :]
                yield from ([part, *tail] for tail in fits(others, rest[len(own) :], ordered))

    if named:
        groups = [tuple(n for n in varying if own & {n, ROW}) for own in named]
        parts = [
            WAVELENGTH if WAVELENGTH in own else g for own, g in zip(named, groups, strict=True)
        ]
        parts = [part for part in parts if part and (part != WAVELENGTH or spectral)]
        complete = sorted(n for group in groups for n in group) == sorted(varying)
        complete = complete and parts.count(WAVELENGTH) == len(spectral)
        ways = list(fits(parts, shape, True)) if complete else []
    else:
        together: Order = [varying] * bool(varying)
        apart: Order = [(parameter,) for parameter in varying]
        ways = list(islice(fits(together + spectral, shape, False), 2))
        # A spectrum has an axis for each parameter only if it has that many values.
        if len(varying) > 1 and math.prod(shape) == samples * math.prod(
            v.size for v in values.values()
        ):
            ways += islice(fits(apart + spectral, shape, False), 2)
    if len(ways) == 1:
        return ways[0]

    def spelled(way: Order) -> str:
        words = (p if isinstance(p, str) else p[0] if len(p) == 1 else ROW for p in way)
        return f"--axes {','.join(words)}"

    sizes = ", ".join(f"{n} is {values[n].shape}" for n in varying) or "no parameter varies"
    found = f"{naming.path}: {name} is {shape}; {sizes}, and there are {samples} wavelengths."
    if ways:
        raise InputError(
            f"{found} Its axes are ambiguous. Name them in order, as in {spelled(ways[0])} or "
            f"{spelled(ways[1])}."
        )
    raise InputError(
        f"{found} {'The named axes do not fit that' if named else 'Those do not fit together'}. "
        "A spectrum needs an axis for the wavelengths, and either one for each parameter or "
        "one for all of them. --axes names them in order."
    )


def _unrolled(
    values: dict[str, Real], wavelengths: Real, spectrum: Complex, order: Order
) -> tuple[Real, Real, Complex]:
    """Return the points, and the spectrum as [row, sample]. The first parameter varies slowest."""
    lengths = [len(wavelengths) if isinstance(p, str) else values[p[0]].size for p in order]
    groups = sorted(
        (p for p in order if not isinstance(p, str)), key=lambda p: [*values].index(p[0])
    )
    moved = [order.index(part) for part in (*groups, WAVELENGTH) if part in order]
    spectrum = spectrum.reshape(lengths).transpose(moved).reshape(-1, len(wavelengths))
    sizes = [values[group[0]].size for group in groups]
    indexes = np.indices(sizes).reshape(len(groups), len(spectrum))
    index = {name: own for group, own in zip(groups, indexes, strict=True) for name in group}
    zero = np.zeros(len(spectrum), int)
    columns = [own.ravel()[index.get(name, zero)] for name, own in values.items()]
    return np.column_stack([np.empty((len(spectrum), 0)), *columns]), wavelengths, spectrum


def _is_long(values: dict[str, Real], wavelengths: Real) -> bool:
    """Say whether every value has its own parameters and wavelength, as `ndgrid` gives them."""
    shapes = {own.shape for own in values.values() if own.size > 1}
    return shapes == {wavelengths.shape}


def _elementwise(
    naming: Naming, values: dict[str, Real], wavelengths: Real, spectrum: Complex
) -> tuple[Real, Real, Complex]:
    columns = [np.broadcast_to(own, spectrum.shape).ravel() for own in values.values()]
    points, row = np.unique(np.column_stack(columns), axis=0, return_inverse=True)
    distinct, sample = np.unique(wavelengths.ravel(), return_inverse=True)
    places = row.ravel() * len(distinct) + sample
    order = places.argsort()
    if len(places) != len(points) * len(distinct) or (np.diff(places[order]) != 1).any():
        raise InputError(
            f"{naming.path} has {len(places)} values for {len(points)} structures at "
            f"{len(distinct)} wavelengths. It needs one for each structure and wavelength."
        )
    return points, distinct, spectrum.ravel()[order].reshape(len(points), -1)


def _macrocells(
    naming: Naming, name: str, values: dict[str, Real], wavelengths: Real, spectrum: Complex
) -> tuple[Real, Real, Complex]:
    """Read a macrocell's arrays, which must be laid out as [row, wavelength, y, x]."""
    study, array = naming.study, naming.study.spec.cell.array
    assert array
    parameters, sites = study.spec.parameters, array.shape[::-1]
    rows = max((own.size // parameters[n].size for n, own in values.items()), default=1)

    def in_rows(title: str, own: Complex, shape: tuple[int, ...]) -> Complex:
        allowed = [(rows, math.prod(shape)), (rows, *shape), (rows, shape[0], math.prod(shape[1:]))]
        if own.shape not in [tuple(n for n in way if n > 1) for way in allowed]:
            raise InputError(f"{naming.path}: {title} is {own.shape}, not {(rows, *shape)}.")
        return own.reshape(rows, -1)

    columns = [
        np.full((rows, 1), own)
        if own.size == parameters[n].size == 1
        else in_rows(n, own, sites if parameters[n].shape else (1,))
        for n, own in values.items()
    ]
    shape = (wavelengths.size, *(sites if name.startswith("field") else ()))
    return (
        np.hstack([np.empty((rows, 0)), *columns]),
        wavelengths.ravel(),
        in_rows(name, spectrum, shape),
    )
