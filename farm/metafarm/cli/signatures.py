"""Reads a function's arguments, defaults and docstring from its source, without importing it.

Importing a training function takes seconds, because it loads torch. Reading its source takes
milliseconds, so `--help` and a mistyped option are answered at once.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import docstring_parser

import metafarm
import metafarm_training

PACKAGES = {each.__name__: Path(each.__path__[0]) for each in (metafarm, metafarm_training)}
REQUIRED: Any = object()


@dataclass(frozen=True)
class Type:
    """One alternative of an annotation. `Sequence[int] | None` has two: `Sequence` and `None`.

    Attributes:
        name: The type's name, without its module.
        items: For a `Literal`, its values. For a container, the alternatives of each item.
    """

    name: str
    items: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Argument:
    """One argument of a function. `default` is `REQUIRED` if it has none."""

    name: str
    types: tuple[Type, ...]
    default: Any
    description: str


def read_arguments(module: str, function: str) -> list[Argument]:
    """Return the arguments of a function that `module` defines or imports, except callbacks."""
    found = _definition(module, function)
    assert found, f"{module} has no {function}"
    module, node = found
    assert isinstance(node, ast.FunctionDef)
    parsed = docstring_parser.parse(ast.get_docstring(node) or "", docstring_parser.Style.GOOGLE)
    described = {item.arg_name: item.description or "" for item in parsed.params}
    positional, defaults = node.args.args, node.args.defaults
    pairs = zip(
        [*positional, *node.args.kwonlyargs],
        [*[None] * (len(positional) - len(defaults)), *defaults, *node.args.kw_defaults],
        strict=True,
    )
    arguments = []
    for argument, default in pairs:
        assert argument.annotation
        types = tuple(_types(module, argument.annotation))
        if {kind.name for kind in types} - {"None"} != {"Callable"}:
            value = REQUIRED if default is None else _value(module, default)
            description = " ".join(described.get(argument.arg, "").split())
            description = description.partition(" From Python, ")[0]
            arguments.append(Argument(argument.arg, types, value, description))
    return arguments


def _types(module: str, node: ast.expr) -> Iterator[Type]:
    match node:
        case ast.BinOp(left, ast.BitOr(), right):
            yield from _types(module, left)
            yield from _types(module, right)
        case ast.Subscript(ast.Name(name), inside):
            items = inside.elts if isinstance(inside, ast.Tuple) else [inside]
            if name == "Literal":
                yield Type(name, tuple(map(ast.literal_eval, items)))
            else:
                yield Type(name, tuple(tuple(_types(module, item)) for item in items))
        case ast.Name() | ast.Attribute() if alias := _assigned(module, node):
            yield from _types(*alias)
        case _:
            yield Type(ast.unparse(node).partition("[")[0].rpartition(".")[2])


def _value(module: str, node: ast.expr) -> Any:
    """Evaluate a default, which must be a literal or the name of a constant."""
    constant = _assigned(module, node)
    return _value(*constant) if constant else ast.literal_eval(node)


def _assigned(module: str, node: ast.expr) -> tuple[str, ast.expr] | None:
    """Return the expression that a name such as `Accuracy` or `sampling.Sampler` stands for."""
    found = None
    match node:
        case ast.Name(name):
            found = _definition(module, name)
        case ast.Attribute(ast.Name(owner), name) if owner in _imports(module):
            found = _definition(".".join(_imports(module)[owner]), name)
    if found and not isinstance(found[1], ast.FunctionDef):
        return found[0], found[1].value  # type: ignore[attr-defined]
    return None


def _definition(module: str, name: str) -> tuple[str, ast.stmt] | None:
    """Follow our own imports, and return the module and the statement that define a name."""
    if name in _imports(module):
        return _definition(*_imports(module)[name])
    for node in _statements(module):
        match node:
            case (
                ast.FunctionDef(name=defined)
                | ast.Assign(targets=[ast.Name(defined)])
                | ast.AnnAssign(target=ast.Name(defined))
                | ast.TypeAlias(name=ast.Name(defined))
            ) if defined == name:
                return module, node
    return None


@cache
def _imports(module: str) -> dict[str, tuple[str, str]]:
    """Map each name that a module imports to the module and the name that it comes from."""
    found: dict[str, tuple[str, str]] = {}
    for node in _statements(module):
        if isinstance(node, ast.ImportFrom):
            # Only the lists of public names import relatively, and they lie atop their packages.
            source = f"{module.partition('.')[0]}.{node.module}" if node.level else str(node.module)
            for alias in node.names:
                found |= (
                    _imports(source)
                    if alias.name == "*"
                    else {alias.asname or alias.name: (source, alias.name)}
                )
    return found


@cache
def _statements(module: str) -> list[ast.stmt]:
    """Parse one of our modules, or its stub. Other packages' modules count as empty."""
    package, *parts = module.split(".")
    if package not in PACKAGES:
        return []
    path = PACKAGES[package].joinpath(*parts)
    path = path / "__init__" if path.is_dir() else path
    stub = path.with_suffix(".pyi")
    return ast.parse((stub if stub.exists() else path.with_suffix(".py")).read_bytes()).body
