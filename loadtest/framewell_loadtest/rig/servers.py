"""How each server is started: on loopback, on a free port, with its files in one folder."""

import getpass
import ipaddress
import json
import os
import secrets
import socket
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from framewell_loadtest.rig.bucket import Bucket
from framewell_loadtest.rig.process import CannotRun, Process, answers, find_program, free_port, listens
from framewell_service.serving.listener import unpace_loopback

_NGINX = """
daemon off; user {user}; worker_processes {workers}; pid nginx.pid; error_log stderr;
events {{ worker_connections 1024; }}
http {{
    access_log off; sendfile on; tcp_nopush on; keepalive_requests 1000000;
    client_max_body_size 0; client_body_buffer_size 1m; client_body_temp_path body;
    proxy_temp_path body; fastcgi_temp_path body; uwsgi_temp_path body; scgi_temp_path body;
    server {{ listen 127.0.0.1:{port} reuseport; root "{root}"; dav_methods PUT DELETE; }}
}}
"""


def _environment(*without: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(without)}


def _certify(folder: Path) -> Path:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    now, day = datetime.now(UTC), timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    request = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = request.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "private.key").write_bytes(private)
    (folder / "public.crt").write_bytes(certificate.public_bytes(pem))
    return folder / "public.crt"


def start_minio(folder: Path, *, tls: bool = False) -> tuple[Process, Bucket]:
    program = find_program("minio", "Install MinIO (conda-forge's minio-server).")
    address = f"127.0.0.1:{free_port()}"
    bucket = Bucket(
        "bench",
        endpoint=f"{'https' if tls else 'http'}://{address}",
        access_key="framewell",
        secret_key=secrets.token_hex(16),
        certificate=_certify(folder) if tls else None,
        trash=folder / "data/.minio.sys/tmp/.trash",
    )
    # MinIO takes a folder in its data for a bucket.
    (folder / "data" / bucket.name).mkdir(parents=True)
    env = _environment("MINIO_") | {
        "MINIO_ROOT_USER": bucket.access_key,
        "MINIO_ROOT_PASSWORD": bucket.secret_key,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    command = [program, "server", "data", "--quiet", "--address", address, "--certs-dir", str(folder)]
    health, context = f"{bucket.endpoint}/minio/health/cluster", bucket.tls
    return Process(command, folder / "minio.log", lambda: answers(health, context), env), bucket


def start_redis(folder: Path) -> tuple[Process, str]:
    try:
        program = find_program("valkey-server", "")
    except CannotRun:
        program = find_program("redis-server", "Install Redis or Valkey.")
    port = free_port()
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    return Process(command, folder / "redis.log", lambda: listens(port)), f"redis://127.0.0.1:{port}"


def start_nginx(folder: Path, root: Path, *, unpaced: bool) -> tuple[Process, str]:
    """Serves `root`, and takes WebDAV's PUT and DELETE."""
    program = find_program("nginx", "Install nginx.")
    port, workers = free_port(), os.cpu_count() or 1
    (folder / "nginx.conf").write_text(
        _NGINX.format(user=getpass.getuser(), port=port, root=root, workers=workers)
    )
    command = [program, "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
    # It inherits its sockets, so that they can have the same TCP settings as the service's.
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", port), reuse_port=True))
            for _ in range(workers)
        ]
        for listener in sockets:
            listener.setblocking(False)
            if unpaced:
                unpace_loopback(listener)
        files = [listener.fileno() for listener in sockets]
        env = os.environ | {"NGINX": "".join(f"{fd};" for fd in files)}
        url = f"http://127.0.0.1:{port}"
        return Process(command, folder / "nginx.log", (folder / "nginx.pid").exists, env, files), url


def start_mediamtx(folder: Path) -> tuple[Process, str]:
    """An RTSP server, to which anybody may publish."""
    program, port = find_program("mediamtx", "Install MediaMTX (conda-forge's mediamtx)."), free_port()
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "paths": {"all_others": {}},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    command, log = [program, "mediamtx.yml"], folder / "mediamtx.log"
    return Process(command, log, lambda: listens(port), _environment("MTX_")), f"rtsp://127.0.0.1:{port}"


def start_reductstore(folder: Path) -> tuple[Process, str]:
    program, port = find_program("reductstore", "docs/load-tests.md says how to build it."), free_port()
    env = _environment("RS_") | {
        "RS_HOST": "127.0.0.1",
        "RS_PORT": str(port),
        "RS_DATA_PATH": str(folder / "data"),
        "RS_DISABLE_AUTH": "true",
        "RS_LOG_LEVEL": "ERROR",
    }
    url = f"http://127.0.0.1:{port}"
    return Process([program], folder / "reductstore.log", lambda: answers(f"{url}/api/v1/info"), env), url


def start_service(
    folder: Path, store: str, redis: str | None, workers: int | None, env: Mapping[str, str]
) -> tuple[Process, str]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "framewell", "serve", "--store", store, "--port", str(port)]
    command += ["--redis", redis] if redis else []
    command += ["--workers", str(workers)] if workers else []
    # The user's own settings could point this service at their real Redis or bucket.
    inherited = _environment("FRAMEWELL_", *(["AWS_"] if "AWS_ENDPOINT_URL" in env else []))
    return Process(
        command, folder / "framewell.log", lambda: answers(f"{url}/readyz"), inherited | dict(env)
    ), url
