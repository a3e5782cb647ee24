"""The general network architectures. The papers' baseline networks are in `papers`."""

from metafarm_training.networks.network import Network, TrainingPosition

__all__ = ["ARCHITECTURES", "Network", "TrainingPosition"]

# Each class is imported when a recipe first names its architecture.
ARCHITECTURES = {
    "mlp": f"{__name__}.mlp:PrincipalComponents",
    "rational": f"{__name__}.rational:Rational",
    "dense": f"{__name__}.dense:Dense",
    "scattering": f"{__name__}.scattering:MultipleScattering",
}
