"""The commands of docs/damage.md and docs/backup.md, run as written, on the damage that each is for."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.api.remote import numbered
from tests.damage.conftest import entry, is_refused, takes_more
from tests.docs.markdown import blocks_to_run
from tests.servers import ROOT, require


def commands(page, heading="# "):
    """Each command line of a page from that heading on, in order."""
    blocks = blocks_to_run((ROOT / "docs" / page).read_text().partition(heading)[2])
    return iter([line for block in blocks for line in block.code.splitlines()])


def shell(scene, line, status=0, **variables):
    env = os.environ | variables | {"FRAMEWELL_STORE": scene.location.url, "FRAMEWELL_URL": scene.service.url}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
    done = subprocess.run(
        ["bash", "-c", line], env=env, capture_output=True, text=True, timeout=200, check=False
    )
    print(f"$ {line}\n{done.stdout}{done.stderr}")
    assert done.returncode == status
    return done.stdout


def test_damage_page_leads_from_a_lost_entry_to_a_whole_flow(scene):
    require("curl", "install curl")
    flow, backed_up, lines = scene.recorded(5, label="camera"), scene.recorded(3), commands("damage.md")
    scene.lose(lost := entry(flow.log, 4))
    put_back = scene.lose(entry(backed_up.log, 2))
    scene.redis.flush()
    for _ in range(3):
        assert lost in shell(scene, next(lines), 1)
    is_refused(flow)
    is_refused(backed_up)
    put_back()
    assert f"framewell rollback {flow.id}" in shell(scene, next(lines), 1)
    takes_more(backed_up, range(3))

    assert "Would keep 2 frames" in shell(scene, next(lines))
    said, store_again = shell(scene, next(lines)), next(lines)
    assert flow.read() == numbered(range(2))
    for key in (line.split()[-1] for line in said.splitlines() if "No longer uses" in line):
        shell(scene, store_again, OBJECT=str(scene.folder() / key), FLOW_ID=flow.id)
    assert "Reclaimed" in shell(scene, next(lines))
    takes_more(flow, range(5))
    assert not list(lines)


def test_backup_page_restores_a_store_with_redis_emptied_or_not(scene, tmp_path):
    grown, still, lines = scene.recorded(3), scene.recorded(2), commands("backup.md", "## Snapshots")
    shutil.copytree(scene.folder(), tmp_path / "backup")
    for frame in numbered(range(3, 40)):
        grown.write([frame])
    later = scene.recorded(1)
    scene.service.kill()
    shutil.rmtree(scene.folder())
    shutil.copytree(tmp_path / "backup", scene.folder())
    assert "Checked 5 frames" in shell(scene, next(lines))

    scene.service.start()
    is_refused(grown)
    for line, status in zip(lines, (1, 0, 0), strict=True):
        shell(scene, line, status, FRAMEWELL_REDIS=scene.redis.url)
    takes_more(grown, range(3))
    takes_more(still, range(2))
    takes_more(later, [])
    scene.run("scrub")
