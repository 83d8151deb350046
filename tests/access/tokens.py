"""The tokens that the guarded service knows."""

SECRETS = {name: f"secret-of-{name}" for name in ("read", "write", "delete", "read+write", "write+delete")}
ABSENT = "00000000-0000-4000-8000-000000000000"
OPEN = r"(GET|HEAD) /(healthz|readyz|openapi\.json|docs(/.*)?|ui(/.*)?)|(GET|HEAD|PUT) /media/\{token\}"
EDITOR_ORIGIN = "https://edit.example.com"
GUARDED = {
    "FRAMEWELL_TOKENS": ",".join(f"{name}-user:{name}:{secret}" for name, secret in SECRETS.items()),
    # As a secret mounted from a file has it.
    "FRAMEWELL_ADMIN_TOKEN": "secret-of-admin\n",
    "FRAMEWELL_CORS_ORIGINS": f"{EDITOR_ORIGIN}:443/",
}
SECRETS["admin"] = "secret-of-admin"


def bearer(name):
    return {"Authorization": f"Bearer {SECRETS[name]}"}


def flow_with_a_frame(http, data=b"frame", **fields):
    """The flow's path."""
    created = http.post("/flows", json=fields, headers=bearer("admin")).raise_for_status()
    path = f"/flows/{created.json()['id']}"
    http.put(f"{path}/frames/0:0", content=data, headers=bearer("admin")).raise_for_status()
    return path
