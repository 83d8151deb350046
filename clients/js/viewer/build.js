// Builds the viewer into the service's package, or into the folder given.
import { build } from "esbuild";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

const here = fileURLToPath(new URL(".", import.meta.url));

await build({
  absWorkingDir: here,
  entryPoints: [
    { in: "main.ts", out: "viewer" },
    { in: "style.css", out: "style" },
    { in: "index.html", out: "index" },
    { in: "icon.svg", out: "icon" },
    { in: "linked/main.ts", out: "linked" },
    { in: "linked/style.css", out: "linked" },
  ],
  outdir: process.argv[2] ? resolve(process.argv[2]) : "../../../service/framewell_service/ui",
  loader: { ".html": "copy", ".svg": "copy" },
  banner: { js: "// Built from clients/js/viewer by `npm run build:viewer`." },
  conditions: ["framewell-source"],
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
});
