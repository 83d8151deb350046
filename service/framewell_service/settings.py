"""Every setting of the service. Each is also a variable: `part_size` is FRAMEWELL_PART_SIZE."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

MIB = 1 << 20

Size = Annotated[ByteSize, AfterValidator(int)]
"""Reads `8MiB`, and gives a plain int, which JSON encoders take."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FRAMEWELL_", env_ignore_empty=True, frozen=True)

    # Where things are
    store: str = "./framewell-data"
    create_store: bool | None = None
    mirror: str | None = None
    promote: bool = False
    redis: SecretStr | None = None
    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=0, le=65535)
    workers: int | None = Field(default=None, ge=1)
    public_url: str | None = None
    s3_public_endpoint: str | None = None

    # Transfer
    part_size: Size = Field(default=ByteSize(8 * MIB), ge=5 * MIB)
    concurrency: int = Field(default=8, ge=1)
    pack_size: Size = Field(default=ByteSize(8 * MIB), ge=1)
    pack_delay: float | None = Field(default=None, ge=0)
    cache_size: Size = ByteSize(96 * MIB)
    hedge: bool = True
    check_etags: bool = True
    url_lifetime: int = Field(default=3600, ge=1, le=7 * 86400)

    # Tables
    tail_entries: int = Field(default=32, ge=1, le=32)
    tail_size: Size = Field(default=ByteSize(96 << 10), ge=512, le=4 * MIB)
    tail_idle: float = Field(default=300, gt=0)
    index_cache_size: Size = Field(default=ByteSize(96 * MIB), ge=MIB)

    # Limits, each for one process
    max_frame_size: Size = ByteSize(64 << 30)
    max_json_size: Size = ByteSize(16 * MIB)
    max_json_depth: int = Field(default=64, ge=8)
    max_batch: int = Field(default=10_000, ge=1)
    max_page: int = Field(default=10_000, ge=1)
    max_file_frames: int = Field(default=10_000_000, ge=1)
    max_streams: int = Field(default=1024, ge=1)
    max_bytes_in_flight: Size = Field(default=ByteSize(128 * MIB), ge=16 * MIB)
    idle_timeout: float = Field(default=75, gt=0)
    drain_timeout: float = Field(default=25, ge=0)

    # Decoders, the child processes of each worker
    decoders: int = Field(default=2, ge=1)
    decoder_queue: int = Field(default=64, ge=0)
    decoder_memory: Size = Field(default=ByteSize(2 << 30), ge=256 * MIB, le=1 << 50)
    decoder_timeout: float = Field(default=20, gt=0, le=86400)

    # Access
    admin_token: SecretStr | None = None
    tokens: SecretStr | None = None
    oidc_issuer: str | None = None
    oidc_audience: str | None = None
    oidc_scopes_claim: str = "scope,scp,roles"
    oidc_classes_claim: str | None = None
    oidc_require_classes: bool = False
    unlock_needs_delete: bool = False
    oidc_client_id: str | None = None
    oidc_request_scopes: str = "openid profile tams-api/read tams-api/write"
    allow_anonymous: bool = False
    webhook_allow_private: bool | None = None
    cors_origins: str = ""
    allowed_hosts: str = ""
    max_link_lifetime: int = Field(default=365 * 86400, ge=1, le=100 * 365 * 86400)

    # Logs
    log_format: Annotated[Literal["text", "json"], BeforeValidator(str.lower)] = "text"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    access_log: bool = False

    # Upkeep
    upkeep_interval: float = Field(default=3600, ge=0)
    delete_timeout: float = Field(default=10, ge=0)
    gc_grace: float = Field(default=86400, ge=0)
    mirror_max_lag: float = Field(default=7 * 86400, ge=0, le=1e10)
