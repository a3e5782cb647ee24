"""Lists the papers' recipes and baseline networks, which are offered beside the general ones."""

from pathlib import Path

RECIPES = Path(__file__).parent / "recipes"  # one YAML file for each paper's family of recipes
# Each class is imported when a recipe first names its architecture.
ARCHITECTURES = {
    "conv1d": f"{__package__}.conv1d_network:Conv1d",
    "image-cnn": f"{__package__}.image_network:ImageCNN",
    "sequence": f"{__package__}.sequence_network:SequenceNetwork",
    "tandem": f"{__package__}.tandem_network:Tandem",
    "windows": f"{__package__}.window_network:Windows",
}
