"""The child process that holds MEEP. It can abort or hang, and may be several MPI ranks."""

import socket
import subprocess
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import psutil

from metafarm.errors import SolverCrash, SolverError
from metafarm.solvers.fdtd.meep import child
from metafarm.solvers.fdtd.meep.install import Meep, environment


class MeepProcess:
    def __init__(self, meep: Meep, ranks: int) -> None:
        command = [str(meep.python), child.__file__]
        if ranks > 1:
            # MPICH's launcher would otherwise look this machine's name up, and connect through it.
            local = ["-launcher", "fork", "-localhost", "127.0.0.1", "-hosts", "127.0.0.1"]
            hydra = Path(str(meep.launcher)).resolve().name.endswith("hydra")
            command = [str(meep.launcher), *local * hydra, "-n", str(ranks), *command]
        self.ranks = ranks
        self.cpu_seconds = 0.0
        self._connections: list[Connection] = []
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the child
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            address = str(Path(folder, "meep"))
            listener.bind(address)
            listener.listen(ranks)
            listener.settimeout(0.2)
            # The child leaves when its input closes, which happens however this process ends.
            self._child = subprocess.Popen(
                [*command, address],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                env=environment(),
            )
            while len(self._connections) < ranks:
                try:
                    self._connections.append(Connection(listener.accept()[0].detach()))
                except TimeoutError:
                    if not self.alive:
                        self._crashed()

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def ask(self, message: child.Message) -> child.Message:
        """Send a request to every rank, and return the answer."""
        try:
            for connection in self._connections:
                child.send(connection, message)
            answers = [child.receive(connection) for connection in self._connections]
        except OSError, EOFError:
            self._crashed()
        except BaseException:  # an answer that was never read would be taken for the next one
            self.close()
            raise
        self.cpu_seconds = sum(float(answer["cpu"]) for answer in answers)
        answer = max(answers, key=len)
        if "error" in answer:
            self.close()
            raise SolverError(f"MEEP stopped: {answer['error']}")
        return answer

    def close(self) -> None:
        if self.alive:
            with suppress(psutil.NoSuchProcess):
                for rank in psutil.Process(self._child.pid).children(recursive=True):
                    rank.kill()
            self._child.kill()
        with self._child:  # closes its input and waits for it
            pass
        for connection in self._connections:
            connection.close()
        self._log.close()

    def _crashed(self) -> NoReturn:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(2)  # its own status says more than that of a kill
        self._log.seek(0)
        said = " ".join(self._log.read().decode(errors="replace").split())[-300:]
        self.close()
        raise SolverCrash(
            f"MEEP's process died with status {self._child.returncode}. {said}".strip()
        )
