import numpy as np

from helpers import film_study
from metafarm import load_study
from metafarm.common.storage import Folder
from metafarm.dataset import Row, open_writer
from metafarm.dataset.schema import Header
from metafarm.solvers import SolverSpec
from metafarm_training.data.examples import open_examples
from metafarm_training.fitting.placement import in_process
from metafarm_training.fitting.train import train_on
from metafarm_training.recipes.recipe import Recipe, load_recipe


def train_here(datasets, out, recipe="quick", effort=1, **options):
    """`train`, with the plain loop in this process in place of Ray Train."""
    examples = open_examples(datasets)
    recipe = load_recipe(Recipe(**recipe) if isinstance(recipe, dict) else recipe, examples.study)
    return train_on(examples, Folder.at(out), recipe.scaled(effort), 0, in_process, **options)


def write_rows(path, study, points, outputs, *, accuracy="draft", shards=(), seconds=lambda p: 0.1):
    """A dataset whose values come from a formula. `shards` are the rows after which one ends."""
    study = load_study(study)
    solver = SolverSpec("yee", study.settings(accuracy))
    with open_writer(Folder.at(path), Header(study, solver, solver.kind.revision)) as writer:
        for at, point in enumerate(points, 1):
            writer.add(Row(point, outputs(point), True, seconds(point), 0.0))
            if at in shards:
                writer.commit()
    return path


def line_study(points=201, outputs=("transmittance", "t_xx")):
    band = {"min": 900, "max": 1300, "points": points}
    study = film_study()
    return study | {"light": study["light"] | {"wavelengths": band}, "outputs": list(outputs)}


def line_of(point):
    """The wavelength and Q of `line_outputs`."""
    return 950 + 1.2 * point[0], 100 + 2 * point[1]


def line_outputs(point, points=201, shift=0.0):
    """One resonance that darkens a clear film."""
    wavelength, q = line_of(point)
    t = 1 - 1 / (1 - 2j * q * ((wavelength + shift) / np.linspace(900, 1300, points) - 1))
    return {"transmittance_x": abs(t) ** 2, "t_xx_re": t.real, "t_xx_im": t.imag}
