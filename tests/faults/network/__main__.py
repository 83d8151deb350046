"""`python -m tests.faults.network`: the fault suite's clients and checker, through outages of the network."""

import contextlib
import secrets
import time

import click

from tests.faults.clients import Clients
from tests.faults.history import NEVER, History, Recovery
from tests.faults.network.outages import LINKS, SHORT_ROUND, long_round, suffering
from tests.faults.network.recovery import Probes
from tests.faults.network.site import Site, ThroughBalancer, own_network
from tests.faults.run import drive
from tests.faults.soak import report

_SLOWNESS = 10
"""The clients are slowed, since a round is long, and time-outs mean little on an overloaded machine."""


@click.command()
@click.argument("links", nargs=-1, type=click.Choice(LINKS), metavar="[LINK]...")
@click.option("--seed", type=int, help="Repeat a run's outages and requests.  [default: a new one]")
@click.option("--short", is_flag=True, help="Only the two outages of `make test`.")
@click.option("--without", default="", help="A defence in weakening.py to take away, so that the run fails.")
def main(links, seed, short, without):
    """Break each LINK (default: all) three times. Check the promises, and that service is back in 30 s."""
    history = History(secrets.randbelow(10**6) if seed is None else seed)
    click.echo(f"network: seed {history.seed}")
    with own_network() as network, Site(network, without) as site:
        _run(site, SHORT_ROUND if short else list(long_round(links or LINKS, history.seed)), history)
    raise SystemExit(not report(history, f"network-{history.seed}"))


def _run(site, outages, history):
    def measure(what):
        history.recoveries.append(Recovery(what, seconds := probes.seconds_until_back()))
        click.echo(f"  {what}. Back in: {_slowest_of_each_kind(seconds)}")

    def inflict():
        measure("the start, with the bucket out of reach")
        for name in ("python", "node"):
            assert site.network.has_tried(site.clients[name], site.minio.host), (
                f"{name} never tried the bucket."
            )
        for outage in outages:
            if not clients.stopping.is_set():
                history.faults.append((time.monotonic(), outage.way))
                with suffering(site, outage, clients.stopping):
                    measure(str(outage))
        probes.close()

    with Probes(site) as probes, contextlib.closing(ThroughBalancer(site)) as wires:
        probes.start()
        clients = Clients([site.balancer], wires, history, _SLOWNESS)
        drive(site.deployment, clients, history, [inflict], lambda _: False, 300 * len(outages))


def _slowest_of_each_kind(seconds):
    kinds = {}
    for activity, took in sorted(seconds.items(), key=lambda item: item[1]):
        kinds[activity.split()[0].partition("-")[0]] = "never" if took > NEVER / 2 else f"{took:.1f} s"
    return ", ".join(f"{kind} {took}" for kind, took in sorted(kinds.items()))


if __name__ == "__main__":
    main()
