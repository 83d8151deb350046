"""Real servers for tests, each on a free loopback port and stopped by its process id."""

from tests.servers.ceph import Ceph, RadosGateway
from tests.servers.certificates import Certificates
from tests.servers.mediamtx import MediaMTX
from tests.servers.process import Process, Server, eventually, free_port, wait_until
from tests.servers.programs import ROOT, SERVERS, require, skip
from tests.servers.redis import Redis, RedisCluster, RedisSentinel
from tests.servers.relay import Relay
from tests.servers.s3 import DUMMY_AWS, LocalStack, MinIO
from tests.servers.service import Service
from tests.servers.store import StoreLocation
from tests.servers.tls_proxy import TlsProxy

__all__ = [
    "DUMMY_AWS",
    "ROOT",
    "SERVERS",
    "Ceph",
    "Certificates",
    "LocalStack",
    "MediaMTX",
    "MinIO",
    "Process",
    "RadosGateway",
    "Redis",
    "RedisCluster",
    "RedisSentinel",
    "Relay",
    "Server",
    "Service",
    "StoreLocation",
    "TlsProxy",
    "eventually",
    "free_port",
    "require",
    "skip",
    "wait_until",
]
