"""Builds images with buildah, which needs no container engine, on a base that no registry supplied."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.servers import SERVERS, require

INSTALL = "apt install buildah bubblewrap debootstrap"
_LOCAL_AUTHORITIES = Path("/usr/local/share/ca-certificates")


def _run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout.strip()


def _bare_debian(release):
    """Made as Debian's own images are, and kept for the next run."""
    root = SERVERS / "roots" / release
    if not root.exists():
        unfinished = root.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        # From the default mirror, by the script that all releases share, in case this one is too new.
        _run(require("debootstrap", INSTALL), "--variant=minbase", release, unfinished, "", "sid")
        _run("chroot", unfinished, "apt-get", "clean")
        unfinished.rename(root)
    return root


@dataclass(frozen=True)
class Image:
    root: Path
    config: dict
    """User, Env, Entrypoint, Cmd and the rest, under Docker's names."""


class Builder:
    """Keeps its images in `folder`. It has one to begin with, `debian:RELEASE-slim`."""

    def __init__(self, folder, release):
        storage = "--root", folder / "images", "--runroot", folder / "run"
        self._buildah = require("buildah", INSTALL), *storage
        base = _run(*self._buildah, "from", "scratch")
        _run(*self._buildah, "add", base, _bare_debian(release), "/")
        # Behind a proxy that has an authority of its own, pip must trust what this machine does.
        if _LOCAL_AUTHORITIES.is_dir():
            _run(*self._buildah, "add", base, _LOCAL_AUTHORITIES, _LOCAL_AUTHORITIES)
        _run(
            *self._buildah, "config", "--env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", base
        )
        _run(*self._buildah, "commit", "--rm", base, f"debian:{release}-slim")

    def close(self):
        _run(*self._buildah, "rm", "--all")

    def build(self, context, *options):
        name = context.name.lower()
        # Only Docker's format has a place for HEALTHCHECK.
        how = "--isolation", "chroot", "--pull-never", "--format", "docker"
        _run(*self._buildah, "build", *how, *options, "--tag", name, context)
        described = json.loads(_run(*self._buildah, "inspect", "--type", "image", name))
        container = _run(*self._buildah, "from", "--pull-never", name)
        return Image(Path(_run(*self._buildah, "mount", container)), described["Docker"]["config"])
