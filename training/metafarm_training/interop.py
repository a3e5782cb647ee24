"""Hands datasets and surrogates to torch code that does not use metafarm."""

from os import PathLike
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset, StackDataset

from metafarm.common.storage import Location
from metafarm.dataset.exchange.exporting import export_folder
from metafarm.errors import InputError
from metafarm.study.sampling import sample
from metafarm_training.data.examples import Datasets, open_examples
from metafarm_training.models.loading import load_surrogate
from metafarm_training.models.surrogate import Surrogate


def torch_dataset(datasets: Datasets) -> Dataset[dict[str, Tensor]]:
    """Load the converged rows of one or more datasets into memory, for a torch `DataLoader`.

    Args:
        datasets: Folders or URLs, with the same study, solver and accuracy.

    Returns:
        A torch dataset whose items are dictionaries of float32 tensors. `points` has shape
        (parameters,), in the study's units. Each output column has shape (wavelengths,), or
        (wavelengths × sites,) for a macrocell's field.
    """
    examples = open_examples(datasets)
    outputs = examples.study.split(torch.from_numpy(examples.values))
    outputs["points"] = torch.tensor(examples.points, dtype=torch.float32)
    return StackDataset(**outputs)


class _Predictor(nn.Module):
    """Wraps a surrogate as a torch module, which is what `torch.export` takes."""

    def __init__(self, surrogate: Surrogate) -> None:
        super().__init__()
        self.network, self.surrogate = surrogate.network, surrogate

    def forward(self, points: Tensor) -> dict[str, Tensor]:
        return self.surrogate(points)


def export_model(model: Location | Surrogate, out: str | PathLike[str]) -> None:
    """Write a surrogate as a `torch.export` program, which runs without metafarm.

    `torch.export.load(out).module()` maps float32 points of shape (rows, parameters), in the
    study's units, to a dictionary with a tensor of shape (rows, wavelengths) for each output. It
    gives no uncertainty, and does not check the ranges.

    Args:
        model: A model's folder, or a campaign's. From Python, also a loaded model.
        out: The file to write, such as `model.pt2`.

    Returns:
        None.
    """
    surrogate, out = load_surrogate(model), Path(out)
    if not surrogate.network.exportable:
        raise InputError(
            "This model cannot be exported: its input is a picture of the structure, which only "
            "metafarm can draw. Train another architecture."
        )
    _ = surrogate.exact_twins  # a cached property, which must be computed before tracing begins
    example = torch.tensor(sample(surrogate.study.space, 3), dtype=torch.float32)
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(_Predictor(surrogate), (example,), dynamic_shapes=shapes)
    with export_folder(out).create(out.name) as file:
        torch.export.save(program, file)
