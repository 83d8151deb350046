"""A service of our own for a workload: a new one for each step, so that nothing piles up or stays cached."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Literal

from framewell_loadtest.rig import Bucket, Rig, Shape
from framewell_loadtest.workloads import Target


def _drop_from_page_cache(folder: Path) -> None:
    for path in folder.rglob("*") if hasattr(os, "posix_fadvise") else ():
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def own_service(
    store: str, shape: Shape | None, scratch: Path | None, transfer: Literal["auto", "direct", "proxy"]
) -> Iterator[Target]:
    """`store` is `folder`, `minio` or an s3:// URL, under which a new prefix is used and then removed."""
    with Rig(scratch or Path(tempfile.gettempdir())) as rig:
        if store == "folder":
            files = rig.folder()
            service = rig.serve(files)
            drop_caches = partial(_drop_from_page_cache, files)
            yield Target(service.url, None, transfer, rig.folder("files"), service.cpu, drop_caches)
            return
        if store == "minio":
            bucket = rig.distant_minio(shape)[0] if shape else rig.minio()
        else:
            bucket = Bucket.at(store).under(f"bench/{secrets.token_hex(8)}")
        service = rig.serve(bucket.under("store"))
        try:
            yield Target(service.url, None, transfer, bucket, service.cpu)
        finally:
            if store != "minio":
                bucket.remove(bool)
