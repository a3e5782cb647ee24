"""The training loop: its losses and schedules, and its workers, on real gloo."""

import math
import pickle
from dataclasses import replace

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch
import torch.distributed as dist

from learning import line_outputs, line_study, train_here, write_rows
from metafarm import load_study
from metafarm.errors import InputError
from metafarm.study.sampling import sample
from metafarm_training.data.examples import open_examples
from metafarm_training.fitting.loop import fit
from metafarm_training.fitting.losses import loss_of
from metafarm_training.fitting.optimizers import REFRESH, Soap
from metafarm_training.fitting.process import TrainingProcess
from metafarm_training.fitting.train import plan_task
from metafarm_training.recipes.recipe import Recipe, ShapeLoss, Stage, built_in_recipes, load_recipe

SPACE = load_study(line_study()).space
MLP = {"architecture": "mlp", "width": 16, "depth": 2, "components": 6}
STAGE = {"steps": 120, "batch": 9, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """In shards of 3, 34, 4 and 20 rows."""
    folder = tmp_path_factory.mktemp("lines") / "data"
    return write_rows(folder, line_study(), sample(SPACE, 61), line_outputs, shards=(3, 37, 41))


def task_of(data, stage=STAGE, **recipe):
    recipe = Recipe(**{"model": MLP, "members": 2, "stages": [stage]} | recipe)
    return plan_task(open_examples(data), recipe, 0)


def test_the_losses_are_those_worked_by_hand():
    errors = torch.tensor([[[0.0, 0.3, 0.1, 0.05, 0.05, 0.05]]])  # two spectra of three values

    def loss(epoch=0, **options):
        return float(loss_of(errors, Stage(**STAGE, **options), epoch, 3))

    assert loss() == pytest.approx(0.1075 / 6)
    assert loss(loss="mae") == pytest.approx(0.55 / 6)
    assert loss(loss="huber", delta=0.1) == pytest.approx((0.025 + 0.005 + 3 * 0.00125) / 6)
    # The step from one spectrum to the next is no part of either's shape.
    assert loss(shape={"weight": 2}) == pytest.approx(0.1075 / 6 + 2 * (0.09 + 0.04) / 4)


@pytest.mark.parametrize(
    ("curve", "quarter"), [("linear", 0.25), ("cosine", (1 - 0.5**0.5) / 2), ("quadratic", 0.0625)]
)
def test_the_shape_weight_waits_rises_and_holds(curve, quarter):
    shape = ShapeLoss(weight=1.8, warmup=20, ramp=100, curve=curve)
    weights = [shape.weight_at(epoch) for epoch in (1, 20, 45, 120, 500)]
    assert weights == pytest.approx([0, 0, 1.8 * quarter, 1.8, 1.8])


def test_early_stopping_keeps_the_best_weights(lines):
    stage = {"epochs": 500, "batch": 9, "learning_rate": 0.05, "schedule": "constant"}
    stopped = fit(task_of(lines, stage | {"stop_after": 4}))
    losses = [entry["validation_loss"] for entry in stopped.history]
    best = int(np.argmin(losses)) + 1
    assert len(losses) == best + 4 < 500
    assert fit(task_of(lines, stage | {"epochs": best})).weights == stopped.weights


def test_soap_goes_further_than_adam_in_the_same_steps(tmp_path):
    def ripple(point):
        return {
            "transmittance_x": np.cos(point[0] / 200 + point[1] / np.linspace(150, 290, 9)) ** 2
        }

    data = write_rows(tmp_path, line_study(9, ["transmittance"]), sample(SPACE, 256), ripple)
    stage = STAGE | {"steps": 400, "batch": 64}
    adam, soap = (
        sum(fit(replace(task, seed=seed)).history[-1]["validation_loss"] for seed in range(3))
        for task in (task_of(data, stage | {"optimizer": name}) for name in ("adam", "soap"))
    )
    assert soap < adam / 2


def test_soap_takes_no_great_step_when_its_basis_changes():
    """The gradient turns just before the basis is found anew, and is then gone."""
    weight = torch.nn.Parameter(torch.zeros(1, 4, 4))
    optimizer, corners = Soap([weight], 1.0, 0.0), torch.eye(4).diag_embed()
    for step in range(1, REFRESH + 1):
        weight.grad = (corners[0] + 1e4 * corners[1] * (step == REFRESH - 1))[None]
        before = weight.detach().clone()
        optimizer.step()
        assert (weight - before).abs().max() < 10


def test_divergence_is_explained(lines):
    with pytest.raises(InputError, match="Training diverged"):
        fit(task_of(lines, STAGE | {"learning_rate": 1e12}))


def run_on_gloo(rank, folder, tasks):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)

    def gather(value):
        values = [None, None]
        dist.all_gather_object(values, value)
        return values

    found = {}
    for name, task in tasks.items():
        sizes = []
        worker = TrainingProcess(rank, 2, torch.device("cpu"), gather, dist.all_reduce)

        def read(*shard, worker=worker, sizes=sizes):
            sizes.append(psutil.Process().memory_info().rss)
            return worker.read(*shard)

        found[name] = replace(fit(task, replace(worker, read=read)), validation=None), max(sizes)
    (folder / str(rank)).write_bytes(pickle.dumps(found))
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def shared(lines, tmp_path_factory):
    """Each task, and what each of two processes made of it."""
    folder, wide = tmp_path_factory.mktemp("gloo"), line_study(5000, ["transmittance"])
    early = {"epochs": 500, "batch": 9, "learning_rate": 0.05, "schedule": "constant"}
    tasks = {
        "uneven": task_of(lines),
        "batches of one": task_of(lines, STAGE | {"batch": 1}),
        "streamed": task_of(lines, memory_mb=0.05),
        "early": task_of(lines, early | {"stop_after": 3, "halve_after": 2}),
    }
    values = {"transmittance_x": np.linspace(0, 1, 5000)}
    for name, rows in (("warm-up", 2000), ("usual", 2000), ("tenfold", 20_000)):
        data = folder / str(rows)  # of 40 and of 400 MB
        if not data.exists():
            points, ends = sample(SPACE, rows), range(0, rows, 400)
            write_rows(data, wide, points, lambda _: values, shards=ends)
        dense = {"architecture": "dense", "hidden": [4]}
        stage = {"epochs": 1, "batch": 200, "learning_rate": 0.01}
        tasks[name] = task_of(data, stage, model=dense, members=1, memory_mb=16, validation=0.5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        # Allocators keep freed buffers for a time that varies. These settings return them at once,
        # so that the resident size is that of the memory in use.
        patch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")
        patch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
        torch.multiprocessing.spawn(run_on_gloo, (folder, tasks), 2)
    found = [pickle.loads((folder / rank).read_bytes()) for rank in "01"]
    return {name: (task, [each[name] for each in found]) for name, task in tasks.items()}


@pytest.mark.parametrize("name", ["uneven", "batches of one", "streamed", "early"])
def test_two_workers_give_one_worker_s_result(shared, name):
    task, ((first, _), (second, _)) = shared[name]
    alone = fit(task)
    assert first.weights == second.weights
    assert len(first.history) == len(second.history) == len(alone.history) < 100
    theirs, ours = (safetensors.torch.load(fitted.weights) for fitted in (first, alone))
    for key, weight in ours.items():
        torch.testing.assert_close(theirs[key], weight, atol=2e-4, rtol=0)


def test_memory_stays_flat_on_ten_times_the_rows(shared):
    usual, tenfold = ([size for _, size in shared[name][1]] for name in ("usual", "tenfold"))
    # Held whole, the extra rows would add 180 MB to each worker.
    assert max(np.subtract(tenfold, usual)) < 60e6


def test_a_streamed_epoch_sees_every_row_once(lines):
    from metafarm_training.fitting.batches import Batches
    from metafarm_training.networks import Network

    examples = open_examples(lines)
    batches, network = (
        Batches(examples, 50, 50_000, TrainingProcess(), 0),
        Network(None, examples.study, 1),
    )
    steps = range(batches.steps_per_epoch(8))
    seen = torch.cat([batches.take(network, 8, 0, 3, step).targets for step in steps])
    assert batches.steps_per_epoch(1000) > 1  # a batch is drawn from one block
    assert sorted(seen.tolist()) == sorted(examples.values[:50].tolist())


RECIPE_STUDIES = {"default": "", "quick": "", "inverse": "", "macrocell": "macrocell-position"}
SUITED = {
    "broadband": "absorber",
    "resonant": "pillar",
    "narrowband": "nanofin",
    "macrocell": "macrocell-diameter",
    "rich-macrocell": "macrocell-position",
}


@pytest.mark.parametrize(("variant", "study"), SUITED.items())
def test_the_default_recipe_follows_from_the_study_s_properties_not_its_name(variant, study):
    renamed = load_study(study).varied(name="mine")
    assert load_recipe("default", renamed) == load_recipe(f"default/{variant}", renamed)


@pytest.mark.parametrize("name", sorted(set(built_in_recipes()) - {"double-ellipse/transfer"}))
def test_every_recipe_trains_on_its_study(name, gallery, tmp_path):
    from metafarm.common.storage import Folder
    from metafarm_training.fitting.placement import in_process
    from metafarm_training.fitting.train import train_on

    family, member = name.split("/")
    study = RECIPE_STUDIES.get(family, family) or SUITED[member]
    examples = open_examples(gallery / study / "dataset").take(slice(5))
    recipe = load_recipe(name, examples.study).scaled(1e-6)
    if family == "inverse" and "macrocell" in member:
        with pytest.raises(InputError, match="design hologram"):
            plan_task(examples, recipe, 0)
        return
    if channels := recipe.model.get("channels"):
        # Narrow convolutions run the same code, and bfloat16 is very slow on most CPUs.
        with torch.device("meta"):
            recipe.build(examples.study.keeping(recipe.outputs))
        narrow = recipe.model | {"channels": [4] * len(channels)}
        recipe = Recipe(**recipe.model_dump() | {"model": narrow})
    model = train_on(examples, Folder.at(tmp_path), recipe, 0, in_process)
    assert 0 < model.provenance["validation_mse"] < math.inf


def test_transfer_keeps_the_convolutions_and_trains_the_rest(gallery, tmp_path):
    from metafarm.common.storage import Folder
    from metafarm_training.fitting.placement import in_process
    from metafarm_training.fitting.train import train_on

    def train(study, recipe, start=None):
        examples = open_examples(gallery / study / "dataset").take(slice(6))
        small = load_recipe(recipe, examples.study).scaled(0.004)
        small = Recipe(**small.model_dump() | {"model": small.model | {"channels": [4, 4]}})
        return train_on(examples, Folder.at(tmp_path / study), small, 0, in_process, start)

    with pytest.raises(InputError, match="--start"):
        train("double-ellipse", "double-ellipse/transfer")
    pillar = train("pillar", "pillar/cnn")
    before = pillar.network.state_dict()
    after = train("double-ellipse", "double-ellipse/transfer", pillar).network.state_dict()
    kept = {name for name in before if torch.equal(before[name], after[name])}
    assert kept == {name for name in before if name.startswith("convolutions")}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("model: {architecture: mpl}", "Did you mean 'mlp'"),
        ("model: {architecture: mlp, widht: 3}", "model.widht: unknown key. Did you mean 'width'"),
        ("model: {architecture: dense}", "single network"),
        ("stages: [{batch: 1, learning_rate: 1}]", "needs `steps` or `epochs`"),
        ("stages: [{steps: 1, batch: 1, learning_rate: 1, shape: {weight: 1}}]", "no `shape`"),
        ("outputs: [reflectance]", "reflectance is needed"),
        ("inverse: {phases: [t_xx], at: [1400]}", "no sample at 1400, .* is at 1300"),
    ],
)
def test_a_bad_recipe_names_its_fault(lines, tmp_path, change, cause):
    (tmp_path / "recipe.yaml").write_text(f"base: quick\n{change}\n")
    with pytest.raises(InputError, match=cause):
        train_here(lines, tmp_path / "model", tmp_path / "recipe.yaml")
