import { build } from "esbuild";
import { createServer } from "node:http";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";
import { given } from "./given.js";

export function launch() {
  // No name resolves, so neither a page nor Chromium itself can reach another machine.
  const args = [
    "--host-resolver-rules=MAP insecure.internal 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-gpu",
  ];
  return chromium.launch({ executablePath: given.chromium, args });
}

/** Load a module's `scenarios` in a page on another origin than the service's. */
export async function openScenarios(module) {
  const { outputFiles } = await build({
    stdin: {
      contents: `export * from "${module}"; export * from "framewell";`,
      resolveDir: fileURLToPath(new URL(".", import.meta.url)),
    },
    bundle: true,
    keepNames: true,
    globalName: "bundle",
    write: false,
  });
  const server = createServer((_, reply) =>
    reply.setHeader("content-type", "text/html").end(`<script>${outputFiles[0].text}</script>`),
  ).listen(given.page_port, "127.0.0.1");
  const browser = await launch();
  const page = await browser.newPage();
  await page.goto(`http://127.0.0.1:${given.page_port}/`);
  return {
    page,
    run: (name, options, ...rest) =>
      page.evaluate(
        ([name, url, options, rest]) =>
          window.bundle.scenarios[name](new window.bundle.Client(url, options), ...rest),
        [name, given.url, options, rest],
      ),
    close: () => Promise.all([browser.close(), server.close()]),
  };
}
