"""Opens a stored model as a `Surrogate` or an `Inverse`."""

from metafarm.common.storage import Location
from metafarm.errors import InputError
from metafarm_training.models.inverse import Inverse
from metafarm_training.models.model_folder import Model, read_model
from metafarm_training.models.surrogate import Surrogate
from metafarm_training.recipes.recipe import Recipe


def kind_of(recipe: Recipe) -> type[Model]:
    """Return the class of the model that a recipe trains."""
    return Inverse if recipe.inverse else Surrogate


def load_model(location: Location | Model) -> Model:
    """Load a trained model of either kind.

    Args:
        location: A model's folder, or that of the campaign that holds it, or s3://bucket/prefix. A
            loaded model is also accepted.

    Returns:
        A `Surrogate`, which predicts spectra, or an `Inverse`, which proposes structures.
    """
    if isinstance(location, Model):
        return location
    header, recipe, *rest = read_model(location)
    return kind_of(recipe).assemble(header, recipe, *rest)  # type: ignore[arg-type]


def load_surrogate(location: Location | Model) -> Surrogate:
    """Load a model that predicts spectra, and refuse one that cannot.

    Args:
        location: A model's folder, or that of the campaign that holds it, or s3://bucket/prefix. A
            loaded model is also accepted.

    Returns:
        The `Surrogate`. For an inverse model that searches a surrogate, it is that surrogate.
    """
    model = load_model(location)
    found = model.surrogate if isinstance(model, Inverse) else model
    if not isinstance(found, Surrogate):
        raise InputError("This model proposes structures, and predicts no spectra. Use `invert`.")
    return found


def load_inverse(location: Location | Model) -> Inverse:
    """Load a model that proposes structures, and refuse any other.

    Args:
        location: A model's folder, or that of the campaign that holds it, or s3://bucket/prefix. A
            loaded model is also accepted.

    Returns:
        The `Inverse`.
    """
    if not isinstance(model := load_model(location), Inverse):
        raise InputError("This is not an inverse model. Train one with `--recipe inverse`.")
    return model
