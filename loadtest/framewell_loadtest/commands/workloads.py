"""`framewell bench WORKLOAD`: a command for each workload, with an option for each of its parameters."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from framewell_loadtest.commands.compare import FOLDER
from framewell_loadtest.steps import Step, Sweep, describe_parameters, expand

if TYPE_CHECKING:
    from framewell_loadtest.results import StepResult
    from framewell_loadtest.workloads import Target

_SUMMARIES = {
    "sweep": "Write and read by size and threads, through Framewell and straight to the store.",
    "playback": "Find the most real-time players that drop no frame.",
    "frametest": "Unpaced frames a second, at 2K, 4K and 8K.",
    "cameras": "Find the most cameras, each writing 4.6 MB/s, that keep up.",
    "live": "The delay from a frame's write to its arrival at each follower.",
}
_LISTS = "A parameter may list values, as in --size 100KB,10MB. Every combination runs."
_SEARCHED = ("playback", "cameras")
_MOST_STREAMS = 1024


def _options(workload: str) -> list[click.Parameter]:
    option = click.Option
    parameters = describe_parameters(workload)
    if workload in _SEARCHED:
        parameters["streams"] = "[default: search for the most]"
    return [
        *(
            option([f"--{name.replace('_', '-')}"], metavar="LIST", help=text)
            for name, text in parameters.items()
        ),
        option(["--url"], envvar="FRAMEWELL_URL", help="The service to load.  [default: start one]"),
        option(["--token"], envvar="FRAMEWELL_TOKEN", help="Its access token."),
        option(["--transfer"], type=click.Choice(["auto", "direct", "proxy"]), default="auto"),
        option(
            ["--store"],
            help="folder, minio or s3://BUCKET/PREFIX. With --url, only where sweep's via=store goes."
            "  [default: folder]",
        ),
        option(["--link"], metavar="DELAY,SPEED", help="Put MinIO behind a slow link: s3 means 30ms,50MiB."),
        option(["--scratch"], type=FOLDER, help="Where its own store goes.  [default: the temporary folder]"),
        option(
            ["--out"],
            type=click.Path(file_okay=False, path_type=Path),
            help="For the results and the report.  [default: bench-results/WORKLOAD-TIME]",
        ),
    ]


def workload_command(workload: str) -> click.Command:
    summary = _SUMMARIES[workload]
    lists = (
        _LISTS if workload == "sweep" else "A parameter may list values, with commas. Every combination runs."
    )
    callback = partial(_bench, workload)
    return click.Command(
        workload,
        params=_options(workload),
        callback=callback,
        help=f"{summary}\n\n{lists}",
        short_help=summary,
    )


def _choose_target(
    url: str | None,
    token: str | None,
    transfer: Any,
    store: str | None,
    link: str | None,
    scratch: Path | None,
) -> tuple[str, Callable[[], AbstractContextManager["Target"]]]:
    """The setting in words, and what gives each step its target."""
    from framewell_loadtest.own_service import own_service
    from framewell_loadtest.rig import Bucket
    from framewell_loadtest.rig.link import parse_link
    from framewell_loadtest.workloads import Target

    in_s3 = bool(store and store.startswith("s3://") and Bucket.at(store).name)
    if store and not in_s3 and (url or store not in ("folder", "minio")):
        kinds = "s3://BUCKET/PREFIX, since --url is given" if url else "folder, minio or s3://BUCKET/PREFIX"
        raise click.BadParameter(
            f"use {kinds}. For a folder elsewhere, give --scratch.", param_hint="--store"
        )
    if link and (url or store not in (None, "minio")):
        raise click.BadParameter("it needs --store minio, and no --url.", param_hint="--link")
    if url:
        target = Target(url, token, transfer, Bucket.at(store) if store else None)
        with target.client() as client:
            client.request("GET", "/flows", params={"limit": 1})
        return f"The service at {url}", lambda: nullcontext(target)
    store, shape = store or ("minio" if link else "folder"), parse_link(link) if link else None
    setting = {"folder": "a folder", "minio": "MinIO"}.get(store, store) + (
        f" in {scratch}" if scratch else ""
    )
    behind = f", behind a link of {shape}" if shape else ""
    return f"A service of its own on {setting}{behind}", partial(own_service, store, shape, scratch, transfer)


def _bench(workload: str, out: Path | None, **given: Any) -> None:
    from framewell_loadtest.report import write_report
    from framewell_loadtest.results import Results, merge, save_results
    from framewell_loadtest.rig import CannotRun
    from framewell_loadtest.workloads import run_step

    where = {name: given.pop(name) for name in ("url", "token", "transfer", "store", "link", "scratch")}
    parameters = {
        name: [v.strip() for v in text.split(",")] for name, text in given.items() if text is not None
    }
    searching = workload in _SEARCHED and "streams" not in parameters
    if workload == "sweep" and where["url"] and not where["store"]:
        parameters.setdefault("via", ["framewell"])
    steps = expand(workload, parameters | ({"streams": 1} if searching else {}))
    setting, open_target = _choose_target(**where)
    out = out or Path("bench-results", f"{workload}-{datetime.now():%Y%m%d-%H%M%S}")
    out.mkdir(parents=True, exist_ok=True)
    results = Results(name=workload, setting=setting, steps=[])
    click.echo(f"{setting}. {'Searching' if searching else f'Steps: {len(steps)}'}.", err=True)

    def run(step: Step) -> "StepResult":
        with open_target() as target:
            result = run_step(step, target, host="local")
        results.steps.append(merge(step, {result.host: result}))
        save_results(results, out / "results.json")
        click.echo(results.steps[-1])
        return results.steps[-1]

    try:
        for step in steps:
            (_search if searching else _run_if_it_fits)(step, run)
    except CannotRun as error:
        raise click.ClickException(str(error)) from None
    finally:
        if results.steps:
            write_report(results, out)
            click.echo(f"The report is {out / 'report.html'}", err=True)
    if failed := sum(bool(step.problems) for step in results.steps):
        raise click.ClickException(
            f"{failed} of {len(results.steps)} steps had errors, so their figures are void."
        )


def _run_if_it_fits(step: Step, run: Callable[[Step], "StepResult"]) -> None:
    from framewell_loadtest.workloads.sweep import memory_shortage

    if isinstance(step, Sweep) and (shortage := memory_shortage(step)):
        click.echo(f"{step}: skipped. {shortage}")
    else:
        run(step)


def _search(step: Step, run: Callable[[Step], "StepResult"]) -> None:
    from framewell_loadtest.workloads import most_that_hold

    def holds(streams: int) -> bool:
        result = run(msgspec.structs.replace(step, streams=streams))
        if result.problems:
            raise click.ClickException("The search stopped at a step that had errors.")
        return result.held

    click.echo(f"The most streams with no dropped frame: {most_that_hold(holds, _MOST_STREAMS)}")
