"""The functions of the language. `FUNCTIONS` maps each name to the code that builds its term."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from metafarm.common.arrays import Complex, Real
from metafarm.common.units import NANOMETRES
from metafarm.errors import InputError
from metafarm.objectives.spectra import band_weights, samples_in, stretches_above
from metafarm.objectives.terms import Kind, Rows, Term, elementwise
from metafarm.objectives.vocabulary import Vocabulary
from metafarm.response import colour
from metafarm.response.resonances import find_resonances
from metafarm.study import Study


@dataclass(frozen=True)
class Call:
    """One use of a function, with its compiled arguments. `text` is the whole call as written."""

    name: str
    arguments: Sequence[Term]
    text: str
    vocabulary: Vocabulary

    @property
    def study(self) -> Study:
        return self.vocabulary.study

    @property
    def subject(self) -> Term:
        """The first argument, which is what the function is applied to."""
        return self.arguments[0]

    def options(self, kind: Kind, counts: Sequence[int], usage: str) -> list[Any]:
        """Return the values of the arguments after the first, which must be constants.

        Args:
            kind: `number` or `text`.
            counts: How many there may be.
            usage: What they are, as the end of a sentence that starts with the function's name.
        """
        rest = self.arguments[1:]
        if len(rest) in counts and not any(
            t.columns or t.is_complex or t.kind != kind for t in rest
        ):
            values = [term.evaluate(Rows({})) for term in rest]
            if kind == "text" or all(np.isfinite(value).all() for value in values):
                return [value.as_py() if kind == "text" else value.item() for value in values]
        raise InputError(f"{self.name}({self.subject.text:.40}, …) takes {usage}.")

    def require_spectrum(self, *, real: bool = True) -> None:
        if self.subject.kind != "spectrum":
            raise InputError(
                f"{self.name}() needs a spectrum, and {self.subject.text:.80} is not one. Use a "
                f"column with one value for each wavelength, such as {self.study.main_output}."
            )
        if real and self.subject.is_complex:
            self.subject.require("number")


def figure(subject: Term, reduce: Callable[[Any], Any], text: str, kind: Kind = "number") -> Term:
    """Return the term that reduces the [row, value] array of `subject` to one value for each row.

    The result is remembered under `text`, so no other figure may have the same one.
    """
    whole = Term(kind, lambda rows: reduce(subject.compute(rows)), subject.columns, text)
    return replace(whole, compute=lambda rows: rows.figure(whole)) if whole.columns else whole


def _of_each(function: Callable[[Any], Any], call: Call, *, real: bool = False) -> Term:
    call.options("number", [0], "only one argument")
    return elementwise(function, call.subject, real=real)


def _extreme_of_several(function: np.ufunc, call: Call) -> Term:
    for term in call.arguments:
        if term.is_complex:
            term.require("number")
    return elementwise(lambda *each: function.reduce(np.broadcast_arrays(*each)), *call.arguments)


def _at(call: Call) -> Term:
    call.require_spectrum(real=False)
    example = f"{call.name}({call.subject.text:.40}, {call.study.axis[0][0]:g})"
    at = call.study.sample_at(*call.options("number", [1], f"one wavelength, as in {example}"))
    # The copy lets go of the whole spectra, which a cached slice would keep alive.
    sample = figure(call.subject, lambda values: values[:, at].copy(), call.text)
    return replace(sample, is_complex=call.subject.is_complex)


def _of_amplitude(function: Callable[[Complex], Real], call: Call) -> Term:
    if not call.subject.is_complex:
        call.vocabulary.require_amplitude(call.subject.text)
    return elementwise(function, _at(call) if call.arguments[1:] else call.subject, real=True)


def _band(call: Call, *, real: bool = True) -> list[float]:
    call.require_spectrum(real=real)
    return call.options("number", [0, 2], "a band as two numbers, its start and its end")


def _mean(call: Call) -> Term:
    if call.subject.kind == "list" and not call.arguments[1:]:
        weights = np.full(call.subject.size, 1 / call.subject.size)
    else:
        weights = band_weights(call.study, _band(call, real=False))
    used = np.flatnonzero(weights)  # A target is NaN outside its own band.
    mean = figure(call.subject, lambda values: values[:, used] @ weights[used], call.text)
    return replace(mean, is_complex=call.subject.is_complex)


def _extreme(function: Callable[..., Real], call: Call) -> Term:
    if not call.subject.size:
        raise InputError(
            f"{call.name}() needs a column that holds a list, such as {call.study.main_output}. "
            "To compare several numbers, use least() or greatest()."
        )
    is_whole = not call.arguments[1:] and not call.subject.is_complex
    inside = slice(None) if is_whole else samples_in(call.study, _band(call))
    return figure(call.subject, lambda values: function(values[:, inside], axis=1), call.text)


def _place(function: Callable[..., Any], call: Call) -> Term:
    inside = samples_in(call.study, _band(call))
    axis = call.study.axis[0][inside]
    return figure(call.subject, lambda values: axis[function(values[:, inside], axis=1)], call.text)


def _stretch(which: int, call: Call) -> Term:
    call.require_spectrum()
    level, *band = call.options("number", [1, 3], "a threshold, and then perhaps a band's two ends")
    samples_in(study := call.study, band)
    return figure(call.subject, lambda v: stretches_above(study, v, level, band)[which], call.text)


def _line(part: Callable[[Complex], Real], call: Call) -> Term:
    """Fit each spectrum's lines, and give the place or the Q of the one nearest to a wavelength."""
    call.require_spectrum()
    near = call.options("number", [0, 1], "at most one wavelength, near which to look")
    study, (axis, name, _) = call.study, call.study.axis
    wavelengths = np.array(study.light.wavelengths)

    def chosen(spectrum: Real) -> complex:
        lines = find_resonances(wavelengths, spectrum)
        if not lines:
            return complex(np.nan, np.nan)
        places = np.array([line.wavelength for line in lines])
        places = wavelengths[0] * axis[0] / places if name == "frequency" else places
        at = abs(places - near[0]).argmin() if near else 0
        return complex(places[at], lines[at].q)

    # One fit serves both functions, so it holds the place and the Q as one complex number.
    key = f"line({call.subject.text}, {near})"
    both = figure(call.subject, lambda values: np.array([*map(chosen, values)], complex), key)
    return elementwise(part, both)


def _tristimulus(call: Call, illuminant: str = "D65") -> Real:
    call.require_spectrum()
    nanometres = np.array(call.study.light.wavelengths) * NANOMETRES[call.study.spec.unit]
    return colour.tristimulus_weights(nanometres, illuminant)


def _colour(convert: Callable[[Real], Any], call: Call, kind: Kind = "number") -> Term:
    weights = _tristimulus(call, *call.options("text", [0, 1], "an illuminant, such as 'D65'"))
    return figure(call.subject, lambda values: convert(values @ weights), call.text, kind)


def _hexadecimal(xyz: Real) -> pa.Array:
    levels = np.rint(255 * colour.srgb(xyz)).astype(np.uint8)
    return pa.array([f"#{row.tobytes().hex()}" for row in levels], pa.string())


def _colour_difference(call: Call) -> Term:
    usage = "an sRGB colour such as '#ff8000', and then perhaps an illuminant"
    code, *illuminant = call.options("text", [1, 2], usage)
    if not re.fullmatch("#[0-9a-fA-F]{6}", code):
        raise InputError(f"{code!r:.40} is not a colour. Write it as in '#ff8000'.")
    rgb, weights = np.array([*bytes.fromhex(code[1:])]) / 255, _tristimulus(call, *illuminant)
    return figure(call.subject, lambda v: colour.colour_difference(v @ weights, rgb), call.text)


FUNCTIONS: dict[str, Callable[[Call], Term]] = {
    "mean": _mean,
    "min": partial(_extreme, np.min),
    "max": partial(_extreme, np.max),
    "peak": partial(_place, np.argmax),
    "dip": partial(_place, np.argmin),
    "at": _at,
    "coverage": partial(_stretch, 0),
    "bandwidth": partial(_stretch, 1),
    "line_wavelength": partial(_line, np.real),
    "line_q": partial(_line, np.imag),
    "phase": partial(_of_amplitude, np.angle),
    "power": partial(_of_amplitude, lambda amplitude: abs(amplitude) ** 2),
    "cie_x": partial(_colour, lambda xyz: colour.chromaticity(xyz)[:, 0]),
    "cie_y": partial(_colour, lambda xyz: colour.chromaticity(xyz)[:, 1]),
    "luminance": partial(_colour, lambda xyz: xyz[:, 1]),
    "srgb_red": partial(_colour, lambda xyz: colour.srgb(xyz)[:, 0]),
    "srgb_green": partial(_colour, lambda xyz: colour.srgb(xyz)[:, 1]),
    "srgb_blue": partial(_colour, lambda xyz: colour.srgb(xyz)[:, 2]),
    "srgb": partial(_colour, _hexadecimal, kind="text"),
    "delta_e": _colour_difference,
    "abs": partial(_of_each, np.abs, real=True),
    "re": partial(_of_each, np.real, real=True),
    "im": partial(_of_each, np.imag, real=True),
    **{
        function.__name__: partial(_of_each, function)
        for function in (np.sqrt, np.exp, np.log, np.log10, np.sin, np.cos)
    },
    "conj": partial(_of_each, np.conj),
    "degrees": partial(_of_each, lambda angle: angle * (180 / np.pi)),
    "radians": partial(_of_each, lambda angle: angle * (np.pi / 180)),
    "least": partial(_extreme_of_several, np.fmin),
    "greatest": partial(_extreme_of_several, np.fmax),
}
