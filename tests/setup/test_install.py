"""Framewell installed outside the checkout, on a machine with no Redis and no Node.js."""

import signal
import subprocess
import sys

import httpx
import pytest

from tests.servers import ROOT, require, skip
from tests.servers.service import is_alive


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=800)
    assert done.returncode == 0, done.stderr
    return done.stdout


def uv(*arguments, cwd):
    run(sys.executable, "-m", "uv", *arguments, "--quiet", cwd=cwd)


def wheel(folder):
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    require("git", "install git")
    return f"git+{ROOT.as_uri()}" if (ROOT / ".git").exists() else skip("This is no git clone")


@pytest.mark.parametrize("platform", ["aarch64-manylinux_2_34", "aarch64-apple-darwin"])
def test_every_dependency_has_a_wheel_for_arm(platform, tmp_path, monkeypatch):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "14.0")
    wanted = ("--python-platform", platform, "--only-binary", ":all:", "--output-file", "pins")
    uv("pip", "compile", ROOT / "pyproject.toml", *wanted, cwd=tmp_path)
    assert "\nav==" in (tmp_path / "pins").read_text()


def check_media(framewell, url, folder):
    run(framewell, "demo", "--url", url, cwd=folder)
    run(framewell, "export", "demo", "demo.mp4", "--url", url, cwd=folder)
    run(framewell, "ingest", "demo.mp4", "--label", "again", "--url", url, cwd=folder)
    for label in ("demo", "again"):
        run(framewell, "get", label, "2:0", "-o", f"{label}.png", "--url", url, cwd=folder)
    picture = (folder / "demo.png").read_bytes()
    assert picture.startswith(b"\x89PNG")
    assert (folder / "again.png").read_bytes() == picture


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Shared, so that the dependencies are installed and compiled once."""
    folder = tmp_path_factory.mktemp("venv")
    uv("venv", "--python", sys.executable, folder, cwd=folder)
    return folder


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_serves_ingests_and_exports(source, venv, tmp_path, start_service):
    uv("pip", "uninstall", "--python", venv, "framewell", cwd=tmp_path)
    # A user's machine may have no compiler, so dependencies must come as wheels.
    wheels_only = ["--only-binary", ":all:"] if source is wheel else []
    uv("pip", "install", "--python", venv, *wheels_only, source(tmp_path), cwd=tmp_path)
    framewell = venv / "bin/framewell"
    service = start_service(command=[framewell, "serve"], env={"PATH": framewell.parent, "PYTHONPATH": ""})
    children = service.children()
    assert any(child.exe().startswith(str(venv)) and "valkey" in child.name() for child in children)

    (tmp_path / "in").mkdir()
    (tmp_path / "in/shot.1001.dpx").write_bytes(b"SDPX frame")
    run(framewell, "ingest", "in", "--rate", "24", "--label", "shot", "--url", service.url, cwd=tmp_path)
    run(framewell, "export", "shot", "out", "--url", service.url, cwd=tmp_path)
    assert (tmp_path / "out/shot.1001.dpx").read_bytes() == b"SDPX frame"

    # Media rests on the dependencies, which are the same from either source.
    if source is wheel:
        check_media(framewell, service.url, tmp_path)

    for page in ("/docs", "/ui"):
        assert "<html" in httpx.get(service.url + page, follow_redirects=True, timeout=60).text

    service.process.signal(signal.SIGINT)
    assert service.process.popen.wait(60) == 0
    assert not any(map(is_alive, children))
