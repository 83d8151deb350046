// Builds the viewer into the service's package, or into the folder given.
import { build } from "esbuild";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

const here = fileURLToPath(new URL(".", import.meta.url));
const outdir = process.argv[2]
  ? resolve(process.argv[2])
  : resolve(here, "../../../service/framewell_service/ui");

const { metafile } = await build({
  absWorkingDir: here,
  entryPoints: [
    { in: "main.ts", out: "viewer" },
    { in: "style.css", out: "style" },
    { in: "index.html", out: "index" },
    { in: "icon.svg", out: "icon" },
    { in: "linked/main.ts", out: "linked" },
    { in: "linked/style.css", out: "linked" },
  ],
  outdir,
  metafile: true,
  loader: { ".html": "copy", ".svg": "copy" },
  banner: {
    js: "// Built from clients/js/viewer by `npm run build:viewer`. Its libraries' licences are in licenses.txt.",
  },
  conditions: ["framewell-source"],
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
});

const libraries = Object.keys(metafile.inputs).flatMap(
  (path) => /.*node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(path)?.[1] ?? [],
);
const notices = [...new Set(libraries)].sort().map((name) => {
  const folder = resolve(here, "../node_modules", name);
  const licence = readdirSync(folder).find((file) => /^licen[cs]e/i.test(file));
  return `== ${name} ==\n\n${readFileSync(resolve(folder, licence), "utf8").trim()}\n`;
});
writeFileSync(resolve(outdir, "licenses.txt"), notices.join("\n"));
