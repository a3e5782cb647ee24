"""Shards, snapshots, growth, buckets, and other tools as clients."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import duckdb
import httpx2
import mlcroissant
import numpy as np
import pandas as pd
import pyarrow.fs
import pytest
from fsspec.implementations.http import HTTPFileSystem
from moto.server import ThreadedMotoServer

from metafarm import open_dataset
from served_data import serving, write


@pytest.fixture
def files(api):
    return api.get("datasets/fins/parquet").json()["parquet_files"]


def test_shards_come_with_their_hashes(api, root, files):
    assert [file["filename"] for file in files] == open_dataset(root / "fins").shards
    for file in files:
        stored = (root / "fins" / file["filename"]).read_bytes()
        assert api.get(file["url"]).content == stored
        assert (file["sha256"], file["size"]) == (hashlib.sha256(stored).hexdigest(), len(stored))


def test_downloads_support_range_and_etag(api, files):
    url, size = files[1]["url"], files[1]["size"]
    whole = api.get(url)

    def get(**headers):
        return api.get(url, headers={name.replace("_", "-"): v for name, v in headers.items()})

    for asked, part in (("4-9", slice(4, 10)), ("-8", slice(-8, None)), ("7-", slice(7, None))):
        answer = get(Range=f"bytes={asked}")
        assert (answer.status_code, answer.content) == (206, whole.content[part])
    assert get(Range="bytes=5-999999999").headers["Content-Range"] == f"bytes 5-{size - 1}/{size}"
    assert get(Range=f"bytes={size}-").status_code == 416
    assert get(If_None_Match=whole.headers["ETag"]).status_code == 304
    assert get(Range="bytes=0-3", If_Range='"another"').content == whole.content
    assert api.head(url).headers["Content-Length"] == str(size)


class Http(HTTPFileSystem):
    """DuckDB's own HTTP reader is an extension that it downloads; this one needs no network."""

    protocol = "http"

    def modified(self, path):
        return datetime.fromtimestamp(0, UTC)


def test_pandas_and_duckdb_read_straight_from_the_server(files, frame):
    urls = [file["url"] for file in files]
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.register_filesystem(Http())

    read = pd.concat(map(pd.read_parquet, urls), ignore_index=True)
    counted = database.read_parquet(urls).filter("length > 200").count("*").fetchall()

    pd.testing.assert_frame_equal(read, frame)
    assert counted == [((frame.length > 200).sum(),)]


def test_mlcroissant_loads_every_record(address, frame, monkeypatch, tmp_path):
    from etils import epath
    from mlcroissant._src.core import constants

    monkeypatch.setattr(constants, "DOWNLOAD_PATH", epath.Path(tmp_path))

    dataset = mlcroissant.Dataset(f"{address}/api/datasets/fins/croissant")

    records = {record["rows/id"].decode(): record for record in dataset.records("rows")}
    assert sorted(records) == sorted(frame.id)
    assert records[frame.id[77]]["rows/length"] == frame.length[77]
    np.testing.assert_array_equal(records[frame.id[77]]["rows/t_xx_re"], frame.t_xx_re[77])


def test_a_snapshot_stays_the_same_while_the_dataset_grows(own_api, tmp_path, study):
    assert own_api.get("datasets").json() == {"datasets": []}
    write(tmp_path / "growing", study, 0, 1)
    assert own_api.get("datasets/growing/rows", params={"where": "length > 0"}).json()["rows"] == []
    assert own_api.get("datasets/growing/statistics").json()["num_examples"] == 0
    write(tmp_path / "growing", study, 1, 10)
    before = own_api.get("datasets/growing/rows").json()

    write(tmp_path / "growing", study, 1, 5, seed=1)

    after = own_api.get("datasets/growing/rows").json()
    assert (after["num_rows_total"], after["rows"][:10]) == (15, before["rows"])
    assert after["snapshot"] != before["snapshot"]
    assert own_api.get(f"datasets/growing/rows?snapshot={before['snapshot']}").json() == before
    assert len(open_dataset(tmp_path / "growing", before["snapshot"]).table()) == 10
    unknown = own_api.get("datasets/growing/rows?snapshot=0123")
    assert (unknown.status_code, "no snapshot" in unknown.json()["error"]) == (404, True)


def test_32_clients_see_whole_shards_during_a_write(own_api, tmp_path, study):
    write(tmp_path / "busy", study, 1, 10)

    def read(_):
        page = own_api.get("datasets/busy/rows?columns=id&length=1000&orderby=width").json()
        return page["num_rows_total"], len({entry["row"]["id"] for entry in page["rows"]})

    with ThreadPoolExecutor(33) as pool:
        writing, seen = pool.submit(write, tmp_path / "busy", study, 12, 10, seed=1), []
        while not seen or not writing.done():
            seen += pool.map(read, range(32))
        writing.result()

    assert all(total == distinct and total % 10 == 0 for total, distinct in seen)
    assert read(0) == (130, 130)


@pytest.mark.parametrize("name", ["runs/rows", "files/a", "runs/files"])
def test_a_folder_may_be_named_like_a_route(own_api, tmp_path, study, name):
    write(tmp_path / name, study, 1, 3)

    assert own_api.get(f"datasets/{name}/").json()["name"] == name
    assert len(open_dataset(f"{own_api.base_url}datasets/{name}").table()) == 3


def test_a_root_that_is_a_dataset_is_named_after_itself(root):
    with serving(root / "fins") as url:
        listed = httpx2.get(f"{url}/api/datasets").json()["datasets"]
        assert [entry["name"] for entry in listed] == ["fins"]
        assert httpx2.get(f"{url}/api/datasets/fins").json()["num_rows"] == 200


def test_a_bucket_is_served_like_a_folder(root, frame, monkeypatch):
    s3 = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    s3.start()
    endpoint = f"http://127.0.0.1:{s3.get_host_and_port()[1]}"
    keys = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true"}
    for name, value in (keys | {"ENDPOINT_URL": endpoint}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    try:
        bucket = pyarrow.fs.S3FileSystem(
            endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True
        )
        bucket.create_dir("served")
        pyarrow.fs.copy_files(str(root), "served/lab", destination_filesystem=bucket)
        with serving("s3://served/lab") as url, httpx2.Client(base_url=f"{url}/api/") as api:
            assert len(api.get("datasets").json()["datasets"]) == 3
            page = api.get("datasets/fins/rows", params={"where": "length > 200"}).json()
            assert page["num_rows_total"] == (frame.length > 200).sum()
            shard = api.get("datasets/fins/parquet").json()["parquet_files"][1]["url"]
            assert api.get(shard, headers={"Range": "bytes=-4"}).content == b"PAR1"
            assert list(open_dataset(f"{url}/api/datasets/fins").to_pandas().id) == list(frame.id)
            stored = json.loads((root / "fin-model" / "model.json").read_text())
            assert api.get("models/fin-model").json()["provenance"] == stored["provenance"]
    finally:
        s3.stop()


def test_openapi_lists_the_routes(address):
    paths = httpx2.get(f"{address}/openapi.json").json()["paths"]

    routes = ("rows", "statistics", "parquet", "croissant", "nearest")
    assert {f"/api/datasets/{{name}}/{route}" for route in routes} <= set(paths)
