// Viewer links, opened as their bearer would. Each picture of the footage shows its own number in bars.
import { Client } from "framewell";
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { launch } from "./chromium.js";
import { given } from "./given.js";

const client = new Client(given.url);
let browser;

before(async () => (browser = await launch()));
after(() => browser?.close());

/** A tab that must raise no error, and ask for nothing but the link's own addresses and the page's files. */
async function open(test, name, range) {
  const link = await (await client.flow(given.flows[name])).url(range, { kind: "viewer", expiresIn: 3600 });
  const page = await browser.newPage({ viewport: { width: 320, height: 300 } });
  const [problems, allowed] = [[], [new URL(".", link).href, `${given.url}/ui/`, "data:"]];
  page.setDefaultTimeout(90_000);
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on(
    "request",
    (one) => allowed.some((start) => one.url().startsWith(start)) || problems.push(one.url()),
  );
  test.after(() => page.close().then(() => assert.deepEqual(problems, [])));
  await page.addInitScript(() => {
    window.numberIn = (selector) => {
      const source = document.querySelector(selector);
      if (!source) return undefined;
      const context = new OffscreenCanvas(160, 96).getContext("2d");
      context.drawImage(source, 0, 0, 160, 96);
      const bar = (bit) => context.getImageData(10 + 20 * bit, 48, 1, 1).data[1];
      return [0, 1, 2, 3, 4, 5, 6, 7].reduce((sum, bit) => sum + (bar(bit) > 128 ? 2 ** bit : 0), 0);
    };
  });
  await page.goto(link);
  return page;
}

const shows = (page, selector, number) =>
  page.waitForFunction(([selector, number]) => window.numberIn(selector) === number, [selector, number]);

test("H.264 plays as a file, which the page offers", async (test) => {
  const page = await open(test, "h264.mp4", "[0:500500000_1:0)");
  await shows(page, "video", 15);
  assert.equal(await page.getAttribute("a[download]", "href"), "file.mp4");
});

for (const name of ["prores.mov", "dpx"]) {
  test(`${name} steps and plays as pictures, within its range`, async (test) => {
    const page = await open(test, name, "[0:400000000_1:0)");
    await shows(page, "canvas", 10);
    await page.keyboard.press("ArrowRight");
    await shows(page, "canvas", 11);
    await page.keyboard.press("ArrowLeft");
    await shows(page, "canvas", 10);
    await page.click("#play");
    await shows(page, "canvas", 24);
    await page.waitForFunction(() => document.querySelector("#play").textContent === "Play");
    assert.equal(await page.innerText("#clock"), "0.56 / 0.60 s");
    assert.equal(await page.innerText("#note"), "");
  });
}
