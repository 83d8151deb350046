import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.docs.markdown import blocks_to_run
from tests.servers import ROOT, Process, require
from tests.servers.service import clean_environment

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
WITH_EXAMPLES = [page for page in PAGES if blocks_to_run(page.read_text())]


def run(page, url, folder):
    (folder / "scratch").mkdir()
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    env = clean_environment() | {"FRAMEWELL_URL": url, "PATH": path, "PYTHONUNBUFFERED": "1"}
    python = sys.executable
    if "from torch" in page.read_text():
        python = require("torch-python")
        env |= {"PYTHONPATH": str(ROOT / "clients/python"), "XDG_CACHE_HOME": str(folder)}
    command = [python, Path(__file__).with_name("run_page.py"), page]
    process = Process(command, folder / "log", env, folder / "scratch")
    with suppress(subprocess.TimeoutExpired):
        process.popen.wait(240)
    # Whatever a block left in the background goes too.
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    return process.popen.returncode, process.log


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_of_a_page_run(page, start_service, tmp_path):
    for program in ("bash", "curl", "ffmpeg"):
        if program == "bash" or any(program in block[-1] for block in blocks_to_run(page.read_text())):
            require(program, f"install {program}")
    status, output = run(page, start_service().url, tmp_path)
    assert status == 0, output[-6000:]


def test_blocks_share_their_state_and_the_first_failure_stops_the_page(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```sh\nmkdir sub && cd sub\nWHERE=http://127.0.0.1:8080\n```\n"
        "<!-- not run -->\n```sh\nexit 3\n```\n"
        "```json\n{\n```\n"
        "1. In a list:\n\n"
        "   ```python\n   import os\n   open('file', 'w').write(os.environ['WHERE'])\n   ```\n"
        "```python\nprint('in', os.path.basename(os.getcwd()))\n```\n"
        '```sh\necho "saw $(cat file)"\nfalse | cat\necho beyond\n```\n'
        "```python\nprint('beyond')\n```\n"
    )
    status, output = run(page, "the-service", tmp_path)
    assert status == 1
    assert "in sub\n" in output
    assert "saw the-service\n" in output
    assert "beyond" not in output
