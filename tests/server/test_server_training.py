"""The Python reader and training, given a URL; and a served model's predictions."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from metafarm import MetafarmError, load_model, open_dataset, train
from metafarm.common.storage import Folder
from metafarm.dataset.points import read_points
from metafarm.dataset.reader import CorruptShard
from metafarm.dataset.remote import Served
from metafarm_training.data.examples import open_examples
from metafarm_training.fitting.batches import Batches
from metafarm_training.fitting.loop import fit
from metafarm_training.fitting.placement import in_process
from metafarm_training.fitting.process import TrainingProcess
from metafarm_training.fitting.train import plan_task, train_on
from metafarm_training.networks import Network
from served_data import RECIPE, TOKEN, fin_outputs, serving, write

POINTS = np.array([[100.0, 250.0], [300.0, 120.0]])


@pytest.fixture
def watched(root):
    """The dataset's URL, and a function that gives the shards downloaded since its last call."""
    paths = []

    def downloaded():
        names = sorted(path.rpartition("/")[2] for path in paths if path.endswith(".parquet"))
        paths.clear()
        return names

    with serving(root, TOKEN, paths) as url:
        yield f"{url}/api/datasets/fins?token={TOKEN}", downloaded


def test_the_reader_downloads_each_shard_once_and_repairs_its_cache(watched, root, shard_cache):
    (url, downloaded), local = watched, open_dataset(root / "fins")

    assert open_dataset(url).table() == local.table()
    assert downloaded() == local.shards
    (shard_cache / local.shards[2]).write_bytes(b"damaged")
    assert open_dataset(url).table() == local.table()
    assert downloaded() == [local.shards[2]]
    assert open_dataset(url).snapshot == local.snapshot


def test_points_are_read_without_the_spectra(watched, root, study):
    url, downloaded = watched

    points, ids = read_points(study, url)

    np.testing.assert_array_equal(points, open_dataset(root / "fins").points())
    assert (len(ids), downloaded()) == (200, [])


def test_a_shard_that_arrives_damaged_is_refused_and_not_kept(address, shard_cache, monkeypatch):
    dataset = open_dataset(f"{address}/api/datasets/fins")
    read = Served.read
    monkeypatch.setattr(Served, "read", lambda folder, name: read(folder, name)[:-1] + b"?")

    with pytest.raises(CorruptShard, match="does not match its hash"):
        dataset.table()
    assert not list(shard_cache.glob("part-*"))


def test_a_wrong_url_is_explained(root):
    with serving(root) as url:
        for path, cause in (("/fins", "not a dataset's URL"), ("/api/datasets/f", "no dataset")):
            with pytest.raises(MetafarmError, match=cause):
                open_dataset(url + path)
        dataset = open_dataset(f"{url}/api/datasets/fins")
        with pytest.raises(MetafarmError, match="read-only"):
            dataset.folder.write("note", b"")
    with pytest.raises(MetafarmError, match="is running there"):
        dataset.table()


def test_each_worker_fetches_only_its_share(watched, root, study, monkeypatch, tmp_path):
    (url, downloaded), local = watched, open_dataset(root / "fins")
    examples = open_examples(url).with_twins()
    assert downloaded() == []

    seen = []
    for rank in range(2):
        monkeypatch.setenv("METAFARM_CACHE", str(tmp_path / str(rank)))  # a machine each
        batches = Batches(examples, len(examples), 1e9, TrainingProcess(rank, 2), 0)
        network = Network(None, study, 1)
        batch = batches.take(network, len(examples), 0, 0, 0)
        points = (batch.inputs * network.half_range + network.center).numpy()
        seen += points.round(2).tolist()
        assert downloaded() == local.shards[1 + 2 * rank : 3 + 2 * rank]
        truth = [np.hstack([fin_outputs(p)[name] for name in study.outputs]) for p in points]
        np.testing.assert_allclose(batch.targets, truth, atol=1e-6)
    # 172 rows are ok, and each has a mirror image.
    assert len(seen) == len(np.unique(seen, axis=0)) == 2 * 172


def test_all_workers_stop_if_one_cannot_fetch_its_share(root, tmp_path):
    shutil.copytree(root / "fins", tmp_path / "fins")
    barrier, offered = threading.Barrier(2, timeout=30), [None, None]

    def work(rank):
        def gather(value):
            offered[rank] = value
            barrier.wait()
            return list(offered)

        with pytest.raises(MetafarmError, match=f"{last} is corrupt"):
            fit(task, TrainingProcess(rank, 2, gather=gather))

    with serving(tmp_path) as url:
        task = plan_task(open_examples(f"{url}/api/datasets/fins"), RECIPE, 0)
        last = task.examples.shards[-1].name
        (tmp_path / "fins" / last).write_bytes(b"damaged")
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, range(2)))


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_training_from_a_url_resumes_from_a_checkpoint(address, optimizer):
    stages = (RECIPE.stages[0].model_copy(update={"optimizer": optimizer}),)
    recipe = RECIPE.model_copy(update={"checkpoint_seconds": 0, "stages": stages})
    task, saved = plan_task(open_examples(f"{address}/api/datasets/fins"), recipe, 0), []
    whole = fit(task, TrainingProcess(save=saved.append))

    resumed = fit(task, TrainingProcess(resume=saved[199], save=saved.append))

    assert len(saved) == 250 + 50
    assert resumed.weights == whole.weights


def test_a_model_records_the_snapshot_that_a_url_pins(own_api, tmp_path, study):
    write(tmp_path / "data", study, 1, 14)
    snapshot, url = open_dataset(tmp_path / "data").snapshot, f"{own_api.base_url}datasets/data"
    write(tmp_path / "data", study, 1, 14, seed=1)

    examples = open_examples(f"{url}?snapshot={snapshot}")
    train_on(examples, Folder.at(tmp_path / "model"), RECIPE, 0, in_process)

    (listed,) = own_api.get("models").json()["models"]
    assert listed["provenance"]["datasets"] == [{"name": "data", "snapshot": snapshot, "url": url}]
    assert listed["provenance"]["rows"] == 12


def test_two_ray_workers_train_from_a_url_as_one_does_from_the_folder(watched, root, tmp_path):
    url, downloaded = watched

    model = train(url, tmp_path / "model", recipe=RECIPE, workers=2)

    assert downloaded() == open_dataset(root / "fins").shards[1:]
    assert TOKEN not in (tmp_path / "model" / "model.json").read_text()
    # The batches are the same, so only rounding differs; the model's own error is about 1e-2.
    wanted = load_model(root / "fin-model").evaluate(POINTS)
    np.testing.assert_allclose(model.evaluate(POINTS), wanted, atol=1e-3)


def test_served_predictions_are_the_models_own(api, root):
    points = [{"length": length, "width": width} for length, width in POINTS]
    wanted = load_model(root / "fin-model").predict(POINTS)

    answer = api.post("models/fin-model/predict", json={"points": points, "columns": ["t_xx_re"]})

    columns = ["length", "width", *(f"t_xx_re{end}" for end in ("", "_std", "_low", "_high"))]
    assert [entry["row"] for entry in answer.json()["rows"]] == wanted.select(columns).to_pylist()
    assert answer.json()["datasets"][0]["snapshot"] == open_dataset(root / "fins").snapshot


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ([{"length": 1000, "width": 100}], "outside the range"),
        ([{"length": 100}], "width"),
        ([{"length": 100, "width": 100, "widht": 1}], "Did you mean 'width'"),
        ([{"length": [1, 2], "width": 100}], "1 number"),
        ([{"length": 100, "width": 100}] * 9000, "too many"),
    ],
)
def test_a_bad_point_is_refused_with_its_cause(api, points, cause):
    answer = api.post("models/fin-model/predict", json={"points": points})

    assert (answer.status_code, cause in answer.json()["error"]) == (422, True), answer.text
