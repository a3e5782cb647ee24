"""Each command reads its options from the Python function that it calls."""

import inspect
import json
from annotationlib import Format
from pathlib import Path

import pytest
from click import Argument
from click.testing import CliRunner

import metafarm
from metafarm.cli import app
from metafarm.cli.signatures import REQUIRED, read_arguments

RELEASED = json.loads(
    (Path(__file__).parents[1] / "released" / "4ec2253-commands.json").read_text()
)
NEW_DEFAULTS = ("--solver", "--diameters", "--positions")  # the changelog gives each


def commands(group=app, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


COMMANDS = dict(commands())


@pytest.mark.parametrize("name", COMMANDS)
def test_the_source_is_read_as_python_reads_it(name):
    called = COMMANDS[name].calls
    true = inspect.signature(
        getattr(metafarm, called), annotation_format=Format.FORWARDREF
    ).parameters
    found = {argument.name: argument.default for argument in read_arguments("metafarm", called)}
    assert found == {
        key: REQUIRED if given.default is given.empty else given.default
        for key, given in true.items()
        if key != "watch"
    }


@pytest.mark.parametrize("name", RELEASED)
def test_every_released_option_is_still_taken_with_its_default(name):
    parameters = COMMANDS[name].params
    now = {p.opts[0]: p for p in parameters}
    positional = (p for p in parameters if isinstance(p, Argument))
    now |= {f"argument {at}": p for at, p in enumerate(positional, 1)}
    for flag, was in RELEASED[name].items():
        found = now[flag]
        assert was["required"] or not found.required, flag
        assert not was["several"] or found.multiple or found.nargs != 1, flag
        assert "opposite" not in was or was["opposite"] in found.secondary_opts, flag
        if was["default"] is not None and flag not in NEW_DEFAULTS:
            assert found.default == was["default"], flag


def test_what_is_typed_reaches_the_function_as_its_own_types(monkeypatch):
    calls = []
    monkeypatch.setattr(metafarm, "import_dataset", lambda **given: calls.append(given) or 0)
    words = "import f.csv --study s --out o --column a=b=T --at r=5 --convention physics"
    assert CliRunner().invoke(app, words).exit_code == 0
    (given,) = calls
    assert (given["columns"], given["at"]) == ({"a=b": "T"}, {"r": "5"})
    assert (given["file"], given["convention"], given["unit"]) == ("f.csv", "physics", None)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("show pillar --at diameter", "NAME=VALUE, not 'diameter'"),
        ("simulate pillar --out o --samples 0", "0 is not in the range"),
        ("simulate pillar --samples 1", "Missing option '--out'"),
        ("show pillar --accuracy best", "'best' is not one of 'draft'"),
    ],
)
def test_a_bad_option_is_named(words, complaint):
    result = CliRunner().invoke(app, words.split())
    assert result.exit_code == 2
    assert complaint in result.output
