"""Rows, statistics and searches, each against pandas, NumPy or DuckDB on the same files."""

import io

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metafarm import open_dataset
from metafarm.server import query, shards
from served_data import WAVELENGTHS, fin_outputs, fins, write


def rows(api, **params):
    answer = api.get("datasets/fins/rows", params=params)
    assert answer.status_code == 200, answer.text
    return answer


def indices(answer):
    return [entry["row_idx"] for entry in answer.json()["rows"]]


def amplitude(frame, stem):
    return np.stack(frame[f"{stem}_re"]).astype(float) + 1j * np.stack(frame[f"{stem}_im"])


def test_datasets_are_listed_by_folder_and_described(api, root):
    listed = {entry["name"]: entry["num_rows"] for entry in api.get("datasets").json()["datasets"]}
    about = api.get("datasets/fins").json()

    assert listed == {"fins": 200, "group/posts 9×9": 6, "markup <b>": 5}
    assert about["snapshot"] == open_dataset(root / "fins").snapshot
    assert about["num_bytes"] == sum(f.stat().st_size for f in (root / "fins").glob("*.parquet"))
    assert about["study"]["parameters"]["length"] == {"min": 40, "max": 360}
    assert (about["unit"], about["wavelengths"]) == ("nm", WAVELENGTHS.tolist())
    assert "exp(-iωt)" in about["conventions"]["time"]
    assert [f["name"] for f in about["features"]] == pq.read_table(root / "fins").column_names


def test_a_page_across_shards_holds_the_stored_values(api, root):
    page = rows(api, offset=45, length=60).json()

    assert page["num_rows_total"] == 200
    assert [entry["row_idx"] for entry in page["rows"]] == list(range(45, 105))
    assert [e["row"] for e in page["rows"]] == pq.read_table(root / "fins")[45:105].to_pylist()
    assert rows(api, offset=10**9).json()["rows"] == []


@pytest.mark.parametrize(
    "where",
    [
        '"length" > 200 AND "status" = \'ok\'',
        "length < 100 or width >= 300 and not status <> 'ok'",
        "(length < 100 OR width >= 300) AND cpu_seconds != 0",
        "length NOT BETWEEN 100 AND 2.5e2 AND status IN ('unconverged', 'it''s')",
        "abs(length - width) * 2 < length / 3 + -5",
        "derived_from IS NULL AND cpu_seconds NOT IN (0, 0.1, -1)",
        "NOT derived_from IN ('a') OR width > 350",
        "length > 1000",
    ],
)
def test_where_means_what_it_does_in_sql(api, frame, where):
    table = pa.Table.from_pandas(frame.reset_index(names="row_idx"))
    wanted = [row[0] for row in duckdb.from_arrow(table).filter(where).fetchall()]

    page = rows(api, where=where, columns="id", offset=3, length=200)

    assert page.json()["num_rows_total"] == len(wanted)
    assert indices(page) == wanted[3:]


def written(form, *parts):
    return st.builds(form.format, *parts)


NUMBERS = st.sampled_from(["0", "2", "150", "2.5e2", "0.1"])
SUMS = st.recursive(
    st.sampled_from(["length", '"width"', "cpu_seconds"]),
    lambda inner: (
        written("{} {} {}", inner, st.sampled_from("+-*"), inner | NUMBERS)
        | written("{}({})", st.sampled_from(["abs", "", " -"]), inner)
    ),
    max_leaves=3,
)
NOT = st.sampled_from(["", "NOT"])
CONDITIONS = st.recursive(
    written("{} {} {}", SUMS, st.sampled_from(["<", "<=", "=", "<>", ">", ">="]), SUMS | NUMBERS)
    | written("{} {} BETWEEN {} AND {}", SUMS, NOT, NUMBERS, NUMBERS)
    | written("{} {} IN ('ok', 'a')", st.sampled_from(["status", "derived_from"]), NOT)
    | written("derived_from IS {} NULL", NOT),
    lambda inner: (
        written("{} {} {} {}", inner, st.sampled_from(["AND", "or"]), NOT, inner)
        | written("{} ({})", NOT, inner)
    ),
    max_leaves=5,
)
seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@pytest.fixture(scope="module")
def in_duckdb(root):
    return duckdb.from_arrow(pq.read_table(root / "fins"))


@seeded
@given(CONDITIONS)
def test_any_condition_selects_what_duckdb_does(api, in_duckdb, where):
    wanted = in_duckdb.filter(where).select("id").fetchall()
    page = rows(api, where=where, columns="id", length=200).json()
    assert [(entry["row"]["id"],) for entry in page["rows"]] == wanted


@seeded
@given(CONDITIONS, st.integers(0, 40), st.text("'\"();,-*/\\\0é1 ", min_size=1, max_size=3))
def test_a_damaged_condition_is_answered_or_refused_with_a_reason(api, where, at, junk):
    answer = api.get("datasets/fins/rows", params={"where": where[:at] + junk + where[at + 1 :]})
    assert answer.status_code == 200 or (answer.is_client_error and "where: " in answer.text)


@pytest.mark.parametrize(("offset", "length"), [(0, 4), (37, 50), (150, 100), (500, 5)])
def test_orderby_sorts_all_shards_and_keeps_ties_in_place(api, frame, monkeypatch, offset, length):
    monkeypatch.setattr(query, "BATCH_VALUES", 16)  # so that candidates are thinned on the way
    wanted = frame[frame.width > 60].sort_values(
        ["cpu_seconds", "status"], ascending=[False, True], kind="stable"
    )[offset : offset + length]

    order = '"cpu_seconds" DESC, status'
    page = rows(api, orderby=order, where="width > 60", offset=offset, length=length)

    assert indices(page) == list(wanted.index)
    assert [entry["row"]["id"] for entry in page.json()["rows"]] == list(wanted.id)


def test_figures_of_merit_are_columns_filters_and_keys(api, frame):
    power, t = np.stack(frame.transmittance_x).astype(float), amplitude(frame, "t_xx")
    mean = np.trapezoid(power, WAVELENGTHS) / 200
    wanted = {
        "mean(transmittance_x)": mean,
        "min(transmittance_x, 550, 600)": power[:, 5:11].min(axis=1),
        "dip(transmittance_x)": WAVELENGTHS[power.argmin(axis=1)],
        "at(transmittance_x, 601)": power[:, 10],
        "power(t_xx, 700)": abs(t[:, -1]) ** 2,
        "(phase(t_xx, 500) - 1) * 2": (np.angle(t[:, 0]) - 1) * 2,
    }
    found = rows(api, columns=",".join(wanted), length=200).json()["rows"]
    best = rows(api, where="max(transmittance_x) < 0.9", orderby="mean(transmittance_x) DESC")

    for name, values in wanted.items():
        np.testing.assert_allclose([entry["row"][name] for entry in found], values, rtol=1e-12)
    ranked = np.argsort(-mean)
    assert indices(best) == [at for at in ranked if power[at].max() < 0.9][:100]


def test_spread_rows_are_evenly_spaced_over_the_matches(api, frame):
    matches = frame.index[frame.length > 100]

    page = rows(api, where="length > 100", length=7, spread=True)

    assert indices(page) == [matches[at * len(matches) // 7] for at in range(7)]


@pytest.mark.parametrize("form", ["arrow", "parquet"])
def test_streams_hold_every_match(api, root, monkeypatch, form):
    monkeypatch.setattr(shards, "BATCH_VALUES", 1000)  # several batches in each shard
    stored = open_dataset(root / "fins").table()

    data = rows(api, where="length > 200", format=form).content

    table = (
        pq.read_table(io.BytesIO(data))
        if form == "parquet"
        else pa.ipc.open_stream(data).read_all()
    )
    assert table.to_pylist() == [row for row in stored.to_pylist() if row["length"] > 200]


def test_an_empty_arrow_stream_is_chosen_by_accept_and_keeps_its_schema(api):
    accept = {"Accept": "application/vnd.apache.arrow.stream"}
    params = {"where": "length < 0", "columns": ["id", "width"], "orderby": "width"}

    answer = api.get("datasets/fins/rows", params=params, headers=accept)

    table = pa.ipc.open_stream(answer.content).read_all()
    assert (len(table), table.column_names) == (0, ["id", "width"])


def test_csv_has_a_column_for_each_wavelength_and_no_formula(api, frame):
    text = rows(api, columns="id,-length,transmittance_x", format="csv").text

    sheet = pd.read_csv(io.StringIO(text), dtype={"id": str})
    assert list(sheet.columns[:3]) == ["id", "'-length", "transmittance_x[500 nm]"]
    np.testing.assert_allclose(sheet["'-length"], -frame.length)
    np.testing.assert_allclose(sheet.iloc[:, 2:], np.stack(frame.transmittance_x), rtol=1e-6)


def test_statistics_agree_with_numpy(api, frame):
    answer = api.get("datasets/fins/statistics").json()
    found = {entry["column_name"]: entry["column_statistics"] for entry in answer["statistics"]}

    assert answer["num_examples"] == 200
    for name in ("length", "cpu_seconds", "energy_error"):  # distinct, tied and constant values
        for figure in ("min", "max", "mean", "median", "std"):
            assert found[name][figure] == pytest.approx(frame[name].agg(figure), abs=1e-12)
    assert found["length"]["histogram"]["hist"] == np.histogram(frame.length)[0].tolist()
    assert found["status"]["frequencies"] == frame.status.value_counts().to_dict()
    assert found["derived_from"]["nan_proportion"] == 1
    spectra = np.stack(frame.transmittance_x).astype(float)
    np.testing.assert_allclose(found["transmittance_x"]["std"], spectra.std(axis=0, ddof=1))


def nearest(api, **search):
    answer = api.post("datasets/fins/nearest", json=search | {"k": 5})
    assert answer.status_code == 200, answer.text
    return indices(answer), [entry["distance"] for entry in answer.json()["rows"]]


def assert_ranked(found, distances, allowed):
    best = pd.Series(distances)[allowed].nsmallest(5)
    assert found[0] == list(best.index)
    np.testing.assert_allclose(found[1], best, rtol=1e-9)


def test_nearest_spectrum_is_that_of_a_full_search(api, frame):
    target = fin_outputs([100.0, 222.0])["transmittance_y"]
    stored = np.stack(frame.transmittance_y)

    whole = nearest(api, column="transmittance_y", target=target.tolist(), where="length > 99")
    ramp = nearest(
        api,
        column="transmittance_y",
        target=[1, 0],
        wavelengths=[600, 500],
        include_unconverged=True,
    )

    allowed = (frame.status == "ok") & (frame.length > 99)
    assert_ranked(whole, np.sqrt(((stored - target) ** 2).mean(axis=1)), allowed)
    errors = stored[:, :11] - np.linspace(0, 1, 11)
    assert_ranked(ramp, np.sqrt((errors**2).mean(axis=1)), frame.index)


def test_nearest_phases_wrap_round_the_circle(api, frame):
    t = np.column_stack([amplitude(frame, stem)[:, 10] for stem in ("t_xx", "t_yy")])
    wanted = np.array([-3.1, 1 + 4 * np.pi])
    search = {"phases": {"t_xx": wanted[0], "t_yy": wanted[1]}, "wavelength": 600}

    errors = (np.angle(t) - wanted + np.pi) % (2 * np.pi) - np.pi
    ok = frame.status == "ok"
    assert_ranked(nearest(api, **search), np.sqrt((errors**2).mean(axis=1)), ok)
    gaps = np.sqrt((abs(t - np.exp(1j * wanted)) ** 2).mean(axis=1))
    assert_ranked(nearest(api, **search, metric="complex"), gaps, ok)


def test_a_study_in_gigahertz_is_asked_in_gigahertz(own_api, tmp_path):
    write(tmp_path / "radio", fins(frequencies_ghz={"min": 4e5, "max": 6e5, "points": 21}), 1, 3)

    page = own_api.get("datasets/radio/rows", params={"columns": "at(transmittance_x, 4.1e5)"})

    found = [value for entry in page.json()["rows"] for value in entry["row"].values()]
    assert found == open_dataset(tmp_path / "radio").array("transmittance_x")[:, 1].tolist()


def test_a_rows_structure_has_its_size(api, frame):
    cell = api.get("datasets/fins/structure", params={"row": 123}).json()

    (ring,) = cell["layers"][0]["regions"][0]["rings"]
    np.testing.assert_allclose(np.ptp(ring, axis=0), [frame.length[123], frame.width[123]])
