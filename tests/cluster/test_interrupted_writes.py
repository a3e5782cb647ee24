"""Ctrl-C during a write, to a real S3 server and to disk."""

import json
import subprocess
import sys

import pytest

from metafarm.common.locks import exclusive
from metafarm.common.storage import Folder, as_json

# Rewrites two files in a loop, interrupts itself at a random moment, and prints what they hold.
WRITER = """
import itertools, json, os, random, signal, sys, threading
from metafarm.common.storage import Folder, as_json, as_json

signal.signal(signal.SIGINT, signal.default_int_handler)
folder, names, found = Folder.at(sys.argv[1]), ["device.json", "trials.json"], []
def write(number):
    record = {"format_version": 1, "device": number, "best": 0, "trials": [0] * 1000}
    folder.commit(dict.fromkeys(names, as_json(record)))
write(0)
random.seed(0)
for _ in range(30):
    try:
        threading.Timer(random.uniform(0.005, 0.08), os.kill, [os.getpid(), signal.SIGINT]).start()
        for number in itertools.count():
            write(number)
    except KeyboardInterrupt:
        found.append([json.loads(folder.read(name) or "{}").get("device") for name in names])
print(json.dumps(found))
"""


@pytest.mark.parametrize("place", ["s3", "disk"])
def test_ctrl_c_leaves_all_of_the_old_files_or_all_of_the_new(place, s3, tmp_path):
    out = "s3://farm/interrupted" if place == "s3" else str(tmp_path)
    said = subprocess.check_output([sys.executable, "-c", WRITER, out], timeout=300)
    found = json.loads(said)
    assert len(found) == 30
    assert all(one is not None and one == other for one, other in found), found
    assert Folder.at(out).names() == ["device.json", "trials.json"]


def test_a_user_s_object_is_not_taken_for_a_lease(s3):
    folder = Folder.at("s3://farm/leases")
    folder.write("_lease-notes.txt", b"mine")
    with exclusive(folder):
        pass
    assert folder.names() == ["_lease-notes.txt"]


@pytest.mark.parametrize("rows", [1, 1_000_000])
def test_a_file_that_is_replaced_on_s3_while_it_is_read_comes_whole(s3, monkeypatch, rows):
    folder, opening = Folder.at(f"s3://farm/replaced-{rows}"), Folder.open
    folder.write_json("_progress.json", {"wanted": 1000})

    def replace_after_opening(self, name):
        monkeypatch.undo()
        file = opening(self, name)
        with self.create(name) as new:
            new.write(as_json({"wanted": rows}))
        return file

    monkeypatch.setattr(Folder, "open", replace_after_opening)
    assert folder.read_json("_progress.json")["wanted"] == rows
