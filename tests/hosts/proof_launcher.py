"""`ray up`, `ray exec` and `ray down` over sshd, with the commands of cluster.yaml.

The two nodes start without metafarm. They have no route out, so they install their libraries from
this machine's uv cache, and find MEEP where this machine keeps it.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import yaml

from helpers import scripted_study
from hosts.lab import AWS, BARE, HOME, ROOT, SECRET, UV, until
from hosts.work import SCRIPTED, recipe, stored

# With the local provider, Ray's autoscaler starts no worker: the head is missing from its list of
# running nodes, and once listed, counts as a worker. This mends both. AWS's provider needs neither.
LIST_THE_HEAD = """python -c 'import json
from ray.autoscaler._private.local.node_provider import *
config = json.load(open("ray_bootstrap_config.yaml"))
record_local_head_state_if_needed(LocalNodeProvider(config["provider"], "metafarm"))
config["available_node_types"]["local.cluster.node"].update(min_workers=2, max_workers=2)
open("ray_bootstrap_config.yaml", "w").write(json.dumps(config | {"max_workers": 2}))'"""


def offline_image(lab):
    """Return the settings that lead a node's installer to what `make test-hosts` has fetched."""
    shutil.copytree(UV.parents[1] / "wheels", lab.shared / "wheels")
    # Compiling every library would take each node minutes, so they start from our bytecode.
    libraries = Path(sysconfig.get_path("purelib"))
    on_node = lab.shared / f"bytecode{HOME}/installed/.venv" / libraries.relative_to(sys.prefix)
    copy = os.link if libraries.stat().st_dev == lab.shared.stat().st_dev else shutil.copy
    for folder in libraries.rglob("__pycache__"):
        target = on_node / folder.parent.relative_to(libraries)
        shutil.copytree(folder, target, copy_function=copy, dirs_exist_ok=True)
    return BARE | {
        "PATH": f"{BARE['PATH']}:{sys.base_prefix}/bin",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": "/shared/wheels",
        "UV_OFFLINE": "1",
        "UV_LINK_MODE": "symlink",
        "UV_CACHE_DIR": subprocess.check_output([UV, "cache", "dir"], text=True).strip(),
        "PYTHONPYCACHEPREFIX": "/shared/bytecode",
        "RAY_OVERRIDE_RESOURCES": '{"CPU": 1}',
    }


def start_sshd(host, public_key):
    host.write(".ssh/authorized_keys", public_key)
    host.write(".bashrc", "")
    host.write("sshd_config", f"HostKey {HOME}/host_key\nStrictModes no\nUsePAM yes\n")
    host.run("ssh-keygen -q -t ed25519 -N '' -f host_key && mkdir /run/sshd")
    host.run(f"/usr/sbin/sshd -f {HOME}/sshd_config")


def test_a_campaign_on_s3_and_training_on_two_hosts(lab):
    image, laptop = offline_image(lab), lab.add("laptop")
    nodes = head, worker = lab.add("head", image), lab.add("worker", image)
    lab.serve_aws()
    laptop.run("ssh-keygen -q -t ed25519 -N '' -f key")
    for node in nodes:
        node.run("command -v metafarm || command -v ray", status=1)
        start_sshd(node, laptop.path("key.pub").read_text())
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    del config["available_node_types"], config["head_node_type"]
    config["provider"] = {"type": "local", "head_ip": head.address, "worker_ips": [worker.address]}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": f"{HOME}/key"}
    config["head_setup_commands"].append(LIST_THE_HEAD)
    laptop.write("cluster.yaml", config | {"max_workers": 1})

    def ray(verb, *arguments):
        return laptop.run(f"cd {ROOT}; ray {verb} {HOME}/cluster.yaml {shlex.join(arguments)}")

    def metafarm(arguments):
        return ray("exec", f"source keys; metafarm {arguments} --address auto")

    ray("up", "--yes")
    until(lambda: worker.processes("raylet/raylet"), "the autoscaler to set the worker up")
    head.write("keys", "".join(f"export {name}={value}\n" for name, value in AWS.items()))
    head.write("study.yaml", scripted_study())
    head.write("recipe.yaml", recipe(20))

    said = metafarm("doctor --storage s3://farm/doctor")
    for check in ("versions", "solver yee", "solver meep", "storage s3://farm/doctor"):
        assert f"ok     worker ({worker.address}) {check}:" in said

    options = f"--budget 16 --rounds 2 --recipe quick --effort 0.2 {SCRIPTED}"
    metafarm(f"campaign study.yaml --out s3://farm/campaign {options}")
    assert stored(laptop, "s3://farm/campaign/dataset")[:2] == [16, 16]
    # Each node has one core, so two workers are on two hosts.
    metafarm(
        "train s3://farm/campaign/dataset --out s3://farm/model --recipe recipe.yaml --workers 2"
    )
    predict = "import metafarm; model = metafarm.load_model('s3://farm/model')"
    assert laptop.evaluate(f"{predict}; result = model.predict({{'cue': [500]}}).num_rows") == 1
    for node in nodes:
        node.run(f"grep -rlF {SECRET} /tmp/ray", status=1)

    ray("down", "--yes")
    until(lambda: not any(node.processes("raylet/raylet") for node in nodes), "Ray to end")
