import shutil

import pytest

from tests.js.node import PACKAGE, build_sdk, run
from tests.servers import require


@pytest.fixture(scope="session", autouse=True)
def built_sdk():
    build_sdk()


@pytest.fixture(scope="session")
def chromium():
    return require("chromium")


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """An empty project, with the output of `npm pack` installed."""
    clone, folder = tmp_path_factory.mktemp("clone"), tmp_path_factory.mktemp("project")
    shutil.copytree(PACKAGE, clone, ignore=shutil.ignore_patterns("node_modules", "dist"), dirs_exist_ok=True)
    (clone / "node_modules").symlink_to(PACKAGE / "node_modules")
    run("npm", "pack", cwd=clone)
    (folder / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--prefer-offline", "--no-audit", "--no-fund", *clone.glob("*.tgz"), cwd=folder)
    return folder
