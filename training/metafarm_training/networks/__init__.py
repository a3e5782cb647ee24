"""Networks, named by architecture."""

from importlib import import_module

from metafarm_training.networks.network import Moment, Network

__all__ = ["ARCHITECTURES", "Moment", "Network", "architecture"]

ARCHITECTURES = {
    "mlp": "networks.mlp.Components",
    "rational": "networks.rational.Rational",
    "dense": "networks.dense.Dense",
    "conv1d": "networks.dense.Conv1d",
    "scattering": "networks.scattering.MultipleScattering",
    "windows": "papers.window_network.Windows",
    "tandem": "networks.inverting.Tandem",
    "sequence": "papers.sequence_network.Sequence",
    "image-cnn": "papers.image_network.ImageCNN",
}


def architecture(name: str) -> type[Network]:
    module, _, kind = ARCHITECTURES[name].rpartition(".")
    return getattr(import_module(f"metafarm_training.{module}"), kind)
