"""Integrals and other measures over a study's wavelengths.

A spectrum is taken to be a straight line in wavelength between its samples. A `band` is given by
its two ends on the study's own axis: in its unit of length, or in GHz if it lists frequencies.
"""

from collections.abc import Sequence

import numpy as np

from metafarm.common.arrays import Integers, Real
from metafarm.errors import InputError
from metafarm.study import Study
from metafarm.study.index_tables import EDGE
from metafarm.study.messages import suggestion

type Band = Sequence[float] | Real


def spectra_of(study: Study) -> list[str]:
    """Return the names of the outputs that have one value for each wavelength."""
    return [n for n in study.outputs if study.output_size(n) == len(study.light.wavelengths)]


def spectrum_named(study: Study, output: str | None) -> str:
    """Return `output`, or by default the study's main output. It must be a spectrum."""
    if (output := output or study.main_output) not in (spectra := spectra_of(study)):
        raise InputError(f"There is no spectrum {output!r:.80}. {suggestion(output, spectra)}")
    return output


def samples_in(study: Study, band: Band = ()) -> Integers:
    """Return the indices of the samples within a band, or by default of all samples."""
    axis = study.axis[0]
    low, high = (np.min(band), np.max(band)) if len(band) else (0, np.inf)
    inside = np.flatnonzero((axis >= low * (1 - EDGE)) & (axis <= high * (1 + EDGE)))
    if not len(inside):
        raise InputError(
            f"Nothing is stored between {low:g} and {high:g}. The samples run from "
            f"{axis.min():g} to {axis.max():g}."
        )
    return inside


def band_weights(study: Study, band: Band = ()) -> Real:
    """Return the weights for which `spectrum @ weights` is the spectrum's mean over a band.

    The mean is the integral over wavelength, by the trapezoid rule, divided by the band's width.
    """
    nodes, left, right, share = _nodes(study, band)
    widths = np.diff(nodes, prepend=nodes[0], append=nodes[-1])
    at_nodes = widths[:-1] + widths[1:] if len(nodes) > 1 else np.ones(1)
    weights = np.zeros(len(study.light.wavelengths))
    np.add.at(weights, left, at_nodes * (1 - share))
    np.add.at(weights, right, at_nodes * share)
    return weights / weights.sum()


def stretches_above(
    study: Study, spectra: Real, threshold: float, band: Band = ()
) -> tuple[Real, Real]:
    """Measure where each of the [row, wavelength] spectra exceeds a threshold.

    Returns:
        The share of the band that is above it, and the width of the longest unbroken stretch, in
        the study's unit of length. Each has shape [row].
    """
    nodes, left, right, share = _nodes(study, band)
    excess = spectra[:, left] * (1 - share) + spectra[:, right] * share - threshold
    before, after = excess[:, :-1], excess[:, 1:]
    # The line between two samples is above the threshold for this part of the way.
    part = (before.clip(0) + after.clip(0)) / (abs(before) + abs(after) + 1e-30)
    lengths = part * np.diff(nodes)
    total = lengths.cumsum(axis=1)
    begun = np.maximum.accumulate(np.where(before < 0, total - lengths, 0), axis=1)
    return lengths.sum(axis=1) / (np.ptp(nodes) or 1), (total - begun).max(axis=1, initial=0)


def _nodes(study: Study, band: Band) -> tuple[Real, Integers, Integers, Real]:
    """List the wavelengths of a band's samples and of its two ends, in rising order.

    Returns:
        Those wavelengths; the indices of the samples on either side of each; and how far each lies
        from the first of those samples towards the second, from 0 to 1.
    """
    wavelengths, axis = np.array(study.light.wavelengths), study.axis[0]
    inside, order = wavelengths[samples_in(study, band)], wavelengths.argsort()
    ends = np.clip(band, axis.min(), axis.max())
    if study.spec.light.frequencies_ghz:
        ends = wavelengths[0] * axis[0] / ends
    # An end that differs from a sample only by rounding is that sample.
    ends = ends[~np.isclose(ends[:, None], inside, EDGE, 0).any(axis=1)]
    nodes = np.union1d(inside, ends)
    place = np.interp(nodes, wavelengths[order], np.arange(len(order)))
    return nodes, order[np.floor(place).astype(int)], order[np.ceil(place).astype(int)], place % 1
