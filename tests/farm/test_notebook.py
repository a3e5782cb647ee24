"""A notebook runs its cells inside an event loop, and sets variables of its own."""

import asyncio
import signal
import socket
import threading
import urllib.request
from pathlib import Path

import pytest

import metafarm
from helpers import wait_for
from metafarm.errors import SetupError
from metafarm.solvers.fdtd.meep import install


def in_a_cell(function):
    async def cell():
        return function()

    loop = asyncio.new_event_loop()  # asyncio.run would take interrupts for itself
    try:
        return loop.run_until_complete(cell())
    finally:
        loop.close()


def test_meep_is_found_under_the_inline_backend(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    monkeypatch.setattr(install, "_probe", install._probe.__wrapped__)
    assert install.find_meep().version


def test_the_installer_reaches_its_solver(monkeypatch, tmp_path):
    async def solve(*_, **__):
        raise OSError("no channel")

    monkeypatch.setenv("METAFARM_HOME", str(tmp_path))
    monkeypatch.delenv("METAFARM_MEEP_PYTHON", raising=False)
    monkeypatch.setattr("rattler.solve", solve)
    with pytest.raises(SetupError, match="no channel"):
        in_a_cell(metafarm.setup_meep)


def test_the_server_answers_until_the_cell_is_interrupted(tmp_path, monkeypatch):
    listeners, answers, create = [], [], socket.create_server

    def create_server(*arguments, **options):
        listeners.append(create(*arguments, **options))
        return listeners[0]

    def visit():
        wait_for(lambda: listeners, "the server to listen")
        try:
            url = f"http://127.0.0.1:{listeners[0].getsockname()[1]}/api/datasets"
            with urllib.request.urlopen(url, timeout=60) as answer:
                answers.append(answer.read())
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(socket, "create_server", create_server)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=visit).start()
    try:
        in_a_cell(lambda: metafarm.serve(tmp_path, port=0))
    finally:
        signal.signal(signal.SIGINT, before)
    assert answers == [b'{"datasets":[]}']
    assert listeners[0].fileno() == -1


def test_results_show_themselves_briefly():
    folder = Path(__file__).parents[2] / "gallery" / "nanofin"
    preview = metafarm.show("nanofin")
    assert preview._repr_png_().startswith(b"\x89PNG")
    dataset, model = (
        metafarm.open_dataset(folder / "dataset"),
        metafarm.load_model(folder / "model"),
    )
    for value in (preview, dataset, model):
        assert "nanofin" in repr(value)
        assert len(repr(value)) < 1000
