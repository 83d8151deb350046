"""What every host runs, on EC2 and with --local alike. It carries out the orders in the mailbox."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import click

from framewell_loadtest.fleet.mailbox import Mailbox, Order, RunStep, StartRedis, StartService, Status
from framewell_loadtest.rig import Bucket
from framewell_loadtest.rig.process import answers, free_port

_HEARTBEAT_SECONDS = 5
_STOP_SECONDS = 10


class Agent:
    def __init__(self, mailbox: Mailbox, name: str, address: str) -> None:
        self._mailbox, self._name, self._address = mailbox, name, address
        self._status = Status()
        self._changed = threading.Event()
        self._server: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        try:
            while True:
                order = self._mailbox.order(self._name)
                if order and order.id != self._status.order:
                    self._carry_out(order)
                self._pause()
        finally:
            self._stop_server()

    def _pause(self) -> None:
        if self._server and self._server.poll() is not None:
            sys.exit(f"The server of {self._name} exited with status {self._server.returncode}.")
        time.sleep(self._mailbox.poll_seconds)

    def _post(self, status: Status) -> None:
        self._status = status
        self._changed.set()

    def _send_heartbeats(self) -> None:
        while True:
            self._changed.clear()
            try:
                self._mailbox.post(self._name, self._status)
            except Exception as error:
                # A step may saturate the network. The next heartbeat tries again.
                print(f"The status was not posted: {error}", flush=True)
            self._changed.wait(_HEARTBEAT_SECONDS)

    def _carry_out(self, order: Order) -> None:
        match order:
            case StartRedis():
                self._post(Status(order.id, url=self._start_redis(order)))
            case StartService():
                self._post(Status(order.id, url=self._start_service(order)))
            case RunStep():
                self._run_step(order)

    def _start_redis(self, order: StartRedis) -> str:
        from framewell_service.serving.private_redis import find_redis

        port = order.port or free_port()
        options = ["--bind", self._address, "--port", str(port), "--requirepass", order.password]
        self._server = subprocess.Popen([find_redis(), *options, "--save", ""])
        while True:
            with suppress(OSError), socket.create_connection((self._address, port), 5):
                return f"redis://:{order.password}@{self._address}:{port}"
            self._pause()

    def _start_service(self, order: StartService) -> str:
        self._stop_server()
        port = order.port or free_port()
        url = f"http://{self._address}:{port}"
        secrets = {"FRAMEWELL_REDIS": order.redis, "FRAMEWELL_ADMIN_TOKEN": order.token}
        options = ["--store", order.store, "--host", self._address, "--port", str(port)]
        command = [sys.executable, "-m", "framewell", "serve", *options]
        self._server = subprocess.Popen(command, env=os.environ | secrets)
        while not answers(f"{url}/readyz"):
            self._pause()
        return url

    def _stop_server(self) -> None:
        if self._server:
            self._server.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._server.wait(_STOP_SECONDS)
            self._server.kill()

    def _run_step(self, order: RunStep) -> None:
        from framewell_loadtest.workloads import Target, run_step

        def start_with_the_others() -> None:
            self._post(Status(order.id, prepared=True))
            while not (start_at := getattr(self._mailbox.order(self._name), "start_at", None)):
                self._pause()
            time.sleep(max(start_at - time.time(), 0))

        direct = Bucket.at(order.direct) if order.direct.startswith("s3://") else Path(order.direct)
        target = Target(order.url, token=order.token, transfer=order.transfer, bucket=direct)
        result = run_step(order.step, target, host=self._name, start=start_with_the_others)
        self._post(Status(order.id, prepared=True, result=result))


def _end_when_input_closes() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


@click.command()
@click.option("--mailbox", required=True)
@click.option("--name", required=True)
@click.option("--address", required=True)
@click.option(
    "--exit-with-runner", is_flag=True, help="End when standard input closes, as it does if the runner dies."
)
def main(mailbox: str, name: str, address: str, exit_with_runner: bool) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if exit_with_runner:
        threading.Thread(target=_end_when_input_closes, daemon=True).start()
    Agent(Mailbox(mailbox), name, address).run()


if __name__ == "__main__":
    main()
