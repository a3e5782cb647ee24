"""Sweeps as other solvers, MATLAB and NumPy save them."""

import itertools

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from metafarm import export_dataset, import_dataset, open_dataset
from metafarm.dataset.exchange import array_files, naming
from metafarm.errors import InputError

T = {"T": "transmittance_x"}
LENGTH, WIDTH, BAND = np.array([100.0, 200]), np.array([90.0, 120, 150]), np.arange(660.0, 750, 25)
GRID = LENGTH[:, None, None] / 1e3 + WIDTH[:, None] / 1e4 + BAND / 1e5
CST = "SZmax(1),Zmin(1)"


@pytest.fixture
def imported(fin, tmp_path):
    folders = (tmp_path / f"out-{at}" for at in itertools.count())

    def imported(path, study=fin, **options):
        import_dataset(path, study, out := next(folders), **options)
        return open_dataset(out)

    return imported


def assert_is_grid(dataset):
    """Each value of GRID spells out its own length, width and wavelength."""
    length, width = dataset.points().T[:, :, None]
    expected = length / 1e3 + width / 1e4 + dataset.wavelengths / 1e5
    assert expected.shape == (6, 4)
    np.testing.assert_allclose(dataset.array("transmittance_x"), expected, rtol=1e-6)


def save_hdf5_mat(path, variables):
    """Write MATLAB's 7.3 layout: reversed axes, linked cells, and text as 16-bit numbers."""

    def write(group, name, value):
        if isinstance(value, dict):
            item = group.create_group(name)
            for pair in value.items():
                write(item, *pair)
        elif isinstance(value, list):
            cells = [write(refs, str(next(numbers)), cell).ref for cell in value]
            item = group.create_dataset(name, data=[cells], dtype=h5py.ref_dtype)
        elif isinstance(value, str):
            item = group.create_dataset(name, data=np.array([[ord(c)] for c in value], "u2"))
            item.attrs["MATLAB_class"] = np.bytes_("char")
        else:
            data = np.ascontiguousarray(np.atleast_2d(value).T)
            pairs = [("real", "f8"), ("imag", "f8")]
            item = group.create_dataset(
                name, data=data.view(pairs) if data.dtype == complex else data
            )
        return item

    with h5py.File(path, "w", userblock_size=512) as store:
        refs, numbers = store.create_group("#refs#"), itertools.count()
        for pair in variables.items():
            write(store, *pair)


@pytest.mark.parametrize(
    ("source", "columns"),
    [
        ("comsol.txt", T),
        ("comsol.csv", {}),
        ("cst.txt", {CST: "transmittance_x"}),
        ("cst.txt", {f"{CST} (1) [Magnitude]": "transmittance_x"}),
    ],
)
def test_comsol_and_cst_tables_are_read(file, imported, source, columns):
    dataset = imported(file(source), columns=columns)
    assert dataset.points().tolist() == [[100, 120], [200, 90]]
    assert dataset.wavelengths.tolist() == [650, 700, 750]
    expected = [[0.91, 0.82, 0.73], [0.64, 0.55, 0.46]]
    np.testing.assert_allclose(dataset.array("transmittance_x"), expected)


def test_a_magnitude_can_be_squared_into_a_power(file, imported):
    dataset = imported(file("cst.txt"), columns={CST: "transmittance_x (amplitude)"})
    assert dataset.array("transmittance_x")[0, 0] == pytest.approx(0.91**2)


def test_cst_stacks_a_block_for_each_curve_and_run(file, imported):
    text = "".join(
        f"#Parameters = {{f=3; L={length}; width=120; Mesh Pass=3}}\n"
        f'#"Frequency / THz"\t"{curve} (L={length}) [Re]"\t"{curve} (L={length}) [Im]"\n#----\n'
        f"461.2192\t{length / 1000}\t{part}\n399.7233\t0\t{part}\n"
        for curve, part in (("S2,1", 0.5), ("S1,1", -0.25))
        for length in (100, 200)
    )
    columns = {"L": "length", "S2,1": "t_xx", "S1,1": "r_xx"}
    dataset = imported(file(text), columns=columns, convention="engineering")
    np.testing.assert_allclose(dataset.array("t_xx"), [[0.1 - 0.5j, -0.5j], [0.2 - 0.5j, -0.5j]])
    np.testing.assert_allclose(dataset.array("r_xx")[:, 1], 0.25j)


def test_comsol_s_complex_numbers_and_si_units_are_read(file, imported):
    text = (
        "% Model:   fin.mph\n% length (m)   width (m)   lambda0 (µm)   freq (THz)   "
        "S-parameter, 21 component (1)\n1.1E-7   1.2E-7   0.65   461.22   0.3-4.0E-1i\n"
    )
    columns = {"S-parameter, 21 component": "t_xx"}
    dataset = imported(file(text), columns=columns, convention="engineering")
    assert (dataset.points().tolist(), dataset.wavelengths.tolist()) == ([[110, 120]], [650])
    assert dataset.array("t_xx").item() == pytest.approx(0.3 + 0.4j)


def test_one_curve_of_lumerical_takes_its_parameters_from_the_user(file, imported):
    path = file("lambda(m), Y\n7.5e-07, -0.25\n6.5e-07, -0.5\n")
    with pytest.raises(InputError, match="--at NAME=VALUE"):
        imported(path)
    at = {"length": 100, "width": "120"}
    dataset = imported(path, columns={"Y": "transmittance_x (negated)"}, at=at)
    assert dataset.array("transmittance_x").tolist() == [[0.5, 0.25]]


@pytest.mark.parametrize(
    ("source", "columns", "name", "expected"),
    [
        ("amp_dBbr.csv", {"S21": "t_xx_abs"}, "t_xx", [10**-0.15, 0.1]),
        ("amp_pct.csv", {}, "t_xx", [0.9, 0.8]),
        ("pw_percent.csv", {}, "transmittance_x", [0.009, 0.004]),
        ("wide_mixed.csv", {}, "transmittance_x", [0.9, 0.008, 1]),
        ("length,width,T@0.65um,T_dB@700 nm\n100,120,0.5,-10\n", T, "transmittance_x", [0.5, 0.1]),
        ("length,width,wavelength,T_dB\n100,120,700,-10\n", T, "transmittance_x", [0.1]),
    ],
)
def test_each_column_has_its_own_unit(file, imported, source, columns, name, expected):
    dataset = imported(file(source), columns=columns, convention="physics")
    np.testing.assert_allclose(dataset.array(name), [expected], rtol=1e-6)


def test_the_study_s_names_come_first(file, imported):
    dataset = imported(file("ff.csv"), file("ff.yaml"))
    assert (dataset.points().tolist(), dataset.wavelengths.tolist()) == ([[0.3]], [650, 700])


HEAD = "length,width,wavelength,"


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("typo.csv", {"columns": {"r": "reflectance_x"}}, "no column named 'r'. Did you mean 'R'"),
        ("typo.csv", {"columns": {"R": "reflectence_x"}}, "Did you mean 'reflectance_x'"),
        ("typo.csv", {"output": "reflectance_x"}, "--output is for wide tables"),
        ("lambda_c.mat", {}, "transmittance_x is complex"),
        ("square.mat", {}, "ambiguous.*--axes row,wavelength or --axes wavelength,row"),
        ("square.mat", {"axes": "length,wavelength"}, "The named axes do not fit"),
        ("v73.mat", {}, "no column named length.*but names T"),
        ("empty.npz", {}, "is empty"),
        ("cut2.mat", {}, "may be cut short"),
        ("amp_dBbr.csv", {"columns": {"S21": "t_xx_re"}}, "cannot be t_xx_re"),
        (HEAD + "t_xx_abs,t_xx_phase (deg)\n100,120,650,90,0\n", {}, "runs from 90 to 90"),
        (HEAD + "t_xx_re,t_xx_im\n100,120,650,1,1\n", {}, r"\|t_xx\| runs from 1.41"),
        (HEAD + "t_xx_abs,t_xx_phase\n100,120,650,1,0\n", {}, r"Put \(deg\) or \(rad\)"),
        (HEAD + "transmittance_x (mW)\n100,120,650,0.5\n", {}, "is in 'mw'"),
        (HEAD + "T (%)\n100,120,650,1\n", {"columns": {"T": "transmittance_x (dB)"}}, "is in %"),
    ],
)
def test_an_unclear_file_is_refused_and_makes_no_dataset(
    file, imported, tmp_path, source, options, cause
):
    with pytest.raises(InputError, match=cause):
        imported(file(source), convention="physics", **options)
    assert not (tmp_path / "out-0").exists()


def test_wavelengths_may_be_the_first_axis(file, imported):
    dataset = imported(file("ndgrid_wlfirst.mat"))
    assert dataset.points()[0].tolist() == [100, 90]
    np.testing.assert_allclose(dataset.array("transmittance_x")[0], [0.111, 0.112, 0.113, 0.114])


def test_axes_of_one_length_are_named_by_the_user(file, imported):
    dataset = imported(file("square.mat"), axes="wavelength,row")
    np.testing.assert_allclose(dataset.array("transmittance_x")[0], [0.101, 0.102, 0.103])


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_axes_of_different_lengths_may_come_in_any_order(tmp_path, imported, order):
    arrays = {"length": LENGTH, "width_um": WIDTH / 1e3, "wl": BAND, "T": GRID.transpose(order)}
    np.savez(tmp_path / "s.npz", **arrays)
    assert_is_grid(imported(tmp_path / "s.npz", columns=T))


def test_everything_may_come_from_meshgrid(tmp_path, imported):
    length, width, band = np.meshgrid(LENGTH, WIDTH, BAND)
    arrays = {"length": length, "width": width, "lambda": band, "T": GRID.swapaxes(0, 1)}
    savemat(tmp_path / "s.mat", arrays)
    assert_is_grid(imported(tmp_path / "s.mat", columns=T))


def test_matlab_7_3_has_its_axes_reversed(file, tmp_path, imported):
    assert array_files.read_arrays(file("v73.mat"))["T"].values.shape == (4, 3, 2)
    arrays = {"length": LENGTH, "width": WIDTH, "wl": BAND, "T": GRID, "t_xx": GRID * 1j}
    save_hdf5_mat(tmp_path / "s.mat", arrays)
    dataset = imported(tmp_path / "s.mat", columns=T, axes="length,width,wl", convention="physics")
    assert_is_grid(dataset)
    np.testing.assert_array_equal(dataset.array("t_xx"), 1j * dataset.array("transmittance_x"))


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_a_lumerical_dataset_names_its_own_axes(tmp_path, imported, version):
    groups = [["lambda", "f"], ["width"], ["length"]]
    if version == "7":
        parameters = np.empty((3, 1), object)
        for at, names in enumerate(groups):
            parameters[at, 0] = np.array(
                [(n, n) for n in names], [("variable", "O"), ("name", "O")]
            )
    else:
        parameters = [{"variable": names if names[1:] else names[0]} for names in groups]
    band, spectra = BAND[:3] / 1e9, GRID.T[None, None, :3]  # as many wavelengths as widths
    dataset = {"lambda": band, "f": 299_792_458 / band, "length": LENGTH / 1e9, "width": WIDTH}
    dataset |= {"T": spectra, "Lumerical_dataset": {"parameters": parameters}}
    (savemat if version == "7" else save_hdf5_mat)(tmp_path / "s.mat", {"sweep": dataset})
    with pytest.raises(InputError, match=r"NAME \(m\)"):
        imported(tmp_path / "s.mat", columns=T)
    found = imported(tmp_path / "s.mat", columns=T | {"length": "length (m)"})
    np.testing.assert_allclose(found.array("transmittance_x"), GRID.reshape(6, 4)[:, :3], 1e-6)


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_a_square_export_comes_back_without_help(file, tmp_path, imported, suffix):
    first = imported(file("square.mat"), axes="wavelength,row")
    export_dataset(first.folder, tmp_path / f"d.{suffix}")
    assert imported(tmp_path / f"d.{suffix}").table() == first.table()


@pytest.mark.parametrize("source", ["comsol.csv", "wide_mixed.csv", "square.mat"])
def test_a_file_past_the_limit_is_refused(file, imported, monkeypatch, source):
    monkeypatch.setattr(naming, "MAX_VALUES", 4)
    monkeypatch.setattr(array_files, "MAX_BYTES", 32)
    with pytest.raises(InputError, match="the limit is"):
        imported(file(source))


def test_an_import_leaves_a_user_s_files_alone(file, fin, tmp_path):
    (notes := tmp_path / ".notes.tmp").write_text("mine")
    assert import_dataset(file("comsol.csv"), fin, tmp_path) == 2
    assert notes.read_text() == "mine"


def test_an_npz_export_joins_all_shards(file, fin, tmp_path):
    for length in (100, 200):
        path = file(f"wavelength,T\n650,0.5\n700,{length / 1000}\n")
        import_dataset(path, fin, tmp_path / "data", columns=T, at={"length": length, "width": 90})
    export_dataset(tmp_path / "data", tmp_path / "d.npz")
    with np.load(tmp_path / "d.npz") as arrays:
        assert arrays["length"].tolist() == [100, 200]
        np.testing.assert_allclose(arrays["transmittance_x"], [[0.5, 0.1], [0.5, 0.2]])
