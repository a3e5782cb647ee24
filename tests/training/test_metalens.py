"""`design metalens`, from a study, a dataset and a model, with the real solvers."""

from dataclasses import replace

import klayout.db
import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image
from scipy.spatial import KDTree

import metafarm
from helpers import patterned, rectangle, saved
from metafarm import design_metalens
from metafarm.cli import app
from metafarm.errors import InputError
from metafarm_training.models.inverse import Inverse
from metafarm_training.networks.inverse_inputs import InverseInputs

pytestmark = pytest.mark.usefixtures("no_ray")
QUICK = {"check": False, "sweep": [], "field_angles": []}


@pytest.fixture
def undrawn(monkeypatch):
    """Rendering the pictures takes most of a small lens's time, and one test looks at them."""
    for module in ("pictures", "lens_pictures"):
        monkeypatch.setattr(f"metafarm.devices.{module}.png", lambda figure: b"")
    monkeypatch.setattr("metafarm.devices.lens_pictures.beam_pictures", lambda *_: {})


def cylinders(wavelengths=(500, 530, 560), **cell):
    shape = {"type": "circle", "diameter": "diameter", "material": "titania"}
    return {
        "name": "cylinders",
        "unit": "nm",
        "parameters": {"diameter": {"min": 70, "max": 210, "step": 7}},
        "materials": {"titania": {"n": 2.4}, "glass": {"n": 1.46}},
        "cell": {"period": [260, 260], "below": "glass"}
        | {"layers": [{"thickness": 650, "shapes": [shape]}]}
        | cell,
        "light": {"from": "below", "wavelengths": list(wavelengths)},
    }


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cylinders")
    metafarm.simulate(cylinders(), folder, grid=True, accuracy="draft", error_budget=0)
    return metafarm.open_dataset(folder)


def table_of(folder):
    return pd.read_parquet(folder / "layout.parquet")


def field_of(table, dataset, at=1):
    """Each site's t at one wavelength, looked up in the dataset."""
    rows = KDTree(dataset.points()).query(table[["diameter"]])[1]
    return dataset.array("t_xx")[rows, at]


def predicted_t(model, table):
    """Each site's t_xx as [site, wavelength], from the model."""
    cells, rows = np.unique(table[["length", "width"]], axis=0, return_inverse=True)
    t = model.predict({"length": cells[:, 0], "width": cells[:, 1]}, extrapolate=True).to_pandas()
    return (np.stack(t["t_xx_re"]) + 1j * np.stack(t["t_xx_im"]))[rows]


def test_a_study_becomes_a_hexagonal_lens_with_an_airy_spot(tmp_path, capsys):
    study = saved(cylinders(lattice="hexagonal", period=280), tmp_path)
    sizes = "--diameter 60000 --focal-length 150000 --field-angle 2 --field-angle 15"
    options = [*sizes.split(), "--out", str(out := tmp_path / "lens")]
    app(["design", "metalens", str(study), *options], standalone_mode=False)
    assert "strehl" in capsys.readouterr().out
    found, table = pd.read_json(out / "device.json", typ="series"), table_of(out)
    focus, aperture = found["figures"]["surrogate, 530 x"], np.sin(np.arctan(0.2))
    assert focus["fwhm_y"] == pytest.approx(0.5145 * 530 / aperture, rel=0.02)
    assert focus["z"] == pytest.approx(150_000, rel=0.007)
    assert focus["strehl"] > 0.97
    transmittance = found["match"]["surrogate, 530 x"]["transmittance"]
    assert focus["efficiency"] == pytest.approx(0.85 * transmittance * focus["strehl"], abs=0.02)
    assert not found["notes"]

    # A diffractive lens's focal length falls as 1/λ, and coma and astigmatism spoil its field.
    assert [row["z"] * float(w) for w, row in found["spectrum"].items()] == pytest.approx(
        [530 * focus["z"]] * 3, rel=0.005
    )
    near, far = found["field"]["2"], found["field"]["15"]
    assert near["x"] == pytest.approx(focus["z"] * np.tan(np.radians(2)), rel=0.02)
    t = field_of(table, metafarm.open_dataset(next((out / "checks").glob("library-*"))), 0)
    x, y = table["site_x"].to_numpy(), table["site_y"].to_numpy()
    path = x * np.sin(np.radians(15)) + np.sqrt((x - far["x"]) ** 2 + y**2 + far["z"] ** 2)
    strehl = abs(np.mean(t * np.exp(2j * np.pi * path / 530))) ** 2 / transmittance
    assert far["strehl"] == pytest.approx(strehl, abs=0.02)
    assert far["strehl"] < 0.7 * near["strehl"]

    places = table[["site_x", "site_y"]].to_numpy()
    assert KDTree(places).query([0, 0], 7)[0] == pytest.approx([0] + [280] * 6)
    assert len(table) == found["cells"] == pytest.approx(np.pi * 3e4**2 / 280**2 / 0.866, rel=0.005)
    assert found["smallest_gap"] == pytest.approx(280 - table["diameter"].max(), abs=0.5)
    for name in ("layout.gds", "layout.oas"):
        (file := klayout.db.Layout()).read(str(out / name))
        assert sum(each.size() for each in file.top_cell().each_inst()) == len(table)
        assert file.cells() == 1 + table["diameter"].nunique()
    for name in ("report", "psf", "surrogate-xz", "surrogate-xy"):
        assert np.std(Image.open(out / f"{name}.png")) > 10


@pytest.mark.usefixtures("undrawn")
def test_a_profile_is_followed_and_a_library_short_of_2π_is_named(swept, tmp_path):
    options = {"diameter": 8000, "profile": "k * (0.2 * x - 0.1 * r)", "outline": "square"} | QUICK
    found = design_metalens(swept.folder, tmp_path, **options)
    table = table_of(tmp_path)
    x, y = table["site_x"].to_numpy(), table["site_y"].to_numpy()
    wanted = np.exp(2j * np.pi / 530 * (0.2 * x - 0.1 * np.hypot(x, y)))
    overlap = abs(np.mean(field_of(table, swept) / wanted)) ** 2
    assert (len(table), found["figures"], found["notes"]) == (31**2, {}, [])
    assert 0.85 < overlap == pytest.approx(found["match"]["surrogate, 530 x"]["overlap"])
    assert (tmp_path / "far-field.png").exists()

    found = design_metalens(swept, tmp_path, min_feature=110, gap=100, gds=False, **options)
    assert table_of(tmp_path)["diameter"].agg(["min", "max"]).tolist() == [112, 154]
    assert "does not cover 2π" in found["notes"][0]
    assert not (tmp_path / "layout.gds").exists()


@pytest.mark.usefixtures("undrawn")
def test_an_achromat_brings_every_wavelength_to_one_focus(model_of, tmp_path):
    model, wavelengths = model_of("nanofin"), np.array([532, 582, 632, 682])
    sizes = {"diameter": 24_000, "focal_length": 20_000, "samples": 1024} | QUICK

    def overlaps(**options):
        found, table = design_metalens(model, tmp_path, **sizes, **options), table_of(tmp_path)
        path = np.sqrt(table[["site_x"]].to_numpy() ** 2 + table[["site_y"]].to_numpy() ** 2 + 4e8)
        fields = predicted_t(model, table) * np.exp(2j * np.pi * path / wavelengths)
        return found, abs(fields.mean(axis=0)[2:]) ** 2  # silicon absorbs the shorter two

    _, plain = overlaps(wavelengths=[632])
    found, achromat = overlaps(band=(632, 682))
    assert achromat.min() > 2 * plain.min()
    assert achromat.mean() > plain.mean()
    depths = [row["z"] for row in found["spectrum"].values()]
    assert depths == pytest.approx([20_000] * 2, rel=0.02)  # a plain lens's are 8% apart


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("side", ["below", "above"])
def test_one_turned_fin_focuses_left_circular_light(side, tmp_path):
    study = patterned(rectangle([300, 90], "titania"), thickness=600, wavelengths=[600])
    study["materials"]["titania"] = {"n": 2.4}
    study["light"] |= {"from": side, "polarizations": ["x"]}
    sizes = {"diameter": 8000, "focal_length": 16_000, "phase": "geometric"}
    found = design_metalens(study, tmp_path, **sizes, **QUICK)
    study["light"]["polarizations"] = ["x", "y"]
    t, match = metafarm.solve(study).jones()[0], found["match"]["surrogate, 600 left"]
    assert match["overlap"] == pytest.approx(abs(t[0, 0] - t[1, 1]) ** 2 / 4, abs=0.05)
    assert found["figures"]["surrogate, 600 left"]["z"] == pytest.approx(16_000, rel=0.01)
    assert table_of(tmp_path)["site_turn"].nunique() > 20


@pytest.mark.usefixtures("undrawn")
def test_a_small_lens_focuses_each_hand_where_it_should(model_of, tmp_path):
    options = {"kind": "bifocal", "diameter": 8000, "focal_length": 6000, "check": False}
    found = design_metalens(model_of("nanofin"), tmp_path, **options)["figures"]
    for hand, x in (("left", 1500), ("right", -1500)):
        focus = found[f"surrogate, 632 {hand}"]
        assert (focus["x"], focus["y"]) == pytest.approx((x, 0), abs=100)
        # Few fins are half-wave plates, so the depth moves in steps of 5%.
        assert focus["z"] == pytest.approx(6000, rel=0.03)
        assert focus["crosstalk"] < 0.1
    for _, row in table_of(tmp_path).iterrows():
        fin = shapely.box(-row.length / 2, -row.width / 2, row.length / 2, row.width / 2)
        assert max(shapely.affinity.rotate(fin, row.site_turn).bounds) < 181


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize(
    ("kind", "regions", "sweep"),
    [
        ("two-wavelength", [532, 632, 632, 532], [600, 632]),
        ("four-wavelength", [532, 582, 632, 682], []),
    ],
)
def test_each_region_focuses_its_own_wavelength(model_of, tmp_path, kind, regions, sweep):
    sizes = {"diameter": 12_000, "focal_length": 4000, "samples": 256}
    found = design_metalens(
        model_of("nanofin"), tmp_path, kind=kind, **sizes, **QUICK | {"sweep": sweep}
    )
    for at, wavelength in enumerate(regions):
        for hand in ("left", "right"):
            wanted = found["wanted"][name := f"R{at + 1} {wavelength} {hand}"]
            focus = found["figures"][f"surrogate, {name}"]
            assert np.sign(wanted[:2]).tolist() == [(-1, 1)[at % 2], (-1, 1)[at // 2]]
            assert (focus["x"], focus["y"]) == pytest.approx(wanted[:2], abs=150)
            assert focus["z"] == pytest.approx(4000, rel=0.1)
            assert focus["strehl"] > 0.4
            if sweep and wavelength == 632:  # the solver's cells light the focus too
                assert found["sweep"]["632"][name] > max(3, found["sweep"]["600"][name])


@pytest.mark.usefixtures("undrawn")
def test_an_inverse_model_chooses_by_phase_alone(model_of, tmp_path):
    model = model_of("nanofin")
    inputs = InverseInputs(phases=("t_xx", "t_yy"), at=(632,))
    recipe = model.recipe.model_copy(update={"inverse": inputs})
    options = {"diameter": 6000, "focal_length": 5000, "samples": 512} | QUICK
    inverse = [replace(model, recipe=recipe).as_kind(Inverse)]
    by_phase = design_metalens(model, tmp_path, inverse=inverse, **options)["match"]
    table = table_of(tmp_path)
    t = predicted_t(model, table)[:, 2]
    path = np.sqrt(table["site_x"] ** 2 + table["site_y"] ** 2 + 5000**2).to_numpy() - 5000
    assert np.median(abs(np.angle(t * np.exp(2j * np.pi * path / 632), deg=True))) < 5
    by_field = design_metalens(model, tmp_path, **options)["match"]
    assert by_field["surrogate, 632 x"]["overlap"] > by_phase["surrogate, 632 x"]["overlap"]
    with pytest.raises(InputError, match=r"No --inverse model takes the phases .* at 532"):
        design_metalens(model, tmp_path, inverse=inverse, wavelengths=[532], **options)


@pytest.mark.usefixtures("undrawn")
def test_another_period_is_simulated_anew(swept, tmp_path):
    model = metafarm.train(swept.folder, tmp_path / "model", effort=0.05)
    cell = cylinders([530], period=[208, 208]) | {
        "parameters": {"diameter": {"min": 56, "max": 168}}
    }
    sizes = {"diameter": 2500, "focal_length": 2000, "period": 208} | QUICK
    for library in (model, swept):
        found = design_metalens(library, out := tmp_path / type(library).__name__, **sizes)
        table = table_of(out)
        assert np.diff(np.unique(table["site_x"])) == pytest.approx(208)
        assert table["diameter"].between(55.99, 168.01).all()
        # The solver, asked about the scaled cell, finds the phases that the design counted on.
        points, options = (
            table[["diameter"]].drop_duplicates(),
            {"accuracy": "draft", "error_budget": 0},
        )
        metafarm.simulate(cell, out / "again", points=points.clip(56, 168), **options)
        t = field_of(table, metafarm.open_dataset(out / "again"), 0)
        z = found["figures"]["surrogate, 530 x"]["z"]
        path = np.sqrt(table["site_x"] ** 2 + table["site_y"] ** 2 + z**2).to_numpy()
        assert abs(np.mean(t * np.exp(2j * np.pi * path / 530))) ** 2 > 0.6


@pytest.mark.usefixtures("undrawn")
def test_the_solver_agrees_on_a_tiny_lens_and_a_correction_never_harms_it(model_of, tmp_path):
    options = {"diameter": 2400, "focal_length": 1500, "wavelengths": [682], "field_angles": []}
    first, second = (
        design_metalens(model_of("nanofin"), tmp_path, corrections=n, sweep=[], **options)
        for n in (0, 1)
    )
    predicted, whole = (first["figures"][f"{s}, 682 x"] for s in ("surrogate", "full-wave"))
    assert whole["z"] == pytest.approx(predicted["z"], rel=0.15)
    assert 0.3 < whole["efficiency"] < 1
    assert (first["full_wave_runs"], second["full_wave_runs"]) == (1, 2)
    # No aim takes so narrow a lens's peak that far, so the better of the two lenses must be kept.
    assert abs(second["figures"]["full-wave, 682 x"]["focal_error"]) <= abs(whole["focal_error"])


CRYSTAL = cylinders() | {"materials": {"titania": {"n": [2.4, 2.3, 2.3]}, "glass": {"n": 1.46}}}


@pytest.mark.parametrize(
    ("library", "options", "message"),
    [
        ("nothing.yaml", {}, "is not a study file, a built-in study, a dataset"),
        ("macrocell-diameter", {}, "a study of one cell"),
        (CRYSTAL, {"phase": "geometric"}, "anisotropic material would not turn"),
        (cylinders(), {"diameter": 1}, "Lengths are in the study's unit, which is nm"),
        (cylinders(), {"diameter": 1e6, "focal_length": 2}, "from 0.01 to 1,000 diameters"),
        (cylinders(), {"diameter": 1e5, "focal_length": 1e5, "check": True}, "up to 200 cells"),
        (cylinders(), {"kind": "bifocal", "profile": "x"}, "has its own phases"),
        (cylinders(), {"profile": "x", "field_angles": [5]}, "Give --focal-length too"),
        (cylinders(), {"wavelengths": [-500]}, "--wavelength must be positive"),
    ],
)
def test_a_wrong_request_is_refused_before_anything_is_written(library, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        design_metalens(library, tmp_path / "lens", **options)
    assert not (tmp_path / "lens").exists()
