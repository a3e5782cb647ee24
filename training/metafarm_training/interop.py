"""Datasets and surrogates for other people's torch code."""

from os import PathLike
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset, StackDataset

from metafarm.common.errors import InputError
from metafarm.common.storage import Location
from metafarm.dataset.exchange.exporting import export_folder
from metafarm.study.sampling import sample
from metafarm_training.data.examples import Datasets, open_examples
from metafarm_training.models.loading import load_surrogate
from metafarm_training.models.surrogate import Surrogate
from metafarm_training.papers.image_network import ImageCNN


def torch_dataset(datasets: Datasets) -> Dataset[dict[str, Tensor]]:
    """The `ok` rows, in memory. Each is a dictionary of `points` and of every output."""
    examples = open_examples(datasets)
    outputs = examples.study.split(torch.from_numpy(examples.values))
    outputs["points"] = torch.tensor(examples.points, dtype=torch.float32)
    return StackDataset(**outputs)


class _Predictor(nn.Module):
    def __init__(self, surrogate: Surrogate) -> None:
        super().__init__()
        self.network, self.surrogate = surrogate.network, surrogate

    def forward(self, points: Tensor) -> dict[str, Tensor]:
        return self.surrogate(points)


def export_model(model: Location | Surrogate, out: str | PathLike[str]) -> None:
    """Write a `torch.export` program from [row, parameter] points to a dictionary of outputs."""
    surrogate, out = load_surrogate(model), Path(out)
    if isinstance(surrogate.network, ImageCNN):
        raise InputError("This model draws each structure first, which torch cannot do alone.")
    _ = surrogate.exact_twins  # found now, and not while being traced
    example = torch.tensor(sample(surrogate.study.space, 3), dtype=torch.float32)
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(_Predictor(surrogate), (example,), dynamic_shapes=shapes)
    with export_folder(out).create(out.name) as file:
        torch.export.save(program, file)
