import pytest

from framewell_service.access import check_exposure
from framewell_service.errors import CannotStart
from framewell_service.serving import supervisor
from framewell_service.settings import Settings

OIDC = {"oidc_issuer": "https://id.example.com", "oidc_audience": "framewell"}


@pytest.mark.parametrize(
    "host", ["0.0.0.0", "::", "", "192.0.2.1", "store.example", "127.0.0.1.example", "0"]
)
def test_with_no_authentication_only_loopback_is_allowed(host):
    with pytest.raises(CannotStart, match="FRAMEWELL_ADMIN_TOKEN, or give --allow-anonymous"):
        check_exposure(Settings(host=host))
    for cure in ({"allow_anonymous": True}, {"admin_token": "x"}, {"tokens": "a:read:x"}, OIDC):
        check_exposure(Settings(host=host, **cure))


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "::1", "localhost"])
def test_loopback_needs_no_authentication(host):
    check_exposure(Settings(host=host))


def test_serve_refuses_before_it_binds(monkeypatch):
    monkeypatch.setattr(supervisor, "configure_logging", lambda _: None)
    monkeypatch.setattr(supervisor, "listen", lambda *_: pytest.fail("It went on to bind."))
    with pytest.raises(CannotStart, match="--allow-anonymous"):
        supervisor.supervise(Settings(host="0.0.0.0"), None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"admin_token": " \n"}, "is blank"),
        ({"tokens": " , "}, "Entry 1 of FRAMEWELL_TOKENS is not NAME:SCOPES:SECRET"),
        ({"tokens": "hunter2"}, "Entry 1"),
        ({"tokens": "a:read:"}, "Entry 1"),
        ({"tokens": "a:read:x\r\nb:raed:hunter2"}, "Entry 2"),
        ({"tokens": "a:read@:hunter2"}, "Classes follow the scopes"),
        ({"tokens": "a:read@news+:hunter2"}, "Entry 1"),
        ({"oidc_classes_claim": "groups"}, "needs FRAMEWELL_OIDC_ISSUER"),
        (OIDC | {"oidc_require_classes": True}, "needs FRAMEWELL_OIDC_CLASSES_CLAIM"),
        ({"tokens": "a:read:hunter2", "admin_token": "hunter2"}, "repeats a secret"),
        ({"oidc_issuer": "https://id.example.com"}, "Set both"),
        (OIDC | {"oidc_issuer": "http://id.example.com"}, "must be an https:// URL"),
        ({"oidc_client_id": "viewer"}, "needs FRAMEWELL_OIDC_ISSUER"),
        ({"cors_origins": "edit.example.com"}, "is not an origin"),
        ({"cors_origins": "https://edit.example.com/app"}, "is not an origin"),
        ({"cors_origins": "*"}, "every web page"),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_is_quoted(settings, message):
    with pytest.raises(CannotStart, match=message) as refusal:
        check_exposure(Settings(**settings))
    assert "hunter2" not in str(refusal.value)
