import asyncio
import base64
import json
import time

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from framewell_service.access.oidc import Issuer
from framewell_service.access.policy import Oidc, read_policy
from framewell_service.errors import Forbidden, Unauthorized, Unavailable
from framewell_service.settings import Settings
from tests.access.issuer import IssuerSite
from tests.servers import Service, wait_until


@pytest.fixture(scope="module")
def site():
    with IssuerSite() as running:
        yield running


@pytest.fixture(scope="module")
def ask(site):
    env = {"FRAMEWELL_OIDC_ISSUER": site.url, "FRAMEWELL_OIDC_AUDIENCE": "framewell"}
    env["FRAMEWELL_OIDC_CLASSES_CLAIM"] = "groups"
    with Service(env=env) as service, httpx.Client(base_url=service.url, timeout=60) as http:
        yield lambda token: http.post("/flows", json={}, headers={"Authorization": f"Bearer {token}"})


@pytest.mark.parametrize("key", ["RS256", "ES256", "EdDSA"])
def test_a_token_gives_the_scopes_that_it_claims(site, ask, key):
    assert ask(site.token(key, scope="tams-api/write")).status_code == 201
    assert ask(site.token(key, scope="tams-api/read not-tams-api/write write")).status_code == 403


@pytest.mark.parametrize(
    "claims",
    [
        {"scope": None, "scp": ["tams-api/write"]},
        {"scope": None, "roles": [{}, "tams-api/admin"]},
        {"scope": "tams-api/write", "aud": ["account", "framewell"]},
        {"scope": "tams-api/write", "aud": None, "client_id": "framewell"},
    ],
)
def test_the_claims_of_common_issuers_are_understood(site, ask, claims):
    assert ask(site.token(**claims)).status_code == 201


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"exp": 1_000_000}, "has expired"),
        ({"exp": None}, "not valid"),
        ({"nbf": 1 << 40}, "not valid"),
        ({"iss": "https://other.example"}, "another issuer"),
        ({"iss": None}, "not valid"),
        ({"aud": "framewell-2", "client_id": "framewell"}, "another audience"),
        ({"aud": None}, "another audience"),
    ],
)
def test_a_token_with_a_wrong_claim_is_refused(site, ask, claims, cause):
    reply = ask(site.token(scope="tams-api/admin", **claims))
    assert reply.status_code == 401
    assert cause in reply.json()["summary"]


def test_a_user_of_the_issuer_can_make_a_link(site, ask):
    token = site.token(scope="tams-api/read tams-api/write")
    created, headers = ask(token), {"Authorization": f"Bearer {token}"}
    flow = f"{created.url}/{created.json()['id']}"
    httpx.put(f"{flow}/frames/0:0", content=b"frame", headers=headers, timeout=60)
    link = httpx.post(f"{flow}/links", json={"as": "viewer"}, headers=headers, timeout=60).json()["url"]
    assert httpx.get(link, timeout=60).status_code == 200


def test_a_token_that_the_issuer_did_not_sign_is_refused(site, ask):
    def encoded(value):
        return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")

    claims, (head, body, signature) = site.claims(scope="tams-api/admin"), site.token().split(".")
    stranger = ec.generate_private_key(ec.SECP256R1())
    odd_heads = [[], {"alg": []}, {"alg": "ES256", "kid": {}}, {"alg": "RS256", "kid": "ES256"}]
    for token in (
        f"{head}.{encoded(claims)}.{signature}",
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, "k" * 32, "HS256", {"kid": "RS256"}),
        jwt.encode(claims, stranger, "ES256", {"kid": "ES256"}),
        jwt.encode(claims, stranger, "ES256"),
        *(f"{encoded(odd)}.{body}.{signature}" for odd in odd_heads),
        "..",
    ):
        assert ask(token).status_code == 401, token


def test_a_token_that_was_accepted_still_expires(site, ask):
    def brief_token_is_accepted():
        # Clocks may differ by 30 s.
        token = site.token(scope="tams-api/write", exp=int(time.time()) - 28)
        return ask(token).status_code == 201 and token

    token = wait_until(brief_token_is_accepted)
    wait_until(lambda: "has expired" in ask(token).text, timeout=20)


class Clock:
    now = 0

    def __call__(self):
        return self.now


async def test_keys_are_rotated_and_withdrawn_without_a_flood_of_fetches():
    with IssuerSite() as site:
        issuer = Issuer(Oidc(site.url, ("framewell",), ("scope",), (), False), clock := Clock())
        old, new = site.token("ES256").encode(), site.token("EdDSA").encode()
        site.publish("ES256")
        callers = await asyncio.gather(*(issuer.identify(old) for _ in range(20)))
        assert {caller.name for caller in callers} == {"ada"}
        for _ in range(20):
            with pytest.raises(Unauthorized):
                await issuer.identify(new)
        assert site.fetches == 1

        site.publish("ES256", "EdDSA")
        clock.now += 3
        await issuer.identify(new)

        site.publish("EdDSA")
        clock.now += 301
        with pytest.raises(Unauthorized):
            async with asyncio.timeout(60):
                while await issuer.identify(old):
                    await asyncio.sleep(0.02)


async def test_known_keys_last_a_day_while_the_issuer_is_down_and_then_it_is_503():
    with IssuerSite() as site:
        issuer = Issuer(Oidc(site.url, ("framewell",), ("scope",), (), False), clock := Clock())
        await issuer.identify(site.token().encode())
        site.kill()
        clock.now += 3600
        assert (await issuer.identify(site.token(sub="grace").encode())).name == "grace"
        clock.now += 86400
        with pytest.raises(Unavailable):
            await issuer.identify(site.token().encode())
        site.start()
        clock.now += 3
        await issuer.identify(site.token().encode())


KEYCLOAK = {"scopes_claim": "realm_access.roles", "classes_claim": "groups"}
READER = {"realm_access": {"roles": ["offline_access", "tams-api/read"]}, "scope": "tams-api/admin"}


def identify(site, claims, **settings):
    named = {f"oidc_{name}": value for name, value in settings.items()}
    policy = read_policy(Settings(oidc_issuer=site.url, oidc_audience="framewell, viewer", **named))
    caller = asyncio.run(Issuer(policy.oidc).identify(site.token(**claims).encode()))
    return {scope.removeprefix("tams-api/") for scope in caller.scopes}, caller.classes


@pytest.mark.parametrize(
    ("settings", "claims", "expected"),
    [
        ({}, {"aud": "viewer", "groups": ["news"]}, ({"read"}, None)),
        (KEYCLOAK, READER | {"groups": ["news", "Cafe\u0301"]}, ({"read"}, {"news", "Café"})),
        (KEYCLOAK, READER | {"groups": "Sport Desk"}, ({"read"}, {"Sport Desk"})),
        (KEYCLOAK, READER, ({"read"}, None)),
        (KEYCLOAK, {"realm_access": {"roles": ["tams-api/admin"]}, "groups": ["it"]}, ({"admin"}, None)),
        (KEYCLOAK, {"realm_access": "odd"}, (set(), None)),
        (
            {"classes_claim": "cognito:groups"},
            {"aud": None, "client_id": "viewer", "cognito:groups": ["news"]},
            ({"read"}, {"news"}),
        ),
        (
            {"scopes_claim": "resource_access.a.b.roles", "classes_claim": "https://example.com/projects"},
            {
                "resource_access": {"a.b": {"roles": ["tams-api/write"]}},
                "https://example.com/projects": ["news"],
            },
            ({"write"}, {"news"}),
        ),
    ],
)
def test_settings_name_the_audiences_and_the_claims(site, settings, claims, expected):
    assert identify(site, claims, **settings) == expected


@pytest.mark.parametrize(
    "claims", [{"groups": {"news": 1}}, {"groups": [1]}, {"_claim_names": {"groups": "a"}}]
)
def test_a_claim_that_cannot_be_read_is_not_taken_for_no_classes(site, claims):
    with pytest.raises(Unauthorized, match="claim groups"):
        identify(site, READER | claims, **KEYCLOAK)


@pytest.mark.parametrize("groups", [None, []])
def test_a_setting_refuses_users_who_are_in_no_project(site, groups):
    with pytest.raises(Forbidden, match="no classes in its claim groups"):
        identify(site, READER | {"groups": groups}, **KEYCLOAK, require_classes=True)


def test_a_user_in_many_groups_reaches_those_projects_and_makes_short_links(site, ask):
    token = site.token(scope="tams-api/read tams-api/write", groups=["news"])
    created = ask(token)
    flow = f"{created.url}/{created.json()['id']}"
    httpx.put(f"{flow}/frames/0:0", params={"access_token": token}, content=b"frame", timeout=60)
    others = [f"another-project-{n}" for n in range(100)]
    outside, inside = (
        {"Authorization": f"Bearer {site.token(groups=groups)}"} for groups in (others, [*others, "news"])
    )
    assert httpx.get(flow, headers=outside, timeout=60).status_code == 404
    link = httpx.post(f"{flow}/links", json={"as": "viewer"}, headers=inside, timeout=60).json()["url"]
    assert len(link) < 400 and httpx.get(link, timeout=60).status_code == 200
