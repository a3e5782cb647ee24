"""Turns a public Python function into a command.

A command's options, their defaults and their help are those of the function that it calls, so each
stands once. The command itself only says which are positional, and prints the result.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import click

import metafarm
from metafarm.cli.signatures import REQUIRED, Argument, Type, read_arguments
from metafarm.common.ranges import RANGES

FIRST = (
    "new",
    "materials",
    "show",
    "simulate",
    "info",
    "plot",
    "train",
    "predict",
    "campaign",
    "design",
)
LISTS = {"Sequence", "Iterable", "Collection", "list"}
TEXTS = {"str", "PathLike", "Path", "Any"}


class Call(dict[str, Any]):
    """The arguments that the user gave for a public function. Calling it runs that function."""

    def __init__(self, function: str, arguments: Mapping[str, Any]) -> None:
        super().__init__(arguments)
        self.function = function

    def __call__(self, **more: Any) -> Any:
        return getattr(metafarm, self.function)(**self | more)


class Command(click.Command):
    """A command that reads its options only when it is used, so that start-up stays quick."""

    def __init__(
        self,
        name: str,
        body: Callable[..., None],
        calls: str,
        positional: Sequence[str] | None,
        flags: Mapping[str, str],
    ) -> None:
        super().__init__(name, callback=self._run, help=body.__doc__)
        del self.params  # in favour of the property
        self.body, self.calls, self.flags, self._positional = body, calls, flags, positional

    @cached_property
    def _own(self) -> dict[str, Argument]:
        _call, *own = read_arguments(self.body.__module__, self.body.__name__)
        return {argument.name: argument for argument in own}

    @cached_property
    def arguments(self) -> dict[str, Argument]:
        """The called function's arguments, with those of the command's body added or in place."""
        found = {argument.name: argument for argument in read_arguments("metafarm", self.calls)}
        for name, own in self._own.items():
            found[name] = replace(own, description=own.description or found[name].description)
        return found

    @cached_property
    def positional(self) -> Sequence[str]:
        return [next(iter(self.arguments))] if self._positional is None else self._positional

    @cached_property
    def params(self) -> list[click.Parameter]:  # type: ignore[override]
        return [self._parameter(argument) for argument in self.arguments.values()]

    def _parameter(self, argument: Argument) -> click.Parameter:
        name, required = argument.name, argument.default is REQUIRED
        settings: dict[str, Any] = _reading(name, argument.types) | {"required": required}
        if name in self.positional:
            count = -1 if settings.pop("multiple", False) else 1
            settings["metavar"] = self.flags.get(name)
            return click.Argument([name], nargs=count, **settings)
        flag = self.flags.get(name, f"--{name.replace('_', '-')}")
        if settings["type"] is bool:
            flag += f"/--no-{flag[2:]}"
        if not required:
            settings["default"] = argument.default
            settings["show_default"] = bool(argument.default) or type(argument.default) is int
        repeat = " Repeat the option to give several." * settings.get("multiple", False)
        return click.Option([flag, name], help=argument.description + repeat, **settings)

    def _run(self, **given: Any) -> None:
        for name, value in given.items():
            if value == ():  # click's value for a list that was not given
                given[name] = self.arguments[name].default
        own = {name: given.pop(name) for name in self._own}
        try:
            self.body(Call(self.calls, given), **own)
        except KeyboardInterrupt:
            raise SystemExit(130) from None

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(" ".join((self.help or "").partition("Args:")[0].split()))
        if self.positional:
            with formatter.section("Arguments"):
                formatter.write_dl(
                    [
                        (self.flags.get(name, name.upper()), self.arguments[name].description)
                        for name in self.positional
                    ]
                )


class Group(click.Group):
    """Lists its commands in the order of a project's work, each with its whole first sentence."""

    def wraps(
        self,
        calls: str,
        *,
        name: str | None = None,
        positional: Sequence[str] | None = None,
        flags: Mapping[str, str] | None = None,
    ) -> Callable[[Callable[..., None]], None]:
        """Add a command that runs `metafarm.<calls>`.

        The decorated function receives a `Call`. Its further arguments become options too. One that
        shares a name with an argument of `calls` replaces it, and is left out of the `Call`.

        Args:
            calls: The public function's name.
            name: The command's name. By default it is that of the decorated function.
            positional: The arguments that are given without a flag. By default, only the first.
            flags: The flag of each option that is not named after its argument, or the name that
                the help shows for a positional one.
        """

        def add(body: Callable[..., None]) -> None:
            title = name or body.__name__.replace("_", "-")
            self.add_command(Command(title, body, calls, positional, flags or {}))

        return add

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        names = dict.fromkeys(name for name in (*FIRST, *self.commands) if name in self.commands)
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, self.commands[name].get_short_help_str(limit=200)) for name in names]
            )


def _reading(name: str, types: Sequence[Type]) -> dict[str, Any]:
    """Choose how click reads an argument that may have any of these types."""
    by_name = {kind.name: kind for kind in types}
    for kind in types:
        if kind.name in LISTS:
            return _reading(name, kind.items[0]) | {"multiple": True}
    if TEXTS & by_name.keys():
        return {"type": str}
    if "Mapping" in by_name:
        return {"type": str, "multiple": True, "metavar": "NAME=VALUE", "callback": _pairs}
    if "tuple" in by_name:
        return {"type": tuple(_reading(name, item)["type"] for item in by_name["tuple"].items)}
    if "Literal" in by_name:
        return {"type": click.Choice([v for k in types if k.name == "Literal" for v in k.items])}
    if "bool" in by_name:
        return {"type": bool}
    if "float" in by_name:
        number = click.FloatRange(*RANGES[name]) if name in RANGES else float
        return {"type": number, "metavar": "NUMBER"}
    assert "int" in by_name, f"The command line cannot read {name}."
    return {"type": click.IntRange(*RANGES[name]) if name in RANGES else int, "metavar": "INTEGER"}


def _pairs(context: click.Context, option: click.Parameter, pairs: Sequence[str]) -> Any:
    """Read repeated NAME=VALUE options as a dictionary. The name may itself hold an `=`."""
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"Write it as NAME=VALUE, not {pair!r}.")
    return dict(pair.rpartition("=")[::2] for pair in pairs)


app = Group(
    "metafarm",
    help="Simulate metasurfaces, train surrogate models on the results, and design devices.",
    context_settings={"max_content_width": 100},
)
design = Group("design", help="Design a cell or a device, and check it by simulation.")
setup = Group("setup", help="Install a solver.")
