import contextlib
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from framewell_service.settings import Settings
from tests.deploy.cluster import CHART, Cluster, Namespace, helm
from tests.servers import Process, free_port, require, wait_until
from tests.servers.service import clean_environment

pytestmark = pytest.mark.xdist_group("kubernetes")

S3 = {"store": {"url": "s3://footage/frames"}}
RECORDER = {"recorder": {"enabled": True, "feedsSecret": "feeds"}}
ROLE = "arn:aws:iam::123456789012:role/framewell"
EVERYTHING = {
    "store": {"url": "rados://media/frames", "ceph": {"existingSecret": "ceph", "user": "framewell"}},
    "auth": {
        "existingSecret": "mine",
        "tokensKey": "tokens",
        "oidc": {"issuer": "https://id.example.com", "audience": "framewell"},
    },
    "mirror": {"url": "s3://far/frames?profile=far", "awsConfigSecret": "aws"},
    "redis": {"external": {"existingSecret": "mine"}},
    "ingress": {"enabled": True, "host": "frames.example.com", "tlsSecret": "tls", "className": "nginx"},
    "autoscaling": {"enabled": True, "maxReplicas": 7},
    "serviceMonitor": {"enabled": True, "tokenSecret": "prometheus", "labels": {"release": "metrics"}},
    "serviceAccount": {"roleArn": ROLE},
    "corsOrigins": ["https://a.example.com", "https://b.example.com"],
    "settings": {"max_frame_size": 5_000_000_000, "hedge": False, "upkeep_interval": 0},
    "extraEnv": [{"name": "OTEL_SERVICE_NAME", "value": "frames"}],
}


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as running:
        anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        for kind in ("ServiceMonitor", "PrometheusRule"):
            plural = f"{kind.lower()}s"
            definition = {
                "metadata": {"name": f"{plural}.monitoring.coreos.com"},
                "spec": {
                    "group": "monitoring.coreos.com",
                    "scope": "Namespaced",
                    "names": {"plural": plural, "kind": kind},
                    "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}],
                },
            }
            path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            running.api.post(path, json=definition).raise_for_status()
        wait_until(
            lambda: "PrometheusRule" in running.api.get("/apis/monitoring.coreos.com/v1").text,
            "the new kinds",
        )
        yield running


@pytest.fixture
def namespace(cluster):
    return Namespace(cluster)


def test_upgrade_keeps_generated_secrets_and_uninstall_leaves_nothing(namespace):
    def generated():
        return namespace.secret("framewell-auth", "admin-token"), namespace.secret(
            "framewell-redis", "password"
        )

    notes = namespace.deploy(S3)
    token, password = generated()
    assert len(token) >= 32
    assert token not in notes + str(namespace.pod())
    assert password not in str(namespace.pod()) + str(namespace.pod("framewell-redis"))
    assert "--allow-anonymous" not in namespace.launch_spec()[0]

    namespace.deploy(S3 | {"replicaCount": 5, "image": {"tag": "next"}})
    assert namespace.get("deployments")["spec"]["replicas"] == 5
    assert namespace.pod()["containers"][0]["image"] == "framewell:next"
    assert generated() == (token, password)

    namespace.helm("uninstall", "framewell")
    assert [namespace.names(kind) for kind in ("deployments", "services", "secrets", "cronjobs")] == [[]] * 4


def test_every_pod_is_admitted_under_the_restricted_standard(namespace):
    namespace.deploy(S3 | RECORDER)
    namespace.create("serviceaccounts", "default")
    for name in ("framewell", "framewell-redis", "framewell-scrub", "framewell-recorder"):
        pod = namespace.pod(name)
        namespace.create("pods", name, spec=pod)
        assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        assert pod["enableServiceLinks"] is False


def test_upgrade_to_every_option(namespace):
    namespace.deploy(S3)
    mine = {"admin-token": "t", "tokens": "more", "redis-url": "rediss://:p@redis.example.com"}
    namespace.create("secrets", "mine", stringData=mine)
    namespace.deploy(EVERYTHING)

    assert namespace.names("deployments") == ["framewell"]
    assert namespace.get("horizontalpodautoscalers")["spec"]["maxReplicas"] == 7
    assert namespace.get("ingresses")["spec"]["tls"] == [
        {"hosts": ["frames.example.com"], "secretName": "tls"}
    ]
    assert namespace.get("serviceaccounts")["metadata"]["annotations"]["eks.amazonaws.com/role-arn"] == ROLE
    monitor, service = namespace.get("servicemonitors")["spec"], namespace.get("services")
    assert monitor["endpoints"][0]["authorization"]["credentials"] == {"name": "prometheus", "key": "token"}
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    labels = namespace.get("deployments")["spec"]["template"]["metadata"]["labels"]
    assert service["spec"]["selector"].items() <= labels.items()
    assert namespace.get("poddisruptionbudgets")["spec"]["selector"]["matchLabels"].items() <= labels.items()

    _, env = namespace.launch_spec()
    assert env["FRAMEWELL_REDIS"] == mine["redis-url"]
    assert env["FRAMEWELL_PUBLIC_URL"] == "https://frames.example.com"
    assert env["CEPH_ARGS"] == "--id framewell --keyring /etc/ceph/keyring"
    assert env["FRAMEWELL_MIRROR"] == EVERYTHING["mirror"]["url"]
    assert (env["FRAMEWELL_MIRROR_MAX_LAG"], env["AWS_CONFIG_FILE"]) == ("604800", "/etc/aws/config")
    behind, _ = namespace.get("prometheusrules")["spec"]["groups"][0]["rules"]
    assert behind["expr"].startswith("max(framewell_mirror_lag_seconds{") and ") > 60 or" in behind["expr"]
    settings = [env[f"FRAMEWELL_{name.upper()}"] for name in EVERYTHING["settings"]]
    assert settings == ["5000000000", "false", "0"]
    known = {f"FRAMEWELL_{name.upper()}" for name in Settings.model_fields}
    assert {name for name in env if name.startswith("FRAMEWELL_")} <= known


def test_rendered_commands_serve_record_and_scrub(namespace, minio, tmp_path):
    store = minio.new_store()
    keys = {name: store.env[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    namespace.create("secrets", "s3", stringData=keys)
    s3 = {"endpoint": minio.url, "region": "us-east-1", "existingSecret": "s3"}
    namespace.deploy({"store": {"url": store.url, "s3": s3}} | RECORDER)
    port, redis_port = str(free_port()), str(free_port())
    # Only addresses change: there is no pod network here.
    words = {"::": "127.0.0.1", "8080": port, "6379": redis_port}
    words |= {
        "/etc/framewell/feeds.toml": str(tmp_path / "feeds.toml"),
        "/spool": str(tmp_path / "spool"),
        "framewell": str(Path(sys.executable).with_name("framewell")),
        "valkey-server": require("redis-server"),
    }

    def container(name):
        command, env = namespace.launch_spec(name)
        env = {k: v.replace("framewell-redis:6379", f"127.0.0.1:{redis_port}") for k, v in env.items()}
        env = {k: v.replace("//framewell:8080", f"//127.0.0.1:{port}") for k, v in env.items()}
        outside = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"}
        return [words.get(word, word) for word in command], env | outside

    with contextlib.ExitStack() as stack:
        command, env = container("framewell-redis")
        redis = Process([*command, "--bind", "127.0.0.1"], tmp_path / "redis.log", env)
        stack.callback(redis.kill)
        redis.wait_until(lambda: "Ready to accept" in redis.log)
        command, env = container("framewell")
        service = Process(command, tmp_path / "service.log", env)
        stack.callback(service.kill)
        http = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60))
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            path = namespace.pod()["containers"][0][probe]["httpGet"]["path"]
            service.wait_until(lambda path=path: http.get(path).is_success, ignoring=httpx.TransportError)

        assert http.get("/flows").status_code == 401
        http.headers["Authorization"] = f"Bearer {namespace.secret('framewell-auth', 'admin-token')}"
        frame = f"/flows/{http.post('/flows', json={}).json()['id']}/frames/1:0"
        assert http.put(frame, content=b"picture").status_code == 201
        assert http.get(frame).content == b"picture"
        assert http.get("/metrics").is_success

        (tmp_path / "feeds.toml").write_text(
            f'[[feed]]\nlabel = "door"\nurl = "udp://127.0.0.1:{free_port()}"'
        )
        command, env = container("framewell-recorder")
        recorder = Process(command, tmp_path / "recorder.log", env)
        stack.callback(recorder.kill)
        recorder.wait_until(lambda: "door: Recording to flow" in recorder.log)
        recorder.popen.terminate()
        assert recorder.popen.wait(60) == 0
        service.popen.terminate()
        assert service.popen.wait(60) == 0

    command, env = container("framewell-scrub")
    scrub = subprocess.run(command, env=clean_environment() | env, capture_output=True, text=True)
    assert scrub.returncode == 0, scrub.stdout + scrub.stderr


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"store": {"url": ""}}, "store.url"),
        ({"store": {"url": "/a/folder/that/dies/with/the/pod"}}, "url"),
        ({"store": {"url": "rados://media/frames"}}, "store.ceph.existingSecret"),
        ({"recorder": {"enabled": True}}, "recorder.feedsSecret"),
        ({"replicas": 3}, "replicas"),
        ({"ingress": {"enabled": True}}, "ingress.host"),
        ({"redis": {"external": {"url": "redis://:password@redis"}}}, "url"),
        ({"settings": {"admin_token": "in the clear"}}, "admin_token"),
        ({"auth": {"oidc": {"issuer": "https://id.example.com"}}}, "auth.oidc.audience"),
    ],
)
def test_bad_values_are_refused_by_name(tmp_path, values, named):
    done = helm(tmp_path, "template", "framewell", CHART, values=S3 | values)
    assert done.returncode != 0
    assert named in done.stderr


def test_anonymous_access_must_be_asked_for(tmp_path):
    done = helm(tmp_path, "template", "framewell", CHART, values=S3 | {"auth": {"enabled": False}})
    assert "--allow-anonymous" in done.stdout
    assert "FRAMEWELL_ADMIN_TOKEN" not in done.stdout


def test_longest_release_name_gives_valid_names(tmp_path):
    done = helm(tmp_path, "template", "a" * 53, CHART, values=S3)
    assert max(len(item["metadata"]["name"]) for item in yaml.safe_load_all(done.stdout) if item) <= 52


def test_chart_passes_lint(tmp_path):
    done = helm(tmp_path, "lint", "--strict", CHART, values=EVERYTHING)
    assert done.returncode == 0, done.stdout
