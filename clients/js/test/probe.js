// What tests/faults/network/probe.py does, with this SDK.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "framewell";

const PAUSE = 500;
const [name, url] = process.argv[2].split("=");
const content = (number) => Buffer.from(String(number).padStart(10).repeat(8000));
const note = (activity, began) => console.log(name, activity, began / 1000, Date.now() / 1000);

const flow = await new Client(url, { retryFor: 300_000 }).createFlow({ rate: "25" });
const writesBegan = [Date.now()];
await flow.put(flow.timestampOf(0), content(0));
let newest = 0;

async function write() {
  for (let number = 1; ; number++) {
    writesBegan.push(Date.now());
    if (number % 2) {
      const writer = flow.writer();
      await writer.write(flow.timestampOf(number), content(number));
      await writer.close();
    } else await flow.put(flow.timestampOf(number), content(number));
    newest = number;
    note("write", writesBegan[number]);
    await sleep(PAUSE);
  }
}

async function read() {
  for (let turn = 0; ; turn++) {
    const [began, number, frames] = [Date.now(), newest, []];
    const start = flow.timestampOf(number);
    if (turn % 2) frames.push(await flow.get(start));
    else for await (const frame of flow.read({ start, end: start + 1n })) frames.push(frame);
    assert(frames.length === 1 && content(number).equals(frames[0].data), `frame ${number}`);
    note("read", began);
    await sleep(PAUSE);
  }
}

async function follow() {
  let number = 0;
  for await (const frame of flow.follow("_")) {
    assert(content(number).equals(frame.data), `frame ${number}`);
    note("follow", writesBegan[number++]);
  }
  assert.fail("The follow ended.");
}

await Promise.all([write(), read(), follow()]);
