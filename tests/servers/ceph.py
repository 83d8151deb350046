"""A real Ceph cluster of one monitor and one OSD, and its S3 gateway."""

import json
import os
import secrets
import subprocess
import sys
import sysconfig
import uuid

from tests.servers.process import Process, Server, free_port
from tests.servers.programs import SERVERS, skip
from tests.servers.s3 import ACCESS_KEY, SECRET_KEY, S3Server
from tests.servers.store import StoreLocation

_TREE = SERVERS / "ceph/usr"
_LIB = _TREE / "lib" / (sysconfig.get_config_var("MULTIARCH") or "")
_BINDINGS = SERVERS / "python"
if str(_BINDINGS) not in sys.path:
    sys.path.append(str(_BINDINGS))

_CONFIG = """
[global]
fsid = {fsid}
mon_host = v2:127.0.0.1:{port}
auth_cluster_required = {auth}
auth_service_required = {auth}
auth_client_required = {auth}
keyring = {keyring}
ms_bind_msgr1 = false
ms_mon_client_mode = crc
public_addr = 127.0.0.1
cluster_addr = 127.0.0.1
run_dir = {directory}
crash_dir = {directory}
admin_socket =
log_file =
mon_cluster_log_file = /dev/null
erasure_code_dir = {lib}/ceph/erasure-code
plugin_dir = {lib}/ceph
osd_class_dir = {lib}/rados-classes
mon_allow_pool_size_one = true
mon_allow_pool_delete = true
mon_data_avail_crit = 0
paxos_propose_interval = 0.05
osd_pool_default_size = 1
osd_pool_default_min_size = 1
osd_pool_default_pg_num = 8
osd_pool_default_pgp_num = 8
osd_pool_default_pg_autoscale_mode = off
osd_crush_chooseleaf_type = 0
[mon]
mon_data = {directory}/mon
public_addr = v2:127.0.0.1:{port}
[osd]
osd_data = {directory}/osd$id
osd_objectstore = {objectstore}
memstore_device_bytes = {size}
bluestore_block_create = true
bluestore_block_size = {size}
"""
_CAPABILITIES = {
    "mon.": {"mon": "allow *"},
    "osd.0": {"mon": "allow profile osd", "osd": "allow *"},
    "client.admin": {"mon": "allow *", "osd": "allow *"},
    "client.framewell": {"mon": "allow r", "osd": "allow rw pool=frames namespace=main"},
}


class Ceph(Server):
    """`objectstore="bluestore"` keeps the data in a file, not in memory. `cephx` adds users and keys."""

    pool = "frames"

    def __init__(self, objectstore="memstore", size=16 << 30, cephx=False):
        if not (SERVERS / "ceph/.installed").exists():
            skip("Ceph is not installed: run `make servers` on Debian 12")
        try:
            import rados
        except ImportError:
            skip("Debian's python3-rados does not import: run `make servers`, and use Python 3.11")
        super().__init__()
        self._rados = rados
        self.port, self._fsid = free_port(), uuid.uuid4()
        self.conf = self.directory / "ceph.conf"
        values = {"fsid": self._fsid, "port": self.port, "directory": self.directory, "lib": _LIB}
        self._keyring = self.directory / "keyring" if cephx else None
        values |= {"auth": "cephx" if cephx else "none", "keyring": self._keyring or os.devnull}
        self.conf.write_text(_CONFIG.format(objectstore=objectstore, size=size, **values))
        paths = filter(None, [os.environ.get("PYTHONPATH"), str(_BINDINGS)])
        self.env = {"CEPH_CONF": str(self.conf), "PYTHONPATH": os.pathsep.join(paths)}
        libraries = [_LIB, _LIB / "ceph", _TREE / "lib", _TREE / "lib/ceph"]
        libraries.append(_TREE.parent / "lib" / _LIB.name)
        self._daemon_env = {"CEPH_CONF": str(self.conf), "LD_LIBRARY_PATH": ":".join(map(str, libraries))}
        self._daemons = []
        self.cluster = None
        """A connected rados.Rados, for looking at what was really stored."""

    def start(self):
        monmap, address = self.directory / "monmap", f"[v2:127.0.0.1:{self.port}]"
        self.run("monmaptool", "--create", "--fsid", self._fsid, "--addv", "a", address, monmap)
        if self._keyring:
            self._keyring.touch()
            for name, capabilities in _CAPABILITIES.items():
                allowed = [word for capability in capabilities.items() for word in ("--cap", *capability)]
                self.run("ceph-authtool", self._keyring, "--gen-key", "--name", name, *allowed)
        self.run("ceph-mon", "--mkfs", "-i", "a", "--monmap", monmap)
        self._daemons.append(self.spawn("ceph-mon", "-i", "a"))
        self.cluster = self._rados.Rados(conffile=str(self.conf), conf={"client_mount_timeout": "90"})
        self.cluster.connect()
        # `pause()` and `resume()` act on the first OSD.
        self.process = self._start_osd(0)
        self.cluster.create_pool(self.pool)
        with self.cluster.open_ioctx(self.pool) as pool:
            pool.write_full("ready", b"")
            pool.remove_object("ready")
        return self

    def _start_osd(self, number):
        osd = str(uuid.uuid4())
        self.command(prefix="osd new", uuid=osd)
        (self.directory / f"osd{number}").mkdir()
        self.run("ceph-osd", "--mkfs", "-i", number, "--osd-uuid", osd)
        self._daemons.append(process := self.spawn("ceph-osd", "-i", str(number)))
        process.wait_until(lambda: self.command(prefix="osd stat")["num_up_osds"] > number)
        return process

    def add_erasure_coded_pool(self, name):
        """Of two data chunks and one of parity, on two more OSDs."""
        for number in (1, 2):
            self._start_osd(number)
        profile = ["k=2", "m=1", "crush-failure-domain=osd"]
        self.command(prefix="osd erasure-code-profile set", name=name, profile=profile)
        self.command(
            prefix="osd pool create", pool=name, pg_num=1, pool_type="erasure", erasure_code_profile=name
        )
        self.cluster.wait_for_latest_osdmap()

    def kill(self):
        if self.cluster:
            self.cluster.shutdown()
            self.cluster = None
        super().kill()
        for daemon in self._daemons:
            daemon.kill()

    def new_store(self, namespace=None):
        namespace = namespace or f"test-{secrets.token_hex(6)}"
        return StoreLocation(f"rados://{self.pool}/{namespace}", self.env, "rados", self)

    def command(self, **words):
        status, output, error = self.cluster.mon_command(json.dumps(words | {"format": "json"}), b"")
        assert status == 0, error
        return json.loads(output or "null")

    def run(self, program, *arguments):
        command = [_TREE / "bin" / program, *map(str, arguments)]
        done = subprocess.run(command, env=self._daemon_env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"{program}: {done.stderr}"

    def spawn(self, program, *arguments):
        command = [_TREE / "bin" / program, "-d", *arguments]
        return Process(command, self.directory / f"{program}.log", self._daemon_env)


class RadosGateway(S3Server):
    kind = "radosgw"

    def __init__(self, ceph):
        super().__init__()
        self._ceph = ceph

    def start(self):
        keys = ("--access-key", ACCESS_KEY, "--secret-key", SECRET_KEY, "--max-buckets", "0")
        self._ceph.run("radosgw-admin", "user", "create", "--uid", "test", "--display-name", "test", *keys)
        self.process = self._ceph.spawn(
            "radosgw",
            f"--rgw-frontends=beast endpoint=127.0.0.1:{self.port}",
            f"--rgw-data={self.directory}",
            "--rgw-thread-pool-size=64",
        )
        return self._wait_for("/")
