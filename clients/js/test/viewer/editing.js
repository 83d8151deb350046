// Timecode, marks, clips and the page's layout.
import assert from "node:assert/strict";
import { given } from "../given.js";
import { all } from "../scenarios.js";
import {
  client,
  copied,
  goTo,
  inTurn,
  open,
  png,
  pngFlow,
  press,
  sees,
  shows,
  telling,
  test,
  visit,
  watch,
} from "./harness.js";

test("drop-frame timecode is shown, and can be typed", async (test) => {
  const page = await watch(test, "h264.mp4");
  assert.equal(await page.inputValue("#timecode"), "00:00:59;20");
  await press(page, "Shift+ArrowRight");
  await shows(page, 10);
  assert.equal(await page.inputValue("#timecode"), "00:01:00;02");
  await press(page, "g 0 0 0 1 0 0 1 0 Enter");
  await shows(page, 18);
  await goTo(page, "00:01:00;00");
  await sees(page, "#toast", "There is no timecode");
});

test("a short timecode or a frame's number goes there, or says why not", async (test) => {
  const page = await watch(
    test,
    await pngFlow([...Array(50).keys()], { tags: { framewell_timecode: "10:00:00:00" } }),
  );
  for (const [text, number] of [
    ["1:12", 37],
    ["12", 12],
    ["+5", 17],
  ]) {
    await goTo(page, text);
    await shows(page, number);
  }
  for (const [text, wording] of [
    ["5:00", "10:00:05:00 is outside this flow, which runs from 10:00:00:00 to 10:00:01:24."],
    ["50", "Frame 50 is outside this flow, which runs from 0 to 49."],
  ]) {
    await goTo(page, text);
    await sees(page, "#toast", wording);
    await shows(page, 17);
  }
});

test("a sequence that was placed elsewhere keeps its files' numbers", async (test) => {
  const page = await watch(test, "plate");
  await sees(page, "#frame-info", "Frame 1001");
  await goTo(page, "1004");
  await shows(page, 3);
  assert.equal(await page.inputValue("#timecode"), "01:00:00:03");
});

telling("a recording is shown by its local date and time, and goes to one", async (test) => {
  const flow = await client.createFlow({ rate: 25 });
  const dates = [
    "2026-03-01T13:03:10Z",
    "2026-03-01T22:30:00Z",
    "2026-03-02T23:00:00Z",
    "2026-03-04T08:00:00Z",
  ];
  for (const [number, date] of dates.entries())
    await flow.put(BigInt(Date.parse(date) + 37_000) * 1_000_000n, png(number));
  const page = await watch(test, flow);
  assert.equal(await page.inputValue("#timecode"), "14:03:10:00");
  await sees(page, "#frame-info", "2026-03-01 14:03:10 GMT+1");
  await sees(page, "#details", "2026-03-04 09:00:00 GMT+1");
  for (const [text, number] of [
    ["23:30", 1],
    ["2026-03-04 9:00", 3],
  ]) {
    await goTo(page, text);
    await shows(page, number);
  }
  await page.fill("#day", "2026-03-03");
  await shows(page, 2);
  await goTo(page, "2026-04-01");
  await sees(page, "#toast", "runs from 2026-03-01 14:03:10 to 2026-03-04 09:00:00");
});

test("choosing the sound's lane keeps the picture, and marks stay on its frames", async (test) => {
  const page = await watch(test, "h264.mp4");
  const mark = async () => {
    await press(page, "x Home ArrowRight ArrowRight ArrowRight i Shift+ArrowRight o");
    await shows(page, 13);
    await sees(page, "#marked", "11 frames");
    return page.innerText("#editing");
  };
  const onPicture = await mark();
  await page.click("#lanes button:nth-child(2)");
  await sees(page, "#subtitle", "AAC");
  await shows(page, 13);
  assert.equal(await mark(), onPicture);
  assert.match(onPicture, /00:00:59;23[^]*00:01:00;05/);
});

telling("marks make a clip of exactly those frames, with its sound", async (test) => {
  const page = await watch(test, "h264.mp4");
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

inTurn.test("a link opens the same frame and marks", async (test) => {
  const page = await watch(test, "png");
  await press(page, "ArrowRight i Shift+ArrowRight");
  const link = await copied(page, "#link");
  assert.equal(link, `${given.site}/ui#flow=${given.flows.png}&t=0:440000000&in=0:40000000`);
  const other = await open(test, new URL(link).hash);
  await shows(other, 11);
  await sees(other, "#in", "00:00:00:01");
  for (const [fragment, wording] of [
    ["#flow=nothing", "not a flow's id"],
    [`#flow=${given.flows.png}&t=1.5`, "not a timestamp"],
  ]) {
    await visit(other, fragment);
    await sees(other, "#unopened", wording);
  }
});

test("gaps are drawn, listed and stepped over", async (test) => {
  const flow = await pngFlow([0, 1, 2, 7, 8, 9]);
  const page = await watch(test, flow);
  await sees(page, "#details .gap", "00:00:00:034 frames");
  const { width } = await page.locator("#timeline").boundingBox();
  const colours = await page.evaluate(() => {
    const canvas = document.querySelector("#timeline");
    return [0.2, 0.5, 0.8].map((at) =>
      String(canvas.getContext("2d").getImageData(at * canvas.width, 34, 1, 1).data),
    );
  });
  assert.ok(colours[0] === colours[2] && colours[0] !== colours[1]);
  await page.click("#timeline", { position: { x: width / 2, y: 50 } });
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

test("marks across a gap count the frames that are stored", async (test) => {
  const page = await watch(test, await pngFlow([0, 1, 2, 7, 8, 9]));
  await press(page, "ArrowRight i End ArrowLeft o");
  await sees(page, "#marked", "00:00:00:08 · 4 frames");
  await goTo(page, "4");
  await press(page, "o");
  await sees(page, "#marked", "00:00:00:04 · 2 frames");
  await sees(page, "#out", "00:00:00:04");
});

telling("in a window 1024 px wide, all can be read, a long label too", async (test) => {
  const label = `Interview with the harbour master, second day, ${"A001_C014_".repeat(12)} the very end`;
  const page = await watch(test, await (await client.flow(given.flows["h264.mp4"])).clip("_", { label }));
  await press(page, "i End o");
  await sees(page, "#marked", "60 frames");
  await sees(page, "#flows", label);
  const faults = await page.evaluate(() => {
    const all = [
      ...document.querySelectorAll(
        "main, header, #title, #subtitle, #details, .group > *, #lanes > *, #timeline",
      ),
    ];
    const shown = all.filter((one) => one.offsetParent);
    const isCut = (one) => one.scrollWidth > one.clientWidth + 1 && one.clientWidth > 0;
    const isOutside = (one) =>
      one.getBoundingClientRect().right > innerWidth || one.getBoundingClientRect().bottom > innerHeight;
    const controls = shown
      .filter((one) => one.matches(".group > *"))
      .map((one) => [one, one.getBoundingClientRect()]);
    const overlapping = controls.filter(([, a]) =>
      controls.some(
        ([, b]) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom,
      ),
    );
    const listed = [...document.querySelectorAll("#flows span")];
    return [
      ...[...shown, ...listed].filter(isCut),
      ...shown.filter(isOutside),
      ...overlapping.map(([one]) => one),
    ].map((one) => one.id || one.tagName);
  });
  assert.deepEqual(faults, []);
});
