"""A script that prints, as JSON, all that a program can depend on in one version of Framewell.

Each module, class, function, command and route lists what it `offers`, which may only grow, and what it
`requires`, which may only shrink.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import sys
import tomllib
from pathlib import Path

import click

import framewell
from framewell.cli import main
from framewell_service.settings import Settings

MODULES = [
    "framewell",
    "framewell.media",
    "framewell.media.export",
    "framewell.media.ingest",
    "framewell.media.pictures",
]
# Only the SDK constructs these.
RETURNED = {f"{face}{name}" for face in ("", "Async") for name in ("Flow", "Reader", "Source", "Writer")}
PROTOCOLS = """
    enter exit aenter aexit iter next aiter anext contains len bool hash lt le gt ge add sub neg
"""


def entry(offers=(), requires=()):
    return {"offers": list(offers), "requires": list(requires)}


def of_function(function):
    offers, requires = [], []
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        name, default = parameter.name, parameter.default
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            offers.append(f"any {parameter.kind.description} argument")
            continue
        offers.append(name)
        if parameter.kind != parameter.KEYWORD_ONLY:
            offers.append(f"{name} at position {position}")
        if default is parameter.empty:
            requires.append(name)
        elif isinstance(default, str | int | float | None):
            offers.append(f"{name}={default!r}")
    return entry(offers, requires)


def of_class(path, kind):
    members = [name for name in dir(kind) if not name.startswith("_")]
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    protocols = [f"__{name}__" for name in PROTOCOLS.split() if getattr(kind, f"__{name}__", None)]
    bases = [f"is a {base.__name__}" for base in kind.__mro__ if issubclass(base, Exception)]
    found = {path: entry([*members, *fields, *protocols, *bases])}
    if kind.__name__ not in RETURNED:
        found[f"{path}()"] = of_function(kind)
    for name in members:
        member = getattr(kind, name)
        if inspect.isfunction(member) or inspect.ismethod(member):
            found[f"{path}.{name}()"] = of_function(member)
    return found


def of_module(module):
    names = getattr(module, "__all__", None) or [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    ]
    found = {module.__name__: entry(names)}
    for name in names:
        path, value = f"{module.__name__}.{name}", getattr(module, name)
        if inspect.isclass(value):
            found |= of_class(path, value)
        elif callable(value):
            found[f"{path}()"] = of_function(value)
    return found


def of_command(path, command):
    offers, requires = [], []
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for parameter in command.params:
        if parameter in arguments:
            names = [f"argument {arguments.index(parameter) + 1}"]
        else:
            value = "" if parameter.is_flag else " VALUE"
            names = [name + value for name in parameter.opts + parameter.secondary_opts]
        offers += names
        offers += [
            f"{name} = {choice}" for name in names for choice in getattr(parameter.type, "choices", ())
        ]
        offers += [f"{name}, repeated" for name in names if parameter.multiple or parameter.nargs == -1]
        offers += [f"${parameter.envvar}"] if parameter.envvar else []
        requires += names if parameter.required else []
    found = {path: entry(offers, requires)}
    for name, subcommand in getattr(command, "commands", {}).items():
        found |= of_command(f"{path} {name}", subcommand)
    return found


def of_command_line(tree):
    # From the tree's own pyproject.toml, since the installed entry points are those of today's version.
    project = tomllib.loads((tree / "pyproject.toml").read_text())["project"]
    plugged = project["entry-points"]["framewell.commands"]
    context = click.Context(main)
    found = of_command("$ framewell", main)
    for name in {*main.list_commands(context), *plugged}:
        command = pkgutil.resolve_name(plugged[name]) if name in plugged else main.get_command(context, name)
        if not (command.help or "").startswith("Cannot be loaded"):
            found |= of_command(f"$ framewell {name}", command)
    return found


def of_routes(document):
    found = {}
    for path, operations in document["paths"].items():
        shape = "/".join("{}" if part.startswith("{") else part for part in path.split("/"))
        for method, operation in operations.items():
            parameters = [p for p in operation.get("parameters", []) if p["in"] != "path"]
            found[f"{method.upper()} {shape}"] = entry(
                (f"{p['in']} {p['name']}" for p in parameters),
                (f"{p['in']} {p['name']}" for p in parameters if p.get("required")),
            )
    return found


def surface(tree):
    from framewell_service.app import create_app

    assert Path(framewell.__file__).is_relative_to(tree), framewell.__file__
    found = {"settings": entry(Settings.model_fields)}
    for module in pkgutil.walk_packages(framewell.__path__, "framewell."):
        if "._" not in module.name:
            found[module.name] = entry()
    for name in MODULES:
        found |= of_module(importlib.import_module(name))
    return found | of_command_line(tree) | of_routes(create_app(Settings()).api.openapi())


if __name__ == "__main__":
    print(json.dumps(surface(Path(sys.argv[1]))))
