"""cluster.yaml on Ray's AWS provider and its real autoscaler, against moto's EC2 and IAM.

moto's instances are only records, so the autoscaler is told not to log in to them. Where a test
needs an instance to work, it starts Ray on a test host in that instance's name.
"""

import json
import time
from collections import Counter

import pytest
import yaml

from helpers import scripted_study
from hosts.lab import AWS, ROOT, until
from hosts.work import SCRIPTED, clean_run, recipe, stored

CONFIG = yaml.safe_load((ROOT / "cluster.yaml").read_text())
TYPES = CONFIG["available_node_types"]
# What `ray up` does before it logs in to the head.
LAUNCH = """
import shutil, yaml
from ray.autoscaler._private import commands
config = commands._bootstrap_config(yaml.safe_load(open("cluster.yaml")))
provider = commands._get_node_provider(config["provider"], "metafarm")
node = config["head_node"] | config["available_node_types"]["head"]["node_config"]
tags = {"ray-node-type": "head", "ray-user-node-type": "head", "ray-node-status": "up-to-date"}
(head,) = provider.create_node(node, tags, 1)
_, for_head = commands._set_up_config_for_head_node(config, provider, False, False)
shutil.copy(for_head.name, "ray_bootstrap_config.yaml")
shutil.copy(config["auth"]["ssh_private_key"], "ray_bootstrap_key.pem")
result = head, config["available_node_types"]
"""
WATCH = """
import boto3, json, os, pathlib, time
ec2, running = boto3.client("ec2"), [{"Name": "instance-state-name", "Values": ["running"]}]
while True:
    groups = ec2.describe_instances(Filters=running)["Reservations"]
    found = [instance for group in groups for instance in group["Instances"]]
    pathlib.Path("instances.new").write_text(json.dumps(found, default=str))
    os.replace("instances.new", "instances.json")
    time.sleep(3)
"""


class Cloud:
    def __init__(self, lab):
        self.head = head = lab.add("head")
        lab.serve_aws(MOTO_IAM_LOAD_MANAGED_POLICIES="true")
        changes = {"file_mounts": {}, "idle_timeout_minutes": 0.2}
        changes["provider"] = CONFIG["provider"] | {"disable_node_updaters": True}
        head.write("cluster.yaml", CONFIG | changes)
        instance, self.types = head.evaluate(LAUNCH)
        # moto starts one instance for each request, however many more the request allows.
        autoscaler = {"RAY_enable_autoscaler_v2": "1", "AUTOSCALER_MAX_LAUNCH_BATCH": "1"}
        self.boot(head, instance, "head", **autoscaler | AWS)
        head.write("watch.py", WATCH)
        head.start("python watch.py", **AWS).until(head.path("instances.json").exists, "a list")
        head.write("recipe.yaml", recipe(20))
        head.evaluate("from hosts.work import *; result = make_grid(0, 'data')")

    def boot(self, host, instance, kind, **environment):
        """Run the file's start commands, with the settings that Ray's launcher adds to them."""
        environment |= {
            "RAY_HEAD_IP": self.head.address,
            "RAY_CLOUD_INSTANCE_ID": instance,
            "RAY_NODE_TYPE_NAME": kind,
            "RAY_OVERRIDE_RESOURCES": json.dumps(self.types[kind]["resources"]),
        }
        for command in CONFIG[f"{'head' if kind == 'head' else 'worker'}_start_ray_commands"]:
            host.start_ray(command, **environment)

    def workers(self):
        instances = json.loads(self.head.path("instances.json").read_text())
        return [i for i in instances if i["InstanceType"] != "m7a.xlarge"]

    def has_no_demand(self):
        time.sleep(15)  # Ray Train's request for nodes outlives a killed command by three minutes
        status = self.head.run("ray status")
        return "request_resources:\n (none)" in status and "(no resource demands)" in status

    def launched_for(self, arguments, count):
        """Run a command on a cold cluster until it has `count` instances and no more are coming."""
        if self.workers():
            until(self.has_no_demand, "the last command's demand to end")
            self.head.run("ray down --yes --workers-only cluster.yaml", **AWS)
            until(lambda: not self.workers(), "the instances to end")
        command = self.head.metafarm(f"{arguments} --address auto")
        command.until(lambda: len(self.workers()) >= count, f"{count} instances ran")
        time.sleep(30)  # six of the autoscaler's rounds
        instances = self.workers()
        for process in self.head.processes("metafarm.cli"):
            process.kill()
        return kinds(instances), command.finish(None)


@pytest.fixture(scope="module")
def cloud(lab):
    return Cloud(lab)


def kinds(instances):
    return Counter((i["InstanceType"], i["ImageId"], i.get("InstanceLifecycle")) for i in instances)


def kind(name):
    node = TYPES[name]["node_config"]
    return node["InstanceType"], node["ImageId"], "spot" if name == "fdtd" else None


def test_a_cold_cluster_knows_its_nodes_and_refuses_a_job_that_fits_on_none(cloud):
    ask = "from metafarm.fleet.cluster import *\nwith connect('auto'): result = possible_nodes()"
    nodes = Counter((node["CPU"], node.get("GPU", 0)) for node in cloud.head.evaluate(ask))
    assert nodes == {(16, 0): 32, (0, 1): 4}
    cloud.head.write("huge.yaml", scripted_study(step=1e11))
    command = f"simulate huge.yaml --out huge --grid {SCRIPTED} --address auto"
    assert "100.0 GB" in cloud.head.metafarm(command).finish(1)
    assert not cloud.workers()


def test_a_small_simulation_gets_one_node_which_goes_when_idle(cloud, lab):
    cloud.head.write("study.yaml", scripted_study())
    options = f"--grid {SCRIPTED} --workers 2 --address auto"
    command = cloud.head.metafarm(f"simulate study.yaml --out small {options}")
    command.until(cloud.workers, "an instance ran")
    (instance,) = cloud.workers()
    cloud.boot(host := lab.add("spot"), instance["InstanceId"], "fdtd")
    command.finish()
    assert stored(cloud.head, "small") == clean_run(0)
    until(lambda: not cloud.workers(), "the idle node to go")
    host.power_off()


def test_a_large_simulation_gets_every_spot_node_before_one_has_booted_and_no_gpu(cloud):
    cloud.head.write("study.yaml", scripted_study())
    options = "--samples 30000 --solver accelerated"  # 33 hours on one core
    launched, _ = cloud.launched_for(f"simulate study.yaml --out large {options}", 32)
    assert launched == {kind("fdtd"): 32}


def test_a_fit_gets_a_gpu_node(cloud):
    launched, said = cloud.launched_for("train data --out on-gpu --recipe recipe.yaml", 1)
    assert launched == {kind("gpu"): 1}
    assert "Waiting for nodes with 1 GPU(s)" in said


def test_a_fit_with_more_workers_than_gpus_gets_cores_and_says_so(cloud):
    launched, said = cloud.launched_for(
        "train data --out wide --recipe recipe.yaml --workers 20", 2
    )
    assert launched == {kind("fdtd"): 2}
    assert "Training uses CPUs" in said
