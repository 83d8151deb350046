"""S3 servers. MinIO checks signatures and is quick; LocalStack also has EC2, IAM, STS and SSM."""

import base64
import http.client
import os
import secrets
from pathlib import Path

from tests.servers.network import Loopback
from tests.servers.process import Process, Server, free_port
from tests.servers.programs import SERVERS, require, skip
from tests.servers.store import StoreLocation

ACCESS_KEY, SECRET_KEY = "framewell-test", "framewell-test-secret"
KMS_KEY = "test-key"
DUMMY_AWS = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class S3Server(Server):
    kind = "s3"

    def __init__(self, host=Loopback):
        super().__init__()
        self.host, self.port = host, free_port()
        self.url = f"http://{host.address}:{self.port}"
        self.env = DUMMY_AWS | {"AWS_ENDPOINT_URL": self.url}
        self._clients = {}

    def client(self, service="s3"):
        """The vendor's own client, for looking at what was really stored."""
        import boto3

        if service not in self._clients:
            session = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1")
            self._clients[service] = session.client(service, endpoint_url=self.url)
        return self._clients[service]

    def new_bucket(self, **options):
        name = f"test-{secrets.token_hex(6)}"
        self.client().create_bucket(Bucket=name, **options)
        return name

    def new_store(self):
        # MinIO lists every bucket's unfinished uploads as each one's, so only a prefix tells them apart.
        bucket = self.new_bucket()
        return StoreLocation(f"s3://{bucket}/frames-{bucket}", self.env, self.kind, self)

    def _wait_for(self, path):
        def answers():
            connection = http.client.HTTPConnection(self.host.address, self.port, timeout=10)
            try:
                connection.request("GET", path)
                return connection.getresponse().status == 200
            finally:
                connection.close()

        self.process.wait_until(answers, timeout=180, ignoring=(OSError, http.client.HTTPException))
        return self


class MinIO(S3Server):
    def __init__(self, host=Loopback):
        self._program = require("minio")
        super().__init__(host)

    def start(self):
        env = {"HOME": str(self.directory), "PATH": os.defpath}
        env |= {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
        env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
        env["MINIO_KMS_SECRET_KEY"] = f"{KMS_KEY}:{base64.b64encode(bytes(32)).decode()}"
        command = [*self.host.prefix, self._program, "server", self.directory / "data"]
        command += ["--address", f"{self.host.address}:{self.port}"]
        self.process = Process(command, self.directory / "log", env)
        return self._wait_for("/minio/health/cluster")


class LocalStack(S3Server):
    kind = "localstack"

    def __init__(self):
        if not (SERVERS / "localstack/.installed").exists():
            skip("LocalStack is not installed: run `make servers`")
        super().__init__()

    def start(self):
        # Left to itself it listens on every address, looks names up and probes for Docker.
        address = f"127.0.0.1:{self.port}"
        env = {
            "PATH": os.defpath,
            "HOME": str(self.directory),
            "FILESYSTEM_ROOT": str(self.directory / "root"),
            "GATEWAY_LISTEN": address,
            "LOCALSTACK_HOST": address,
            "SERVICES": "s3,s3control,ec2,iam,sts,ssm",
            "DISABLE_EVENTS": "1",
            "DNS_ADDRESS": "0",
            "SKIP_SSL_CERT_DOWNLOAD": "1",
            "DOCKER_HOST": f"unix://{self.directory}/no-docker.sock",
            "DOCKER_CMD": "false",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        # -P keeps this folder, with its redis.py, off the module path.
        command = [SERVERS / "localstack/bin/python", "-P", Path(__file__).with_name("localstack_main.py")]
        self.process = Process(command, self.directory / "log", env)
        self.process.wait_until(lambda: "Ready." in self.process.log, timeout=180)
        return self._wait_for("/_localstack/health")
