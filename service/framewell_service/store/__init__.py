"""Objects in a folder, S3 or RADOS, behind one interface."""

from framewell_service.store.body import Body, Bytes
from framewell_service.store.inflow import Inflow, InflowSource
from framewell_service.store.opening import open_store
from framewell_service.store.protocol import (
    Changed,
    Exists,
    FileRange,
    Missing,
    PartCrcs,
    SignedUrl,
    Signer,
    Stat,
    Store,
    Stream,
    Unfinished,
    Upload,
)

__all__ = [
    "Body",
    "Bytes",
    "Changed",
    "Exists",
    "FileRange",
    "Inflow",
    "InflowSource",
    "Missing",
    "PartCrcs",
    "SignedUrl",
    "Signer",
    "Stat",
    "Store",
    "Stream",
    "Unfinished",
    "Upload",
    "open_store",
]
