"""Sharp lines, symmetry, and the commands that measure a surrogate."""

import json
from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from learning import line_of, line_outputs, line_study, train_here, write_rows
from metafarm import (
    compare,
    evaluate,
    export_model,
    find_resonances,
    load_model,
    load_study,
    open_dataset,
    torch_dataset,
)
from metafarm.errors import DatasetError, InputError
from metafarm.study.sampling import find_rows, grid, sample
from metafarm_training.data.examples import open_examples, structure_keys
from metafarm_training.evaluation.findings import examine_inverse
from metafarm_training.models.inverse import Inverse
from metafarm_training.models.passivity import passive
from metafarm_training.papers.pictures import top_view
from metafarm_training.recipes.recipe import Recipe

SPACE = load_study(line_study()).space


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lines")
    write_rows(folder / "train", line_study(), sample(SPACE, 64), line_outputs)
    fresh = np.vstack([sample(SPACE, 60, "lhs", 3), sample(SPACE, 5)])
    write_rows(folder / "test", line_study(), fresh, line_outputs)
    train_here(folder / "train", folder / "model", effort=2)
    return folder


@pytest.mark.parametrize("q", [30, 300, 1500])
@pytest.mark.parametrize("asymmetry", [0.0, 0.4, -0.6])
def test_a_fano_line_gives_its_wavelength_and_q(q, asymmetry):
    wavelengths = np.linspace(1100, 1600, 501)
    detuning = 2 * q * (1333.3 / wavelengths - 1)
    dip = (asymmetry + detuning) ** 2 / (1 + detuning**2) / (1 + asymmetry**2)
    for spectrum, order in ((dip, 1), (1 - dip, -1)):
        (line,) = find_resonances(wavelengths[::order], spectrum[::order])
        assert (line.wavelength, line.q) == pytest.approx((1333.3, q), rel=1e-6)
    assert find_resonances(wavelengths, np.linspace(0, 1, 501)) == []


def test_lines_that_never_overlap_are_learnt_and_measured(lines, tmp_path):
    """Each line is a few samples wide, so most test spectra share no dip with any training row."""
    found = evaluate(lines / "model", lines / "test", tmp_path / "out")
    assert (found["rows"], found["rows_seen_in_training"]) == (60, 5)
    errors, resonance = found["tables"]["column"]["transmittance_x"], found["tables"]["resonance"]
    assert errors["mse"] < 1e-4
    assert 0.8 < errors["coverage"] < 0.99
    assert resonance["transmittance_x"]["wavelength_mean_relative_error"] < 1e-3
    assert resonance["transmittance_x"]["q_median_relative_error"] < 0.1
    qs = [line_of(point)[1] for point in sample(SPACE, 60, "lhs", 3)]
    assert resonance["transmittance_x"]["median_q"] == pytest.approx(np.median(qs), rel=1e-3)
    rows = pd.read_parquet(tmp_path / "out" / "errors.parquet")
    assert rows["mse"].mean() == pytest.approx(errors["mse"], rel=1e-4)
    assert found["worst"][0]["a"] == rows["a"][rows["mse"].idxmax()]
    pictures = {path.stem for path in (tmp_path / "out").glob("*.png")}
    assert pictures == {"histograms", "worst", "uncertainty"}


def test_an_inverse_recipe_sets_the_huber_loss_that_is_reported(lines):
    """Errors of amplitudes are below 2, so with δ of 2 or more the loss is half their square."""
    surrogate, test = load_model(lines / "model"), open_examples(lines / "test").take(slice(4))
    wanted = {"columns": ["t_xx"], "at": [1000, 1100]}

    def loss(**more):
        recipe = Recipe(**surrogate.recipe.model_dump() | {"inverse": wanted | more})
        model = replace(surrogate, recipe=recipe).as_kind(Inverse)
        errors = model.respond(test.points) - model.embedded(test.values)
        return examine_inverse(model, test, None).headline["forward_loss"], errors

    found, errors = loss(huber_delta=2)
    assert found == pytest.approx(np.mean(errors**2) / 2, rel=1e-5)
    assert loss(huber_delta=1e-9)[0] == pytest.approx(1e-9 * abs(errors).mean(), rel=1e-3)


def test_a_model_is_not_tested_on_its_own_rows_or_another_study(lines, gallery):
    with pytest.raises(InputError, match="none is new"):
        evaluate(lines / "model", lines / "train")
    with pytest.raises(DatasetError, match="of another study"):
        evaluate(lines / "model", gallery / "pillar" / "dataset")


def test_compare_shares_a_first_stage_and_tabulates_seeds(lines, tmp_path, no_ray):
    first = "{epochs: 6, batch: 16, learning_rate: 0.01}"
    start = "outputs: [transmittance]\nmodel: {architecture: dense, hidden: [8]}\nstages: "
    (tmp_path / "one.yaml").write_text(f"{start}[{first}]")
    (tmp_path / "two.yaml").write_text(f"{start}[{first}, {first[:-1]}, shape: {{weight: 2}}}}]")
    recipes = [str(tmp_path / name) for name in ("two.yaml", "one.yaml")]

    found = compare(lines / "train", tmp_path / "out", recipes, seeds=2)

    assert (found["training_rows"], found["test_rows"]) == (45, 19)
    assert [line[0] for line in found["table"][1:]] == recipes
    assert all("±" in line[1] for line in found["table"][1:])
    (place,) = (tmp_path / "out").glob("*two/seed-0")
    assert {entry["stage"] for entry in json.loads((place / "history.json").read_text())} == {1}
    alone = compare(lines / "train", tmp_path / "alone", recipes[:1])
    assert alone["runs"][recipes[0]][0]["mse"] == found["runs"][recipes[0]][0]["mse"]


def test_a_split_of_the_absorber_grid_keeps_twins_together(gallery):
    examples = open_examples(gallery / "absorber" / "dataset")
    keys = structure_keys(examples.study, examples.twins, grid(examples.study.space))
    assert (len(keys), len(np.unique(keys))) == (6480, 3330)
    rest, held = examples.with_twins().split(200)
    assert len(held) == 400
    assert (find_rows(held.points[:, [1, 0, 3, 2, 4]], rest.points) < 0).all()


@pytest.mark.parametrize("study", ["absorber", "pillar", "nanofin", "dual-band"])
def test_predictions_obey_every_symmetry(model_of, study):
    model = model_of(study)
    points = sample(model.study.space, 16, "random", 7)
    here = model.study.split(model.evaluate(points)[0])
    assert model.twins
    for twin in model.twins:
        there = model.study.split(model.evaluate(twin.apply(model.study, points))[0])
        for name, wanted in twin.outputs(here).items():
            np.testing.assert_allclose(there[name], wanted, atol=2e-4)


def test_gradients_pass_through_the_symmetry(model_of):
    model, point = model_of("pillar"), torch.tensor([[1.0, 200, 150, 30]], requires_grad=True)
    model(point)["t_yx_re"][0, 50].backward()
    step = torch.tensor([0, 0, 0, 1.0])
    ends = [model(point.detach() + side * step)["t_yx_re"][0, 50] for side in (1, -1)]
    assert float(point.grad[0, 3]) == pytest.approx(float(ends[0] - ends[1]) / 2, rel=0.03)


def test_any_numbers_are_made_passive_and_passive_ones_are_left(gallery):
    study = load_study("pillar")
    noise = torch.randn(50, study.output_count, generator=torch.Generator().manual_seed(0))
    found = passive(study, study.split(noise.abs() * noise.sign().roll(1, 0).clip(-0.01)))
    powers = torch.stack([found[f"{q}_y"] for q in ("transmittance", "reflectance", "absorptance")])
    assert powers.min() >= 0
    assert powers.sum(dim=0).max() <= 1 + 1e-6
    carried = sum(found[f"r_{axis}y_{part}"] ** 2 for axis in "xy" for part in ("re", "im"))
    assert (carried <= found["reflectance_y"] + 1e-6).all()
    real = open_examples(gallery / "absorber" / "dataset").take(slice(5))
    kept = passive(real.study, real.study.split(torch.tensor(real.values)))
    np.testing.assert_allclose(torch.cat(list(kept.values()), 1), real.values, atol=1e-6)


def test_a_picture_shows_the_shape_as_it_is_turned():
    scene = load_study("pillar").scene(kind=0, length=250, width=100, angle=0)
    (picture,) = top_view(scene)
    assert (picture.any(axis=0).sum(), picture.any(axis=1).sum()) == (40, 16)  # of 6.25 nm
    (slanted,) = top_view(load_study("pillar").scene(kind=1, length=300, width=120, angle=45))
    assert (slanted[44, 44], slanted[44, 19]) == (True, False)
    assert slanted.mean() == pytest.approx(np.pi * 150 * 60 / 400**2, rel=0.03)
    (left,) = top_view(load_study("double-ellipse").scene(minor=200, angle=20), view="left")
    assert left.mean() == pytest.approx(np.pi * 160 * 100 / 400**2, rel=0.03)
    assert np.argwhere(left[52]).mean() < 31.5  # turned counter-clockwise, its top leans left


def test_the_double_ellipse_is_sharp_throughout_its_ranges(gallery):
    dataset = open_dataset(gallery / "double-ellipse" / "dataset")
    found = [find_resonances(dataset.wavelengths, t) for t in dataset.array("transmittance_x")]
    assert all(found)
    assert np.median([lines[0].q for lines in found]) > 200
    assert len(grid(dataset.study.space)) == 1071


def test_drafts_teach_what_few_accurate_rows_cannot(lines, tmp_path):
    """The drafts have every line 3 nm off, which is about its width."""
    write_rows(
        tmp_path / "draft", line_study(), sample(SPACE, 96), lambda p: line_outputs(p, shift=3)
    )
    write_rows(tmp_path / "few", line_study(), sample(SPACE, 8), line_outputs, accuracy="standard")
    test, errors = open_examples(lines / "test"), {}
    cases = {"few": ("few", None), "draft": ("draft", None), "both": ("few", "draft")}
    for name, (main, coarse) in cases.items():
        coarse = coarse and open_examples(tmp_path / coarse)
        model = train_here(tmp_path / main, tmp_path / f"{name}-model", coarse=coarse)
        errors[name] = np.mean((model.evaluate(test.points)[0] - test.values) ** 2)
    assert errors["both"] < min(errors["few"], errors["draft"]) / 3
    assert model.header.solver.settings.accuracy == "standard"


@pytest.mark.parametrize("study", ["pillar", "macrocell-position"])
def test_an_exported_model_needs_only_torch(model_of, gallery, study, tmp_path):
    model = model_of(study)
    if study.startswith("macrocell"):  # tracing takes seconds for each of its members
        model = replace(model, network=copy(model.network))
        model.network.members = 1
    export_model(model, tmp_path / "model.pt2")
    program = torch.export.load(tmp_path / "model.pt2").module()
    rows = next(iter(torch.utils.data.DataLoader(torch_dataset(gallery / study / "dataset"), 5)))
    for name, found in program(rows["points"]).items():
        torch.testing.assert_close(found, model(rows["points"])[name])
        assert (found - rows[name]).abs().mean() < 0.06
