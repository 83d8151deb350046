"""HAProxy in front of two instances, ending TLS, with the very settings that docs/networks.md gives."""

import csv
import re
import socket

from tests.servers.certificates import Certificates
from tests.servers.process import Process, Server
from tests.servers.programs import ROOT, require


class HAProxy(Server):
    def __init__(self, host):
        self._program = require("haproxy")
        super().__init__()
        self.host = host
        self.url = f"https://{host.address}"
        self.certificates = Certificates(self.directory, host.address)
        self.instances = []

    def start(self):
        text = re.search(r"```haproxy\n(.*?)```", (ROOT / "docs/networks.md").read_text(), re.DOTALL)[1]
        for number, instance in enumerate(self.instances, 1):
            text = text.replace(f"framewell-{number}.internal:8080", instance.url.removeprefix("http://"))
        pem, settings = self.directory / "site.pem", self.directory / "haproxy.cfg"
        pem.write_bytes(self.certificates.cert.read_bytes() + self.certificates.key.read_bytes())
        text = text.replace("/etc/haproxy/site.pem", str(pem))
        settings.write_text(f"global\n maxconn 400\n stats socket {self.directory}/stats\n{text}")
        self.process = Process(
            [*self.host.prefix, self._program, "-db", "-f", settings], self.directory / "log"
        )
        self.process.wait_until(self.uses_every_instance, ignoring=OSError)
        return self

    def uses_every_instance(self):
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(f"{self.directory}/stats")
            control.sendall(b"show stat -1 4 -1\n")
            with control.makefile() as reply:
                states = [row["status"] for row in csv.DictReader(reply)]
        return states == ["UP"] * len(self.instances)
