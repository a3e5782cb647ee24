"""Create `.venv` with uv, and install metafarm and its pinned libraries into it.

    python3 scripts/install.py [EXTRA ...]    # such as dev or gpu

This script runs on any Python 3, with the standard library alone. The tools that it fetches go
into `.tools`, and nothing outside the checkout is changed except uv's and conda's caches.
"""

import io
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

ROOT = Path(__file__).resolve().parents[1]
TOOLS, VENV, PINS = ROOT / ".tools", ROOT / ".venv", ROOT / "constraints.txt"
UV_VERSION = "0.14.0"
CONDA_INSTALL = """
import asyncio, os, sys, rattler
async def main(spec, prefix):
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=system)
    await rattler.install(records, prefix, show_progress=False)
asyncio.run(main(*sys.argv[1:]))
os._exit(0)  # rattler's threads can abort an ordinary exit
"""


def run(*command: object) -> None:
    subprocess.check_call([str(word) for word in command], cwd=str(ROOT))


def succeeds(*command: object) -> bool:
    words = [str(word) for word in command]
    return not subprocess.call(words, cwd=str(ROOT), stderr=subprocess.DEVNULL)


def find_uv() -> str:
    """Return the path of the pinned uv, which is fetched on first use."""
    uv = TOOLS / "bin" / "uv"
    if uv.exists():
        return str(uv)
    print("Fetching uv.")
    pip = (sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:")
    # pip knows the user's mirrors. Debian's Python has no pip, and uv needs one newer than 3.7.
    if not (find_spec("pip") and succeeds(*pip, "--target", TOOLS, "uv==" + UV_VERSION)):
        download_uv(uv)
    return str(uv)


def download_uv(target: Path) -> None:
    """Take the program out of this platform's wheel on the package index."""
    page = os.environ.get("UV_DEFAULT_INDEX", "https://pypi.org/simple").rstrip("/") + "/uv/"
    system = "macosx" if sys.platform == "darwin" else "manylinux"
    name = "uv-" + UV_VERSION + "-py3-none-" + system + '[^"#]*' + platform.machine()
    link = re.search('href="([^"]*' + name + r'[^"#]*\.whl)', urlopen(page).read().decode())
    if not link:
        sys.exit("There is no uv for this machine at " + page + ". Copy one to " + str(target))
    wheel = zipfile.ZipFile(io.BytesIO(urlopen(urljoin(page, link.group(1))).read()))
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(wheel.read("uv-" + UV_VERSION + ".data/scripts/uv"))
    target.chmod(0o755)


def create_environment(uv: str) -> None:
    """Use the Python that uv finds or fetches, or conda-forge's if uv's source is out of reach."""
    version = (ROOT / ".python-version").read_text().strip()
    python = VENV / "bin" / "python"
    is_right = "import sys; sys.exit(not sys.version.startswith('" + version + ".'))"
    if python.exists() and succeeds(python, "-c", is_right):
        return
    create = (uv, "venv", "--quiet", "--clear", VENV, "--python")
    if succeeds(*create, version):
        return
    print("Fetching Python " + version + " from conda-forge.")
    rattler = ("--no-project", "--python", ">=3.10", "--with", "py-rattler")
    spec = "python " + version + ".* *_cp" + version.replace(".", "")
    run(uv, "run", "--quiet", *rattler, "python", "-c", CONDA_INSTALL, spec, TOOLS / "python")
    run(*create, TOOLS / "python" / "bin" / "python")


def install(uv: str, extras: list) -> None:
    """Install the project. Without an NVIDIA driver, torch is the CPU build where one is served."""
    command = (uv, "pip", "install", "--quiet", "--python", VENV, "--constraints", PINS)
    command += ("--compile-bytecode",)
    if not shutil.which("nvidia-smi") and not succeeds(*command, "--torch-backend=cpu", "torch"):
        print("PyTorch's index of CPU builds is out of reach, so its usual build is installed.")
    print("Installing metafarm.")
    run(*command, "--editable", ".[" + ",".join(extras) + "]" if extras else ".")


if __name__ == "__main__":
    try:
        uv = find_uv()
        os.environ["TMPDIR"] = str(TOOLS)  # uv leaves its lock files there
        create_environment(uv)
        install(uv, sys.argv[1:])
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit("The installation failed: " + str(error))
