import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { after, test } from "node:test";
import { launch } from "./chromium.js";
import { given } from "./given.js";

const browser = await launch();
after(() => browser.close());
const urlOf = (flow, name) => `${given.url}/flows/${given.flows[flow]}/${name}`;

/** Runs in the page. Each picture shows its own number in eight bars. */
function addPlayer() {
  const video = document.querySelector("video") ?? document.body.appendChild(document.createElement("video"));
  video.muted = true;
  const errors = [];
  const until = (event) =>
    new Promise((resolve, reject) => {
      video.addEventListener(event, resolve, { once: true });
      video.addEventListener("error", () => reject(new Error(video.error.message)), { once: true });
    });
  const shown = () => {
    const context = new OffscreenCanvas(8, 1).getContext("2d");
    context.imageSmoothingEnabled = false;
    context.drawImage(video, 0, 0, 8, 1);
    const { data } = context.getImageData(0, 0, 8, 1);
    return [0, 1, 2, 3, 4, 5, 6, 7].reduce((sum, bar) => sum + (data[4 * bar] > 128 ? 1 << bar : 0), 0);
  };
  window.player = {
    video,
    errors,
    async open(url) {
      const loaded = until("loadeddata");
      if (url.includes(".m3u8")) {
        const hls = new window.Hls();
        hls.on(
          "hlsError",
          (_, { details, fatal }) => (fatal || /parsing|load/i.test(details)) && errors.push(details),
        );
        hls.loadSource(url);
        hls.attachMedia(video);
      } else video.src = url;
      await loaded;
      return video.duration;
    },
    async pictureAt(seconds) {
      const presented = new Promise((resolve) => video.requestVideoFrameCallback(resolve));
      video.currentTime = seconds;
      await Promise.all([until("seeked"), presented]);
      return [shown(), video.videoWidth];
    },
    holes: () => video.buffered.length - 1,
    async playToEnd() {
      video.playbackRate = 4;
      await Promise.all([until("ended"), video.play()]);
      // A busy machine drops pictures in playing, the last ones too, but never in seeking.
      await this.pictureAt(video.duration - 1);
      const [last] = await this.pictureAt(video.duration - 0.01);
      return [last, video.webkitAudioDecodedByteCount > 0, errors];
    },
  };
}

async function openPlayer() {
  const page = await browser.newPage();
  await page.goto(`${given.url}/healthz`);
  await page.evaluate(readFileSync(createRequire(import.meta.url).resolve("hls.js"), "utf8"));
  await page.evaluate(addPlayer);
  return (name, ...rest) => page.evaluate(([name, rest]) => window.player[name](...rest), [name, rest]);
}

const options = { timeout: 120_000 };

test("a plain <video> shows exactly the range, and seeks", options, async () => {
  const player = await openPlayer();
  assert.equal(await player("open", urlOf("whole", "file.mp4?timerange=[1:480000000_8:480000000)")), 7);
  assert.deepEqual(await player("pictureAt", 5.02), [162, 160]);
  assert.deepEqual(await player("pictureAt", 0.02), [37, 160]);
  assert.deepEqual(await player("playToEnd"), [211, true, []]);
});

test("a file's URL plays in a tab of its own", options, async () => {
  const page = await browser.newPage();
  await page.goto(urlOf("whole", "file.mp4"), { waitUntil: "commit" });
  await page.waitForFunction(() => document.querySelector("video")?.readyState >= 2, null, {
    timeout: 30_000,
  });
});

test("hls.js plays from inside a GOP, across a gap and a change of size", options, async () => {
  const player = await openPlayer();
  const duration = await player("open", urlOf("joined", "hls/index.m3u8"));
  assert.ok(Math.abs(duration - 5.6) < 0.03, `${duration}`);
  for (const [seconds, number, width] of [
    [4.66, 26, 320],
    [2.62, 125, 160],
    [0.22, 15, 160],
  ]) {
    assert.deepEqual(await player("pictureAt", seconds), [number, width]);
  }
  assert.deepEqual(await player("playToEnd"), [49, true, []]);
  assert.equal(await player("holes"), 0);
});

test("hls.js follows a live flow to its end", options, async () => {
  const player = await openPlayer();
  await player("open", urlOf("live", "hls/index.m3u8"));
  const send = async (method, path, body) => {
    const headers = { "content-type": "application/json" };
    const reply = await fetch(`${given.url}/flows/${path}`, { method, headers, body: JSON.stringify(body) });
    assert.ok(reply.ok, await reply.text());
  };
  for (const [track, origin] of given.feeds) {
    await send("POST", `${track}/references`, { flow_id: origin, timerange: "[8:0_" });
  }
  const document = await (await fetch(`${given.url}/flows/${given.flows.live}`)).json();
  await send("PUT", given.flows.live, { ...document, status: "closed_complete" });
  assert.deepEqual(await player("playToEnd"), [249, true, []]);
});
