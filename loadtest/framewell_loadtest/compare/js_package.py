"""For the rows that run in Node."""

from pathlib import Path

from framewell_loadtest.rig import CannotRun


def js_package() -> Path:
    for root in (Path.cwd(), *Path(__file__).parents):
        if (root / "clients/js/dist/index.js").is_file():
            return root / "clients/js"
    raise CannotRun("The JS SDK is not built. In a checkout, run `npm ci && npm run build` in clients/js.")
