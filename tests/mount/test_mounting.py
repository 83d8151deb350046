"""Starting and stopping."""

import errno
import os
import signal
import subprocess

import psutil
import pytest

from tests.mount.conftest import is_mounted
from tests.servers import free_port
from tests.servers.forked import run_framewell


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGHUP", "fusermount3"])
def test_it_unmounts_cleanly(how, start_mount, service):
    mount = start_mount(service.url)
    assert is_mounted(mount.folder)
    if how == "fusermount3":
        subprocess.run([how, "-u", mount.folder], check=True)
    else:
        mount.stop(signal.Signals[how])
    assert mount.process.popen.wait(60) == 0
    assert not is_mounted(mount.folder)
    assert mount.names() == set()
    assert mount.process.log == f"Mounted {service.url} on {mount.folder}. Ctrl-C unmounts it.\n"


def test_a_stale_folder_is_mounted_again(start_mount, service):
    mount = start_mount(service.url)
    [unmounter] = psutil.Process(mount.process.pid).children()
    unmounter.kill()
    mount.stop(signal.SIGKILL)
    with pytest.raises(OSError) as stale:
        os.statvfs(mount.folder)
    assert stale.value.errno in (errno.ENOTCONN, errno.ECONNABORTED)
    again = start_mount(service.url)
    assert again.folder.is_dir()
    assert again.stop() == 0
    assert not is_mounted(mount.folder)


def refusal(folder, url, *options, **env):
    done = run_framewell("mount", folder, "--url", url, *options, env=os.environ | env, timeout=60)
    assert done.returncode in (1, 2)
    assert "Traceback" not in done.stderr
    return done.stderr


def test_without_fuse_it_says_what_to_install(service, tmp_path):
    assert "apt install fuse3" in refusal(tmp_path, service.url, PATH="/absent")


def test_what_cannot_work_is_refused_before_mounting(mount, service, tmp_path):
    (tmp_path / "file").touch()
    assert "not an empty folder" in refusal(tmp_path, service.url)
    assert "not an empty folder" in refusal(tmp_path / "file", service.url)
    assert "already" in refusal(mount.folder, service.url)
    assert "like 500ms" in refusal(tmp_path / "new", service.url, "--wait", "soon")
    assert str(port := free_port()) in refusal(tmp_path / "new", f"http://127.0.0.1:{port}")
    assert "no such folder" in refusal(tmp_path / "new", service.url, "--store", tmp_path / "absent")
    assert "holds no Framewell store" in refusal(tmp_path / "new", service.url, "--store", tmp_path)
    assert "rados://pool" in refusal(tmp_path / "new", service.url, "--store", "nfs://host/share")
    assert not (tmp_path / "new").exists()
