"""The inverse model: it proposes a structure for a wanted response."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from metafarm.common.arrays import Real
from metafarm.errors import InputError
from metafarm.study.sampling import sample
from metafarm.study.symmetric_copies import find_cycles
from metafarm_training.data.examples import Rows
from metafarm_training.models.model_folder import Model
from metafarm_training.models.surrogate import Surrogate
from metafarm_training.networks.inverse_inputs import InverseInputs
from metafarm_training.networks.inverse_network import InverseNetwork

LIBRARY_SIZE = 4096  # sampled structures, among which a search finds its starting points
SEARCH_STARTS, SEARCH_STEPS = 3, 8
DIFFERENCE_STEP = 1e-3  # for finite differences, as a share of each parameter's range


class Inverse(Model):
    """A trained model that goes from a wanted response to a structure's parameters.

    Either its network maps responses to parameters directly, or it holds a surrogate, which it
    searches. `train` and `load_inverse` return one. It has the attributes of `Model`.
    """

    @property
    def response(self) -> InverseInputs:
        """Which phases or columns make up a response, and at which wavelengths."""
        assert self.recipe.inverse
        return self.recipe.inverse

    @cached_property
    def surrogate(self) -> Surrogate | None:
        """The surrogate that is searched, or None if the network inverts directly."""
        return None if isinstance(self.network, InverseNetwork) else self.as_kind(Surrogate)

    def propose(self, wanted: Real) -> Real:
        """Propose a structure for each wanted response.

        Args:
            wanted: Shape (rows, quantities, wavelengths), in the order of the recipe's `inverse`
                key. Phases are in radians.

        Returns:
            Parameter values in the study's units, shape (rows, parameters). They lie inside the
            study's ranges and meet its constraints.
        """
        shape = len(self.response.names(self.study)), len(self.response.samples(self.study))
        goal = torch.tensor(np.array(wanted), dtype=torch.float32)
        if goal.shape[1:] != shape or not len(goal) or not goal.isfinite().all():
            raise InputError(f"Responses must be finite, with shape (n, {shape[0]}, {shape[1]}).")
        parts = goal.split(self.network.rows_at_once)
        if not isinstance(self.network, InverseNetwork):
            return np.vstack([self._search(self.response.embed(part).numpy()) for part in parts])
        scaled = torch.cat([self.network.propose(part) for part in parts]).double().numpy()
        points = self._nearest_allowed((scaled + 1) / 2)
        # A proposal that breaks a constraint is replaced by the nearest structure that meets them.
        for row in np.flatnonzero(~self.study.space.feasible(points)):
            gaps = self.study.space.to_unit(self._library) - self.study.space.to_unit(points[row])
            points[row] = self._library[(gaps**2).sum(axis=1).argmin()]
        return points

    def respond(self, points: Real) -> Real | None:
        """Predict the response of given structures, in the form that `embedded` returns.

        Args:
            points: Parameter values in the study's units, shape (rows, parameters).

        Returns:
            Shape (rows, features), or None if the network only goes from responses to parameters.
        """
        network, batch = self.network, torch.tensor(points, dtype=torch.float32)
        if isinstance(network, InverseNetwork):
            found = network.respond(network.inputs(batch))
            return None if found is None else found.numpy()
        assert self.surrogate
        return self.embedded(self.surrogate.evaluate(points)[0])

    def embedded(self, values: Real) -> Real:
        """Turn outputs into flat response vectors, whose distances measure their difference.

        Args:
            values: The study's outputs end to end, shape (rows, values).

        Returns:
            Shape (rows, features). Each phase becomes its cosine and sine, so that there is no jump
            at ±π.
        """
        return self.response.embed(self.read(values)).numpy()

    def read(self, values: Real) -> Tensor:
        """Take the response from a structure's full outputs, in the form that `propose` takes.

        Args:
            values: The study's outputs end to end, shape (rows, values).

        Returns:
            Shape (rows, quantities, wavelengths). Phases are in radians.
        """
        return self.response.read(self.study, torch.tensor(values))

    def _nearest_allowed(self, unit: Real) -> Real:
        """Map points of the unit cube to allowed values. A periodic parameter wraps round."""
        space = self.study.space
        low, high = space.bounds
        unit = np.where(find_cycles(self.study), unit % 1, unit)
        return space.snapped((low + unit * (high - low)).clip(*self.bounds))

    @cached_property
    def _library(self) -> Real:
        """A fixed sample of allowed structures, shape (structures, parameters)."""
        points = self._nearest_allowed(
            self.study.space.to_unit(sample(self.study.space, LIBRARY_SIZE))
        )
        return points[self.study.space.feasible(points)]

    @cached_property
    def _library_responses(self) -> Tensor:
        return torch.tensor(self.respond(self._library))

    def _search(self, goal: Real) -> Real:
        """Match embedded responses by Levenberg-Marquardt, from the nearest library entries."""
        space, size = self.study.space, self.study.space.size
        distances = torch.cdist(torch.tensor(goal), self._library_responses)
        nearest = distances.topk(
            min(SEARCH_STARTS, len(self._library)), largest=False
        ).indices.numpy()
        points, goals = self._library[nearest.ravel()], goal.repeat(nearest.shape[1], axis=0)
        free = [not p.values for p in space.parameters.values()]
        residual, damping = self.respond(points) - goals, np.full(len(points), 1e-2)
        for _ in range(SEARCH_STEPS):
            nudged = points[:, None] + DIFFERENCE_STEP * np.diag(
                np.ptp(space.bounds, axis=0) * free
            )
            moved = np.reshape(self.respond(nudged.reshape(-1, size)), (len(points), size, -1))  # type: ignore[arg-type]
            slopes = (
                (moved - (residual + goals)[:, None]).astype(float)
                / DIFFERENCE_STEP
                * np.array(free)[:, None]
            )
            normal = slopes @ slopes.swapaxes(1, 2)
            normal += np.eye(size) * (damping * np.trace(normal, 0, 1, 2) + 1e-12)[:, None, None]
            step = np.linalg.solve(normal, slopes @ residual[..., None])[..., 0]
            trial = self._nearest_allowed(space.to_unit(points) - step)
            new = self.respond(trial) - goals
            better = ((new**2).sum(axis=1) < (residual**2).sum(axis=1)) & space.feasible(trial)
            points[better], residual[better] = trial[better], new[better]
            damping *= np.where(better, 0.1, 10)
        best = (residual**2).sum(axis=1).reshape(nearest.shape).argmin(axis=1)
        return points.reshape(*nearest.shape, size)[np.arange(len(goal)), best]

    def parameter_errors(self, proposed: Real, truth: Real) -> Real:
        """Return how far proposed parameters are from the true ones.

        Args:
            proposed: Parameter values in the study's units, shape (rows, parameters).
            truth: The same for the structures that gave the responses.

        Returns:
            The absolute differences, of the same shape. For a periodic parameter, such as a
            rotation, the difference is taken the short way round.
        """
        span, errors = np.ptp(self.study.space.bounds, axis=0), abs(proposed - truth)
        return np.where(find_cycles(self.study), np.minimum(errors, span - errors), errors)

    def validated(self, rows: Rows) -> Self:
        """Return the model with its error on rows that it was not fitted to.

        Args:
            rows: The points, shape (rows, parameters), and their true outputs, shape (rows,
                values).

        Returns:
            The model with `validation_mse` in its provenance. That is the error of the response or,
            if the network cannot predict one, of the parameters as shares of their ranges.
        """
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
