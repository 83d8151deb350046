"""Running a script against one version of Framewell."""

import os
import subprocess
import sys
from pathlib import Path


def run_script(tree, name, *arguments, cwd):
    """The output of a script in this folder, which imports Framewell from the source in `tree`."""
    packages = [tree / "clients/python", tree / "service", tree / "loadtest"]
    done = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name(name), tree, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, packages))},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
