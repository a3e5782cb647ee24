"""Spectra as ratios of polynomials in frequency, whose coefficients perceptrons predict.

A resonance is a root of the denominator D, which all that one polarisation excites share. As the
structure changes, a sharp line jumps from sample to sample, but the coefficients move smoothly, and
no mode need be followed through a crossing. Each amplitude is N/D. A power is that of its
amplitudes, plus P/|D|² for what they leave out: other orders, and loss.
"""

import numpy as np
import torch
from numpy.polynomial import chebyshev
from pydantic import Field, PositiveInt
from torch import Tensor

from metafarm.study import Study
from metafarm.study.outputs import AMPLITUDE_OF
from metafarm_training.networks.mlp import Perceptrons, Size, Smooth
from metafarm_training.networks.network import Moment

WAVELENGTHS_PER_STEP = 128
# Training is on |N − aD|, which has no poles to trap it, divided by |D| to a power that rises to
# this. At 1 it would be the true error, where a line that is one width off is best left out.
FOCUS = 0.5
# A spare root of D may sit on either side of the real axis, and ruins the spectrum where it
# changes sides. Causality puts all roots below, so that D's phase only falls. A rise costs this.
ACAUSAL = 0.01


class Rational(Smooth):
    class Settings(Size):
        terms: PositiveInt = Field(12, le=64)  # of each polynomial

    rows_at_once = 256
    polynomials: Tensor
    slopes: Tensor
    excited: Tensor  # the index of the polarisation behind each amplitude, and then each power
    belongs: Tensor  # [power, amplitude]: 1 where the power includes that amplitude's

    def __init__(self, settings: Settings, study: Study, members: int) -> None:
        super().__init__(settings, study, members)
        omega, outputs = study.light.omega, list(study.outputs.values())
        names = [output.name for output in outputs]
        waves = [
            o
            for o in outputs
            if o.part == "re" and o.quantity != "field" and f"{o.name[:-2]}im" in names
        ]
        if any(output.quantity == "field" for output in outputs):
            raise study.refusal("`rational` predicts spectra, and not a macrocell's fields")
        self._real = [names.index(wave.name) for wave in waves]
        self._imaginary = [names.index(f"{wave.name[:-2]}im") for wave in waves]
        self._rest = [at for at in range(len(names)) if at not in self._real + self._imaginary]
        self._order = np.argsort(self._real + self._imaginary + self._rest).tolist()
        belongs = [
            [(AMPLITUDE_OF.get(o.quantity), o.source) == (w.quantity, w.source) for w in waves]
            if not o.order
            else [False] * len(waves)
            for o in (outputs[at] for at in self._rest)
        ]
        self.constant("belongs", np.reshape(belongs, (len(self._rest), len(waves))))
        sources = sorted({output.source for output in outputs})
        excited = [sources.index(outputs[at].source) for at in self._real + self._rest]
        self.register_buffer("excited", torch.tensor(excited), persistent=False)
        self._counts = [len(waves)] * 2 + [len(sources)] * 2
        self._terms = min(settings.terms, len(omega))
        x = (2 * omega - omega.max() - omega.min()) / (np.ptp(omega) or 1)
        longest = min(2 * self._terms, len(omega))
        self.constant("polynomials", chebyshev.chebvander(x, longest - 1).T)
        self.constant("slopes", chebyshev.chebval(x, chebyshev.chebder(np.eye(self._terms))))
        self._sizes = [sum(self._counts) * self._terms, len(self._rest) * longest]
        self.perceptrons = Perceptrons(members, self.features, settings, sum(self._sizes))
        with torch.no_grad():
            constants = self._terms * (2 * len(waves) + np.arange(len(sources)))
            self.perceptrons.layers[-1][:, -1, constants] = 1  # D = 1

    def _polynomials(self, coefficients: Tensor, at: slice) -> tuple[Tensor, ...]:
        """N and D in real and imaginary parts, and P, as [member, row, channel, wavelength]."""
        waves, rest = coefficients.split(self._sizes, dim=-1)
        basis = self.polynomials[:, at]
        waves = waves.unflatten(-1, (-1, self._terms)) @ basis[: self._terms]
        rest = rest.unflatten(-1, (len(self._rest), len(basis))) @ basis
        return *waves.split(self._counts, dim=2), rest

    def _each(self, values: Tensor) -> tuple[Tensor, ...]:
        """From one channel for each polarisation, to one for each amplitude and for each power."""
        return values.index_select(2, self.excited).split([len(self._real), len(self._rest)], dim=2)

    def outputs(self, inputs: Tensor) -> Tensor:
        nr, ni, dr, di, rest = self._polynomials(self.perceptrons(inputs), slice(None))
        size, below = self._each(dr * dr + di * di + 1e-20)
        dr, di = self._each(dr)[0], self._each(di)[0]
        real, imaginary = (nr * dr + ni * di) / size, (ni * dr - nr * di) / size
        powers = rest / below + self.belongs @ (real * real + imaginary * imaginary)
        return torch.cat([real, imaginary, powers], dim=2)[:, :, self._order].flatten(2)

    def encode(self, points: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        spectra = values.unflatten(1, (len(self._order), -1))
        real, imaginary = spectra[:, self._real], spectra[:, self._imaginary]
        rest = spectra[:, self._rest] - self.belongs @ (real * real + imaginary * imaginary)
        return self.inputs(points), torch.cat([real, imaginary, rest], dim=1)

    def errors(self, inputs: Tensor, targets: Tensor, moment: Moment) -> Tensor:
        """The distance from the truth at each wavelength, over all channels."""
        stride = -(-targets.shape[-1] // WAVELENGTHS_PER_STEP) if self.training else 1
        at, count = slice(moment.step % stride, None, stride), len(self._real)
        coefficients = self.perceptrons(inputs)
        nr, ni, dr, di, rest = self._polynomials(coefficients, at)
        real, imaginary, powers = targets[..., at].split([count, count, len(self._rest)], dim=1)
        size = dr * dr + di * di
        # The scale of N and D is free. Dividing by a geometric mean keeps D from using that to
        # vanish wherever the spectrum is hard.
        logarithm = (size + 1e-12).log()
        weight = torch.lerp(
            logarithm.mean(dim=-1, keepdim=True), logarithm, FOCUS * moment.progress
        ).exp()
        rise = self._rise(coefficients, at, dr, di, weight)
        weight, other = self._each(weight)
        dr, di, size = self._each(dr)[0], self._each(di)[0], self._each(size)[1]
        along = torch.addcmul(torch.addcmul(nr, real, dr, value=-1), imaginary, di)
        across = torch.addcmul(torch.addcmul(ni, real, di, value=-1), imaginary, dr, value=-1)
        waves = ((along.square() + across.square()) / weight).sum(dim=2)
        others = (torch.addcmul(rest, powers, size, value=-1) / other).square().sum(dim=2)
        return (waves + others + 1e-12).sqrt() + ACAUSAL * rise

    def _rise(
        self, coefficients: Tensor, at: slice, dr: Tensor, di: Tensor, weight: Tensor
    ) -> Tensor | float:
        """How fast the phase of D rises with frequency, where it does."""
        if self.slopes.shape[1] < 2 * self._terms:  # so few wavelengths do not follow the phase
            return 0.0
        own = coefficients[..., 2 * len(self._real) * self._terms : self._sizes[0]]
        real, imaginary = (own.unflatten(-1, (-1, self._terms)) @ self.slopes[:, at]).chunk(2, 2)
        return ((dr * imaginary - di * real) / weight).relu().sum(dim=2)
