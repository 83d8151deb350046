"""A caller, and the scopes it holds."""

from dataclasses import dataclass, replace

READ = "tams-api/read"
WRITE = "tams-api/write"
DELETE = "tams-api/delete"
ADMIN = "tams-api/admin"
SCOPES = frozenset((READ, WRITE, DELETE, ADMIN))


@dataclass(frozen=True, slots=True)
class Principal:
    name: str
    scopes: frozenset[str]
    is_static: bool = True
    """The settings list its token. Any other comes from the OIDC issuer."""
    classes: frozenset[str] | None = None
    """It reaches only what has one of these. None reaches everything."""

    def may(self, scope: str) -> bool:
        return scope in self.scopes or ADMIN in self.scopes

    def as_reader(self) -> "Principal":
        """What the bearer of one of its links acts as."""
        return replace(self, scopes=frozenset((READ,) if self.may(READ) else ()))
