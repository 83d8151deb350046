"""The ways in which the viewer may sign its user in."""

import re
from typing import Any

from framewell_service.access.oidc import Issuer
from framewell_service.access.policy import read_policy
from framewell_service.settings import Settings

_origin = re.compile(r"https?://[\w.:\[\]-]+", re.ASCII).match


class SignIn:
    def __init__(self, settings: Settings) -> None:
        policy = read_policy(settings)
        oidc = policy.oidc if settings.oidc_client_id else None
        self._issuer = Issuer(oidc) if oidc else None
        self.ways: dict[str, Any] = {"takes_tokens": bool(policy.tokens) or not oidc, "oidc": None}
        if oidc:
            self.ways["oidc"] = {
                "issuer": oidc.issuer,
                "client_id": settings.oidc_client_id,
                "audience": oidc.audiences[0],
                "scope": settings.oidc_request_scopes,
            }

    async def origins(self) -> list[str]:
        """Those that the page must reach to get a token. Amazon Cognito gives tokens from a second one."""
        urls = await self._issuer.sign_in_urls() if self._issuer else []
        return list(dict.fromkeys(found[0] for found in map(_origin, urls) if found))
