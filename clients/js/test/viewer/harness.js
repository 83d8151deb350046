// What the viewer's tests share. Each picture of the footage shows its own number in bars.
import { Client } from "framewell";
import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, readFileSync, renameSync, statSync } from "node:fs";
import { after, describe, test as register } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { given } from "../given.js";

/** Tests mostly wait, for a poll or for footage to play. So this many run side by side, each in its own tab. */
const AT_ONCE = 4;
const lanes = { free: [], inTurn: [], alone: [] };

/** `telling` is for a test that is also run in the other browser and on the other store, when not all are. */
function laneOf(tests) {
  const telling = (name, body) => new RegExp(given.matching).test(name) && tests.push([name, body]);
  return { telling, test: (name, body) => given.only_telling || telling(name, body) };
}
export const { test, telling } = laneOf(lanes.free);
/** For tests that use what tabs share: the clipboard, the folder of downloads, or the store with accounts. */
export const inTurn = laneOf(lanes.inTurn);
/** For tests that would disturb any other. They come last. */
export const alone = laneOf(lanes.alone);

export function runAll() {
  const run = (title, tests, concurrency) =>
    describe(title, { concurrency }, () => tests.forEach(([name, body]) => register(name, body)));
  describe("side by side", { concurrency: 2 }, () => {
    run("in any order", lanes.free, AT_ONCE - 1);
    run("in turn", lanes.inTurn, 1);
  });
  run("alone", lanes.alone, 1);
}

export const client = new Client(given.url, { transfer: "proxy" });
export const original = (name) => readFileSync(`${given.folder}/${name}`);
export const png = (number) => original(`png/${String(number).padStart(4, "0")}.png`);

const PATIENCE = 1000 * Number(process.env.FRAMEWELL_TEST_VIEWER_PATIENCE ?? 90);
const downloadsPath = mkdtempSync(`${given.folder}/downloads-`);
const browser = await (
  await import(given.firefox ? "../firefox.js" : "../chromium.js")
).launch({ downloadsPath });
after(() => browser.close());
export const context = await browser.newContext({
  viewport: { width: 1024, height: 600 },
  timezoneId: "Europe/Berlin",
  ignoreHTTPSErrors: true,
  permissions: given.firefox ? undefined : ["clipboard-read", "clipboard-write"],
});
context.setDefaultTimeout(PATIENCE);
await context.addInitScript(() => {
  window.numberShown = (canvas = document.querySelector("#picture:not([hidden])")) => {
    if (!canvas) return undefined;
    const { width, height } = canvas;
    const turned = height > width;
    const line = canvas
      .getContext("2d")
      .getImageData(...(turned ? [width / 2, 0, 1, height] : [0, height / 2, width, 1])).data;
    const bar = (bit) => line[(line.length * (2 * (turned ? 7 - bit : bit) + 1)) / 16 + 1];
    return [0, 1, 2, 3, 4, 5, 6, 7].reduce((sum, bit) => sum + (bar(bit) > 128 ? 2 ** bit : 0), 0);
  };
  window.drawn = [];
  const { drawImage } = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.drawImage = function (...args) {
    drawImage.apply(this, args);
    if (this.canvas.id === "picture") window.drawn.push([window.numberShown(this.canvas), performance.now()]);
  };
  window.loudBuffers = 0;
  const { start } = AudioBufferSourceNode.prototype;
  AudioBufferSourceNode.prototype.start = function (...args) {
    const peak = Math.max(...this.buffer.getChannelData(0));
    if (peak > 0.1 && peak < 0.2) window.loudBuffers++;
    start.apply(this, args);
  };
  window.refused = [];
  addEventListener("securitypolicyviolation", ({ blockedURI }) => window.refused.push(blockedURI));
});

/** A tab that must raise no error, and try nothing that its security policy refuses, such as another site. */
export async function open(test, fragment, site = given.site) {
  const page = await context.newPage();
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.stack));
  test.after(async () => {
    problems.push(...(await page.evaluate(() => window.refused)));
    await page.close();
    assert.deepEqual(problems, []);
  });
  await page.goto(`${site}/ui${fragment}`);
  return page;
}

/** In the same document. In Firefox, Playwright's `goto` may wait for ever for that to load. */
export const visit = (page, fragment) => page.evaluate((fragment) => (location.hash = fragment), fragment);

/** Opens a flow, or one of the footage by its name, and waits for the picture with that number. */
export async function watch(test, flow, number = 0) {
  const page = await open(test, `#flow=${flow.id ?? given.flows[flow]}`);
  await shows(page, number);
  return page;
}

const explaining = (page, expected) => async (error) => {
  const saw = await page.evaluate(
    () => `frame ${window.numberShown()}, ${document.body.innerText.slice(-1200)}`,
  );
  assert.fail(`Expected ${expected} (${error.message.split("\n")[0]}), saw ${saw}`);
};

export async function shows(page, number) {
  const settled = (number) =>
    window.numberShown() === number && document.querySelector("#stage").ariaBusy === "false";
  await page.waitForFunction(settled, number).catch(explaining(page, `frame ${number}`));
}

export function sees(page, selector, text) {
  return page
    .locator(selector, { hasText: text })
    .first()
    .waitFor()
    .catch(explaining(page, `${text} in ${selector}`));
}

export async function press(page, keys) {
  for (const key of keys.split(" ")) await page.keyboard.press(key);
}

export async function goTo(page, text) {
  await page.fill("#timecode", text);
  await press(page, "Enter");
}

/** Playwright misses some of Firefox's downloads, so this looks for the file itself. */
async function savedByFirefox() {
  for (const deadline = Date.now() + PATIENCE; Date.now() < deadline; await sleep(30)) {
    const [name, ...unfinished] = readdirSync(downloadsPath);
    if (!name || unfinished.length || name.endsWith(".part") || !statSync(`${downloadsPath}/${name}`).size)
      continue;
    const path = `${mkdtempSync(`${given.folder}/saved-`)}/${name}`;
    renameSync(`${downloadsPath}/${name}`, path);
    return { suggestedFilename: () => name, path: () => path };
  }
  assert.fail("Nothing was saved.");
}

export async function saved(page, selector) {
  const saving = given.firefox ? savedByFirefox() : page.waitForEvent("download");
  const [download] = await Promise.all([saving, page.click(selector)]);
  const path = await download.path();
  return { name: download.suggestedFilename(), path, content: readFileSync(path) };
}

export async function copied(page, selector) {
  await page.click(selector);
  await sees(page, "#toast", "Copied");
  return page.evaluate(() => navigator.clipboard.readText());
}

/** The numbers of the pictures that have been drawn since the last call. */
export const drawn = (page) => page.evaluate(() => window.drawn.splice(0).map(([number]) => number));

export async function pngFlow(numbers, fields = {}) {
  const flow = await client.createFlow({ rate: 25, ...fields });
  const writer = flow.writer();
  for (const number of numbers) await writer.write(flow.timestampOf(number), png(number));
  await writer.close();
  return flow;
}

/** A flow of the footage that a test may change. */
export const copyOf = async (name) => (await client.flow(given.flows[name])).clip("_");
