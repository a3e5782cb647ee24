"""Installs MEEP from conda-forge, or finds one that the user has."""

import asyncio
import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from metafarm.common.threads import in_background
from metafarm.errors import SetupError

VERSION = "1.34"
# PyPI's `meep` is an unrelated package, so the name alone proves nothing.
_PROBE = "import meep; meep.Simulation; print('meep', meep.__version__, int(meep.with_mpi()))"


@dataclass(frozen=True)
class Meep:
    """An installation of MEEP that is known to work."""

    python: Path
    version: str
    launcher: Path | None  # mpiexec, if this build can use it

    def __str__(self) -> str:
        return f"MEEP {self.version}{' with MPI' if self.launcher else ''} at {self.python}"


def home() -> Path:
    return Path(os.environ.get("METAFARM_HOME") or user_data_path("metafarm")).absolute()


def find_meep() -> Meep:
    """Return the MEEP that `METAFARM_MEEP_PYTHON` names, or else the one that was set up."""
    choice = home() / "meep-python"
    python = os.environ.get("METAFARM_MEEP_PYTHON") or (choice.is_file() and choice.read_text())
    if not python:
        raise SetupError("MEEP is not set up on this machine. Run `metafarm setup meep`.")
    return _probe(Path(python))


def setup_meep(python: Path | None = None, *, mpi: bool = False) -> Meep:
    """Install MEEP from conda-forge, unless one works already.

    Args:
        python: A Python program that can import MEEP. Its MEEP is used, and nothing is installed.
        mpi: Install the build that can use several cores for one structure.

    Returns:
        The MEEP that the solver will use.
    """
    home().mkdir(parents=True, exist_ok=True)
    with FileLock(home() / "setup.lock"):
        if python is None:
            try:
                if (meep := find_meep()).launcher or not mpi:
                    return meep
            except SetupError:
                if os.environ.get("METAFARM_MEEP_PYTHON"):
                    raise
            python = _install(mpi)
        meep = _probe(python.absolute())
        (home() / "meep-python").write_text(str(meep.python))
    return meep


def environment() -> dict[str, str]:
    """The variables for MEEP's Python: none of our paths, one thread, and MPI in shared memory."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    single = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONNOUSERSITE"), "1")
    own = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm", "PYTHONSAFEPATH": "1", "PYTHON_COLORS": "0"}
    # MEEP imports matplotlib, and a notebook names a backend that only its own Python has.
    return inherited | single | own | {"MPLBACKEND": "agg"}


@cache
def _probe(python: Path) -> Meep:
    remedy = (
        "MEEP is conda-forge's `pymeep`; PyPI's `meep` is an unrelated package. "
        "Run `metafarm setup meep`, or name another Python with --python."
    )
    try:
        ran = subprocess.run(
            [python, "-c", _PROBE], capture_output=True, text=True, timeout=120, env=environment()
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"Cannot run {python}: {error}. {remedy}") from None
    answers = [line.split() for line in ran.stdout.splitlines() if line.startswith("meep ")]
    if ran.returncode or not answers:
        cause = (ran.stderr.strip().splitlines() or ["no answer"])[-1]
        raise SetupError(f"{python} does not have MEEP ({cause}). {remedy}")
    _, version, parallel = answers[0]
    launcher = shutil.which("mpiexec", path=python.parent) if parallel == "1" else None
    return Meep(python, version, Path(launcher) if launcher else None)


def _install(mpi: bool) -> Path:
    import rattler

    build = "mpi_mpich" if mpi else "nompi"
    prefix, downloads = home() / f"meep-{VERSION}-{build}", home() / "downloads"

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"pymeep {VERSION}.* {build}_*", "python >=3.11"],
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=downloads, show_progress=False, execute_link_scripts=False
        )

    try:
        in_background(lambda: asyncio.run(install())).result()  # a notebook's thread has a loop
    except Exception as error:  # rattler's errors have no common base
        raise SetupError(
            f"Could not install MEEP from conda-forge: {error}\nIt needs the network, and Linux or "
            "macOS. To use a MEEP that you have, run `metafarm setup meep --python PATH`."
        ) from None
    return prefix / "bin" / "python"
