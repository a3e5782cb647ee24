"""The dataset server on a million rows, beside pyarrow reading the same files directly.

The rows have the nanofin study's 30 columns, filled with random numbers. The server is the real
command in a process of its own, reached over loopback. Each pair is timed in turns.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import httpx2
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from metafarm import load_study, open_dataset
from metafarm.common.storage import Folder
from metafarm.dataset import open_writer
from metafarm.dataset.schema import Header, digest, encode, list_column
from metafarm.solvers import SolverSpec

CLIENTS, BUSY_SECONDS = 32, 10
THRESHOLDS = itertools.count(200, 0.01)  # no filter is asked twice, so no answer is remembered


def add_shards(path: Path, shards: int, rows: int) -> None:
    study, folder = load_study("nanofin"), Folder.at(path)
    header = Header(study, SolverSpec("yee", study.settings()), 1)
    with open_writer(folder, header):
        first = len(open_dataset(folder).shards)
    for number in range(first, first + shards):
        write_shard(folder, header, number, rows)


def write_shard(folder: Folder, header: Header, number: int, rows: int) -> None:
    random = np.random.default_rng(number)
    points = random.uniform(40, 360, (rows, 2))
    columns = {
        "id": [header.row_id(point) for point in points],
        "derived_from": pa.nulls(rows, pa.string()),
        "length": points[:, 0].copy(),
        "width": points[:, 1].copy(),
        "status": np.where(random.random(rows) < 0.98, "ok", "unconverged"),
        "solver": ["yee"] * rows,
        "cpu_seconds": random.random(rows),
        "energy_error": random.random(rows),
    }
    columns |= {n: list_column(random.random((rows, 4), np.float32)) for n in header.study.outputs}
    data = encode(pa.table(columns))
    folder.write(f"part-{number:06d}-{digest(data)}.parquet", data)


@contextmanager
def server(root: Path) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-c", "from metafarm.cli import main; main()", "serve", str(root)]
    with subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True) as child:
        try:
            assert child.stderr
            url = f"{child.stderr.readline().split()[1]}api/datasets"
            yield url, psutil.Process(child.pid)
        finally:
            child.terminate()


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def compare(title: str, served: Callable[[], object], direct: Callable[[], object], n: int) -> None:
    ours, theirs = zip(*((seconds(served), seconds(direct)) for _ in range(n)), strict=True)
    print(
        f"| {title} | {1e3 * median(ours):,.0f} ms (slowest {1e3 * max(ours):,.0f}) "
        f"| {1e3 * median(theirs):,.0f} ms | {median(theirs) / median(ours):.2f} |"
    )


def page(client: httpx2.Client, url: str, **more: object) -> int:
    where = f""""length" > {next(THRESHOLDS)} AND "status" = 'ok'"""
    answer = client.get(f"{url}/rows", params={"where": where, **more}).raise_for_status().json()
    assert len(answer["rows"]) == 100
    return answer["num_rows_total"]


def direct_page(
    path: Path, offset: int = 0, orderby: str = "", columns: list[str] | None = None
) -> None:
    where = (pc.field("length") > next(THRESHOLDS)) & (pc.field("status") == "ok")
    files = ds.dataset(path)
    if orderby:
        table = files.to_table(columns, filter=where)
        table.take(pc.select_k_unstable(table, 100, [(orderby, "ascending")])).to_pylist()
        return
    files.count_rows(filter=where)
    scanner = files.scanner(filter=where)
    (scanner.take(np.arange(offset, offset + 100)) if offset else scanner.head(100)).to_pylist()


def stream(url: str) -> pa.Table:
    with urlopen(f"{url}/rows?format=arrow") as answer:
        return pa.ipc.open_stream(answer).read_all()


def shards(client: httpx2.Client, url: str) -> pa.Table:
    def fetch(file: dict[str, str]) -> pa.Table:
        with urlopen(file["url"]) as answer:
            return pq.ParquetFile(pa.BufferReader(answer.read())).read()

    with ThreadPoolExecutor(4) as pool:
        return pa.concat_tables(
            pool.map(fetch, client.get(f"{url}/parquet").json()["parquet_files"])
        )


def reader(url: str, cache: Path) -> pa.Table:
    shutil.rmtree(cache, ignore_errors=True)
    return open_dataset(url).table()


def speed(client: httpx2.Client, root: Path, cache: Path) -> None:
    path = root / "full"
    print("| | Served | pyarrow | Speed, served / direct |\n|---|---|---|---|")
    with server(root) as (base, _):
        url = f"{base}/full"
        client.get(f"{base}/quarter/rows")  # so that the first page is not charged for imports
        compare("First filtered page", lambda: page(client, url), lambda: direct_page(path), 1)
        compare("Filtered page", lambda: page(client, url), lambda: direct_page(path), 21)
        middle = page(client, url) // 2
        compare(
            "Filtered page, from the middle",
            lambda: page(client, url, offset=middle),
            lambda: direct_page(path, middle),
            7,
        )
        compare(
            "Filtered page, with `orderby`",
            lambda: page(client, url, orderby="width"),
            lambda: direct_page(path, orderby="width"),
            3,
        )
        few = ["id", "length", "width"]
        compare(
            "Filtered page, with `orderby`, three columns",
            lambda: page(client, url, orderby="width", columns=few),
            lambda: direct_page(path, orderby="width", columns=few),
            5,
        )
        ways = {
            "All rows: Arrow stream": lambda: stream(url),
            "All rows: shards, four at a time": lambda: shards(client, url),
            "All rows: `open_dataset(URL)`, empty cache": lambda: reader(url, cache),
        }
        for title, way in ways.items():
            assert way().equals(
                pq.read_table(path).cast(open_dataset(path).header.table([]).schema)
            )
            compare(title, way, lambda: pq.read_table(path), 5)


def memory(client: httpx2.Client, root: Path, name: str) -> None:
    """The peak of a fresh server that pages, sorts, searches, summarises and streams everything."""
    with server(root) as (base, process), ThreadPoolExecutor(1) as pool:
        url, done = f"{base}/{name}", threading.Event()
        rows, idle = client.get(url).json()["num_rows"], process.memory_info().rss

        def watch() -> int:
            peak = 0
            while not done.wait(0.005):
                peak = max(peak, process.memory_info().rss)
            return peak

        peak = pool.submit(watch)
        try:
            page(client, url)
            page(client, url, orderby="width")
            search = {"phases": {"t_xx": 1}, "wavelength": 632}
            client.post(f"{url}/nearest", json=search).raise_for_status()
            client.get(f"{url}/statistics").raise_for_status()
            with urlopen(f"{url}/rows?format=arrow") as answer:
                assert sum(map(len, pa.ipc.open_stream(answer))) == rows
        finally:
            done.set()
    print(f"{rows:>9,} rows: {idle / 1e6:.0f} MB idle, {peak.result() / 1e6:.0f} MB at the peak")


def crowd(root: Path) -> None:
    folder = Folder.at(root / "full")
    dataset, waits, errors = open_dataset(folder), [], []

    def ask(url: str, end: float) -> None:
        with httpx2.Client(timeout=120) as client:
            while time.monotonic() < end:
                try:
                    waits.append(seconds(lambda: page(client, url)))
                except (httpx2.HTTPError, AssertionError) as error:
                    errors.append(error)

    with server(root) as (base, _), ThreadPoolExecutor(CLIENTS) as pool:
        end, written = time.monotonic() + BUSY_SECONDS, 0
        asking = pool.map(ask, [f"{base}/full"] * CLIENTS, [end] * CLIENTS)
        while time.monotonic() < end:
            write_shard(folder, dataset.header, len(dataset.shards) + written, 1000)
            written += 1
            time.sleep(0.25)
        list(asking)
    print(
        f"{CLIENTS} clients while {written} shards were written: {len(waits):,} pages, "
        f"{len(errors)} errors, median wait {1e3 * median(waits):,.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--shard-rows", type=int, default=20_000, help="The writer's largest.")
    given = parser.parse_args()
    count = given.rows // given.shard_rows
    with tempfile.TemporaryDirectory() as scratch, httpx2.Client(timeout=300) as client:
        root, cache = Path(scratch, "root"), Path(scratch, "cache")
        os.environ["METAFARM_CACHE"] = str(cache)
        os.environ.pop("METAFARM_TOKEN", None)
        add_shards(root / "full", count, given.shard_rows)
        dataset = open_dataset(root / "full")
        # The other sizes are links to the same shards, under new numbers.
        for name, size in (("quarter", count // 4), ("fourfold", 4 * count)):
            add_shards(root / name, 0, 0)
            for at, shard in enumerate((dataset.shards[1:] * 4)[:size], 1):
                link = root / name / f"part-{at:06d}-{shard.split('-')[2]}"
                link.hardlink_to(root / "full" / shard)
        size = sum(file.stat().st_size for file in (root / "full").iterdir())
        print(f"{given.rows:,} rows in {count} shards, {size / 1e6:.0f} MB; {os.cpu_count()} CPUs")
        speed(client, root, cache)
        for name in ("quarter", "full", "fourfold"):
            memory(client, root, name)
        crowd(root)


if __name__ == "__main__":
    main()
