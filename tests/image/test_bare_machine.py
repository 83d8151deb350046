"""The README's two commands, for a user with no root on a Debian that has only Python and make."""

import os
import re
import shutil
import signal
import subprocess

import httpx
import pytest

from tests.image.conftest import RELEASE, USER
from tests.image.container import Container
from tests.servers import ROOT, free_port

pytestmark = pytest.mark.timeout(1800)

_DOCKERFILE = f"""
FROM debian:{RELEASE}-slim
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv make
RUN useradd --uid {USER} --user-group --home-dir /tmp user
USER {USER}:{USER}
WORKDIR /framewell
"""
# Some that need only Python, and some that want each kind of server or program. Every test is collected.
_SAMPLE = os.environ.get(
    "FRAMEWELL_TEST_SAMPLE",
    "test_promises.py or test_commands.py or test_suite.py or test_connection.py or test_joins.py or "
    "test_sdk.py or test_linters.py or test_ec2.py or test_table_model.py or test_mounting.py or "
    "test_cameras.py or test_old_programs.py or test_examples.py or test_traces.py or test_chart.py",
)


@pytest.fixture(scope="module")
def machine(builder, tmp_path_factory):
    """Its image, and mounts that hold a copy of the checkout."""
    context, checkout, home = map(tmp_path_factory.mktemp, ("bare", "checkout", "home"))
    (context / "Dockerfile").write_text(_DOCKERFILE)
    for name in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, checkout / name)
    subprocess.run(["chown", "-R", f"{USER}:{USER}", checkout, home], check=True)
    return builder.build(context), {"/framewell": checkout, "/tmp": home}


def test_make_serve_stores_a_frame(machine, start):
    (image, mounts), port = machine, free_port()
    shell = start(image, ["make", "serve", f"ARGS=--port {port}"], mounts=mounts)
    shell.process.wait_until(lambda: "ready at" in shell.process.log, 900)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as http:
        frame = f"/flows/{http.post('/flows', json={}).json()['id']}/frames/0:0"
        assert http.put(frame, content=b"any bytes").status_code == 201
        assert http.get(frame).content == b"any bytes"
    assert any((mounts["/framewell"] / "framewell-data").iterdir())
    for process in [shell.init, *shell.init.children(recursive=True)]:
        process.send_signal(signal.SIGINT)
    shell.process.popen.wait(60)
    assert "Traceback" not in shell.process.log


def test_make_test_passes_and_each_skip_says_what_is_missing(machine):
    image, mounts = machine
    # The shell stays as process 1, to collect orphans as a machine's init does.
    script = 'make test ARGS="$0"; exit $?'
    report = Container(image, mounts=mounts).output("bash", "-c", script, f"-k '{_SAMPLE}'")
    print(report)
    assert re.search(r"\d+ passed, \d+ skipped", report)
    skips = re.findall(r"^SKIPPED .*?: (.*)", report, re.MULTILINE)
    assert [reason for reason in skips if not re.search(r"(?i)install|run `|is absent", reason)] == []
