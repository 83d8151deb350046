// Stepping and playing.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { given } from "../given.js";
import { all } from "../scenarios.js";
import {
  client,
  copyOf,
  drawn,
  open,
  original,
  press,
  sees,
  shows,
  telling,
  test,
  visit,
  watch,
} from "./harness.js";

const QUARTER_SECOND = 250_000_000n;
const TELLING = ["h264.mp4", "prores.mov"];
const OTHERS = [
  "open-gop.mp4",
  "hevc.mp4",
  "png",
  "open-gop.ts",
  "vp9.webm",
  "av1.mp4",
  "mpeg2.ts",
  "stock.mp4",
];

for (const name of [...TELLING, ...OTHERS]) {
  (TELLING.includes(name) ? telling : test)(
    `${name} steps frame by frame, and plays to its end`,
    async (test) => {
      const page = await watch(test, name);
      const last = name === "h264.mp4" ? 59 : 49;
      for (const [keys, number] of [
        ["End", last],
        ["Shift+ArrowLeft ArrowLeft", last - 11],
        ["Home ArrowLeft Shift+ArrowRight ArrowRight", 11],
        ["ArrowRight", 12],
        ["ArrowRight ArrowRight ArrowRight ArrowLeft", 14],
        ["End Shift+ArrowLeft", last - 10],
        ["Space", last],
      ]) {
        await press(page, keys);
        await shows(page, number);
      }
      await page.getByRole("button", { name: "Play", exact: true }).waitFor();
    },
  );
}

test("each kind of still, and DNxHD, has its pictures", async (test) => {
  const page = await open(test, "");
  for (const [number, name] of ["jpeg", "dpx", "exr", "tiff", "dnxhd.mxf"].entries()) {
    await visit(page, `#flow=${given.flows[name]}&t=${number % 2}:0`);
    await shows(page, 25 * (number % 2));
    await press(page, "ArrowRight");
    await shows(page, 25 * (number % 2) + 1);
  }
});

telling("each step across the keyframes of an open GOP shows the next picture", async (test) => {
  const page = await open(test, `#flow=${given.flows["open-gop.mp4"]}&t=0:840000000`);
  await shows(page, 21);
  for (let number = 22; number <= 42; number++) {
    await press(page, "ArrowRight");
    await shows(page, number);
  }
  await page.reload();
  await page.fill("#timecode", "26");
  await press(page, "Enter");
  for (let number = 26; number >= 22; number--) {
    await shows(page, number);
    await press(page, "ArrowLeft");
  }
});

for (const name of ["h264.mp4", "vp9.webm", "prores.mov", "mpeg2.ts", "stock.mp4"]) {
  (TELLING.includes(name) ? telling : test)(`${name} plays its sound`, async (test) => {
    const page = await watch(test, name);
    await page.click("#play");
    // Sound that comes too late is dropped, so on a busy machine it may take more than one pass.
    await page.waitForFunction(
      () => window.loudBuffers > 3 || document.querySelector("#play[aria-label=Play]")?.click(),
    );
  });
}

test("playing shows every frame, in order, and no faster than the rate; J plays backwards", async (test) => {
  const page = await watch(test, "open-gop.ts");
  await drawn(page);
  await press(page, "l");
  await shows(page, 49);
  assert.ok(await page.evaluate(() => window.drawn[49][1] - window.drawn[0][1] > 1500));
  assert.deepEqual(await drawn(page), [...Array(50).keys()]);
  assert.ok(await page.isHidden("#dropped"));
  await press(page, "j j j");
  await shows(page, 0);
});

test("pictures that come slowly are dropped to keep time, and the page says how many", async (test) => {
  const page = await watch(test, "prores.mov");
  await page.route("**/pictures/**", (route) => setTimeout(() => route.continue().catch(() => {}), 300));
  await drawn(page);
  await press(page, "l");
  await shows(page, 49);
  const numbers = await drawn(page);
  assert.deepEqual(
    numbers,
    [...new Set(numbers)].sort((a, b) => a - b),
  );
  await sees(page, "#dropped", `Dropped ${50 - numbers.length} of 50 pictures`);
  await press(page, "ArrowLeft");
  await shows(page, 48);
  assert.ok(await page.isHidden("#dropped"));
});

test("after a stall, playing goes on from where it was", async (test) => {
  // Five seconds, at a rate that a busy machine can keep. The stall begins at 1 s and outlasts the footage.
  const { metadata } = await client.flow(given.flows.dpx);
  const flow = await client.createFlow({ ...metadata, id: undefined, source_id: undefined });
  for (let number = 0; number < 20; number++) {
    const picture = original(`dpx/${String(number).padStart(4, "0")}.dpx`);
    await flow.put(BigInt(number) * QUARTER_SECOND, picture, { duration: QUARTER_SECOND });
  }
  const page = await watch(test, flow);
  let stall;
  await page.route(/pictures\/[1-4]/, async (route) => {
    await (stall ??= sleep(6000));
    await route.continue().catch(() => {});
  });
  await press(page, "l");
  await shows(page, 19);
  const numbers = await drawn(page);
  assert.ok(
    numbers.some((number) => number > 9 && number < 19),
    `${numbers}`,
  );
});

test("playing either way from a slow store shows that it is loading", async (test) => {
  for (const [key, slow] of [
    ["j", "**/pictures/**"],
    ["j", "**/frames?*"],
    ["l", "**/pictures/**"],
  ]) {
    const page = await open(test, `#flow=${given.flows.dpx}&t=1:0`);
    await shows(page, 25);
    await page.route(slow, () => {});
    await press(page, key);
    await page.waitForFunction(() => {
      const sign = getComputedStyle(document.querySelector("#stage"), "::after");
      return sign.content.includes("Loading") && sign.opacity === "1";
    });
  }
});

test("video plays across a cut in the middle of an open GOP", async (test) => {
  const flow = await copyOf("open-gop.ts");
  const frames = await all(flow.frames());
  await flow.delete({ start: frames[8].timestamp, end: frames[35].timestamp });
  const page = await watch(test, flow);
  await press(page, "ArrowDown ArrowRight");
  await shows(page, 35);
  await press(page, "Home Space");
  await shows(page, 49);
});

test("a clip of a stock client's muxed segments has just its frames", async (test) => {
  const flow = await client.flow(given.flows["stock.mp4"]);
  const page = await watch(test, await flow.clip({ start: 400_000_000n, end: 1_400_000_000n }), 10);
  await press(page, "i End o");
  await shows(page, 34);
  await sees(page, "#marked", "25 frames");
});

test("a cut file starts after its pre-roll, and is turned as it says", async (test) => {
  const page = await watch(test, "cut.mp4", 6);
  await press(page, "ArrowLeft ArrowLeft ArrowRight");
  await shows(page, 7);
  assert.equal(await page.getAttribute("#picture", "height"), "160");
});

test("a frame that has no picture says why", async (test) => {
  for (const [fields, wording] of [
    [{ codec: "image/x-exr", width: 4, height: 4 }, "The picture at 0:0"],
    [{ codec: "image/x-cineon", width: 4, height: 4 }, "no decoder for these CINEON frames"],
    [{}, "These frames are data"],
  ]) {
    const flow = await client.createFlow(fields);
    await flow.put(0n, Buffer.from("v/1 no picture"));
    await sees(await open(test, `#flow=${flow.id}`), "#no-picture", wording);
  }
});

test("on plain HTTP, where a browser decodes no video, the service does", async (test) => {
  const site = given.url.replace("127.0.0.1", "insecure.internal");
  const page = await open(test, `#flow=${given.flows["cut.mp4"]}`, site);
  await shows(page, 6);
  assert.deepEqual(await page.evaluate(() => [isSecureContext, document.querySelector("#picture").height]), [
    false,
    160,
  ]);
  await page.click("#link");
  await sees(page, "#toast", "Copy this link");
});
