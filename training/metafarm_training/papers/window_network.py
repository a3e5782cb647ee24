"""The macrocell paper's network, which predicts a site's field from the window around it."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn

from metafarm.common.strict import Spec
from metafarm.study import Study
from metafarm_training.networks.dense import Widths, dense_layers
from metafarm_training.networks.sites import SiteNetwork, wrapped


class Windows(SiteNetwork):
    """Convolutions and then dense layers, applied to the square of sites around each site."""

    class Settings(Spec):
        reach: int = Field(4, ge=1, le=16)  # sites on each side of the central one
        channels: Widths = Field((32, 32, 64, 64, 64), min_length=1)
        hidden: Widths = (256, 128, 64)

    tile = 16

    def __init__(self, settings: Settings, study: Study, members: int) -> None:
        super().__init__(settings, study, members)
        layers: list[nn.Module] = []
        for before, after in pairwise([self.site.space.size, *settings.channels]):
            layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(inplace=True)]
        self._shape = (len(self.sources), 2, len(study.light.wavelengths), 2)
        features = settings.channels[-1] * (2 * settings.reach + 1) ** 2
        dense = dense_layers([features, *settings.hidden, torch.Size(self._shape).numel()])
        self.layers = nn.Sequential(*layers, nn.Flatten(), dense)
        for layer in self.modules():
            # With torch's smaller default weights, the signal dies out and learning does not start.
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)

    @property
    def reach(self) -> int:
        return self.settings.reach

    def fields(
        self, sites: Tensor, sources: Sequence[str], member: int, *, periodic: bool = True
    ) -> Tensor:
        side, scaled = 2 * self.reach + 1, self.scaled(sites)
        windows = (
            (wrapped(scaled, self.reach) if periodic else scaled)
            .unfold(1, side, 1)
            .unfold(2, side, 1)
        )
        found = self.layers(windows.flatten(0, 2).contiguous(memory_format=torch.channels_last))
        field = torch.view_as_complex(found.float().view(*windows.shape[:3], *self._shape))
        return field.permute(0, 3, 4, 5, 1, 2)[:, [self.sources.index(s) for s in sources]]
