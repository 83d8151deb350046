"""`python -m tests.faults.network.fleet`: the fleet's `smoke` experiment, each agent on a host of its own.

As on EC2, the mailbox and the data are in a bucket. After the first step, every agent loses the bucket for a
while, and the connections that it had there stay dead.
"""

import contextlib
import math
import os
import time

import click

from framewell_loadtest.fleet.experiment import find_experiment, load_experiment
from framewell_loadtest.fleet.local import AGENT, LocalSite
from framewell_loadtest.fleet.mailbox import Mailbox
from framewell_loadtest.fleet.monitor import HostMonitor
from framewell_loadtest.fleet.runner import Runner
from framewell_loadtest.fleet.site import Timeouts
from tests.faults.checker import RECOVERY_LIMIT
from tests.faults.network.site import own_network
from tests.servers import MinIO, wait_until


class _Hosts(LocalSite):
    def __init__(self, network, bucket):
        super().__init__()
        self._network, self._bucket = network, bucket
        self.mailbox, self.timeouts = Mailbox(f"s3://{bucket}/mailbox"), Timeouts(boot=120, work=120)
        self.ports = {"redis": 6379, "service": 8080}
        self.agents = {}

    def _agent_command(self, name):
        host = self.agents[name] = self._network.add_host(name)
        return [*host.prefix, *AGENT, "--mailbox", f"s3://{self._bucket}/mailbox", "--address", host.address]

    def store(self):
        return f"s3://{self._bucket}/data"


@click.command()
@click.option("--outage", default=55.0, show_default=True, help="Seconds for which packets are dropped.")
def main(outage):
    """Fails on a dead host, on an error in any step, or if an agent is not heard again within 30 s."""
    problems = []

    def note_death(host, cause, output):
        problems.append(f"{host} is dead: {cause}.\n{output or ''}")

    with own_network() as network, MinIO(network.add_host("minio")) as minio, contextlib.ExitStack() as stack:
        os.environ.update(minio.env)
        site = stack.enter_context(contextlib.closing(_Hosts(network, minio.new_bucket())))
        monitor = HostMonitor(site, note_death, math.inf)
        steps = Runner(load_experiment(find_experiment("smoke")), site, monitor, click.echo).run()
        for number, result in enumerate(steps):
            click.echo(f"  {result}")
            problems += result.problems
            if number == 0:
                agents = list(site.agents.values())
                with network.dropping(agents, [minio.host]):
                    time.sleep(outage)
                    stack.enter_context(network.forgetting(agents, [minio.host]))
                took = _seconds_until_heard(site)
                click.echo(f"  Every agent was heard {took:.1f} s after an outage of {outage:.0f} s.")
                problems += [f"That is over {RECOVERY_LIMIT} s."] if took > RECOVERY_LIMIT else []
    if problems:
        raise click.ClickException("\n".join(problems))


def _seconds_until_heard(site):
    since = time.time()
    for name in site.agents:
        wait_until(lambda name=name: site.mailbox.status(name).clock > since, f"{name} to post its status")
    return time.time() - since


if __name__ == "__main__":
    main()
