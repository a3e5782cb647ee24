"""Installs this project outside its checkout. Its dependencies are borrowed, to need no network."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation")


def outside(environment):
    """The same environment, with no way to this checkout's packages."""
    paths = environment.get("PYTHONPATH", "").split(os.pathsep)
    kept = [path for path in paths if Path(path) not in (ROOT / "farm", ROOT / "training")]
    return {**environment, "PYTHONPATH": os.pathsep.join(kept)}


def _call(*command, **options):
    subprocess.run([*map(str, command)], check=True, **options)


def _installed(home, requirement):
    venv.create(home, symlinks=True)
    packages = sysconfig.get_path("purelib", vars={"base": home})
    # A folder that is named here is searched, but its own link to the checkout is not followed.
    Path(packages, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = home / "bin" / "python"
    _call(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", requirement)
    where = [python, "-c", "import metafarm_training as m; print(m.__file__)"]
    assert subprocess.check_output(where, cwd=home, text=True, env=outside(os.environ)).startswith(
        packages
    )
    return python


def from_wheel_and_git(folder):
    """Two Pythons."""
    source = folder / "source"
    for name in ("farm", "training"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    for step in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m all"):
        _call("git", *step.split(), cwd=source, capture_output=True)
    _call(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    assert wheel.stat().st_size < 2 << 20
    return _installed(folder / "wheel", wheel), _installed(folder / "git", f"git+{source.as_uri()}")
