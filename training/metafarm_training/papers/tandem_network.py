"""The metalens paper's tandem network, which goes from wanted phases to a structure."""

import torch
from torch import Tensor, nn

from metafarm.common.strict import Spec
from metafarm.study import Study
from metafarm_training.networks.dense import Widths, dense_layers
from metafarm_training.networks.inverse_inputs import InverseInputs
from metafarm_training.networks.inverse_network import InverseNetwork
from metafarm_training.networks.network import TrainingPosition


class Tandem(InverseNetwork):
    """An inverse network that is trained through a frozen forward network.

    The loss compares the wanted response with that which the forward network predicts for the
    proposal. So where many structures give one response, any of them is a right answer.
    """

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

    # Both networks see parameters from 0.1 to 0.9, like the paper's sizes divided by the period.
    def propose(self, wanted: Tensor) -> Tensor:
        return (self.inverse_net(self.response.embed(wanted)) - 0.5) / 0.4

    def respond(self, scaled: Tensor) -> Tensor:
        return self.forward_net(0.5 + 0.4 * scaled)

    def errors(self, inputs: Tensor, targets: Tensor, position: TrainingPosition) -> Tensor:
        wanted = self.response.embed(inputs)
        if position.part != "inverse_net":
            return (self.respond(targets) - wanted)[None]
        # The forward network is not to be trusted outside the ranges, so leaving them is penalised.
        scaled = self.propose(inputs)
        inside = scaled.clamp(-1, 1)
        return torch.cat([self.respond(inside) - wanted, scaled - inside], dim=1)[None]
