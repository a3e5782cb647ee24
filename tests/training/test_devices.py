"""Macrocell networks, inverse models and devices, from the gallery's models."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import metafarm
from metafarm import circular, load_study, solve
from metafarm.common.storage import Folder
from metafarm.dataset.points import read_points
from metafarm.devices.library import jones_matrices
from metafarm.errors import InputError
from metafarm.optics.images import read_target
from metafarm.study.sampling import sample
from metafarm_training.data.examples import open_examples
from metafarm_training.design.arrays.descent import predicted
from metafarm_training.fitting.placement import in_process
from metafarm_training.fitting.train import train_on
from metafarm_training.models.inverse import Inverse
from metafarm_training.networks.inverse_inputs import InverseInputs
from metafarm_training.recipes.recipe import load_recipe

pytestmark = pytest.mark.usefixtures("no_ray")


def random_sites(network, ny, nx):
    return sample(network.site.space, nx * ny, "random", 4).reshape(ny, nx, -1)


def test_tiles_give_the_field_and_the_gradient_of_one_pass(model_of, monkeypatch):
    network = model_of("macrocell-position").network
    sites, found = torch.tensor(random_sites(network, 13, 18), dtype=torch.float32), []
    for tile in (128, 10):
        monkeypatch.setattr(network, "tile", tile)
        field = network.surface(own := sites.clone().requires_grad_(), "y", 0)
        field.real.square().sum().backward()
        found.append((field.detach(), own.grad))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


def test_the_gradient_is_that_of_finite_differences(gallery):
    network = metafarm.load_model(gallery / "macrocell-position" / "model").network.double()
    sites = torch.tensor(random_sites(network, 2, 2), requires_grad=True)
    assert torch.autograd.gradcheck(lambda s: network.surface(s, "x", 0), sites, fast_mode=True)


def test_a_mirrored_or_shifted_array_gives_the_mirrored_or_shifted_field(model_of):
    network = model_of("macrocell-position").network
    sites = random_sites(network, 6, 7)
    field = predicted(network, sites, "x")[0]
    mirrored = predicted(network, sites[:, ::-1] * [1, -1, 1], "x")[0]
    np.testing.assert_allclose(mirrored[:, :, ::-1] * [[[1]], [[-1]]], field, atol=1e-5)
    shifted = predicted(network, np.roll(sites, (2, 3), (0, 1)), "x")[0]
    np.testing.assert_allclose(shifted, np.roll(field, (2, 3), (1, 2)), atol=1e-5)


def test_y_light_from_symmetry_is_what_the_solver_finds(model_of):
    """On 5 x 5 sites, which the network never saw."""
    network = model_of("macrocell-position").network
    sites, study = random_sites(network, 5, 5), load_study("macrocell-position").resized(5, 5)
    study = study.varied(light=study.spec.light.model_dump() | {"polarizations": ["y"]})
    at = dict(zip(study.spec.parameters, np.moveaxis(sites, -1, 0), strict=True))
    truth = solve(study, at, accuracy="draft").scattering["y"].field[0]
    right, wrong = predicted(network, sites, "y")[0], predicted(network, sites, "x")[0][::-1]
    assert abs(right - truth)[1].mean() < 0.6 * abs(wrong - truth)[1].mean()


@pytest.mark.parametrize("name", ["macrocell-diameter", "macrocell-position"])
def test_y_light_beside_x_light_is_x_light_on_the_transposed_array(model_of, monkeypatch, name):
    network = model_of(name).network
    sites = random_sites(network, 4, 6)
    together = predicted(network, sites, "xy")
    monkeypatch.setattr(network, "known", ["x"])
    np.testing.assert_allclose(predicted(network, sites, "xy"), together, atol=1e-5)


def test_the_model_beats_the_local_approximation(gallery, tmp_path):
    metafarm.simulate("macrocell-diameter", tmp_path, samples=1, seed=99, accuracy="draft")
    found = metafarm.evaluate(gallery / "macrocell-diameter" / "model", tmp_path)["tables"]["field"]
    assert found["model"]["part_mae"] < 0.05
    assert found["model"]["part_mae"] < found["model"]["complex_mae"]
    assert found["local approximation"]["complex_mae"] > 0.4


def test_a_hologram_loses_its_zero_order_and_can_be_made(gallery, tmp_path):
    models = {f"{n}s": gallery / f"macrocell-{n}" / "model" for n in ("diameter", "position")}
    options = {"size": 24, "iterations": 25, "check": False, "errors": [10], "gap": 90}
    found = metafarm.design_hologram("text:F", tmp_path, **models, **options)
    for light in "xy":
        before, after = (found["figures"][f"surrogate, {light}, {w}"] for w in ("before", "after"))
        assert after["zero_order_left"] < 0.1
        assert all(after[key] > before[key] for key in ("efficiency", "correlation"))
    assert found["sensitivity"]["+10"]["zero_order_share"] > after["zero_order_share"]
    layout = pd.read_parquet(tmp_path / "layout.parquet")
    size, dx, dy = (np.concatenate(layout[name]) for name in ("diameter", "dx", "dy"))
    assert set(size) == set(load_study("macrocell-position").spec.parameters["diameter"].values)
    assert set(dx) | set(dy) == set(range(-36, 37, 9))
    centres = np.column_stack([layout["site_x"] + dx, layout["site_y"] + dy])
    gaps = np.linalg.norm(centres[:, None] - centres, axis=2) - (size[:, None] + size) / 2
    assert 90 <= found["smallest_gap"] + 1e-6 <= gaps[~np.eye(len(size), dtype=bool)].min() + 0.2
    study = load_study("macrocell-position")
    windows, _ = read_points(study, tmp_path / "candidates-positions.parquet")
    study.space.check(windows, "")
    assert len(windows) == 256


def test_the_solver_finds_less_zero_order_and_a_better_picture(tmp_path):
    """With only 64 pillars to move, the zero order falls far less than in a real hologram."""
    options = {"size": 8, "iterations": 25, "positions": None, "errors": []}
    found = metafarm.design_hologram("text:T", tmp_path, **options)["figures"]
    before, after = (found[f"full-wave, x, {when}"] for when in ("before", "after"))
    assert after["zero_order_left"] < 0.5
    assert after["psnr_db"] > before["psnr_db"] + 1


def test_a_deflector_gains_by_full_wave_simulation(tmp_path):
    found = metafarm.design_deflector(tmp_path, positions=None, errors=[])["figures"]
    before, after = (found[f"full-wave, x, {when}"] for when in ("before", "after"))
    assert after["efficiency"] > before["efficiency"] > 0.5
    predicted_before = found["surrogate, x, before"]["transmittance"]
    assert before["transmittance"] == pytest.approx(predicted_before, abs=0.05)


def test_the_dual_band_cell_turns_each_phase_with_its_own_slots(model_of):
    jones = solve("dual-band", {"theta1": 0, "theta2": 90}, accuracy="draft").jones()
    t = circular(jones, incoming=-1, outgoing=-1)[[26, 76], 1, 0]
    assert (abs(t) > 0.42).all()
    model = model_of("dual-band")
    values = torch.tensor(model.evaluate(np.array([[0, 90], [30, 90], [0, 135.0]]))[0])
    phases = InverseInputs(phases=("t_rl",), at=(8.6, 13.6)).read(model.study, values)[:, 0].numpy()
    turns = np.angle(np.exp(1j * (phases - np.angle(t))), deg=True)
    assert turns[0] == pytest.approx([0, 0], abs=1.5)
    assert abs(turns[1:]).ravel() == pytest.approx([60, 0, 0, 90], abs=25)


def image_of(t, pitch, wavelength, distance):
    """|E|² opposite each of the [y, x] sites, by the Rayleigh-Sommerfeld sum over all of them."""
    y, x = pitch * np.indices(t.shape).reshape(2, -1)
    path = np.sqrt((x - x[:, None]) ** 2 + (y - y[:, None]) ** 2 + distance**2)
    return abs(np.exp(2j * np.pi * path / wavelength) / path**2 @ t.ravel()) ** 2


def test_two_pictures_come_from_the_wanted_phases_alone(model_of, tmp_path, monkeypatch):
    """Four of the cells are simulated. The model stands in for the solver on all 64."""
    model, letters = model_of("dual-band"), ["text:V", "text:L"]
    found = metafarm.design_dual_band(model, letters, tmp_path, levels=2, size=8, distance=25)
    for frequency in ("8.6", "13.6"):
        assert found["phases"][frequency]["mean_error_deg"] < 1.5
        assert found["figures"][f"{frequency}: designed against exact"]["psnr_db"] > 41

    def predict(study, points, *_):
        return SimpleNamespace(trusted=lambda: study.split(model.evaluate(points)[0]))

    monkeypatch.setattr("metafarm.run.checks.check", predict)
    found = metafarm.design_dual_band(model, letters, tmp_path)
    angles = pd.read_parquet(tmp_path / "layout.parquet")[["theta1", "theta2"]].to_numpy()
    matrices = jones_matrices(model.study, predict(model.study, angles).trusted())
    t = circular(matrices[:, [26, 76]], incoming=-1, outgoing=-1)[..., 1, 0]
    targets = [read_target(letter, 20).ravel() for letter in letters]
    for at, ghz in enumerate((8.6, 13.6)):
        assert found["figures"][f"{ghz}: designed against target"]["correlation"] > 0.75
        image = image_of(t[:, at].reshape(20, 20), 12, 299.79 / ghz, 61)
        alike = np.corrcoef(image, targets)[0, 1:]
        assert alike[at] > 0.9
        assert alike[1 - at] < 0.4


def test_the_whole_array_shows_the_pictures_that_its_cells_promise(model_of, tmp_path):
    """Silicon fins stand in for the slots, which ring a hundred times as long."""
    options = {"at": [682], "size": 4, "levels": 2, "distance": 1200, "check": True}
    found = metafarm.design_dual_band(model_of("nanofin"), ["text:L"], tmp_path, **options)
    # Such unlike fins couple strongly, so the two images agree only in their outline.
    assert found["figures"]["682: full-wave against designed"]["correlation"] > 0.7


def test_inverse_models_propose_only_what_can_be_built(gallery, tmp_path):
    examples = open_examples(gallery / "pillar" / "dataset").take(slice(40))
    tandem = load_recipe("nanofin", examples.study).scaled(0.002)
    tandem = tandem.model_copy(
        update={"inverse": InverseInputs(phases=("t_xx", "t_yy"), at=(1300,))}
    )
    model = train_on(examples, Folder.at(tmp_path / "model"), tandem, 0, in_process)
    wanted = np.random.default_rng(0).uniform(-np.pi, np.pi, (200, 2, 1))
    examples.study.space.check(model.propose(wanted), "")

    rows = "\n".join(f"{a};{b}" for a, b in np.degrees(wanted[:3, :, 0]))
    (tmp_path / "w.csv").write_text(f"T_xx (deg);t_yy@1300 (deg)\n{rows}")
    table = metafarm.invert(tmp_path / "model", tmp_path / "w.csv", tmp_path / "found.parquet")
    np.testing.assert_allclose(table.to_pandas(), model.propose(wanted[:3]), rtol=1e-4)
    (tmp_path / "w.csv").write_text(f"t_xx;t_yy\n{rows}")
    with pytest.raises(InputError, match=r"\(deg\)"):
        metafarm.invert(model, tmp_path / "w.csv")
    with pytest.raises(InputError, match="predicts no spectra"):
        metafarm.predict(model, {"kind": [0]}, tmp_path / "p.parquet")


def test_a_search_reads_angles_across_their_wrap(model_of):
    from dataclasses import replace

    surrogate = model_of("dual-band")
    recipe = surrogate.recipe.model_copy(update={"inverse": InverseInputs(phases=("t_rl",))})
    model, truth = (
        replace(surrogate, recipe=recipe).as_kind(Inverse),
        np.array([[179.9, 0.1], [40, 77]]),
    )
    found = model.propose(model.read(surrogate.evaluate(truth)[0]).numpy())
    assert model.parameter_errors(found, truth).max() < 0.02
