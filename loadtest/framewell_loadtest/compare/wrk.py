"""Loads from `wrk`. A Python client is too slow to keep a server busy with small requests."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from framewell_loadtest.compare.sides import expect
from framewell_loadtest.rig import find_program

_READ = """
local paths, requests, n = {%s}, {}, 0
function init() for i, path in ipairs(paths) do requests[i] = wrk.format("GET", path) end end
function request() n = n %% #requests + 1; return requests[n] end
"""
# wrk asks one thread for a request that it never sends, so the numbers may start at 2.
_WRITE = """
local paths, threads, n = {%s}, 0, 0
function setup(thread) threads = threads + 1; thread:set("place", threads) end
function init()
  local whole = wrk.format("%s", paths[place], nil, io.open(%s, "rb"):read("*a"))
  local at = whole:find("#", 1, true)
  before, after = whole:sub(1, at - 1), whole:sub(at + 1)
end
function request() n = n + 1; return before .. n .. after end
"""
_REPORT = """
function done(s)
  local e = s.errors
  print(s.requests, s.duration, e.connect + e.read + e.write + e.status + e.timeout)
end
"""


def _quoted(paths: Sequence[str]) -> str:
    return ",".join(map(json.dumps, paths))


class Wrk:
    def __init__(self, folder: Path, url: str, script: str, threads: int, connections: int) -> None:
        (file := folder / "load.lua").write_text(script + _REPORT)
        self._command = [find_program("wrk", "Install wrk."), f"-t{threads}", f"-c{connections}"]
        self._command += ["--timeout", "30s", "-s", str(file), url]

    @classmethod
    def reading(cls, folder: Path, url: str, paths: Sequence[str], connections: int = 16) -> Self:
        """GETs the paths in turn."""
        return cls(folder, url, _READ % _quoted(paths), 1, connections)

    @classmethod
    def writing(cls, folder: Path, url: str, method: str, paths: Sequence[str], body: memoryview) -> Self:
        """Each path has a connection of its own, which sends `body` with a rising number in place of `#`."""
        (file := folder / "body").write_bytes(body)
        script = _WRITE % (_quoted(paths), method, json.dumps(str(file)))
        return cls(folder, url, script, len(paths), len(paths))

    def run(self, seconds: int = 1) -> tuple[int, float]:
        """The requests answered, and the seconds taken."""
        command = [*self._command, f"-d{seconds}s"]
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
        requests, microseconds, errors = map(int, output.splitlines()[-1].split())
        expect(errors, 0, "failed requests")
        return requests, microseconds / 1e6
