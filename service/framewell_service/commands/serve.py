"""`framewell serve`. It imports the service only when run, so that `framewell --help` stays quick."""

import signal
from pathlib import Path
from typing import Any

import click

from framewell_service.errors import CannotStart

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option(
    "--store",
    metavar="URL",
    help="A folder, s3://bucket/prefix or rados://pool/namespace.  [default: ./framewell-data]",
)
@click.option(
    "--redis",
    metavar="URL",
    help="redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://.  [default: a private server]",
)
@click.option("--mirror", metavar="URL", help="A second store, to keep seconds behind this one.")
@click.option("--promote", is_flag=True, help="Make a copy writable, for good. That ends copying into it.")
@click.option("--host", metavar="ADDRESS", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", metavar="N", help="The port to listen on; 0 takes a free one.  [default: 8080]")
@click.option("--workers", metavar="N", help="Service processes.  [default: one per core, up to 8]")
@click.option(
    "--part-size", metavar="BYTES", help="Large frames move in parts of this size.  [default: 8MiB]"
)
@click.option("--concurrency", metavar="N", help="Parts of one frame that move at once.  [default: 8]")
@click.option("--allow-anonymous", is_flag=True, help="Listen beyond loopback with no authentication.")
@click.option("--tls-cert", type=_FILE, envvar="FRAMEWELL_TLS_CERT", help="Serve HTTPS with this PEM chain.")
@click.option("--tls-key", type=_FILE, envvar="FRAMEWELL_TLS_KEY", help="Its key, if in a file of its own.")
def serve(tls_cert: Path | None, tls_key: Path | None, **flags: Any) -> None:
    """Run the frame store's HTTP service.

    Every option is also a variable: --part-size is FRAMEWELL_PART_SIZE. docs/settings.md lists the rest.
    """
    # Process 1 of a container gets no signal that it has no handler for, and the imports take a while.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from framewell_service.serving.configuration import load_settings, load_tls
    from framewell_service.serving.supervisor import supervise

    try:
        settings = load_settings({name: value for name, value in flags.items() if value not in (None, False)})
        supervise(settings, load_tls(tls_cert, tls_key))
    except CannotStart as error:
        raise click.ClickException(" ".join(str(error).split())) from None


if __name__ == "__main__":
    serve()
