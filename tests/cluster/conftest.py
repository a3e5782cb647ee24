import pytest
from moto.server import ThreadedMotoServer
from pyarrow.fs import S3FileSystem
from ray.cluster_utils import Cluster

from helpers import free_port
from metafarm.fleet.cluster import environment, private_environment
from metafarm.solvers.fdtd.meep.install import home

S3_SETTINGS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@pytest.fixture(scope="package")
def private():
    """The settings under which Ray may be started, and a home folder to start it with."""
    with (
        private_environment() as (token, _),
        environment({"METAFARM_HOME": str(home()), "HOME": str(token.parent)}),
    ):
        yield


class Nodes(Cluster):
    def add_worker(self):
        return self.add_node(num_cpus=1, object_store_memory=80 << 20, memory=2 << 30)


@pytest.fixture(scope="package")
def cluster(private, s3):
    """A head with no cores, and two nodes with one each."""
    # A lost node is noticed in about 4 s instead of 15.
    checks = {"health_check_period_ms": 1000, "health_check_failure_threshold": 3}
    head = {"num_cpus": 0, "object_store_memory": 80 << 20, "_system_config": checks}
    head |= {
        "dashboard_host": "127.0.0.1",
        "dashboard_port": free_port(),
        "include_dashboard": True,
    }
    nodes = Nodes(initialize_head=True, head_node_args=head, shutdown_at_exit=False)
    nodes.add_worker()
    nodes.add_worker()
    yield nodes
    nodes.shutdown()


@pytest.fixture(scope="package")
def s3():
    """A bucket named `farm`, on a real S3 server on loopback."""
    server = ThreadedMotoServer("127.0.0.1", free_port(), verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    with environment(S3_SETTINGS | {"AWS_ENDPOINT_URL": endpoint}):
        S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True).create_dir("farm")
        yield
    server.stop()
