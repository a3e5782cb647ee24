"""Every public function explains every argument, and docs/api.md says what the docstrings say."""

import inspect
import runpy
from pathlib import Path
from types import SimpleNamespace

import docstring_parser

import metafarm

SCRIPT = Path(__file__).parents[2] / "scripts" / "api_reference.py"
reference = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def test_every_argument_is_listed_and_explained():
    items = {name: inspect.unwrap(getattr(metafarm, name)) for name in metafarm.__all__}
    items |= dict(member for kind in reference.results() for member in reference.members(kind))
    faults = []
    for name, item in items.items():
        parsed = docstring_parser.parse(inspect.getdoc(item) or "", docstring_parser.Style.GOOGLE)
        explained = {entry.arg_name for entry in parsed.params if entry.description}
        given = reference.arguments(item)
        faults += [f"{name} has no docstring"] * (not parsed.short_description)
        faults += [f"{name} takes **{p.name}" for p in given if p.kind is p.VAR_KEYWORD]
        if inspect.isfunction(item):
            faults += [f"{name}: {key}" for key in explained ^ {p.name for p in given}]
    assert not faults, ", ".join(faults)


def test_the_page_is_up_to_date():
    assert reference.PAGE.read_text() == reference.page(), "Run `make docs`."
