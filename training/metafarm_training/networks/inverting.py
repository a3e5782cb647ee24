"""Networks from a response to the parameters, and the metalens paper's tandem."""

import torch
from torch import Tensor, nn

from metafarm.common.strict import Spec
from metafarm.study import Study
from metafarm_training.networks.dense import Widths, dense_layers
from metafarm_training.networks.inverse_inputs import InverseInputs
from metafarm_training.networks.network import Moment, Network


class Inverting(Network):
    """Its inputs are responses, as [row, name, sample], and its targets are scaled parameters."""

    pointwise, inverts = False, True

    def __init__(self, settings: Spec, study: Study, members: int, response: InverseInputs) -> None:
        super().__init__(settings, study, members)
        self.response = response
        self.example = response.read(study, torch.ones(1, study.output_count))

    def encode(self, points: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        return self.response.read(self.study, values), self.inputs(points)

    def propose(self, wanted: Tensor) -> Tensor:
        """Parameters from −1 to 1. They may stray beyond."""
        raise NotImplementedError

    def respond(self, scaled: Tensor) -> Tensor | None:
        """The embedded response of scaled parameters, if this network predicts it."""
        return None


class Tandem(Inverting):
    """The frozen forward network judges the inverse one, which may so pick any of many answers."""

    class Settings(Spec):
        hidden: Widths = (100, 250, 300, 250, 100)

    parts, needs_start = ("forward_net", "inverse_net"), ("inverse_net",)

    def __init__(
        self, settings: Settings, study: Study, members: int, response: InverseInputs
    ) -> None:
        super().__init__(settings, study, members, response)
        sizes = [study.space.size, *settings.hidden, response.embed(self.example).shape[1]]
        self.forward_net = nn.Sequential(dense_layers(sizes, "leaky-relu"), nn.Tanh())
        self.inverse_net = nn.Sequential(dense_layers(sizes[::-1], "leaky-relu"), nn.Softplus())
        for name, weight in self.named_parameters():
            nn.init.normal_(weight, std=0.1 if name.endswith("weight") else 0.0)

    # Inside, parameters run from 0.1 to 0.9, as the paper's do when divided by the period.
    def propose(self, wanted: Tensor) -> Tensor:
        return (self.inverse_net(self.response.embed(wanted)) - 0.5) / 0.4

    def respond(self, scaled: Tensor) -> Tensor:
        return self.forward_net(0.5 + 0.4 * scaled)

    def errors(self, inputs: Tensor, targets: Tensor, moment: Moment) -> Tensor:
        wanted = self.response.embed(inputs)
        if moment.part != "inverse_net":
            return (self.respond(targets) - wanted)[None]
        # Beyond the ranges the forward network knows nothing, and would promise anything.
        scaled = self.propose(inputs)
        inside = scaled.clamp(-1, 1)
        return torch.cat([self.respond(inside) - wanted, scaled - inside], dim=1)[None]
