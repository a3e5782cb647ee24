"""Long calls show their progress unasked: in a real Jupyter kernel, a terminal and a log."""

import io
import json
import sys
import time

from jupyter_client import KernelManager

from helpers import film_study, wait_for
from metafarm.common import progress
from metafarm.common.progress import progress_bar

# Each structure waits until the line has been drawn a few times, so the cell need not be slow.
CELL = """
import json, time, metafarm, metafarm.jobs.local, metafarm.common.progress
metafarm.common.progress.FIRST_SECONDS = metafarm.common.progress.REDRAW_SECONDS = 0.01
attempt = metafarm.jobs.local.attempt
metafarm.jobs.local.attempt = lambda *job: time.sleep(0.3) or attempt(*job)
found = metafarm.solve(json.loads({study!r}), dict(a=[60, 70, 80], b=60), workers=1)
print(dict(found.sizes))
"""


def test_a_notebook_s_sweep_shows_its_progress_and_then_clears_it(tmp_path):
    kernel = KernelManager(connection_file=str(tmp_path / "kernel.json"), ip="127.0.0.1")
    kernel.start_kernel(extra_arguments=[f"--ipython-dir={tmp_path}"])
    client, messages = kernel.client(), []
    try:
        client.start_channels()
        client.wait_for_ready(120)
        cell = CELL.format(study=json.dumps(film_study()))
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=300)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    streams = [message["content"] for message in messages if message["msg_type"] == "stream"]
    assert {stream["name"] for stream in streams} == {"stdout"}
    *lines, cleared, last = "".join(stream["text"] for stream in streams).split("\r")
    assert any("simulating |" in line and "2/3" in line and "left" in line for line in lines)
    assert not cleared.strip()
    assert last == "{'a': 3, 'wavelength': 9}\n"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_one_line_for_nested_calls(monkeypatch):
    monkeypatch.setattr(progress, "FIRST_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    with progress_bar() as outer, progress_bar() as inner:
        outer.heading = "round 2"
        inner.show("training", 500, 2000)
        wait_for(lambda: "round 2, training |█████ " in screen.getvalue(), "the bar")
    assert "500/2,000" in screen.getvalue()
    assert "\n" not in screen.getvalue()


def test_a_log_gets_whole_lines_unless_they_are_turned_off(monkeypatch):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    with monkeypatch.context() as patch:
        patch.setenv("TQDM_DISABLE", "1")
        with progress_bar("silent"):
            time.sleep(0.1)
    assert not log.getvalue()
    with progress_bar() as bar:
        bar.show("simulating", 3, 8, "1 failed")
        wait_for(lambda: "simulating 3/8, 1 failed [" in log.getvalue(), "a line")
    assert "\r" not in log.getvalue()
