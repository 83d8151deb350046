"""Runs Terraform on a copy of the module, with the state beside it."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from framewell_loadtest.fleet import FleetError

_INTERRUPT_SECONDS = 120
_QUIETLY = ("-input=false", "-no-color")
_UNASKED = ("-auto-approve", "-parallelism=32", "-compact-warnings", *_QUIETLY)


def find_terraform() -> str:
    found = shutil.which("terraform")
    if not found:
        raise FleetError("terraform is not on PATH. Install Terraform 1.6 or later, or run with --local.")
    return found


def _module() -> Path:
    here = Path(__file__).resolve().parent
    # The wheel carries the module. An editable install has it in the checkout.
    return here / "module" if (here / "module").is_dir() else here.parents[2] / "infra/terraform"


class Terraform:
    def __init__(self, folder: Path, log: Path) -> None:
        self._folder, self._log = folder, log

    def init(self) -> None:
        for source in (*_module().glob("*.tf"), *_module().glob("*.tftpl")):
            shutil.copy(source, self._folder)
        self._run("init", *_QUIETLY)

    def apply(self, variables: Mapping[str, object]) -> None:
        (self._folder / "terraform.tfvars.json").write_text(json.dumps(variables))
        self._run("apply", *_UNASKED)

    def destroy(self) -> None:
        self._run("destroy", *_UNASKED)

    def _run(self, *arguments: str) -> None:
        # These would bring another project's state or options into this run.
        theirs = ("TF_DATA_DIR", "TF_WORKSPACE", "TF_CLI_ARGS")
        env = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
        with self._log.open("ab") as log:
            start = log.tell()
            # A new session keeps Ctrl-C from it: on a second interrupt it quits without saving state.
            child = subprocess.Popen(
                [find_terraform(), *arguments],
                cwd=self._folder,
                env=env | {"TF_IN_AUTOMATION": "1", "CHECKPOINT_DISABLE": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            child.wait()
        except BaseException:
            _interrupt(child)
            raise
        if child.returncode:
            said = self._log.read_bytes()[start:].decode(errors="replace")
            first_error = said[max(said.find("Error:"), 0) :][:1500].strip()
            raise FleetError(f"terraform {arguments[0]} failed. {self._log} has its output.\n{first_error}")


def _interrupt(child: subprocess.Popen[bytes]) -> None:
    child.send_signal(signal.SIGINT)
    try:
        child.wait(_INTERRUPT_SECONDS)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
