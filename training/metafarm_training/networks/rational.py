"""A network that predicts spectra as ratios of polynomials in frequency.

Perceptrons predict the coefficients. Each complex amplitude is N/D, and all outputs of one incident
polarisation share the denominator D, whose roots are the resonances. As the structure changes, a
sharp line jumps from one wavelength sample to the next, but the coefficients change smoothly, even
where two modes cross. A power is the sum of its squared amplitudes, plus P/|D|² for what those
leave out: other diffraction orders, and absorption.
"""

import numpy as np
import torch
from numpy.polynomial import chebyshev
from pydantic import Field, PositiveInt
from torch import Tensor

from metafarm.study import Study
from metafarm.study.outputs import AMPLITUDE_OF
from metafarm_training.networks.mlp import PerceptronEnsemble, Perceptrons, Size
from metafarm_training.networks.network import TrainingPosition

WAVELENGTHS_PER_STEP = 128  # a longer spectrum is subsampled, with another offset at each step
# For a true amplitude a, the loss is |N − aD| / |D|^p. At p = 0 it has no poles in which training
# could get stuck. At p = 1 it is the true error, for which leaving a line out is better than
# placing it one width off. During a stage, p rises from 0 to this value.
DENOMINATOR_POWER = 0.5
# A root of D that the data does not need may lie on either side of the real axis, and ruins the
# spectrum wherever it crosses. Causality puts all roots below the axis, so that the phase of D only
# falls with frequency. This is the weight in the loss of any rise.
ACAUSAL_PENALTY = 0.01


class Rational(PerceptronEnsemble):
    """An ensemble of perceptrons that predict the Chebyshev coefficients of N, D and P."""

    class Settings(Size):
        terms: PositiveInt = Field(12, le=64)  # the number of Chebyshev terms in each polynomial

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
        """Return Re N, Im N, Re D, Im D and P, each as (members, rows, channels, wavelengths)."""
        waves, rest = coefficients.split(self._sizes, dim=-1)
        basis = self.polynomials[:, at]
        waves = waves.unflatten(-1, (-1, self._terms)) @ basis[: self._terms]
        rest = rest.unflatten(-1, (len(self._rest), len(basis))) @ basis
        return *waves.split(self._counts, dim=2), rest

    def _per_channel(self, values: Tensor) -> tuple[Tensor, ...]:
        """Repeat each polarisation's values for each of its amplitudes, and for each power."""
        return values.index_select(2, self.excited).split([len(self._real), len(self._rest)], dim=2)

    def outputs(self, inputs: Tensor) -> Tensor:
        nr, ni, dr, di, rest = self._polynomials(self.perceptrons(inputs), slice(None))
        size, below = self._per_channel(dr * dr + di * di + 1e-20)
        dr, di = self._per_channel(dr)[0], self._per_channel(di)[0]
        real, imaginary = (nr * dr + ni * di) / size, (ni * dr - nr * di) / size
        powers = rest / below + self.belongs @ (real * real + imaginary * imaginary)
        return torch.cat([real, imaginary, powers], dim=2)[:, :, self._order].flatten(2)

    def encode(self, points: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        spectra = values.unflatten(1, (len(self._order), -1))
        real, imaginary = spectra[:, self._real], spectra[:, self._imaginary]
        rest = spectra[:, self._rest] - self.belongs @ (real * real + imaginary * imaginary)
        return self.inputs(points), torch.cat([real, imaginary, rest], dim=1)

    def errors(self, inputs: Tensor, targets: Tensor, position: TrainingPosition) -> Tensor:
        """Return the weighted error over all channels, as (members, rows, wavelengths)."""
        stride = -(-targets.shape[-1] // WAVELENGTHS_PER_STEP) if self.training else 1
        at, count = slice(position.step % stride, None, stride), len(self._real)
        coefficients = self.perceptrons(inputs)
        nr, ni, dr, di, rest = self._polynomials(coefficients, at)
        real, imaginary, powers = targets[..., at].split([count, count, len(self._rest)], dim=1)
        size = dr * dr + di * di
        # N and D can be scaled together, so the loss is divided by the geometric mean of |D|.
        # Otherwise D would shrink to zero wherever the spectrum is hard to fit.
        logarithm = (size + 1e-12).log()
        weight = torch.lerp(
            logarithm.mean(dim=-1, keepdim=True), logarithm, DENOMINATOR_POWER * position.progress
        ).exp()
        rise = self._phase_rise(coefficients, at, dr, di, weight)
        weight, other = self._per_channel(weight)
        dr, di, size = (
            self._per_channel(dr)[0],
            self._per_channel(di)[0],
            self._per_channel(size)[1],
        )
        along = torch.addcmul(torch.addcmul(nr, real, dr, value=-1), imaginary, di)
        across = torch.addcmul(torch.addcmul(ni, real, di, value=-1), imaginary, dr, value=-1)
        waves = ((along.square() + across.square()) / weight).sum(dim=2)
        others = (torch.addcmul(rest, powers, size, value=-1) / other).square().sum(dim=2)
        return (waves + others + 1e-12).sqrt() + ACAUSAL_PENALTY * rise

    def _phase_rise(
        self, coefficients: Tensor, at: slice, dr: Tensor, di: Tensor, weight: Tensor
    ) -> Tensor | float:
        """Return how fast the phase of D rises with frequency, or zero where it falls."""
        if self.slopes.shape[1] < 2 * self._terms:  # too few wavelengths to follow the phase
            return 0.0
        own = coefficients[..., 2 * len(self._real) * self._terms : self._sizes[0]]
        real, imaginary = (own.unflatten(-1, (-1, self._terms)) @ self.slopes[:, at]).chunk(2, 2)
        return ((dr * imaginary - di * real) / weight).relu().sum(dim=2)
