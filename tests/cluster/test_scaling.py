"""The launcher's file, and a fleet that grows and shrinks with a real autoscaler."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from helpers import (
    committed,
    finish,
    free_port,
    living,
    named,
    saved,
    scripted_study,
    start,
    wait_for,
)
from hosts.lab import UV

LAUNCHER = Path(__file__).parents[2] / "cluster.yaml"
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"


def test_the_launcher_s_file_is_valid_and_closed():
    config = prepare_config(yaml.safe_load(LAUNCHER.read_text()))
    validate_config(config)
    assert config["auth_mode"] == "token"
    commands = str([value for key, value in config.items() if key.endswith("commands")])
    assert "--dashboard-host=127.0.0.1" in commands
    assert "0.0.0.0" not in commands
    assert "ray-wheels/latest" not in commands
    assert "metafarm setup meep" in commands
    # Without an image, Ray chooses Ubuntu 18.04, on which torch cannot be installed.
    for node in config["available_node_types"].values():
        assert "24.04" in node["node_config"]["ImageId"]


@pytest.mark.skipif(not UV.exists(), reason="`make test` installs uv")
def test_a_gpu_node_s_libraries_can_be_installed_together():
    """Only torch's CUDA build has requirements that can conflict with numba-cuda's."""
    command = [UV, "pip", "compile", "-", "--constraints", "constraints.txt", "--no-annotate"]
    command += ["pyproject.toml", "--extra", "gpu", "--python", sys.executable]
    command += ["--python-platform", "x86_64-manylinux_2_39"]  # Ubuntu 24.04
    done = subprocess.run(
        command, input="boto3", cwd=LAUNCHER.parent, capture_output=True, text=True
    )
    if "Failed to fetch" in done.stderr and not os.environ.get("CI"):
        pytest.skip("the package index is out of reach")
    assert done.returncode == 0, done.stderr
    names = {line.partition("==")[0] for line in done.stdout.splitlines()}
    assert {"torch", "nvidia-cudnn-cu13", "numba-cuda", "nvidia-nvvm", "boto3"} <= names


def test_the_fleet_asks_for_nodes_and_lets_them_go(private, tmp_path):
    small = {"CPU": 1, "object_store_memory": 80 << 20}
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "idle_timeout_minutes": 0.03,
        "provider": {"type": "external", "module": PROVIDER, "use_node_id_as_ip": True}
        | {"disable_node_updaters": True, "disable_launch_config_check": True},
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "small": {"resources": small, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    for kind in (
        "initialization",
        "setup",
        "head_setup",
        "worker_setup",
        "head_start_ray",
        "worker_start_ray",
    ):
        config[f"{kind}_commands"] = []
    port, out = free_port(), tmp_path / "out"
    config["provider"]["gcs_address"] = f"127.0.0.1:{port}"
    command = [Path(sys.executable).parent / "ray", "start", "--head", "--block", f"--port={port}"]
    command += ["--num-cpus=0", "--include-dashboard=false", "--object-store-memory=83886080"]
    command += [f"--autoscaling-config={saved(config, tmp_path, 'cluster.yaml')}"]
    settings = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    head, family = psutil.Popen(command, env=os.environ | settings), set()

    def nodes():
        family.update(head.children(recursive=True))
        return len(named(living(family), "raylet/raylet --"))

    try:
        wait_for(nodes, "the head")
        # This stand-in's estimate is seconds for each job, which is worth more nodes.
        options = ("--samples", 200, "--solver", "accelerated", "--address", f"127.0.0.1:{port}")
        driver = start("simulate", saved(scripted_study(5), tmp_path), "--out", out, *options)
        wait_for(lambda: nodes() == 3, "two more nodes", 60)
        finish(driver)
        assert len(committed(out)) == 200
        wait_for(lambda: nodes() == 1, "the idle nodes to go")
    finally:
        nodes()
        head.terminate()
        for process in psutil.wait_procs([head, *family], timeout=10)[1]:
            process.kill()
