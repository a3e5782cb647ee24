"""Networks, named by architecture."""

from importlib import import_module

from metafarm_training.models.network import Moment, Network

__all__ = ["ARCHITECTURES", "Moment", "Network", "architecture"]

ARCHITECTURES = {
    "mlp": "mlp.Components",
    "rational": "rational.Rational",
    "dense": "dense.Dense",
    "conv1d": "dense.Conv1d",
    "scattering": "scattering.Scattering",
    "windows": "windows.Windows",
    "tandem": "inverting.Tandem",
    "sequence": "sequence.Sequence",
    "image-cnn": "image.ImageCNN",
}


def architecture(name: str) -> type[Network]:
    module, _, kind = ARCHITECTURES[name].partition(".")
    return getattr(import_module(f"{__name__}.{module}"), kind)
