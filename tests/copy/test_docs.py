import shlex
from functools import partial

from tests.api.remote import RemoteFlow, numbered, refused
from tests.copy.conftest import frames_in, framewell
from tests.docs.markdown import blocks_to_run
from tests.servers import ROOT, StoreLocation, wait_until


def test_the_backup_page_brings_every_frame_back(start_service, tmp_path):
    """Its commands in order. A frame is written before each, to whichever service takes writes."""
    page = (ROOT / "docs/backup.md").read_text().partition("## Snapshots")[0]
    lines = [line for block in blocks_to_run(page) for line in block.code.splitlines()]
    service = start_service(tmp_path / "footage")
    flow, count, served = RemoteFlow.create(service, rate="25"), 0, []
    for line in lines:
        _, command, *words = shlex.split(line.replace("./", f"{tmp_path}/"))
        if command != "serve":
            flow.write(numbered([count]))
            count += 1
            framewell(command, *words)
            continue
        service.kill()
        service = start_service(words[1], args=words[2:])
        flow = flow.via(service)
        served.append(words[2:3])
        assert flow.read() == numbered(range(count))
        if not words[2:]:
            refused(flow.put(10**10, b"more"), 403, "ReadOnly")
            continue
        flow.write(numbered([count]))
        count += 1
        if words[2] == "--mirror":
            read = partial(frames_in, StoreLocation(words[3]), flow)
            wait_until(lambda read=read, count=count: len(read()) == count, "the mirror")
    assert served == [["--mirror"], [], ["--promote"]]
