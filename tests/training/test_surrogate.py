"""Training, saving and predicting, without Ray."""

import shutil

import numpy as np
import pandas as pd
import pytest
import stand_ins
import torch

from helpers import film_study, make_dataset, scripted_study
from learning import train_here
from metafarm import load_model, load_study, open_dataset, predict
from metafarm.errors import DatasetError, InputError
from metafarm.objectives.goals import objective_for
from metafarm.study.sampling import sample
from metafarm_training.models.screening import screen

SPACE = load_study(film_study()).space


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    make_dataset(film_study(), sample(SPACE, 48), folder / "train", "yee")
    make_dataset(film_study(), sample(SPACE, 40, "lhs", 5), folder / "test", "yee")
    train_here([folder / "train"], folder / "model")
    return folder


def test_predictions_are_accurate_ordered_and_honest_about_their_error(films, tmp_path):
    predict(films / "model", films / "test", tmp_path / "out.parquet")
    found, truth = pd.read_parquet(tmp_path / "out.parquet"), pd.read_parquet(films / "test")
    pd.testing.assert_frame_equal(found[["id", "a", "b"]], truth[["id", "a", "b"]])
    error = np.stack(found["t_xx_re"]) - np.stack(truth["t_xx_re"])
    assert np.mean(error**2) < 1e-3 * np.stack(truth["t_xx_re"]).var()
    std = np.stack(found["t_xx_re_std"])
    assert np.mean(abs(error) < 1.645 * std) > 0.85
    # With 48 rows, a member that lacks a quarter of them overstates the ensemble's error.
    assert np.mean(std**2) < 5**2 * np.mean(error**2)
    assert np.stack(found["absorptance_x"]).min() >= 0


def test_a_model_is_one_folder_that_describes_itself(films, tmp_path):
    shutil.copytree(films / "model", tmp_path / "moved")
    model = load_model(tmp_path / "moved")
    assert model.study.light.wavelengths[0] == 900
    assert model.provenance["datasets"][0]["snapshot"] == open_dataset(films / "train").snapshot
    weights = next((tmp_path / "moved").glob("*.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    with pytest.raises(DatasetError, match="is corrupt"):
        load_model(tmp_path / "moved")


def test_points_outside_the_trained_ranges_need_asking_for(films, tmp_path):
    points, out = {"a": [50, 300], "b": [250, 100]}, tmp_path / "out.parquet"
    with pytest.raises(
        InputError, match=r"Point 2 has a = 300, outside the range 50 to 250.*extrap"
    ):
        predict(films / "model", points, out)
    assert not out.exists()
    assert predict(films / "model", points, out, extrapolate=True) == 2


def test_the_trained_range_is_that_of_the_rows_and_unconverged_ones_are_left_out(tmp_path):
    cues = np.array([*range(0, 300, 10), stand_ins.RINGS], float)[:, None]
    make_dataset(scripted_study(), cues, tmp_path / "data")
    model = train_here([tmp_path / "data", tmp_path / "data"], tmp_path / "model")
    assert model.provenance["rows"] == 30
    with pytest.raises(InputError, match="outside the range 0 to 290"):
        model.predict({"cue": [600]})


def test_fidelities_and_models_of_other_data_are_not_mixed(films, tmp_path):
    make_dataset(film_study(), sample(SPACE, 8), tmp_path / "finer", "yee", "standard")
    with pytest.raises(DatasetError, match="accuracy is draft there and standard here"):
        train_here([films / "train", tmp_path / "finer"], tmp_path / "model")
    with pytest.raises(DatasetError, match="holds a model of other data"):
        train_here([tmp_path / "finer"], films / "model")


def test_screening_finds_the_quarter_and_half_wave_films(films):
    """Two films in air reflect least when together they are half a wave thick."""
    model = load_model(films / "model")
    a, b = screen(model, objective_for(model.study, "mean", "reflectance_x", minimize=True))
    assert 1.5 * a + 1.4 * b == pytest.approx(1100 / 2, rel=0.06)
    everywhere = model(torch.tensor(sample(SPACE, 512), dtype=torch.float32))["reflectance_x"]
    a, b = screen(model, objective_for(model.study, "mean", "reflectance_x"))
    assert (
        model(torch.tensor([[a, b]]).float())["reflectance_x"].mean()
        > 0.99 * everywhere.mean(1).max()
    )
