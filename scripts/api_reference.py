"""Writes docs/api.md from the docstrings. Run it with `make docs`."""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docstring_parser

import metafarm

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

Every function here is an attribute of `metafarm`, such as `metafarm.simulate`. A command's options
are the arguments of the function that it calls. Lengths are in the study's unit, and angles are in
degrees. `make docs` writes this page from the docstrings.
"""
# Each function is listed under the first heading whose modules include its own.
SECTIONS = {
    "Studies": r"\.study\.|\.templates",
    "Simulating": r"\.(run|solvers|fleet|response)\b(?!\.summary)",
    "Datasets": r"\.(dataset|server|summary|plots)\b",
    "Designs": r"\.(design|devices|sweeps)\b",
    "Campaigns": r"\.campaigns?\b",
    "Models": r"^metafarm_training",
    "Errors": r"",
}
# The methods and properties that users may rely on, of the objects that the functions return.
MEMBERS = {
    "Dataset": "study wavelengths snapshot points array jones table tables to_pandas to_xarray "
    "failures",
    "Surrogate": "predict __call__",
    "Inverse": "propose",
    "Response": "jones",
    "Audit": "differences",
}
RESULTS = {
    "metafarm.dataset": ["Dataset"],
    "metafarm.response": ["Response", "Scattering"],
    "metafarm.response.resonances": ["Resonance"],
    "metafarm.solvers.maps": ["FieldMap"],
    "metafarm.run.generate": ["Progress"],
    "metafarm.run.summary": ["Summary"],
    "metafarm.run.audit": ["Audit"],
    "metafarm_training.models.surrogate": ["Surrogate"],
    "metafarm_training.models.inverse": ["Inverse"],
}


def results() -> Iterator[type]:
    for module, names in RESULTS.items():
        yield from (getattr(__import__(module, fromlist=names), name) for name in names)


def members(kind: type) -> Iterator[tuple[str, Any]]:
    for name in MEMBERS.get(kind.__name__, "").split():
        yield f"{kind.__name__}.{name}", getattr(kind, name)


def arguments(item: Any) -> list[inspect.Parameter]:
    if not inspect.isfunction(item):
        return []
    found = inspect.signature(item, annotation_format=Format.STRING).parameters
    return [given for name, given in found.items() if name != "self"]


def describe(name: str, item: Any, level: str) -> str:
    """Write one function, method, property or class as Markdown."""
    parsed = docstring_parser.parse(inspect.getdoc(item) or "", docstring_parser.Style.GOOGLE)
    given = arguments(item)
    defaults = {p.name: p.default for p in given if p.default is not p.empty}
    parts = [f"{level} {name.replace('__', r'\_\_')}"]
    if inspect.isfunction(item):
        positional = [p.name for p in given if p.kind is not p.KEYWORD_ONLY]
        listed = ", ".join(positional + ["*, ..."] * (len(positional) < len(given)))
        parts.append(f"`{name.rpartition('.')[2]}({listed})`")
    parts += filter(None, (parsed.short_description, parsed.long_description))
    if parsed.params:
        rows = ["| Name | Meaning |", "|---|---|"]
        for entry in parsed.params:
            default = defaults.get(entry.arg_name)
            shown = "" if default is None or callable(default) else f" Default: `{default!r}`."
            meaning = _line(entry.description).replace("|", r"\|")
            rows.append(f"| `{entry.arg_name}` | {meaning}{shown} |")
        parts.append("\n".join(rows))
    for entry in parsed.many_returns:
        text = ": ".join(filter(None, (entry.type_name, entry.description)))
        parts.append(f"**{'Yields' if entry.is_generator else 'Returns'}:** {_line(text)}")
    parts += (f"**Raises `{e.type_name}`:** {_line(e.description)}" for e in parsed.raises)
    return "\n\n".join(parts)


def _line(text: str | None) -> str:
    return " ".join((text or "").split())


def page() -> str:
    entries: dict[str, list[str]] = {title: [] for title in SECTIONS}
    for name in sorted(metafarm.__all__):
        item = getattr(metafarm, name)
        title = next(t for t, modules in SECTIONS.items() if re.search(modules, item.__module__))
        entries[title].append(describe(name, inspect.unwrap(item), "###"))
    entries["What the functions return"] = [
        text
        for kind in results()
        for text in (
            describe(kind.__name__, kind, "###"),
            *(describe(name, member, "####") for name, member in members(kind)),
        )
    ]
    sections = (f"## {title}\n\n" + "\n\n".join(texts) for title, texts in entries.items())
    return "\n".join((INTRODUCTION, "\n\n".join(sections), ""))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
