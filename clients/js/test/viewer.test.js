// The viewer, used as an editor would. Each picture of the footage shows its own number in bars.
import { Client, formatTimestamp } from "framewell";
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { launch } from "./chromium.js";
import { given } from "./given.js";
import { all } from "./scenarios.js";

const client = new Client(given.url);
const png = (number) => readFileSync(`${given.folder}/png/${String(number).padStart(4, "0")}.png`);
let browser, context;

before(async () => {
  browser = await launch();
  context = await browser.newContext({
    viewport: { width: 1100, height: 560 },
    permissions: ["clipboard-read", "clipboard-write"],
  });
  context.setDefaultTimeout(90_000);
  await context.addInitScript(() => {
    window.numberShown = () => {
      const canvas = document.querySelector("#picture:not([hidden])");
      if (!canvas) return undefined;
      const turned = canvas.height > canvas.width;
      const bar = (bit) =>
        canvas.getContext("2d").getImageData(...(turned ? [48, 150 - 20 * bit] : [10 + 20 * bit, 48]), 1, 1)
          .data[1];
      return [0, 1, 2, 3, 4, 5, 6, 7].reduce((sum, bit) => sum + (bar(bit) > 128 ? 2 ** bit : 0), 0);
    };
    window.loudBuffers = 0;
    const { start } = AudioBufferSourceNode.prototype;
    AudioBufferSourceNode.prototype.start = function (when) {
      const peak = Math.max(...this.buffer.getChannelData(0));
      if (peak > 0.1 && peak < 0.2) window.loudBuffers++;
      start.call(this, when);
    };
  });
});
after(() => browser?.close());

/** A tab that must raise no error, and ask no other site for anything. */
async function open(test, fragment, url = given.url) {
  const page = await context.newPage();
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on(
    "console",
    (message) => /Content Security|Trusted/.test(message.text()) && problems.push(message.text()),
  );
  page.on("request", (request) => request.url().includes(url) || problems.push(request.url()));
  test.after(async () => {
    await page.close();
    assert.deepEqual(problems, []);
  });
  await page.goto(`${url}/ui${fragment}`);
  return page;
}

async function shows(page, number) {
  const settled = (number) =>
    window.numberShown() === number && document.querySelector("#stage").ariaBusy === "false";
  await page.waitForFunction(settled, number).catch(async () => {
    assert.fail(
      `Expected frame ${number}, saw ${await page.evaluate(() => window.numberShown())}: ${await page.innerText("body")}`,
    );
  });
}

async function press(page, keys) {
  for (const key of keys.split(" ")) await page.keyboard.press(key);
}

const sees = (page, selector, text) => page.locator(selector, { hasText: text }).first().waitFor();

async function pngFlow(numbers, fields = {}) {
  const flow = await client.createFlow({ rate: 25, ...fields });
  const writer = flow.writer();
  for (const number of numbers) await writer.write(flow.timestampOf(number), png(number));
  await writer.close();
  return flow;
}

for (const name of ["png", "jpeg", "dpx", "h264.mp4", "open-gop.ts", "vp9.webm", "av1.mp4", "stock.mp4"]) {
  test(`${name} steps frame by frame, and plays to its end`, async (test) => {
    const page = await open(test, `#flow=${given.flows[name]}`);
    const last = name === "h264.mp4" ? 59 : 49;
    await shows(page, 0);
    for (const [keys, number] of [
      ["End", last],
      ["Shift+ArrowLeft ArrowLeft", last - 11],
      ["Home ArrowLeft Shift+ArrowRight ArrowRight", 11],
      ["ArrowRight", 12],
      ["ArrowRight ArrowRight ArrowRight ArrowLeft", 14],
      ["End Shift+ArrowLeft Shift+ArrowLeft", last - 20],
      ["Space", last],
    ]) {
      await press(page, keys);
      await shows(page, number);
    }
    await page.getByRole("button", { name: "Play", exact: true }).waitFor();
  });
}

for (const name of ["h264.mp4", "vp9.webm", "prores.mov", "stock.mp4"]) {
  test(`${name} plays its sound`, async (test) => {
    const page = await open(test, `#flow=${given.flows[name]}`);
    await page.click("#play");
    // Sound that comes too late is dropped, so on a busy machine it may take more than one pass.
    await page.waitForFunction(
      () => window.loudBuffers > 3 || document.querySelector("#play[aria-label=Play]")?.click(),
    );
  });
}

test("playing shows every frame, in order, and no faster than the rate; J plays backwards", async (test) => {
  const page = await open(test, `#flow=${given.flows["open-gop.ts"]}`);
  await shows(page, 0);
  await page.evaluate(() => {
    const { drawImage } = CanvasRenderingContext2D.prototype;
    window.drawn = [];
    CanvasRenderingContext2D.prototype.drawImage = function (...args) {
      drawImage.apply(this, args);
      if (this.canvas.id === "picture") window.drawn.push([window.numberShown(), performance.now()]);
    };
  });
  await press(page, "l");
  await shows(page, 49);
  const drawn = await page.evaluate(() => window.drawn);
  assert.deepEqual(
    drawn.map(([number]) => number),
    [...Array(50).keys()],
  );
  assert.ok(drawn[49][1] - drawn[0][1] > 1500);
  await press(page, "j j j");
  await shows(page, 0);
});

test("a clip of a stock client's muxed segments has just its frames", async (test) => {
  const flow = await client.flow(given.flows["stock.mp4"]);
  const clip = await flow.clip({ start: 400_000_000n, end: 1_400_000_000n });
  const page = await open(test, `#flow=${clip.id}`);
  await shows(page, 10);
  await press(page, "End");
  await shows(page, 34);
});

test("video plays across a cut in the middle of an open GOP", async (test) => {
  const flow = await (await client.flow(given.flows["open-gop.ts"])).clip("_");
  const frames = await all(flow.frames());
  await flow.delete({ start: frames[8].timestamp, end: frames[35].timestamp });
  const page = await open(test, `#flow=${flow.id}`);
  await shows(page, 0);
  await press(page, "ArrowDown ArrowRight");
  await shows(page, 35);
  await press(page, "Home Space");
  await shows(page, 49);
});

test("a cut file starts after its pre-roll, and is turned as it says", async (test) => {
  const page = await open(test, `#flow=${given.flows["cut.mp4"]}`);
  await shows(page, 6);
  await press(page, "ArrowLeft ArrowLeft ArrowRight");
  await shows(page, 7);
  assert.equal(await page.getAttribute("#picture", "height"), "160");
});

test("drop-frame timecode is shown, and can be typed", async (test) => {
  const page = await open(test, `#flow=${given.flows["h264.mp4"]}`);
  await shows(page, 0);
  assert.equal(await page.inputValue("#timecode"), "00:00:59;20");
  await press(page, "Shift+ArrowRight");
  await shows(page, 10);
  assert.equal(await page.inputValue("#timecode"), "00:01:00;02");
  await press(page, "g 1 0 0 1 0 Enter");
  await shows(page, 18);
  await press(page, "g 1 0 0 0 0 Enter");
  await sees(page, "#toast", "There is no timecode");
});

test("marks make a clip of exactly those frames, with its sound", async (test) => {
  const page = await open(test, `#flow=${given.flows["h264.mp4"]}`);
  await shows(page, 0);
  await press(page, "Shift+ArrowRight Shift+ArrowRight i ArrowRight Shift+ArrowRight o c");
  await page.fill("#clip-label", "the good take");
  await sees(page, "#marked", "12 frames");
  await press(page, "Enter");
  await page.click("#toast a");
  await sees(page, "#title", "the good take");
  await shows(page, 20);
  await press(page, "End");
  await shows(page, 31);
  const [video, audio] = await (await client.flows({ label: "the good take" }))[0].tracks();
  assert.equal((await all(video.frames())).length, 12);
  assert.ok((await audio.summary()).frames >= 18);
});

test("a link opens the same frame and marks", async (test) => {
  const page = await open(test, `#flow=${given.flows.png}`);
  await shows(page, 0);
  await press(page, "ArrowRight i Shift+ArrowRight");
  await page.click("#link");
  await sees(page, "#toast", "Copied");
  const link = await page.evaluate(() => navigator.clipboard.readText());
  assert.equal(link, `${given.url}/ui#flow=${given.flows.png}&t=0:440000000&in=0:40000000`);
  const other = await open(test, new URL(link).hash);
  await shows(other, 11);
  await sees(other, "#in", "00:00:00:01");
  for (const [fragment, wording] of [
    ["#flow=nothing", "not a flow's id"],
    [`#flow=${given.flows.png}&t=1.5`, "not a timestamp"],
  ]) {
    await other.goto(`${given.url}/ui${fragment}`);
    await sees(other, "#unopened", wording);
  }
});

test("gaps are drawn, listed and stepped over", async (test) => {
  const flow = await pngFlow([0, 1, 2, 7, 8, 9]);
  const page = await open(test, `#flow=${flow.id}`);
  await shows(page, 0);
  await sees(page, "#details .gap", "00:00:00:034 frames");
  const { width } = await page.locator("#timeline").boundingBox();
  const colours = await page.evaluate(() => {
    const canvas = document.querySelector("#timeline");
    return [0.2, 0.5, 0.8].map((at) =>
      String(canvas.getContext("2d").getImageData(at * canvas.width, 28, 1, 1).data),
    );
  });
  assert.ok(colours[0] === colours[2] && colours[0] !== colours[1]);
  await page.click("#timeline", { position: { x: width / 2, y: 45 } });
  await sees(page, "#no-picture", "No frame is stored");
  for (const [keys, number] of [
    ["ArrowRight", 7],
    ["ArrowLeft", 2],
    ["ArrowDown", 7],
    ["Home Space", 9],
  ]) {
    await press(page, keys);
    await shows(page, number);
  }
});

test("a recording grows from nothing, and plays live", async (test) => {
  const flow = await pngFlow([]);
  const page = await open(test, `#flow=${flow.id}`);
  await sees(page, "#no-picture", "no frames yet");
  await flow.put(flow.timestampOf(3), png(3));
  await shows(page, 3);
  await page.click("#live");
  for (const number of [4, 6]) {
    await flow.put(flow.timestampOf(number), png(number));
    await shows(page, number);
  }
  await sees(page, "#details", "1 gap");
  await flow.destroy();
  await sees(page, "#unopened", "deleted");
});

test("a track that is added later appears", async (test) => {
  const [first, second] = [await pngFlow([1]), await pngFlow([2])];
  const members = [first, second].map(({ id }) => ({ id, role: "video" }));
  const multi = await client.createFlow({
    format: "urn:x-nmos:format:multi",
    flow_collection: members.slice(0, 1),
  });
  const page = await open(test, `#flow=${multi.id}`);
  await shows(page, 1);
  await client.request("PUT", `/flows/${multi.id}/flow_collection`, { json: members });
  await page.click("#lanes button:nth-child(2)");
  await press(page, "End");
  await shows(page, 2);
});

test("what cannot be shown says so, and downloads", async (test) => {
  const flow = await client.createFlow({ codec: "image/x-exr", width: 4, height: 4, label: "plate" });
  await flow.put(0n, Buffer.from("v/1 not for browsers"));
  for (const [id, wording, name, content] of [
    [flow.id, "cannot show EXR", /^plate .*\.exr$/, "v/1 not for browsers"],
    [given.flows["prores.mov"], "cannot show ProRes", /\.mov$/, "moov"],
  ]) {
    const page = await open(test, `#flow=${id}`);
    await sees(page, "#no-picture", wording);
    const [download] = await Promise.all([page.waitForEvent("download"), page.click("#download-instead")]);
    assert.match(download.suggestedFilename(), name);
    assert.ok(readFileSync(await download.path()).includes(content));
  }
});

test("on plain HTTP it shows stills, and says why it cannot show video", async (test) => {
  const url = given.url.replace("127.0.0.1", "insecure.internal");
  const page = await open(test, `#flow=${given.flows.png}&t=${formatTimestamp(80_000_000n)}`, url);
  await shows(page, 2);
  await page.click("#link");
  await sees(page, "#toast", "Copy this link");
  await page.goto(`${url}/ui#flow=${given.flows["h264.mp4"]}`);
  await sees(page, "#no-picture", "only on HTTPS or localhost");
});

test("search finds labels and tags, which stay text", async (test) => {
  const markup = '<img src=x onerror="document.title=1"> </script> é';
  await pngFlow([5], {
    label: markup,
    description: markup,
    tags: { [markup]: markup, place: ["Lisbon", "harbour", "Bele\u0301m"] },
  });
  const page = await open(test, "");
  await sees(page, "#flows", "h264");
  assert.equal(await page.locator("#flows a", { hasText: "(video)" }).count(), 0);
  await press(page, "/");
  await page.keyboard.type("HARBOUR lisbon bel\u00e9m");
  assert.equal(await page.locator("#flows a").count(), 1);
  await press(page, "Enter");
  await shows(page, 5);
  for (const selector of ["#flows span", "#title", "#details p", "#details dt", "#details dd"])
    await sees(page, selector, markup);
  assert.equal(await page.locator("img").count(), 1);
});

test("it asks for a token; an empty store shows how to fill it, and notices", async (test) => {
  const page = await open(test, "", given.locked_url);
  await page.fill("#token", "wrong");
  await press(page, "Enter");
  await sees(page, "#token-problem", "not one that this service knows");
  await page.fill("#token", given.token);
  await press(page, "Enter");
  await sees(page, "#welcome", "framewell demo");
  assert.ok(!(await page.content()).includes(given.token));
  const flow = await new Client(given.locked_url, { token: given.token }).createFlow({ label: "first" });
  await flow.put(0n, png(9));
  await page.click("#flows a");
  await shows(page, 9);
  assert.ok(!page.url().includes(given.token));
});
