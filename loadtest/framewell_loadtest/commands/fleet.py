"""`framewell fleet`."""

import secrets
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from re import fullmatch

import click

from framewell_loadtest.fleet import FleetError
from framewell_loadtest.fleet.estimate import Estimate, check_budget, estimate, format_time
from framewell_loadtest.fleet.experiment import Experiment, find_experiment, load_experiment
from framewell_loadtest.prices import Prices, load_prices

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _say(message: str) -> None:
    # A closed terminal must not stop a teardown.
    with suppress(OSError):
        click.echo(message)


@contextmanager
def _explained() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

    try:
        yield
    except FleetError as error:
        raise click.ClickException(str(error)) from None
    except NoCredentialsError:
        raise click.ClickException("No AWS credentials were found. Set AWS_PROFILE, or sign in.") from None
    except (BotoCoreError, ClientError) as error:
        raise click.ClickException(f"AWS: {error}") from None


def _confirm(question: str, yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise click.ClickException(f"{question} There is no terminal to ask at, so give --yes.")
    if not yes:
        click.confirm(question, abort=True)


def _run_id(_context: click.Context, _parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and not fullmatch("[a-z0-9][a-z0-9-]{0,44}[a-z0-9]", value):
        raise click.BadParameter("a run's id has 2 to 46 lower-case letters, digits and hyphens.")
    return value


def _show_plan(experiment: Experiment, every_step: bool) -> None:
    steps, stages = experiment.steps, experiment.stages
    measuring = format_time(len(stages) * sum(step.seconds for step in steps))
    _say(f"{experiment.name}: steps {len(steps)}, fleets {len(stages)}, time under load {measuring}")
    for stage in stages if every_step else ():
        _say("  " + ", ".join(f"{n} {role} {kind}".strip() for role, (kind, n) in stage.roles.items()))
    for step in steps if every_step else ():
        _say(f"  {step} warmup={step.warmup:g}s duration={step.duration:g}s")


def _show_cost(experiment: Experiment, cost: Estimate, prices: Prices) -> None:
    _say(
        f"Time:   about {format_time(cost.seconds)}. Hosts end themselves after {format_time(cost.deadline)}."
    )
    _say(f"Hosts:  about ${cost.expected_for_hosts:,.2f}, and at most ${cost.most_for_hosts:,.2f}")
    _say(f"S3:     at most ${cost.most_for_s3:,.2f}")
    _say(f"Total:  at most ${cost.most:,.2f}, at the prices of {prices.date} for {prices.region}")
    if experiment.region not in (None, prices.region):
        _say(f"Prices in {experiment.region} differ. Give --prices a table for it.")


@click.group()
def fleet() -> None:
    """Run an experiment on many hosts, on EC2 or on this machine."""


@fleet.command()
@click.argument("source", metavar="EXPERIMENT")
@click.option("--local", is_flag=True, help="Run the hosts as processes on this machine. It costs nothing.")
@click.option("--dry-run", is_flag=True, help="Show the steps and the cost, and stop.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before spending money.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="[default: results/ID]")
@click.option(
    "--against", type=click.Path(exists=True, path_type=Path), help="Fail if slower than this result."
)
@click.option("--prices", "price_file", type=_FILE, help="Your own price table.")
@click.option("--id", "run_id", metavar="ID", callback=_run_id, help="Names and tags all that the run makes.")
@click.option("--budget", metavar="DOLLARS", help="Replaces the experiment's budget.")
@click.option("--hosts", metavar="N,N…", help="Replaces its host counts.")
@click.option("--duration", metavar="TIME", help="Replaces every step's duration.")
@click.option("--warmup", metavar="TIME", help="Replaces every step's warm-up.")
def run(
    source: str,
    local: bool,
    dry_run: bool,
    yes: bool,
    out: Path | None,
    against: Path | None,
    price_file: Path | None,
    run_id: str | None,
    **replaced: str | None,
) -> None:
    """Build the fleet, run the experiment, write the report and destroy the fleet.

    EXPERIMENT is a TOML file, or one of bbc-size, bbc-threads, bbc-hosts, instance-types, nightly and smoke.
    """
    from framewell_loadtest.fleet.ec2 import Ec2Site
    from framewell_loadtest.fleet.interrupts import closing_whatever_happens
    from framewell_loadtest.fleet.local import LocalSite, for_this_machine
    from framewell_loadtest.fleet.monitor import HostMonitor
    from framewell_loadtest.fleet.output import RunOutput
    from framewell_loadtest.fleet.runner import Runner
    from framewell_loadtest.results import load_results

    overrides = {k: v.split(",") if k == "hosts" else v for k, v in replaced.items() if v is not None}
    experiment, prices = load_experiment(find_experiment(source), overrides), load_prices(price_file)
    earlier = load_results(against) if against else None
    experiment = for_this_machine(experiment) if local else experiment
    cost = None if local else estimate(experiment, prices)
    _show_plan(experiment, dry_run)
    if cost:
        _show_cost(experiment, cost, prices)
        check_budget(experiment, cost)
    if dry_run:
        return
    run_id = run_id or f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    out = out or Path("results", run_id)
    if (out / "results.json").exists():
        raise click.ClickException(f"{out} holds the results of another run. Give another --out.")
    if cost:
        _confirm("Build this fleet on AWS?", yes)
    out.mkdir(parents=True, exist_ok=True)

    deadline = time.time() + cost.deadline if cost else float("inf")
    with _explained():
        site = Ec2Site(experiment, prices, run_id, deadline, out, _say) if cost else LocalSite()
        output = RunOutput(out, experiment.name, site.setting, _say)
        try:
            with closing_whatever_happens(site.close):
                for result in Runner(experiment, site, HostMonitor(site, output.death, deadline), _say).run():
                    output.step(result)
        finally:
            failures = output.report(prices, earlier)
    if failures:
        raise click.ClickException("\n  ".join(["The run failed:", *failures]))


@fleet.command()
@click.argument("run_id", metavar="[ID]", required=False, callback=_run_id)
@click.option("--region", help="[default: the price table's, as for `run`]")
@click.option("--expired", is_flag=True, help="Only runs that are past their deadline.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def destroy(run_id: str | None, region: str | None, expired: bool, yes: bool) -> None:
    """Find by tag what one run, or every run, has left in AWS, and remove it."""
    from framewell_loadtest.fleet.leftovers import Account

    with _explained():
        account = Account(region or load_prices().region)
        found = [item for item in account.leftovers(run_id) if not expired or item.deadline < time.time()]
        deadlines = {item.run: item.deadline for item in found}
        for name, deadline in deadlines.items():
            kinds = Counter(item.kind for item in found if item.run == name)
            state = "past its deadline" if deadline < time.time() else "may still be running"
            _say(f"{name} ({state}): {', '.join(f'{count} × {kind}' for kind, count in kinds.items())}")
        if deadlines:
            _confirm("Remove all this?", yes)
        for name in deadlines:
            account.end_hosts(name)
        for name in deadlines:
            account.remove(name)
        _say(f"{'Removed' if found else 'Found nothing to remove'} in {account.region}.")
