"""Materials, targets, points and masks, as people and instruments save them."""

import numpy as np
import pandas as pd
import pytest

from helpers import film_study
from metafarm import import_dataset, load_study
from metafarm.dataset.points import points_in_parts, read_points
from metafarm.errors import InputError
from metafarm.objectives.targets import read_target
from metafarm.study.index_tables import read_permittivity
from metafarm.study.masks import read_mask
from metafarm.study.materials import permittivity
from metafarm.study.spec import MaterialSpec

FILM = 2.05 + 0.008j  # at 700 nm, which is 1.7712 eV, 428.27 THz and 14,285.7 per cm
EPS = "4.202436{0}0.0328"


def index(path, wavelength=700, **keys):
    spec = MaterialSpec(file=path.name, **keys)
    return np.sqrt(permittivity(spec, np.array([wavelength], float), "nm", path.parent)[0])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("nk_savetxt_eps.txt", 4.4**0.5),
        ("nk_spaces.txt", FILM),
        ("rii.csv", FILM),
        ("ease_ev.txt", FILM),
        ("wl\tn\n0.6\t2.0\n0.8\t2.1\n", 2.05),
        ("wl,n\n600,2.0\n800,2.1\n", 2.05),
        ("wl,n\n0.6,2.0\n0.8,2.1\n\nwl,k\n0.5,0\n0.75,0.01\n", FILM),
        (f"Opt. Const. of ITO vs. nm\nWavelength (nm),e1,e2\n700,{EPS.format(',')}\n", FILM),
        ("Opt. Const. of Ta2O5 vs. nm,,\nnm,n,k\n700,2.05,0.008\n", FILM),
        ("Opt. Const. of B-Spline vs. Å\nWavelength(Å)\tn\tk\n7000\t2.05\t0.008\t\n", FILM),
        ("My film, run 3\nnm\nnk\n700\t2.05\t0.008\n800\t2\t0\n", FILM),
        (f"λ / µm;ε′;ε″\n0,7;{EPS.format(';').replace('.', ',')}\n", FILM),
        (f"f_THz Re(eps) Im(eps)\n428.27494 {EPS.format(' ')}\n", FILM),
        ("Wavelength,k,n\nµm,,\n0.7,0.008,2.05\n", FILM),
        ("# wavelength_um,n,k\n0.7 2.05 0.008\n", FILM),
        ("wavenumber (1/cm),n (TiO2),kappa\n14000,2.05,0.008\n15000,2.05,0.008\n", FILM),
        ("wavelength (nm),energy (eV),n\n700,1.7712,2.05+0.008i\n", FILM),
        ("wavelength,permittivity,tan delta\n700,4,0.01\n", (4 + 0.04j) ** 0.5),
        ("wavelength,eps1,eps2\n700,-16,0\n", 4j),
        ("# n and k of a 50 nm film\n700 2.05 0.008\n", FILM),
    ],
)
def test_a_material_table_gives_its_index(file, source, expected):
    assert index(file(source)) == pytest.approx(expected, abs=1e-5)  # the axes have five digits


def test_the_study_may_state_a_table_s_unit(file):
    assert index(file("1.5 2.05 0.008\n2 2.05 0.008\n"), unit="eV") == pytest.approx(FILM)
    with pytest.raises(InputError, match="says nm, and the material's `unit` says um"):
        index(file("nk_spaces.txt"), unit="um")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("nk_4col.txt", "4 columns and no header"),
        ("# permittivity of the film\n700 4.4 0\n", "mentions 'permittivity'"),
        ("# the first column is in THz\n400 2 0\n900 2 0\n", "mentions 'THz'"),
        ("frequency,n,k\n400,2,0\n900,2,0\n", "unit of its frequency"),
        ("wavelength,n,k (1/cm)\n700,2,1400\n", "gives k in 'cm-1'"),
        ("wavelength,n,eps_im\n700,2,1\n", "Name them"),
        ("wavelength,<e1>,<e2>\n700,2,1\n", "Name them"),
        ("wavelength,eps_re,eps_im\n700,4,-0.1\n", "line 2: eps_im is -0.1"),
        ("wavelength,n,k\n700,2,0\n700,2.1,0\n", "two different rows"),
        ("wl,n\n0.2,2\n1000,2\n", "may be in um"),
        ("wl,n\n0.6,2\n0.8,2\n\nwl,k\n0.3,1\n0.5,0\n", "covers 300 to 500 nm"),
    ],
)
def test_an_unclear_material_table_is_refused(file, source, cause):
    with pytest.raises(InputError, match=cause):
        index(file(source))


def test_data_that_ends_at_1000_nm_reaches_it(file, tmp_path):
    page = tmp_path / "page.yml"
    for low, high in ((0.5, 1.0), (1.0, 2.0)):
        assert index(file(f"wavelength (um),n\n{low},2\n{high},2\n"), 1000) == 2
        page.write_text(f"DATA:\n- type: tabulated n\n  data: |\n    {low} 2\n    {high} 2\n")
        assert index(page, 1000) == 2


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("tabulated n", "needs 2 numbers"), ("tabulated NK", "has data of the type")],
)
def test_a_page_s_loss_is_never_passed_over(tmp_path, kind, cause):
    (page := tmp_path / "page.yml").write_text(f"DATA:\n- type: {kind}\n  data: 0.7 2 0.1\n")
    with pytest.raises(InputError, match=cause):
        index(page)


def test_a_target_s_commented_header_gives_its_unit(file, fin):
    x = 299_792.458 / np.array([760, 660, 430, 400])
    expected = np.interp([650, 700], x, [0.2, 0.2, 0.9, 0.1])
    found = read_target(file("tg_comment.txt"), fin, "transmittance_x")
    np.testing.assert_allclose(found, [*expected, np.nan])


@pytest.mark.parametrize(
    "source",
    [
        "wavelength,R\n600,0.1\n800,0.1\n",
        "nm\t%R\n600\t10\n800\t10\n",
        "Energy (eV),Reflection (dB)\n1,-10\n3,-10\n",
        "lambda(m), Y\n6e-07, 0.1\n8e-07, 0.1\n",
        "wavelength,T,R\n600,90%,10%\n800,90%,10%\n",
    ],
)
def test_a_target_is_read_in_its_own_units(file, fin, source):
    np.testing.assert_allclose(read_target(file(source), fin, "reflectance_x"), 0.1)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("tg_R.csv", "--output reflectance_x"),
        ("wavelength,Absorption (%)\n600,1\n800,1\n", "--output absorptance_x"),
        ("wavelength,transmittance_y\n600,1\n800,1\n", "does not predict"),
        ("wavelength,Absorbance\n600,1\n800,1\n", "does not predict"),
        ("wavelength,T (a.u.)\n600,1\n800,1\n", "is in 'a.u.'"),
        ("# my goal, against frequency\n400 1\n800 1\n", "mentions 'frequency'|needs a column"),
    ],
)
def test_a_target_of_another_quantity_is_refused(file, fin, source, cause):
    with pytest.raises(InputError, match=cause):
        read_target(file(source), fin, "transmittance_x")


TWO = [[100, 120], [150, 200]]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("pt_hash2.csv", [[280, 90], *TWO]),
        ("pt_mixed_cr.csv", [*TWO, [160, 210]]),
        ("pt_mid.csv", TWO),
        ("run,length,width\n#1,100,120\n#2,150,200\n", TWO),
        ("length,width\n100,120\n#90,90\n150,200\n", TWO),
        ("length,width\r100,120\r150,200\n", TWO),
        ("length,width,note\n100,120,a\x0cb\u2028c\n150,200,d\n", TWO),
        ("length,width\n100,120\nlength,width\n150,200\n", TWO),
        ("Points,2\nlength (m),width_um\n1e-7,0.12\n1.5e-7,0.2\n", TWO),
        ("```\nlength（nm）,width\n-,-\n１００,120\n150,200\n```\n", TWO),
        ("length,width\num,nm\n0.1,120\n0.15,200\n", TWO),
    ],
)
def test_no_listed_point_is_lost(file, fin, source, expected):
    assert read_points(fin, file(source))[0].tolist() == expected


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("pt_quote.csv", "line 3: a quote .* is opened and not closed"),
        ('length,width,note\n100,120,"2\n150,200,b\n160,210,3"\n', "line 2: a quote"),
        ("name,length,width\na,100,120\n#b,150,200\n", "may name a row or begin a comment"),
        ("length,width\n1o0,12o\n150,200\n", "line 2: '1o0' is not a finite number"),
        ("length;width\n1.200;120,5\n", "may group thousands"),
        ("length,width\n100 nm,120 nm\n", "'100 nm' is not a finite number"),
        ("length,width\n100,\nlength,width\n150,200\n", "line 2: a value is missing"),
        ("# length width\n100 120\n# width length\n150 200\n", "line 3: this header differs"),
        ("fin length width\n100 120\n", "the header has 3 words"),
    ],
)
def test_unclear_points_are_refused(file, fin, source, cause):
    with pytest.raises(InputError, match=cause):
        read_points(fin, file(source))


@pytest.mark.parametrize(
    ("length", "cause"),
    [(["100", "1o0"], "'1o0'"), ([100, "1o0"], "'1o0'"), ([[1, 2], []], "point 1 has 2")],
)
def test_a_bad_value_in_memory_is_named(fin, length, cause):
    with pytest.raises(InputError, match=cause):
        read_points(fin, {"length": length, "width": [100, 100]})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_long_list_of_points_comes_in_parts(fin, tmp_path, suffix):
    count, path = 70_000, tmp_path / f"points.{suffix}"
    frame = pd.DataFrame({"id": np.arange(count).astype(str), "length": np.arange(count) / 4})
    getattr(frame.assign(width=90), f"to_{suffix}")(path, index=False)
    parts = list(points_in_parts(fin, path))
    assert len(parts) > 1
    np.testing.assert_array_equal(np.vstack([own for own, _ in parts])[:, 0], frame["length"])
    assert parts[-1][1][-1].as_py() == str(count - 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_the_usual_encodings_give_the_same_table(file, fin, encoding):
    text = "length (µm),width (µm)\r\n0.1,0.12\r\n0.15,0.2\r\n"
    assert read_points(fin, file(text, encoding))[0].tolist() == TWO


def test_a_mask_of_digits_keeps_its_shape(file):
    assert read_mask(file("m_digits.txt")).tolist() == [[0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("m_blank.csv", "line 2 has empty cells"),
        ("1,1,\n1,1,\n", "line 1 has empty cells"),
        ("0,1,0\n0,1\n", "line 2: 2 values"),
        ("0,,\n0,1,0\n0,1,0\n", "line 2: 3 values"),
        ("00 01\n01 00\n", "Separate all the pixels"),
    ],
)
def test_a_mask_whose_shape_is_unclear_is_refused(file, source, cause):
    with pytest.raises(InputError, match=cause):
        read_mask(file(source))


@pytest.mark.parametrize("title", ["wl", "λ (nm)", "Lambda_0", "wave length [nm]"])
def test_materials_targets_and_imports_share_their_spellings(title, tmp_path):
    film, path = load_study(film_study()), tmp_path / "table.csv"
    path.write_text(f"{title},n\n900,2\n1300,2\n")
    assert read_permittivity(path, None, np.array([1000.0]), "nm") == [4]
    path.write_text(f"{title},Transmission\n900,0.5\n1300,0.5\n")
    assert (read_target(path, film, "transmittance_x") == 0.5).all()
    assert import_dataset(path, film, tmp_path / "rows", at={"a": 80, "b": 100}) == 1
