"""Test hosts on one machine. Each has its own network, processes, name and disk, and no route out.

They are joined by a bridge on one more such host, the switch, which also serves S3.
"""

import json
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import yaml

from helpers import MAIN
from metafarm.solvers.fdtd.meep.install import home

ROOT, IMAGE = Path(__file__).parents[2], Path(__file__).parent / "image"
UV = ROOT / ".tools" / "bin" / "uv"  # as `make` installs it
UNSHARE = ["unshare", "--net", "--pid", "--mount", "--uts", "--ipc", "--fork", "--kill-child"]
SUBNET, HOME, PATIENCE = "10.77.0", "/home/node", 900  # the limit only keeps a test from hanging
SWITCH = f"{SUBNET}.1"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# What a host has before metafarm is installed on it. Nothing in it may look beyond the hosts.
BARE = {
    "HOME": HOME,
    "USER": "root",
    "LANG": "C.UTF-8",
    "PATH": SYSTEM_PATH,
    "PYTHONPATH": f"{IMAGE}:{ROOT}/tests/plugins",
    "OMP_NUM_THREADS": "1",
    "METAFARM_HOME": str(home()),  # where MEEP is
    "TEST_SWITCH": SWITCH,
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(100 << 20),
    "RAY_AUTH_MODE": "token",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "300",
}
INSTALLED = BARE | {
    "PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}",
    "PYTHONPATH": f"{BARE['PYTHONPATH']}:{ROOT}/farm:{ROOT}/training:{ROOT}/tests",
    "RAY_AUTH_TOKEN": "0123456789abcdef" * 4,
}
SECRET = "the-secret-key-of-the-test-bucket"
# Only commands are given these, and never Ray, so an actor has them only if metafarm sends them.
AWS = {
    "AWS_ENDPOINT_URL": f"http://{SWITCH}:5000",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
}


@cache
def why_impossible():
    """The reason why this user cannot make test hosts, or None."""
    try:
        subprocess.run([*UNSHARE, "ip", "link", "set", "lo", "up"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        return f"Test hosts need Linux, iproute2 and the right to make namespaces: {error}"
    return None


def until(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)
    return result


class Command:
    """A shell command that is running on a host."""

    def __init__(self, process, log):
        self.process, self.log = process, log

    @property
    def said(self):
        return self.log.read_text(errors="replace")

    def until(self, condition, what):
        """Wait for something that must happen before the command ends."""
        until(lambda: condition() or self.process.poll() is not None, what)
        assert self.process.poll() is None, f"it ended before {what}:\n{self.said}"

    def finish(self, status=0):
        try:
            self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"it did not end:\n{self.said}") from None
        assert status is None or self.process.returncode == status, self.said[-6000:]
        return self.said


class Host:
    def __init__(self, lab, name, number, environment):
        self.lab, self.name, self.address = lab, name, f"{SUBNET}.{number}"
        self.disk, self.port, self.environment = lab.folder / name, f"port{number}", environment
        self.boots, self.strays = 0, 0

    def boot(self):
        folders = sorted({Path(p).resolve() for p in (ROOT, sys.prefix, sys.base_prefix, home())})
        folders = [folder for folder in folders if folder.is_dir() and folder != Path("/")]
        self.machine = psutil.Popen(
            [*UNSHARE, "bash", IMAGE / "boot.sh", self.name, self.disk, self.lab.shared, *folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        said = self.machine.stdout.readline()
        assert said == b"ready\n", said
        (self.init,) = self.machine.children()
        self.boots += 1
        if self.address == SWITCH:
            self.run("ip link add eth0 address 02:00:00:00:00:01 type bridge")
        else:
            self.port = f"port{self.address.rpartition('.')[2]}-{self.boots}"
            # Made from outside, where the process ids of both hosts are known.
            link = f"ip link add {self.port} type veth peer name eth0 netns {self.init.pid}"
            inside = ["nsenter", "--net", "--target", str(self.lab.switch.init.pid)]
            subprocess.run([*inside, *link.split()], check=True)
            self.lab.switch.run(f"ip link set {self.port} up master eth0; ip neigh flush all")
        self.run(f"ip address add {self.address}/24 dev eth0 && ip link set eth0 up")
        exports = "".join(f"export {k}={shlex.quote(v)}\n" for k, v in self.environment.items())
        self.write("/etc/profile.d/test-host.sh", exports)
        self.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
        self.write("/etc/resolv.conf", "")
        # Without this file, Ray's head asks the clouds' metadata services where it is.
        self.write(f"{HOME}/ray_bootstrap_config.yaml", "{}")
        self.lab.name_hosts()
        return self

    def power_off(self):
        """End every process without a word to the other hosts. The disk is kept."""
        if self.is_on:
            self.strays += self._unroutable_packets()
            if self.address != SWITCH:
                self.unplug()
            self.init.kill()
            self.machine.communicate()

    @property
    def is_on(self):
        return self.machine.poll() is None

    def unplug(self):
        self.lab.switch.run(f"ip link set {self.port} nomaster")

    def plug_in(self):
        self.lab.switch.run(f"ip link set {self.port} master eth0")

    def delay(self, milliseconds):
        """Delay this host's traffic in each direction, until it is next booted."""
        near, far, hub = f"n{self.port}", f"f{self.port}", f"/run/hub-{self.port}"
        self.lab.switch.run(f"""set -e
            for tap in {near} {far}; do ip tuntap add $tap mode tap; ip link set $tap up; done
            ip link add b{self.port} up type bridge
            ip link set {near} master b{self.port}; ip link set {far} master eth0
            vde_switch --daemon --hub --tap {near} --sock {hub}
            setsid -f sh -c 'sleep infinity | wirefilter -v {hub}:tap://{far} -d {milliseconds}'
            ip link set {self.port} master b{self.port}""")

    def start(self, script, **environment):
        log = self.lab.folder / f"{len(self.lab.commands):04d}-{self.name}.log"
        enter = ["nsenter", "--target", str(self.init.pid), "--net", "--pid", "--mount", "--uts"]
        with log.open("w") as output:
            process = subprocess.Popen(
                [*enter, "--ipc", "bash", "--norc", "-c", f"cd; {script}"],
                env=self.environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.lab.commands.append(process)
        return Command(process, log)

    def run(self, script, status=0, **environment):
        return self.start(script, **environment).finish(status)

    def metafarm(self, arguments, first="", **environment):
        """Start the command line with the keys to S3, after the Python statements `first`."""
        program = shlex.quote(f"{first}\n{MAIN}")
        return self.start(f"exec python -c {program} {arguments}", **AWS | environment)

    def evaluate(self, code, **environment):
        """Run Python code with the keys to S3, and return the value that it calls `result`."""
        code += "\nimport json; print('\\nresult:', json.dumps(result))"
        said = self.run(f"python -c {shlex.quote(code)}", **AWS | environment)
        return json.loads(said.rpartition("\nresult:")[2].splitlines()[0])

    def path(self, path):
        """Where this process can reach a file of the running host."""
        return Path(f"/proc/{self.init.pid}/root", Path(HOME, path).relative_to("/"))

    def write(self, path, content):
        (file := self.path(path)).parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)  # a link must not be followed out of the host
        is_text = isinstance(content, str)
        file.write_text(content if is_text else yaml.safe_dump(content, sort_keys=False))

    def processes(self, text):
        found = []
        for process in psutil.process_iter(["cmdline"]):
            with suppress(OSError):
                if text in " ".join(process.info["cmdline"] or ()) and Path(
                    f"/proc/{process.pid}/ns/pid"
                ).samefile(f"/proc/{self.init.pid}/ns/pid"):
                    found.append(process)
        return found

    def start_ray(self, command, **environment):
        """On a busy machine Ray may miss a start-up deadline that cannot be set, so try again."""
        for _ in range(4):
            (started := self.start(command, **environment)).finish(None)
            if "timed out during startup" not in started.said:
                break
            self.run("ray stop --force")
        started.finish()

    def start_head(self, cpus=0):
        options = "--dashboard-host 127.0.0.1 --disable-usage-stats"
        self.start_ray(f"ray start --head --port 6379 --num-cpus {cpus} {options}")

    def join(self, head, cpus=1, gpus=0):
        self.start_ray(
            f"ray start --address {head.address}:6379 --num-cpus {cpus} --num-gpus {gpus}"
        )

    def _unroutable_packets(self):
        """The kernel counts each attempt to reach an address that is not a test host's."""
        names, values = Path(f"/proc/{self.init.pid}/net/snmp").read_text().splitlines()[:2]
        return int(dict(zip(names.split(), values.split(), strict=True))["OutNoRoutes"])


class Lab:
    """A switch and the hosts on it. They all end with the `with` block, or with this process."""

    def __init__(self, folder):
        self.folder, self.shared = folder, folder / "shared"
        self.hosts, self.commands = [], []

    def __enter__(self):
        self.shared.mkdir()
        self.switch = self.add("switch")
        return self

    def __exit__(self, *_):
        for host in reversed(self.hosts):
            host.power_off()
        for process in self.commands:
            process.wait()
        strays = {host.name: host.strays for host in self.hosts if host.strays}
        assert not strays, f"hosts tried to reach other addresses: {strays}"

    def add(self, name, environment=INSTALLED):
        self.hosts.append(Host(self, name, len(self.hosts) + 1, environment))
        return self.hosts[-1].boot()

    def name_hosts(self):
        """As on Debian and Ubuntu, each host's own name leads to a loopback address."""
        for host in (host for host in self.hosts if host.is_on):
            lines = [f"{other.address} {other.name}" for other in self.hosts if other is not host]
            own = ["127.0.0.1 localhost", f"127.0.1.1 {host.name}"]
            host.write("/etc/hosts", "\n".join(own + lines) + "\n")

    def serve_aws(self, **environment):
        """Start moto on the switch, with a bucket named `farm`."""
        server = self.switch.start(f"python {IMAGE}/aws_server.py {SWITCH} 5000", **environment)
        request = "PUT /farm HTTP/1.0\\r\\nHost: switch\\r\\n\\r\\n"
        create = f"exec 3<>/dev/tcp/{SWITCH}/5000 && printf '{request}' >&3 && head -1 <&3"
        server.until(lambda: " 200 " in self.switch.run(create, status=None), "a bucket was made")
