"""The packed SDK, used from an empty project as the docs show."""

import json
import re
import sys

from tests.js.node import PACKAGE, run, run_tests
from tests.servers import ROOT, free_port

TYPED = """
import { Client, FrameNotFound, type Frame } from "framewell";

export async function first(url: string): Promise<bigint | undefined> {
  const flow = await new Client(url, { transfer: "direct" }).flow("id");
  // @ts-expect-error A number is not a time.
  await flow.get(5);
  const frame: Frame | Error = await flow.get(5n).catch((error: Error) => error);
  return frame instanceof FrameNotFound || frame instanceof Error ? undefined : frame.timestamp;
}
"""


def examples(page, url):
    text = (ROOT / "docs" / page).read_text().replace("http://127.0.0.1:8080", url)
    return re.findall(r"^```js\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def test_its_types_check(project):
    (project / "typed.ts").write_text(TYPED)
    tsc = PACKAGE / "node_modules/typescript/bin/tsc"
    strict = ("--strict", "--noEmit", "--skipDefaultLibCheck", "--module", "nodenext")
    run("node", tsc, *strict, "typed.ts", cwd=project)


def test_the_manual_runs_in_node(project, service):
    (project / "manual.js").write_text("\n".join(examples("javascript.md", service.url)))
    lines = run("node", "manual.js", cwd=project, env={"NO_COLOR": "1"}).splitlines()
    assert lines[0] == "0n 33366666n true Uint8Array(3) [ 1, 2, 3 ]"
    assert lines[1:33] == [*map(str, range(29, 60)), "3"]
    assert (lines[33], lines[-2:]) == ("true 12", ["0", "1"])


def test_the_guide_runs_in_chromium(project, start_service, chromium):
    port = free_port()
    service = start_service(env={"FRAMEWELL_CORS_ORIGINS": f"http://127.0.0.1:{port}"})
    run(sys.executable, "-m", "framewell", "demo", env={"FRAMEWELL_URL": service.url})
    code = examples("guides/browser.md", service.url)
    run_tests("guide", examples=code, project=str(project), page_port=port, chromium=chromium)


def test_the_lock_file_names_no_registry():
    packages = json.loads((PACKAGE / "package-lock.json").read_text())["packages"]
    assert not [name for name, entry in packages.items() if "resolved" in entry]
