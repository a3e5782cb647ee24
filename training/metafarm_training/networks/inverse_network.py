"""The base of the networks that map a wanted response directly to a structure's parameters."""

import torch
from torch import Tensor

from metafarm.common.strict import Spec
from metafarm.study import Study
from metafarm_training.networks.inverse_inputs import InverseInputs
from metafarm_training.networks.network import Network


class InverseNetwork(Network):
    """Learns parameters, scaled to ±1, from responses of shape (rows, names, wavelengths)."""

    pointwise, inverts = False, True

    def __init__(self, settings: Spec, study: Study, members: int, response: InverseInputs) -> None:
        super().__init__(settings, study, members)
        self.response = response
        self.example = response.read(study, torch.ones(1, study.output_count))

    def encode(self, points: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        return self.response.read(self.study, values), self.inputs(points)

    def propose(self, wanted: Tensor) -> Tensor:
        """Return scaled parameters, shape (rows, parameters). They may lie outside ±1."""
        raise NotImplementedError

    def respond(self, scaled: Tensor) -> Tensor | None:
        """Predict the embedded response of scaled parameters, or return None if it cannot."""
        return None
