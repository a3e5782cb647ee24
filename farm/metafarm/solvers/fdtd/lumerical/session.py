"""One running Lumerical, and what its failures mean.

Lumerical's own messages may name hosts and licences. An error that stops the command or makes it
wait quotes them. A point's failure is stored with its dataset, so there they go only to the log.
"""

import logging
import re
import tempfile
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from metafarm.errors import LicenceBusy, MetafarmError, SetupError, SolverCrash, SolverError
from metafarm.solvers.fdtd.lumerical.calls import Call
from metafarm.solvers.fdtd.lumerical.processes import Processes, lumerical_children

log = logging.getLogger("metafarm.solvers.lumerical.session")  # the name that the docs give

# A healthy engine's log mentions its licence too, so there only these phrases count.
BUSY = (
    "failed to start messaging, check licenses",
    "unable to checkout the requested hpc license",
    "failed to set up ansys license sharing",
    "ansysli exited or could not read server port",
    "could not bind socket on port",
    "licensed number of users already reached",
    "cannot connect to license server",
    "no license is available",
    "all licenses are reserved for others",
    "checkout exceeds max specified",
)
# FlexNet's refusals that waiting cannot cure. They may come together with one of the phrases above.
DENIED = re.compile(
    r"(?:has|have|is|licen[cs]e|feature) expired|expired licen[cs]e|no such feature exists"
    r"|start date is in the future|invalid host|cannot find license file|does not support this "
    r"(?:feature|version)|invalid \(inconsistent\) license|(?:on exclude|not on include) list"
    r"|clock difference too large",
    re.IGNORECASE,
)
PACKAGE = "ansys.lumerical.core"
SEE_LOG = "Its own message is in the worker's log."
CAPPED, DECAYED, DIVERGED = 1, 2, 3  # the solver's `status` after a run


def load_package() -> ModuleType:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Lumerical installation not found")
            return import_module(PACKAGE)
    except (ImportError, RuntimeError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and f"{PACKAGE}.".startswith(f"{error.name}."):
            raise SetupError(
                "Ansys's Python package is missing. Run: pip install 'metafarm[lumerical]'"
            ) from None
        raise SetupError(
            f"Ansys's Python package is installed, but cannot be loaded: {error}"
        ) from error


def find_installation() -> Path:
    home = load_package().InteropPaths.LUMERICALINSTALLDIR
    if not home or not Path(home, "api", "python").is_dir():
        raise SetupError(
            "Lumerical was not found. Install release 2022 R1 or later, and set LUMERICAL_HOME to "
            "the folder that holds its `bin` and `api`, such as /opt/lumerical/v252."
        )
    return Path(home)


class Session:
    """One running Lumerical, with a temporary folder for its project."""

    def __init__(self, threads: int) -> None:
        find_installation()
        others = lumerical_children()
        self._fdtd: Any = None
        failure = None
        try:
            options = {"platform": "offscreen", "threads": str(threads)}
            self._fdtd = load_package().FDTD(hide=True, serverArgs=options)
        except Exception as error:  # the package raises several kinds, some from its C library
            failure = str(error) or repr(error)
        self._folder = Path(tempfile.mkdtemp(prefix="metafarm-lumerical-"))
        self.processes = Processes(lumerical_children() - others, str(self._folder))
        if failure is not None:
            self.close()
            raise _explain(failure, SetupError(f"Lumerical did not start. {_quoted(failure)}"))
        self._threads = threads

    @property
    def alive(self) -> bool:
        try:
            self._fdtd.version()
        except Exception:
            return False
        return True

    def send(self, call: Call) -> Any:
        arguments = [self.send(a) if isinstance(a, Call) else a for a in call.arguments]
        command = call.command
        if command == "adddftmonitor" and not hasattr(self._fdtd, command):
            command = "addpower"  # its name in older releases
        try:
            return getattr(self._fdtd, command)(*arguments)
        except Exception as error:
            said = str(error)
        if command == "run" or not self.alive:
            raise self._crashed(said)
        names = [] if command == "save" else [a for a in arguments if isinstance(a, str)]
        log.warning("Lumerical said: %s", said)
        raise SolverError(f"Lumerical refused {command}({', '.join(names)}). {SEE_LOG}")

    def run(self) -> bool:
        """Run the project, and say whether its fields decayed before the time cap."""
        for stale in self._folder.glob("*.log"):
            stale.unlink()
        # By default, every engine would take all of the machine's cores.
        for name, count in (("processes", 1), ("threads", self._threads)):
            self.send(Call("setresource", ("FDTD", 1, name, str(count))))
        self.send(Call("save", (str(self._folder / "cell.fsp"),)))
        self.send(Call("run"))
        # An engine that dies, or gets no licence, may leave only its log to say so.
        try:
            status = np.asarray(self._fdtd.getresult("FDTD", "status")).item()
        except Exception as error:
            raise self._crashed(str(error)) from None
        if status == DIVERGED:
            raise SolverError("The fields diverged. Try a finer accuracy, or another solver.")
        if status not in (CAPPED, DECAYED):
            raise self._crashed(f"The status after the run is {status}.")
        return status == DECAYED

    def close(self) -> None:
        self.processes.cpu_seconds()  # the last chance to read it
        if self._fdtd is not None:
            with suppress(Exception):  # it may be dead already
                self._fdtd.close()
        self.processes.end()

    def _crashed(self, said: str) -> MetafarmError:
        logs = [path.read_text(errors="replace")[-2000:] for path in self._folder.glob("*.log")]
        crash = SolverCrash(f"Lumerical stopped before it had a result. {SEE_LOG}")
        return _explain(said, crash, *logs)


def _explain(said: str, otherwise: MetafarmError, *logs: str) -> MetafarmError:
    """The error for a failure to start or to run."""
    everything = "\n".join([said, *logs])
    log.warning("Lumerical said: %s", everything)
    lines = "\n".join(logs).splitlines()
    denied = [line for line in lines if DENIED.search(line)]
    busy = [line for line in lines if _is_busy(line)]
    if not (denied or DENIED.search(said)) and (busy or _is_busy(said)):
        return LicenceBusy(f"Lumerical could not get a licence. {_quoted(said, *busy)}")
    if denied or DENIED.search(said) or re.search("licen[cs]", said, re.IGNORECASE):
        return SetupError(
            "Lumerical's licence was refused, for a reason that waiting will not cure. Renew or "
            f"correct it, and run the command again. {_quoted(said, *denied)}"
        )
    return otherwise


def _is_busy(text: str) -> bool:
    return any(phrase in text.lower() for phrase in BUSY)


def _quoted(*said: str) -> str:
    """Lumerical's words on one line, without the licence server's `port@host`."""
    text = re.sub(r"\d*@[\w.-]+", "[server]", " ".join(" ".join(said).split()))
    return f"It said: {text:.1000}"
