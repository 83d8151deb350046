"""Hosts for tests: network namespaces on one switch, with no route out.

Nothing here touches the machine's own interfaces, routes or firewall. A namespace loses its name as soon as
it is made, so the kernel removes it when the last process that uses it ends, however that happens.
"""

import contextlib
import ctypes
import os
import secrets
import subprocess

from tests.servers.programs import require, skip

_SUBNET = "192.0.2"  # Reserved for examples.
_CLONE_NEWNET = 0x40000000
_INSTALL = "install iproute2, nftables and util-linux, or run `make servers`"
_RULES = """
table bridge switch {
    set always { type ipv4_addr . ipv4_addr; counter; }
    set pairs { type ipv4_addr . ipv4_addr; }
    set connections { type ipv4_addr . inet_service . ipv4_addr . inet_service; }
    counter dropped {}
    chain forward {
        type filter hook forward priority 0;
        ip saddr . ip daddr @always drop
        ip saddr . ip daddr @pairs counter name dropped drop
        ip saddr . tcp sport . ip daddr . tcp dport @connections counter name dropped drop
    }
}
"""


class Loopback:
    """Where a server runs unless it is given a `Host`."""

    address = "127.0.0.1"
    prefix = ()


def require_namespaces():
    ip, *_ = (require(program, _INSTALL) for program in ("ip", "ss", "nft", "nsenter"))
    if subprocess.run(["unshare", "--net", ip, "link"], capture_output=True).returncode:
        skip(
            "Making network namespaces needs root on Linux: run this with sudo, or in a privileged container"
        )


def _set_namespace(descriptor):
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


class Host:
    def __init__(self, name, number):
        self.name, self.address, self.port = name, f"{_SUBNET}.{number}", f"port{number}"
        label, ip = f"fw-{secrets.token_hex(4)}-{name}", require("ip")
        try:
            subprocess.run([ip, "netns", "add", label], check=True)
            self._descriptor = os.open(f"/run/netns/{label}", os.O_RDONLY)
        finally:
            subprocess.run([ip, "netns", "delete", label])
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        self.prefix = (require("nsenter"), f"--net={self.path}")
        """Goes before a command, to run it on this host."""

    def run(self, program, *arguments, script=None):
        command = [*self.prefix, require(program), *arguments]
        return subprocess.run(command, input=script, text=True, stdout=subprocess.PIPE, check=True).stdout

    def ip(self, *lines):
        self.run("ip", "-batch", "-", script="\n".join([*lines, ""]))

    def connections(self):
        """Each as its own address and port, then the peer's."""
        rows = self.run("ss", "-Htn4", "state", "established").splitlines()
        return [tuple(part for end in row.split()[2:4] for part in end.split(":")) for row in rows]

    @contextlib.contextmanager
    def entered(self):
        """The sockets, threads and processes that this thread makes meanwhile are on this host."""
        before = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        try:
            _set_namespace(self._descriptor)
            yield
        finally:
            _set_namespace(before)
            os.close(before)

    def close(self):
        os.close(self._descriptor)


class Network(contextlib.ExitStack):
    """Inside `with`, this thread is on the switch itself, from where no dropping of packets hides a host.

    A thread or a fork server that starts meanwhile stays there, so use it in a process of its own.
    """

    def __enter__(self):
        require_namespaces()
        self.hosts = {}
        with contextlib.ExitStack() as stack:
            self.switch = switch = stack.enter_context(contextlib.closing(Host("switch", 1)))
            # Left alone, a bridge takes the lowest hardware address of its ports, and changes it with them.
            bridge = "link add name switch address 02:00:00:00:00:01 up type bridge"
            switch.ip("link set lo up", bridge, f"address add {switch.address}/24 dev switch")
            self._nft(_RULES)
            stack.enter_context(switch.entered())
            self.push(stack.pop_all())
        return self

    def add_host(self, name):
        host = self.hosts[name] = self.enter_context(contextlib.closing(Host(name, len(self.hosts) + 2)))
        self.switch.ip(
            f"link add name {host.port} up master switch type veth peer name eth0 netns {host.path}"
        )
        host.ip("link set lo up", "link set eth0 up", f"address add {host.address}/24 dev eth0")
        return host

    def keep_apart(self, senders, receiver):
        """For good, and in silence."""
        self._add("always", [(sender.address, receiver.address) for sender in senders])

    def has_tried(self, sender, receiver):
        """Whether `keep_apart` has dropped a packet."""
        key = f"{sender.address} . {receiver.address}"
        return "packets 0 " not in self._nft(f"get element bridge switch always {{ {key} }}")

    @property
    def packets_dropped(self):
        return int(self._nft("list counter bridge switch dropped").partition("packets")[2].split()[0])

    def dropping(self, senders, receivers):
        """One way, with no reset and no ICMP error."""
        return self._holding("pairs", [(a.address, b.address) for a in senders for b in receivers if a != b])

    def forgetting(self, near, far):
        """Drops the packets of the connections that are open now, as a firewall does after a restart."""
        found = set()
        for hosts, peers in [(near, far), (far, near)]:
            addresses = {peer.address for peer in peers}
            found |= {ends for host in hosts for ends in host.connections() if ends[2] in addresses}
        return self._holding("connections", found | {ends[2:] + ends[:2] for ends in found})

    @contextlib.contextmanager
    def unplugged(self, hosts):
        self.switch.ip(*(f"link set {host.port} down" for host in hosts))
        try:
            yield
        finally:
            self.switch.ip(*(f"link set {host.port} up" for host in hosts))

    @contextlib.contextmanager
    def _holding(self, name, elements):
        self._add(name, elements)
        try:
            yield
        finally:
            self._nft(f"flush set bridge switch {name}")

    def _add(self, name, elements):
        if elements:
            self._nft(f"add element bridge switch {name} {{ {', '.join(map(' . '.join, elements))} }}")

    def _nft(self, script):
        return self.switch.run("nft", "-f", "-", script=script + "\n")
