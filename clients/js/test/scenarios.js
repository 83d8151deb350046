// What the SDK must do, in Node and in a browser alike. Each scenario takes a client.
import * as sdk from "framewell";

const SECOND = 1_000_000_000n;
const text = (value) => JSON.stringify(value, (_, item) => (typeof item === "bigint" ? `${item}n` : item));

export function same(actual, expected) {
  if (text(actual) !== text(expected)) throw new Error(`Expected ${text(expected)}, got ${text(actual)}`);
}

export function sameBytes(actual, expected) {
  same(actual.length, expected.length);
  for (let at = 0; at < actual.length; at++)
    if (actual[at] !== expected[at]) throw new Error(`Byte ${at} differs`);
}

export async function refused(work, kind, wording = /./) {
  const error = await Promise.resolve()
    .then(work)
    .then(
      () => "success",
      (error) => error,
    );
  if (!(error instanceof kind && wording.test(error.message)))
    throw new Error(`Expected ${kind.name} ${wording}, got ${error}`);
  return error;
}

export function noise(seed, size) {
  const words = new Uint32Array(Math.ceil(size / 4));
  for (let at = 0; at < words.length; at++) words[at] = seed = Math.imul(seed + at, 1664525) + 1013904223;
  return new Uint8Array(words.buffer, 0, size);
}

export async function all(frames) {
  const list = [];
  for await (const frame of frames) list.push(frame);
  return list;
}

export async function filled(client, count, size = 100, fields = {}) {
  const flow = await client.createFlow({ rate: 25, ...fields });
  const writer = flow.writer({ packSize: 256 << 10 });
  for (let n = 0; n < count; n++) await writer.write(flow.timestampOf(n), noise(n, size));
  await writer.close();
  return flow;
}

const numbers = (flow, frames) => frames.map((frame) => flow.numberOf(frame.timestamp));
const upTo = (count) => Array.from({ length: count }, (_, n) => n);

export const scenarios = {
  async "a released frame is emptied, and those that are kept stay whole"(client) {
    const size = 1_100_000;
    const flow = await filled(client, 4, size);
    const frames = [];
    for (let n = 0; n < 4; n++) {
      frames.push(await flow.get(flow.timestampOf(n)));
      if (n % 2 === 0) sdk.release(frames[n]);
    }
    sdk.release(frames[0]);
    frames.forEach(({ data }, n) => sameBytes(data, n % 2 ? noise(n, size) : []));
  },

  async "a frame comes back with its bytes and timing"(client) {
    const flow = await client.createFlow({ rate: 29.97 });
    same(flow.rate, { numerator: 30000, denominator: 1001 });
    await flow.put(flow.timestampOf(1), noise(1, 999), { keyframe: false, dts: "-1:500000000" });
    await flow.put(flow.timestampOf(2), new ArrayBuffer(0));
    const { data, ...timing } = await flow.get("0:40000000");
    sameBytes(data, noise(1, 999));
    same(timing, {
      timestamp: 33366666n,
      duration: 33366667n,
      keyframe: false,
      dts: -1500000000n,
      discard: false,
    });
    same((await flow.get(flow.timestampOf(2))).data.length, 0);
    same((await flow.get("9:0", { match: "nearest" })).timestamp, flow.timestampOf(2));
  },

  async "instants 1 ns apart stay apart at today's epoch time"(client) {
    const flow = await client.createFlow();
    const times = [-SECOND - 1n, 1798202221n * SECOND + 1n, 1798202221n * SECOND + 2n];
    const writer = flow.writer();
    for (const time of times.toReversed()) await writer.write(time, noise(0, 4));
    await writer.close();
    same(
      (await all(flow.read())).map((frame) => frame.timestamp),
      times,
    );
  },

  async "the writer's frames are read in order and at random"(client) {
    const flow = await filled(client, 1100, 1500);
    const frames = await all(flow.read());
    same(numbers(flow, frames), upTo(1100));
    frames.forEach((frame, n) => sameBytes(frame.data, noise(n, 1500)));
    same(numbers(flow, await all(flow.read("[1:0_1:80000000)"))), [25, 26]);
    const asked = [1099, 3, 500, 3, 4];
    const picked = await flow.getMany(asked.map((n) => flow.timestampOf(n)));
    asked.forEach((n, at) => sameBytes(picked[at].data, noise(n, 1500)));
    same(numbers(flow, await all(flow.frames())), upTo(1100));
    same(await flow.summary(), { frames: 1100, bytes: 1650000, timerange: { start: 0n, end: 44n * SECOND } });
  },

  async "a frame of several parts round-trips"(client) {
    const flow = await client.createFlow({ rate: 25 });
    const data = noise(7, (9 << 20) + 3);
    await flow.put(0n, data);
    sameBytes((await flow.get(0n)).data, data);
  },

  async "a flow with its own container keeps a frame to an object"(client) {
    const flow = await filled(client, 3, 5000, { container: "image/x-dpx" });
    const described = await client.request("GET", `/flows/${flow.id}/frames`);
    same(new Set(described.map((frame) => frame.object_id)).size, 3);
    sameBytes((await flow.get(flow.timestampOf(2))).data, noise(2, 5000));
  },

  async "the writer copies a buffer that the caller uses again"(client) {
    const flow = await client.createFlow({ rate: 25 });
    const [writer, buffer] = [flow.writer(), new Uint8Array(8)];
    await Promise.all(upTo(5).map((n) => writer.write(flow.timestampOf(n), buffer.fill(n))));
    await writer.close();
    same(
      (await all(flow.read())).map((frame) => frame.data[0]),
      upTo(5),
    );
  },

  async "a put whose caller aborts it or reuses the buffer stores the whole frame or none"(client) {
    const flow = await client.createFlow();
    let time = 0n;
    for (const size of [1000, 3 << 20, 9 << 20]) {
      const original = noise(size, size);
      for (const [abort, delay] of [[false], [false, 5], [true], [true, 5], [true, 40]]) {
        const [buffer, stop] = [original.slice(), new AbortController()];
        const putting = flow.put(++time, buffer, { signal: stop.signal }).catch((error) => error);
        if (delay) await new Promise((resume) => setTimeout(resume, delay));
        if (abort) stop.abort();
        buffer.fill(0);
        const error = await putting;
        if (error && !abort) same([size > 1 << 20, /buffer changed/.test(error.message)], [true, true]);
        const [stored] = await flow.lookup([time]);
        if (stored || !error) sameBytes((await flow.get(time)).data, original);
      }
    }
  },

  async "a repeat is harmless, and other bytes fail by timestamp without losing their neighbours"(client) {
    const flow = await filled(client, 3);
    await flow.put(0n, noise(0, 100));
    await refused(() => flow.put(0n, noise(9, 100)), sdk.Conflict);
    const writer = flow.writer();
    for (const n of upTo(5)) await writer.write(flow.timestampOf(n), noise(n === 1 ? 9 : n, 100));
    const { failures } = await refused(() => writer.close(), sdk.WriteFailed, /0:40000000/);
    same(
      failures.map(({ timestamp, error }) => [timestamp, error.name]),
      [[40000000n, "Conflict"]],
    );
    await refused(() => writer.close(), sdk.WriteFailed);
    (await flow.getMany(upTo(5).map((n) => flow.timestampOf(n)))).forEach((frame, n) =>
      sameBytes(frame.data, noise(n, 100)),
    );
  },

  async "a follower gets old frames, then new ones in commit order"(client) {
    const flow = await filled(client, 2);
    const following = flow.follow("_");
    const seen = [(await following.next()).value, (await following.next()).value];
    for (const n of [6, 5]) {
      await flow.put(flow.timestampOf(n), noise(n, 10));
      seen.push((await following.next()).value);
    }
    same(numbers(flow, seen), [0, 1, 6, 5]);
    await flow.destroy();
    await refused(() => following.next(), sdk.FlowNotFound);
  },

  async "a signal stops a read, a follow and a writer with its own reason"(client) {
    const flow = await filled(client, 3);
    const stop = new AbortController();
    const { signal } = stop;
    const [reading, writer] = [flow.read("_", { signal }), flow.writer({ signal })];
    await reading.next();
    const following = refused(() => flow.follow(undefined, { signal }).next(), EvalError);
    await writer.write("9:0", noise(0, 1));
    stop.abort(new EvalError("stop"));
    await following;
    await refused(() => reading.next(), EvalError);
    await refused(() => writer.close(), EvalError);
    await refused(() => flow.get(0n, { signal }), EvalError);
  },

  async "flows are found by id, label and tag"(client) {
    same(await client.request("GET", "/flows?label=é %2B+%25"), []);
    const label = `<b>é & ${Math.random()} #?`;
    const flow = await client.createFlow({ label, tags: { "take.no": label } });
    await client.createFlow({ label: "another" });
    same((await client.flow(flow.id)).label, label);
    same(
      (await client.flows({ label })).map(({ id }) => id),
      [flow.id],
    );
    same(
      (await client.flows({ tags: { "take.no": label } })).map(({ id }) => id),
      [flow.id],
    );
  },

  async "a clip outlives its source, and does not inherit its retention"(client) {
    const flow = await filled(client, 10, 100, {
      tags: { scene: "4", segment_retention_offset: "9999999999:0", framewell_recording: "true" },
    });
    await refused(() => flow.clip("[9:0_10:0)"), sdk.FrameNotFound);
    const clip = await flow.clip({ start: flow.timestampOf(2), end: flow.timestampOf(5) }, { label: "clip" });
    await flow.delete("[0:0_0:120000000)");
    same((await flow.summary()).frames, 7);
    await flow.destroy();
    same(numbers(clip, await all(clip.read())), [2, 3, 4]);
    same([clip.metadata.tags.scene, clip.metadata.tags.segment_retention_offset], ["4", undefined]);
    same(clip.metadata.tags.framewell_recording, undefined);
  },

  async "bad input gets a typed error that names the cure"(client) {
    const flow = await filled(client, 1);
    await refused(() => flow.get("5:0"), sdk.FrameNotFound);
    await refused(() => flow.getMany([0n, "5:0"]), sdk.FrameNotFound, /5:0/);
    await refused(() => flow.get(5), TypeError, /bigint/);
    await refused(() => flow.get("1.5"), RangeError, /seconds:nanoseconds/);
    await refused(() => flow.put(2n ** 63n, noise(0, 1)), RangeError, /64-bit/);
    await refused(() => flow.put(0n, "text"), TypeError, /TextEncoder/);
    for (const range of [undefined, null, 5n, [], new Date(), { from: 0n }])
      await refused(() => flow.delete(range), TypeError, /timerange/);
    await refused(() => client.flow("cam 1"), sdk.FlowNotFound, /label/);
    await refused(() => client.flow("7b1c2d3e-0000-4000-8000-000000000000"), sdk.FlowNotFound);
    await refused(() => client.createFlow({ rate: "fast" }), sdk.BadRequest, /rate/);
    await refused(() => flow.deleteTag(".."), TypeError, /tag's name/);
    await refused(() => flow.append(flow.id), TypeError, /client.flow/);
    await refused(() => flow.clip("_", { asOf: "-30s" }), TypeError, /Date/);
    await refused(() => flow.update({ read_only: "false" }), TypeError, /true or false/);
    same((await flow.summary()).frames, 1);
  },
};
