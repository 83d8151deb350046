"""`framewell record`."""

import sys
from pathlib import Path

import click

from framewell import Client
from framewell.cli.connection import with_client

_RETRY_SECONDS = 2
"""The recorder has its own way to wait, and says at once that the service is away."""


@click.command()
@click.argument("sources", metavar="URL", nargs=-1)  # click would print a surplus one, password and all
@click.option("--label", help="The recording's label. With the same one, it goes on in the same flows.")
@click.option("--keep", metavar="AGE", help="Delete frames once they are this old, such as 12h or 7d.")
@click.option("--segment", metavar="TIME", help="How much to store at a time (default 8s).")
@click.option("--rate", metavar="RATE", help="Frames a second, for a feed with no timestamps, such as MJPEG.")
@click.option(
    "--spool",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="FRAMEWELL_SPOOL",
    show_envvar=True,
    help="Where segments wait for the service (default ~/.local/state/framewell/spool).",
)
@click.option("--spool-size", metavar="SIZE", help="How much may wait there, for each feed (default 2GB).")
@with_client
def record(sources: tuple[str, ...], spool: Path | None, client: Client, **options: str | None) -> None:
    """Record a camera or other live feed, for ever.

    URL is rtsp://, rtmp://, udp:// or http://, - for standard input, a named pipe, or a TOML file that lists
    many feeds. The recorder reconnects whenever the feed is lost. Ctrl-C or SIGTERM stops it.
    """
    # PyAV is slow to import.
    from framewell.media.recording.feeds import Feed, read_feeds, settings_of
    from framewell.media.recording.spool import default_root
    from framewell.media.recording.supervisor import record_feeds

    if len(sources) != 1:
        raise click.UsageError("Give one URL, in quotes. For several feeds, give a TOML file.")
    [source] = sources
    listed = source.lower().endswith(".toml") and "://" not in source
    given = {name: value for name, value in options.items() if value is not None}
    try:
        settings = settings_of(given if listed else {"url": source} | given, _spelled)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if listed == ("label" in settings):
        raise click.UsageError(
            "The file gives the labels. Leave out --label." if listed else "Give a --label."
        )
    if source == "-" and sys.stdin.isatty():
        raise click.UsageError("Standard input is a terminal. Pipe a feed in: ffmpeg … -f mpegts - | …")
    feeds, problems = read_feeds(Path(source), settings) if listed else ([Feed(**settings)], [])
    for problem in problems:
        click.echo(f"Error: {problem}", err=True)
    access = client._service.options
    with Client(access.url, token=access.token, transfer=access.transfer, retry_for=_RETRY_SECONDS) as own:
        if not (feeds and record_feeds(own, feeds, spool or default_root())) or problems:
            sys.exit(1)


def _spelled(name: str) -> str:
    return "URL" if name == "url" else f"--{name.replace('_', '-')}"
