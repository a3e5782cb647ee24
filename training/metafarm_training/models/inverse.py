"""A model that proposes a structure for a wanted response."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metafarm.common.arrays import Real
from metafarm.common.errors import InputError
from metafarm.study.sampling import sample
from metafarm.study.symmetric_copies import find_cycles
from metafarm_training.data.examples import Rows
from metafarm_training.models.model_folder import Model
from metafarm_training.models.surrogate import Surrogate
from metafarm_training.networks.inverse_inputs import InverseInputs
from metafarm_training.networks.inverting import Inverting

LIBRARY, STARTS, STEPS = 4096, 3, 8
NUDGE = 1e-3  # of a range, for the slopes


class Inverse(Model):
    """Either its network inverts, or it is a surrogate that is searched."""

    @property
    def response(self) -> InverseInputs:
        assert self.recipe.inverse
        return self.recipe.inverse

    @cached_property
    def surrogate(self) -> Surrogate | None:
        return None if isinstance(self.network, Inverting) else self.as_kind(Surrogate)

    def propose(self, wanted: Real) -> Real:
        """Points, inside the study's ranges and constraints, for [row, name, sample] responses.

        Phases are in radians.
        """
        shape = len(self.response.names(self.study)), len(self.response.samples(self.study))
        goal = torch.tensor(np.array(wanted), dtype=torch.float32)
        if goal.shape[1:] != shape or not len(goal) or not goal.isfinite().all():
            raise InputError(f"Responses must be finite, with shape (n, {shape[0]}, {shape[1]}).")
        parts = goal.split(self.network.rows_at_once)
        if not isinstance(self.network, Inverting):
            return np.vstack([self._search(self.response.embed(part).numpy()) for part in parts])
        scaled = torch.cat([self.network.propose(part) for part in parts]).double().numpy()
        points = self._buildable((scaled + 1) / 2)
        # What breaks a constraint gives way to the nearest structure that does not.
        for row in np.flatnonzero(~self.study.space.feasible(points)):
            gaps = self.study.space.to_unit(self._library) - self.study.space.to_unit(points[row])
            points[row] = self._library[(gaps**2).sum(axis=1).argmin()]
        return points

    def respond(self, points: Real) -> Real | None:
        """The embedded response that the model itself expects, if it has a forward part."""
        network, batch = self.network, torch.tensor(points, dtype=torch.float32)
        if isinstance(network, Inverting):
            found = network.respond(network.inputs(batch))
            return None if found is None else found.numpy()
        assert self.surrogate
        return self.embedded(self.surrogate.evaluate(points)[0])

    def embedded(self, values: Real) -> Real:
        return self.response.embed(self.read(values)).numpy()

    def read(self, values: Real) -> Tensor:
        return self.response.read(self.study, torch.tensor(values))

    def _buildable(self, unit: Real) -> Real:
        """The nearest allowed value of each parameter. A cycle goes round."""
        space = self.study.space
        low, high = space.bounds
        unit = np.where(find_cycles(self.study), unit % 1, unit)
        return space.snapped((low + unit * (high - low)).clip(*self.bounds))

    @cached_property
    def _library(self) -> Real:
        points = self._buildable(self.study.space.to_unit(sample(self.study.space, LIBRARY)))
        return points[self.study.space.feasible(points)]

    @cached_property
    def _library_responses(self) -> Tensor:
        return torch.tensor(self.respond(self._library))

    def _search(self, goal: Real) -> Real:
        """Levenberg-Marquardt from the library's nearest entries."""
        space, size = self.study.space, self.study.space.size
        distances = torch.cdist(torch.tensor(goal), self._library_responses)
        nearest = distances.topk(min(STARTS, len(self._library)), largest=False).indices.numpy()
        points, goals = self._library[nearest.ravel()], goal.repeat(nearest.shape[1], axis=0)
        free = [not p.values for p in space.parameters.values()]
        miss, damping = self.respond(points) - goals, np.full(len(points), 1e-2)
        for _ in range(STEPS):
            nudged = points[:, None] + NUDGE * np.diag(np.ptp(space.bounds, axis=0) * free)
            moved = np.reshape(self.respond(nudged.reshape(-1, size)), (len(points), size, -1))  # type: ignore[arg-type]
            slopes = (
                (moved - (miss + goals)[:, None]).astype(float) / NUDGE * np.array(free)[:, None]
            )
            normal = slopes @ slopes.swapaxes(1, 2)
            normal += np.eye(size) * (damping * np.trace(normal, 0, 1, 2) + 1e-12)[:, None, None]
            step = np.linalg.solve(normal, slopes @ miss[..., None])[..., 0]
            trial = self._buildable(space.to_unit(points) - step)
            new = self.respond(trial) - goals
            better = ((new**2).sum(axis=1) < (miss**2).sum(axis=1)) & space.feasible(trial)
            points[better], miss[better] = trial[better], new[better]
            damping *= np.where(better, 0.1, 10)
        best = (miss**2).sum(axis=1).reshape(nearest.shape).argmin(axis=1)
        return points.reshape(*nearest.shape, size)[np.arange(len(goal)), best]

    def parameter_errors(self, proposed: Real, truth: Real) -> Real:
        """Absolute, and the short way round a cycle."""
        span, errors = np.ptp(self.study.space.bounds, axis=0), abs(proposed - truth)
        return np.where(find_cycles(self.study), np.minimum(errors, span - errors), errors)

    def validated(self, rows: Rows) -> Self:
        """`validation_mse` is of the response or, with no forward part, of scaled parameters."""
        if self.surrogate:
            checked = self.surrogate.validated(rows)
            return replace(self, measured=checked.measured, provenance=checked.provenance)
        proposed = self.propose(self.read(rows[1]).numpy())
        if (expected := self.respond(proposed)) is not None:
            errors = expected - self.embedded(rows[1])
        else:
            errors = self.parameter_errors(proposed, rows[0]) / np.ptp(
                self.study.space.bounds, axis=0
            ).clip(1e-30)
        return replace(
            self, provenance=self.provenance | {"validation_mse": float(np.mean(errors**2))}
        )
