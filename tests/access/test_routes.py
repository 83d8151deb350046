"""Walks the application's own routes, so that a new one cannot go unguarded."""

import re

import pytest

from framewell_service.access.rules import UNLISTED, need_of
from tests.access.tokens import OPEN, SECRETS, bearer, flow_with_a_frame

# The scopes that suffice, where the method alone does not decide. The first match counts.
EXCEPTIONS = {
    r"(GET|HEAD) /(|metrics|service|service/storage-backends)": ["read", "write", "delete"],
    r"(GET|HEAD) /flows/\S+/summary": ["read", "write"],
    r"(GET|HEAD) /flow-delete-requests|POST /service(/profiles/\S+)?": [],
    r"(GET|HEAD) /flow-delete-requests/\S+": ["delete"],
    r"POST /flows/\S+/(frames/lookup|links)": ["read"],
    r"POST /frame-index/urls": ["read"],
    r"DELETE /links": [],
    r"POST /flows/\S+/replacements": ["write+delete"],
    r"POST (/flows/\S+/(references|undo)|/snapshots)|(POST|PUT|DELETE) /service/webhooks.*": ["read+write"],
    r"DELETE \S+/(tags/\S+|label|description|flow_collection|\w+_bit_rate|instances)": ["write"],
}
BY_METHOD = {"GET": "read", "HEAD": "read", "POST": "write", "PUT": "write", "DELETE": "delete"}


def test_only_health_pages_and_signed_urls_answer_without_a_token(http, routes):
    for headers in ({}, {"Authorization": "Bearer unknown"}):
        for method, name, path in routes:
            refused = http.request(method, path, headers=headers).status_code == 401
            assert refused != bool(re.fullmatch(OPEN, name)), name


def test_every_route_has_a_rule_of_its_own(routes):
    assert [name for method, name, path in routes if need_of(method, path) is UNLISTED] == []


def test_each_token_reaches_the_routes_of_its_scopes_and_no_others(http, routes):
    for method, name, path in routes:
        if re.fullmatch(OPEN, name):
            continue
        special = (scopes for pattern, scopes in EXCEPTIONS.items() if re.fullmatch(pattern, name))
        suffice = [*next(special, [BY_METHOD[method]]), "admin"]
        for token in SECRETS:
            allowed = any(set(scopes.split("+")) <= set(token.split("+")) for scopes in suffice)
            status = http.request(method, path, headers=bearer(token)).status_code
            assert (status not in (401, 403)) == allowed, f"{name} gave {status} to {token}"


@pytest.mark.parametrize("method", ["GET", "POST", "PATCH", "OPTIONS"])
def test_what_has_no_rule_needs_admin(http, method):
    assert http.request(method, "/unheard-of").status_code == 401
    assert http.request(method, "/unheard-of", headers=bearer("read+write")).status_code == 403
    assert http.request(method, "/unheard-of", headers=bearer("admin")).status_code == 404


def test_no_spelling_of_a_path_leads_past_the_guard(http):
    flow = flow_with_a_frame(http, b"the only copy")
    for before in ("/docs/%2E%2E", "/ui/%2E%2E", "/media/%2E%2E", "/healthz%0A", "/%2F", ""):
        for after in ("", "/", "%0A", "?/healthz", "%2F%2E%2E%2F%2E%2E%2F%2E%2E%2F%2E%2E%2Fhealthz"):
            reply = http.get(f"{before}{flow}/frames/0:0{after}")
            assert reply.status_code in (401, 404), reply.url
    for path in (flow, f"{flow}/", f"{flow}%0A", f"{flow}/frames%0A", f"{flow}/tags%2F%2E%2E"):
        assert not http.delete(f"{path}?timerange=_", headers=bearer("read")).is_success
    assert http.get(f"{flow}/frames/0:0", headers=bearer("read")).content == b"the only copy"
