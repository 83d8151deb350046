"""The `framewell` command. Each subcommand is imported only when it is used."""

import os
import re
import sys
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import click

from framewell.model.errors import FramewellError

_GROUP = "framewell.commands"
_BUILT_IN = (
    "clip",
    "conform",
    "demo",
    "edit",
    "export",
    "get",
    "history",
    "ingest",
    "ls",
    "mount",
    "record",
    "rm",
    "snapshot",
    "status",
    "tail",
    "undo",
    "url",
)
_is_negative = re.compile(r"-[0-9]").match


def _commands() -> dict[str, EntryPoint]:
    built_in = {name: EntryPoint(name, f"framewell.cli.{name}:{name}", _GROUP) for name in _BUILT_IN}
    return {point.name: point for point in entry_points(group=_GROUP)} | built_in


def _arguments_last(command: click.Command, words: list[str]) -> list[str]:
    """Put the arguments after `--`, so that a negative timestamp is not read as an option."""
    takes_value = {
        name
        for option in command.params
        if isinstance(option, click.Option) and not option.is_flag
        for name in option.opts
    }
    options: list[str] = []
    arguments: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            arguments.extend(remaining)
        elif word in takes_value:
            value = next(remaining, None)
            if value is None:
                return [word]
            options += word, value
        elif word.startswith("-") and word != "-" and not _is_negative(word):
            options.append(word)
        else:
            arguments.append(word)
    return [*options, "--", *arguments]


class _Framewell(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_commands())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        point = _commands().get(cmd_name)
        if point is None:
            return None
        try:
            command: click.Command = point.load()
        except ImportError as error:
            problem = f"Cannot be loaded: {error}. Install Framewell again."

            def refuse() -> None:
                raise click.ClickException(problem)

            anything = {"ignore_unknown_options": True, "allow_extra_args": True}
            return click.Command(cmd_name, anything, refuse, help=problem)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if command and not isinstance(command, click.Group) and any(map(_is_negative, words)):
            words = _arguments_last(command, words)
        return name, command, words

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)
        except BrokenPipeError:
            # Python flushes stdout once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(141)
        except OSError as error:
            named = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
            raise click.ClickException(named) from None
        except UnicodeEncodeError as error:
            problem = f"{error.object[:80]!a} is not {error.encoding.upper()} text. Give another name."
            raise click.ClickException(problem) from None
        except (FramewellError, ValueError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Framewell, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option("0.2.0", prog_name="framewell")
def main() -> None:
    """Store media frames by flow and timestamp, and get them back.

    FLOW is a flow's id, or a label that only one flow has. A timestamp is seconds:nanoseconds.
    """
