"""Bad requests, bad folders and the guards, all on this module's own servers and files."""

import io
import os
import shutil
import socket
import subprocess
import sys

import httpx2
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from metafarm import MetafarmError, open_dataset, serve
from metafarm.dataset.schema import digest, encode
from metafarm.server import app
from served_data import TOKEN, serving


def flipped(shard):
    """Its bytes, with one bit changed among a spectrum's values."""
    data = bytearray(shard.read_bytes())
    data[pq.read_metadata(shard).row_group(0).column(9).data_page_offset + 500] ^= 1
    return data


def refused(answer, status, cause):
    assert answer.status_code == status, answer.text
    assert cause in answer.json()["error"]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("where", "length > 1; DROP TABLE rows", "cannot read '; DROP"),
        ("where", "length > 1 -- comment", "cannot read"),
        ("where", "length > (SELECT 1)", "cannot read"),
        ("where", "read_text(secret) = 'a'", "no function"),
        ("where", "length > 1 OR 1 = 1", "must name a column"),
        ("where", "lenght > 1", "Did you mean 'length'"),
        ("where", "length >", "ends too soon"),
        ("where", "length", "must be a condition"),
        ("where", "length > '200'", "where a number value must"),
        ("where", "status IN ('ok', 1)", "where a text value must"),
        ("where", "transmittance_x > 0.5", "mean(transmittance_x)"),
        ("where", "at(transmittance_x, 0.6) > 0", "nearest sample is at 500"),
        ("where", "mean(transmittance_x, 1, 2) > 0", "run from 500 to 700"),
        ("where", "phase(length, 500) > 0", "keeps: t_xx, t_yy"),
        ("where", "NOT " * 1000 + "length > 1", "Shorten it"),
        ("columns", "id, 'text'", "names no column"),
        ("columns", "*", "cannot read"),
        ("orderby", "length sideways", "cannot read"),
        ("orderby", "t_xx_re", "holds a list"),
        ("offset", "-1", "offset"),
        ("length", "1000000", "format=arrow"),
        ("format", "xlsx", "format"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_query_is_refused_with_its_cause(api, name, value, cause):
    refused(api.get("datasets/fins/rows", params={name: value}), 422, cause)


@pytest.mark.parametrize(
    ("search", "cause"),
    [
        ({}, "either `target` or `phases`"),
        ({"target": [1, 2]}, "2 values for 21 wavelengths"),
        ({"target": [1], "column": "length"}, "no spectrum 'length'"),
        ({"phases": {"t_xx": 1}}, "go together"),
        ({"phases": {"t_xx": 1}, "wavelength": 900}, "no sample at 900"),
        ({"target": [1] * 21, "where": "length > 1) OR (length > 1"}, "cannot read"),
        ({"target": [1] * 21, "k": 10**6}, "k: "),
    ],
)
def test_a_bad_search_is_refused_with_its_cause(api, search, cause):
    refused(api.post("datasets/fins/nearest", json=search), 422, cause)


def test_oversized_and_writing_requests_are_refused(api):
    refused(api.get("datasets/fins/rows", params={"where": "x" * 9000}), 414, "Shorten")
    refused(api.post("datasets/fins/nearest", content=b" " * (2**20 + 1)), 413, "1 MB")
    refused(api.post("datasets/fins/nearest", content=iter([b"{}"])), 411, "Content-Length")
    for method in ("PUT", "DELETE", "PATCH"):
        refused(api.request(method, "datasets/fins"), 405, "read-only")


def test_only_loopback_names_pass_the_host_check(api):
    for host in ("localhost:1", "127.0.0.1", "[::1]:80"):
        assert api.get("datasets", headers={"Host": host}).status_code == 200
    for host in ("other.example", "localhost.other.example", "other.example@localhost", "[", ""):
        refused(api.get("datasets", headers={"Host": host}), 400, "Host")


def test_other_addresses_need_a_token(root, monkeypatch):
    monkeypatch.setattr(app.socket, "create_server", None)  # so that a failure opens no port

    with pytest.raises(MetafarmError, match="needs a token"):
        serve(root, host="0.0.0.0")
    with pytest.raises(MetafarmError, match="16 or more"):
        serve(root, token="short")


def test_a_busy_port_and_a_missing_root_are_named(root):
    with (
        socket.create_server(("127.0.0.1", 0)) as busy,
        pytest.raises(MetafarmError, match="--port"),
    ):
        serve(root, port=busy.getsockname()[1])
    with pytest.raises(MetafarmError, match="no folder"):
        serve(root / "missing")


def test_a_token_guards_every_route(root, monkeypatch):
    with serving(root, TOKEN) as url, httpx2.Client(base_url=url) as client:
        dataset = f"{url}/api/datasets/fins"
        for path in ("/", "/docs", "/openapi.json", "/page/main.js", f"{dataset}?token=wröng"):
            refused(client.get(path), 401, "token")
        with pytest.raises(MetafarmError, match="Set METAFARM_TOKEN"):
            open_dataset(dataset)

        listed = client.get(f"{dataset}/parquet?token={TOKEN}").json()["parquet_files"]
        assert len(pd.read_parquet(listed[1]["url"])) == 50
        assert TOKEN not in repr(open_dataset(f"{dataset}?token={TOKEN}").folder)
        monkeypatch.setenv("METAFARM_TOKEN", TOKEN)
        assert len(open_dataset(dataset).table()) == 200
        page = client.get(f"/?token={TOKEN}", follow_redirects=True)
        assert (page.status_code, page.url.query) == (200, b"")


def test_no_name_or_link_leads_out_of_the_root(root, tmp_path):
    served, outside = tmp_path / "served", tmp_path / "served-not"
    for place in (outside, served / "plain", served / "linked-shard", served / "linked-log"):
        shutil.copytree(root / "fins", place)
    shard = open_dataset(outside).shards[1]
    (served / "link").symlink_to(outside)
    (served / "loop").symlink_to(served)
    (served / "knot").symlink_to(served / "knot")
    (served / "dangling").symlink_to(tmp_path / "gone")
    if sys.platform == "linux":
        (served / os.fsdecode(b"latin-\xe9")).touch()
    (served / "linked-shard" / shard).unlink()
    (served / "linked-shard" / shard).symlink_to(outside / shard)
    (served / "linked-log" / "_failures.jsonl").symlink_to(outside / "_dataset.json")
    (served / "plain" / "_notes.txt").write_text("private")

    with serving(served) as url, httpx2.Client(base_url=f"{url}/api/") as api:
        listed = {d["name"]: "error" in d for d in api.get("datasets").json()["datasets"]}
        assert listed == {"linked-log": False, "linked-shard": True, "plain": False}
        for name in (
            "link",
            "knot",
            "..%2Fserved-not",
            "plain/%2e%2e/%2e%2e/served-not",
            outside,
            "a%00",
        ):
            refused(api.get(f"datasets/{name}/rows"), 404, "no dataset")
        for name in ("_notes.txt", "%2e%2e", ".lock"):
            refused(api.get(f"datasets/plain/files/{name}"), 404, "no file")
        for path in ("shard/rows", f"shard/files/{shard}", "log/files/_failures.jsonl"):
            refused(answer := api.get(f"datasets/linked-{path}"), 409, "leads out")
            assert str(tmp_path) not in answer.text


@pytest.mark.parametrize("damage", ["cut", "flipped", "not json", "no study"])
def test_one_corrupt_dataset_leaves_the_others_served(own_api, root, tmp_path, damage):
    for name in ("good", "bad"):
        shutil.copytree(root / "fins", tmp_path / name)
    assert own_api.get("datasets/bad/parquet").status_code == 200  # no cache may hide the damage
    shard = tmp_path / "bad" / open_dataset(root / "fins").shards[1]
    data = flipped(shard)
    target, content, cause = {
        "cut": (shard, data[:1000], f"bad/{shard.name} is corrupt"),
        "flipped": (shard, data, f"bad/{shard.name} is corrupt"),
        "not json": (shard.with_name("_dataset.json"), b"{", "damaged"),
        "no study": (shard.with_name("_dataset.json"), b'{"format_version": 1}', "damaged"),
    }[damage]
    target.write_bytes(content)

    for route in ("rows", "statistics", "parquet", f"files/{shard.name}"):
        refused(own_api.get(f"datasets/bad/{route}"), 409, cause)
    assert [d["name"] for d in own_api.get("datasets").json()["datasets"]] == ["bad", "good"]
    assert own_api.get("datasets/good/rows").json()["num_rows_total"] == 200


def test_a_stream_that_meets_damage_is_cut_off_not_ended(own_api, root, tmp_path):
    shutil.copytree(root / "fins", tmp_path / "bad")
    shard = tmp_path / "bad" / open_dataset(root / "fins").shards[-1]
    shard.write_bytes(flipped(shard))

    with pytest.raises(httpx2.TransportError):
        own_api.get("datasets/bad/rows?format=csv")


def test_text_in_a_shard_stays_text_in_a_spreadsheet(own_api, root, tmp_path):
    texts = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", 'a,"b"\n=1']
    table = open_dataset(root / "fins").table()[: len(texts)]
    data = encode(table.set_column(table.column_names.index("solver"), "solver", pa.array(texts)))
    (folder := tmp_path / '=odd "name"').mkdir()
    shutil.copy(root / "fins" / "_dataset.json", folder)
    (folder / f"part-000000-{digest(data)}.parquet").write_bytes(data)

    answer = own_api.get(f"datasets/{folder.name}/rows?format=csv&columns=solver")

    cells = list(pd.read_csv(io.StringIO(answer.text)).solver)
    assert cells == [f"'{text}" for text in texts[:-1]] + texts[-1:]
    assert answer.headers["Content-Disposition"] == 'attachment; filename="odd-name.csv"'


def test_the_command_serves_on_loopback_without_torch_or_ray(root):
    script = (
        "import sys; sys.modules.update(torch=None, ray=None); "
        "from metafarm.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "serve", root, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[1]
            assert url.startswith("http://127.0.0.1:")
            assert httpx2.get(f"{url}api/models/fin-model").json()["study"]["name"] == "fins"
        finally:
            server.terminate()
