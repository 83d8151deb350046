"""A real Kubernetes API server. It runs no pods, so `launch_spec` does the kubelet's part for a container."""

import base64
import json
import os
import re
import secrets
import ssl
import subprocess

import httpx

from tests.servers import ROOT, Certificates, Process, Server, free_port, require

CHART = ROOT / "charts/framewell"
GROUPS = {
    "deployments": "apis/apps/v1",
    "cronjobs": "apis/batch/v1",
    "horizontalpodautoscalers": "apis/autoscaling/v2",
    "ingresses": "apis/networking.k8s.io/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "prometheusrules": "apis/monitoring.coreos.com/v1",
    "servicemonitors": "apis/monitoring.coreos.com/v1",
}


def helm(folder, *args, values=None):
    """Its settings and its kubeconfig are those in `folder`, never the developer's."""
    env = {"PATH": os.defpath, "HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
    command = [require("helm"), *map(str, args), *(["--values", "-"] if values is not None else [])]
    return subprocess.run(command, input=json.dumps(values), env=env, capture_output=True, text=True)


class Cluster(Server):
    def __init__(self):
        self._programs = require("etcd"), require("kube-apiserver")
        self._etcd = None
        super().__init__()

    def start(self):
        etcd, api_server = self._programs
        folder, token, port = self.directory, secrets.token_hex(), free_port()
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        flags = [f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"]
        flags += [f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"]
        flags += [f"--initial-cluster=default={peers}", f"--data-dir={folder}/etcd"]
        self._etcd = Process([etcd, *flags], folder / "etcd.log", {})

        tls = Certificates(folder)
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        flags = [
            f"--etcd-servers={clients}",
            f"--secure-port={port}",
            f"--token-auth-file={folder}/tokens.csv",
        ]
        flags += [
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
        ]
        flags += [f"--tls-cert-file={tls.cert}", f"--tls-private-key-file={tls.key}"]
        flags += [f"--service-account-key-file={tls.key}", f"--service-account-signing-key-file={tls.key}"]
        flags += ["--service-account-issuer=test", "--service-cluster-ip-range=10.96.0.0/16"]
        self.process = Process([api_server, *flags], folder / "log", {})

        url = f"https://127.0.0.1:{port}"
        config = {
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(tls.ca)}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        self.api = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=tls.ca),
            timeout=60,
            trust_env=False,
        )
        self.process.wait_until(lambda: self.api.get("/readyz").is_success, 180, httpx.TransportError)
        return self

    def kill(self):
        super().kill()
        if self._etcd:
            self._etcd.kill()


class Namespace:
    """It holds one release, "framewell", to the strictest pod security standard."""

    def __init__(self, cluster):
        self._cluster, self.name = cluster, f"test-{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        namespace = {"metadata": {"name": self.name, "labels": labels}}
        cluster.api.post("/api/v1/namespaces", json=namespace).raise_for_status()

    def _path(self, kind):
        return f"/{GROUPS.get(kind, 'api/v1')}/namespaces/{self.name}/{kind}"

    def helm(self, *args, values=None):
        done = helm(self._cluster.directory, *args, "--namespace", self.name, values=values)
        assert done.returncode == 0, done.stderr
        assert "PodSecurity" not in done.stderr
        return done.stdout

    def deploy(self, values):
        return self.helm("upgrade", "--install", "framewell", CHART, values=values)

    def names(self, kind):
        return [item["metadata"]["name"] for item in self._cluster.api.get(self._path(kind)).json()["items"]]

    def get(self, kind, name="framewell"):
        return self._cluster.api.get(f"{self._path(kind)}/{name}").raise_for_status().json()

    def create(self, kind, name, **fields):
        reply = self._cluster.api.post(self._path(kind), json={"metadata": {"name": name}, **fields})
        assert reply.is_success, reply.text

    def secret(self, name, key):
        return base64.b64decode(self.get("secrets", name)["data"][key]).decode()

    def pod(self, name="framewell"):
        if name.endswith("-scrub"):
            return self.get("cronjobs", name)["spec"]["jobTemplate"]["spec"]["template"]["spec"]
        return self.get("deployments", name)["spec"]["template"]["spec"]

    def launch_spec(self, name="framewell", entrypoint=("framewell",)):
        """The command and variables, with secrets read and $(NAME) expanded. `entrypoint` is the image's."""
        [container], env = self.pod(name)["containers"], {}

        def expand(text):
            return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)

        for entry in container["env"]:
            source = entry.get("valueFrom", {}).get("secretKeyRef")
            env[entry["name"]] = self.secret(**source) if source else expand(entry["value"])
        return [expand(word) for word in (*container.get("command", entrypoint), *container["args"])], env
