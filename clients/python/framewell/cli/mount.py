"""`framewell mount`."""

import logging
import os
import threading
import time
from dataclasses import replace
from pathlib import Path

import click

from framewell import Client
from framewell.cli.connection import with_client
from framewell.cli.report import plain
from framewell.model.buffers import MIB
from framewell.model.units import parse_duration, parse_size

_LEAST_CACHE = 16 * MIB
_QUIET_SECONDS = 10


class _Once(logging.Filter):
    """Programs try a failed read again and again, so a warning is not repeated for a while."""

    def __init__(self) -> None:
        super().__init__()
        self._said: dict[str, float] = {}
        self._lock = threading.Lock()

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = plain(record.getMessage()), None
        with self._lock:
            now = time.monotonic()
            self._said = {text: at for text, at in self._said.items() if now - at < _QUIET_SECONDS}
            return self._said.setdefault(record.msg, now) == now


@click.command()
@click.argument("folder", type=click.Path(readable=False, path_type=Path))
@click.option(
    "--wait",
    type=parse_duration,
    metavar="DURATION",
    default="30s",
    help="How long a read waits for an absent service before it fails (default 30s).",
)
@click.option(
    "--cache",
    type=parse_size,
    metavar="SIZE",
    default="500MB",
    help="The memory for media that has been read or is fetched ahead (default 500MB).",
)
@click.option(
    "--store",
    "direct_store",
    metavar="STORE",
    help="The service's folder as this host sees it, or rados://POOL/NAMESPACE, to read directly.",
)
@with_client
def mount(folder: Path, wait: float, cache: int, client: Client) -> None:
    """Show the store as a read-only folder, until Ctrl-C.

    A sequence is the folder LABEL, with its own file names. A movie is the file LABEL.EXT. A tree is the
    folder LABEL, as it was ingested. It needs Linux and FUSE 3.
    """
    from framewell.mount.session import serve

    if cache < _LEAST_CACHE:
        raise click.BadParameter("give at least 16MiB.", param_hint="--cache")
    service = client._service
    service.options = replace(service.options, retry_for=wait)
    if service.direct_store:
        service.direct_store.check()
    logging.getLogger("framewell").addFilter(_Once())
    folder = Path(os.path.realpath(folder))
    serve(
        client,
        folder,
        cache,
        lambda: click.echo(f"Mounted {client.url} on {plain(folder)}. Ctrl-C unmounts it."),
    )
