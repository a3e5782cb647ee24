"""The pillar paper's network, which predicts power spectra from a structure's top view."""

from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from metafarm.common.strict import Spec
from metafarm.study import Study
from metafarm_training.networks.dense import Widths, dense_layers, require_powers
from metafarm_training.networks.network import Network
from metafarm_training.papers.pictures import top_view


class ImageCNN(Network):
    """Blocks of convolutions and then dense layers, on a black-and-white picture of the cell."""

    class Settings(Spec):
        pixels: int = Field(64, ge=8, le=256)
        view: Literal["cell", "left"] = "cell"
        channels: Widths = Field((32, 64, 128, 256), min_length=1, max_length=4)
        hidden: Widths = (512, 256)

    parts = ("convolutions", "dense")
    needs_start = ("dense",)
    exportable = False  # the pictures are drawn outside torch
    rows_at_once = 64

    def __init__(self, settings: Settings, study: Study, members: int) -> None:
        super().__init__(settings, study, members)
        require_powers(study)
        spec = study.spec
        walls = any(isinstance(layer.sidewall, str) for layer in spec.cell.layers)
        if walls or spec.light.varies or any(m.varies for m in spec.materials.values()):
            raise study.refusal("its light, materials or walls vary, which a picture cannot show")
        if not (layers := len(self._picture(study.space.bounds.mean(axis=0)))):
            raise study.refusal("no layer has shapes, so there is no picture to learn from")
        blocks: list[nn.Module] = []
        for before, after in pairwise([layers, *settings.channels]):
            blocks += [nn.MaxPool2d(2)] if blocks else []
            for inputs, size in ((before, 1), (after, 3), (after, 1)):
                convolution = nn.Conv2d(inputs, after, size, padding=size // 2, bias=False)
                blocks += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        self.convolutions = nn.Sequential(*blocks, nn.Flatten())
        side = settings.pixels >> (len(settings.channels) - 1)
        features = settings.channels[-1] * side**2
        self.dense = dense_layers([features, *settings.hidden, study.output_count])

    def _picture(self, point: np.ndarray) -> np.ndarray:
        return top_view(self.study.scene(point), self.settings.pixels, self.settings.view)

    def inputs(self, points: Tensor) -> Tensor:
        pictures = [self._picture(point) for point in points.detach().cpu().double().numpy()]
        return torch.from_numpy(np.array(pictures)).to(points.device)

    def outputs(self, inputs: Tensor) -> Tensor:
        pictures = inputs.float().contiguous(memory_format=torch.channels_last)
        return self.dense(self.convolutions(pictures))[None]
