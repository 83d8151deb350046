"""The faults of the network: which link fails, in which way, and for how long."""

import contextlib
import random
import time
from typing import NamedTuple

import redis

from tests.servers import wait_until

LINKS = [
    "clients-balancer",
    "balancer-instance",
    "balancer-instances",
    "instances-primary",
    "primary-all",
    "primary-sentinels",
    "instances-sentinels",
    "instance-minio",
    "instances-minio",
]
WAYS = ["drop", "drop out", "drop back", "unplug", "forget"]
"""Packets are dropped both ways, from the first side to the second, or back. The second side's cables are
pulled. Or packets are dropped, and afterwards the connections that were open stay dead."""
LONG = 55
"""TCP sends a lost packet again after 51 s, and then not until 102 s."""


class Outage(NamedTuple):
    link: str
    way: str
    seconds: float

    def __str__(self):
        return f"{self.link}: {self.way} for {self.seconds:.0f} s"


SHORT_ROUND = [Outage("primary-all", "unplug", 1), Outage("all-all", "forget", 4)]


def long_round(links, seed):
    """For each link, one long outage and two short ones. Five seeds in a row make each way long in turn."""
    for link in links:
        dice, turn = random.Random(f"{seed} {link}"), seed + LINKS.index(link)
        first, *others = (WAYS[(turn + step) % len(WAYS)] for step in (0, 1, 3))
        outages = [Outage(link, first, LONG + dice.uniform(0, 5))]
        outages += [Outage(link, way, dice.uniform(2, 16)) for way in others]
        yield from dice.sample(outages, len(outages))


def _sides(site, link):
    instances, balancer = [instance.host for instance in site.instances], [site.balancer.host]
    primary, sentinels = [site.redis.primary.host], [each.host for each in site.redis.sentinels]
    every = list(site.network.hosts.values())
    return {
        "clients-balancer": (list(site.clients.values()), balancer),
        "balancer-instance": (balancer, instances[:1]),
        "balancer-instances": (balancer, instances),
        "instances-primary": (instances, primary),
        "primary-all": (every, primary),
        # The first instance can still use the old primary, while the second uses the new one.
        "primary-sentinels": ([host for host in every if host != instances[0]], primary),
        "instances-sentinels": (instances, sentinels),
        "instance-minio": (instances[:1], [site.minio.host]),
        "instances-minio": (instances, [site.minio.host]),
        "all-all": (instances + list(site.clients.values()), every),
    }[link]


@contextlib.contextmanager
def suffering(site, outage, stopping):
    """Yields once the network is back. Forgotten connections stay dead until the block ends."""
    network, group, (link, way, seconds) = site.network, site.redis, outage
    fails_over = link.startswith("primary-") or (link == "instances-sentinels" and way != "unplug")
    if fails_over:
        wait_until(group.can_fail_over, "the sentinels to be ready", ignoring=redis.RedisError)
    (near, far), old, dropped = _sides(site, link), group.primary, network.packets_dropped
    with contextlib.ExitStack() as afterwards:
        with contextlib.ExitStack() as meanwhile:
            ends = time.monotonic() + seconds
            if way == "unplug":
                meanwhile.enter_context(network.unplugged(far))
            if way in ("drop", "forget", "drop out"):
                meanwhile.enter_context(network.dropping(near, far))
            if way in ("drop", "forget", "drop back"):
                meanwhile.enter_context(network.dropping(far, near))
            if fails_over and link == "instances-sentinels":
                group.failover(planned=True)
            if fails_over:
                wait_until(lambda: group.primary is not old, "the failover")
            stopping.wait(ends - time.monotonic())
            if way == "forget":
                afterwards.enter_context(network.forgetting(near, far))
            # An instance asks the sentinels only once the old primary has failed it.
            is_met = way == "unplug" or link == "instances-sentinels" or network.packets_dropped > dropped
            assert is_met, f"No packet met {outage}."
        yield
