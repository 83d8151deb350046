// The page follows the store, and outlasts the service.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { given } from "../given.js";
import {
  alone,
  client,
  copyOf,
  drawn,
  open,
  png,
  pngFlow,
  press,
  sees,
  shows,
  test,
  watch,
} from "./harness.js";

const SECOND = 1_000_000_000n;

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
  await client.request("POST", `/flows/${flow.id}/undo`);
  await shows(page, 6);
});

test("live playing that has fallen far behind jumps ahead", async (test) => {
  const flow = await pngFlow([0], { rate: 1 });
  const page = await watch(test, flow);
  await flow.put(SECOND, png(1));
  await page.click("#live");
  await shows(page, 1);
  const writer = flow.writer();
  for (let number = 2; number < 50; number++) await writer.write(flow.timestampOf(number), png(number));
  await writer.close();
  await shows(page, 49);
  assert.ok((await drawn(page)).length < 40);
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

test("the page follows an edit of the label and the tags", async (test) => {
  for (const flow of [await copyOf("png"), await copyOf("h264.mp4")]) {
    const page = await watch(test, flow);
    await client.request("PUT", `/flows/${flow.id}/label`, { json: `renamed ${flow.id}` });
    await client.request("PUT", `/flows/${flow.id}/tags/scene`, { json: "twelve" });
    for (const selector of ["#title", "#flows"]) await sees(page, selector, `renamed ${flow.id}`);
    await sees(page, "#details", "twelve");
  }
});

test("the page follows an edit of the label of a flow that is growing", async (test) => {
  const flow = await pngFlow([0]);
  const page = await watch(test, flow);
  const [stop, failed] = [new AbortController(), (error) => assert.equal(error.name, "AbortError")];
  const growing = (async () => {
    for (let number = 1; ; number++) {
      await flow.put(flow.timestampOf(number), png(number % 50));
      await sleep(50, undefined, { signal: stop.signal });
    }
  })().catch(failed);
  try {
    await client.request("PUT", `/flows/${flow.id}/label`, { json: "renamed while growing" });
    await sees(page, "#title", "renamed while growing");
  } finally {
    stop.abort();
    await growing;
  }
});

for (const [where, played] of [
  ["before", 2],
  ["among", 50],
]) {
  test(`frames that are removed while it plays are not played, with the playhead ${where} them`, async (test) => {
    // Twenty seconds of the pictures up to 23, and then all. It is read ahead in one stretch.
    const flow = await client.createFlow({
      ...(await copyOf("av1.mp4")).metadata,
      id: undefined,
      source_id: undefined,
    });
    const from = given.flows["av1.mp4"];
    for (let turn = 0; turn <= 20; turn++) {
      const json = {
        flow_id: from,
        timerange: turn < 20 ? "[0:0_0:960000000)" : "_",
        ts_offset: `${turn}:0`,
      };
      await client.request("POST", `/flows/${flow.id}/references`, { json });
    }
    const page = await watch(test, flow);
    await drawn(page);
    await press(page, "l");
    await page.waitForFunction((played) => window.drawn.length > played, played);
    await flow.delete({ start: 2n * SECOND });
    await sees(page, "#details", "Frames48");
    await page.getByRole("button", { name: "Play", exact: true }).waitFor();
    const numbers = await drawn(page);
    assert.ok(Math.max(...numbers) < 24, `${numbers}`);
  });
}

test("a frame that is removed or replaced goes from the screen, with its thumbnail", async (test) => {
  const flow = await client.createFlow({ rate: 1 });
  const write = (number) => Promise.all([0n, 1n, 2n].map((second) => flow.put(second * SECOND, png(number))));
  // The first bar of each thumbnail is white if its number is odd.
  const hasWhite = (wanted) => {
    const canvas = document.querySelector("#timeline");
    const { data } = canvas.getContext("2d").getImageData(canvas.width / 2, 50, canvas.width / 2, 1);
    const count = (test) => data.filter((value, at) => at % 4 === 2 && data[at + 1] && test(value)).length;
    return count((blue) => blue < 10) > 30 && count((blue) => blue > 240) > 10 === wanted;
  };
  await write(31);
  const page = await watch(test, flow, 31);
  await page.waitForFunction(hasWhite, true);
  await flow.delete("[0:0_1:0)");
  await sees(page, "#no-picture", "No frame is stored");
  await flow.delete("_");
  await write(0);
  await shows(page, 0);
  await page.waitForFunction(hasWhite, false);
});

alone.telling(
  "while the service is down the page says so, and then a live flow goes on and another opens",
  async (test) => {
    const flow = await pngFlow([0]);
    const live = await watch(test, flow);
    const opening = await open(test, "");
    await opening.fill("#search", "h264");
    await sees(opening, "#flows", "h264");
    await flow.put(flow.timestampOf(1), png(1));
    await live.click("#live");
    await shows(live, 1);

    await fetch(`${given.switch}/kill`, { method: "POST" });
    try {
      // Longer than any request is repeated for.
      const outage = sleep(given.only_telling ? 0 : 10_000);
      await opening.click(`#flows a[href$="${given.flows["h264.mp4"]}"]`);
      for (const page of [live, opening]) await sees(page, "#outage", "not answering");
      assert.ok(await live.isHidden("#recording"));
      await outage;
    } finally {
      await fetch(`${given.switch}/start`, { method: "POST" });
    }

    await flow.put(flow.timestampOf(2), png(2));
    await shows(live, 2);
    await sees(live, "#recording", "Recording");
    await shows(opening, 0);
    for (const page of [live, opening])
      assert.ok((await page.isHidden("#outage")) && (await page.isHidden("#toast")));
  },
);
