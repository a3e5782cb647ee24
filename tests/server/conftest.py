import httpx2
import pandas as pd
import pytest

from metafarm import open_dataset
from metafarm.common.storage import Folder
from metafarm_training.data.examples import load_examples
from metafarm_training.fitting.placement import in_process
from metafarm_training.fitting.train import train_on
from served_data import MARKUP, RECIPE, fins, post_outputs, posts, serving, write


@pytest.fixture(autouse=True)
def shard_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("METAFARM_CACHE", str(folder))
    monkeypatch.delenv("METAFARM_TOKEN", raising=False)
    return folder


@pytest.fixture(scope="session")
def study():
    return fins()


@pytest.fixture(scope="session")
def root(tmp_path_factory, study):
    """No test changes what lies here."""
    root = tmp_path_factory.mktemp("served")
    write(root / "fins", study, 4, 50)
    write(root / "group" / "posts 9×9", posts(), 1, 6, post_outputs)
    write(root / "markup <b>", fins(MARKUP, MARKUP), 1, 5)
    examples = load_examples([open_dataset(root / "fins")])
    train_on(examples, Folder.at(root / "fin-model"), RECIPE, 0, in_process)
    return root


@pytest.fixture(scope="session")
def address(root):
    with serving(root) as url:
        yield url


@pytest.fixture(scope="session")
def api(address):
    with httpx2.Client(base_url=f"{address}/api/", timeout=60) as client:
        yield client


@pytest.fixture(scope="session")
def frame(root):
    return pd.read_parquet(root / "fins")


@pytest.fixture
def own_api(tmp_path):
    """A server of the test's own folder."""
    with serving(tmp_path) as url, httpx2.Client(base_url=f"{url}/api/", timeout=60) as client:
        yield client
