import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { combineCrcs } from "../dist/checksum.js";
import { Pack } from "../dist/pack.js";
import { crc32c as portableCrc } from "../dist/platform/crc32c.js";
import { platform } from "../dist/platform/node.js";
import { CLOSING, FRAME_HEADER_SIZE, OPENING, StreamDecoder, writeFrameHeader } from "../dist/stream.js";
import { noise } from "./scenarios.js";

const folder = new URL("../../../tests/golden/", import.meta.url);
const names = readdirSync(folder).filter((name) => name.endsWith(".bin"));
assert.ok(names.length > 10);

const PROBLEMS = { crc: /CRC/, magic: /not a frame stream/, version: /version 2/, malformed: /shorter/ };
const big = (text) => (text === null ? undefined : BigInt(text));

function expected({ type, cursor, timestamp, duration, keyframe, dts, discard, data }) {
  if (type === "cursor") return [{ kind: type, cursor }];
  if (type !== "frame") return [];
  const bytes = new Uint8Array(Buffer.from(data, "hex"));
  return [
    {
      kind: type,
      frame: {
        timestamp: big(timestamp),
        duration: big(duration) ?? 0n,
        keyframe,
        dts: big(dts),
        discard,
        data: bytes,
      },
    },
  ];
}

function written(record) {
  if (record.type === "end") return CLOSING;
  const data = Buffer.from(record.data, "hex");
  const header = new DataView(new ArrayBuffer(FRAME_HEADER_SIZE));
  const times = { timestamp: big(record.timestamp), duration: big(record.duration), dts: big(record.dts) };
  writeFrameHeader(header, 0, {
    ...record,
    ...times,
    size: data.length,
    crc32c: record.crc32c === null ? undefined : platform.crc32c(data),
  });
  return Buffer.concat([new Uint8Array(header.buffer), data]);
}

for (const name of names) {
  const bytes = readFileSync(new URL(name, folder));
  const { records, problem, canonical } = JSON.parse(
    readFileSync(new URL(name.replace(".bin", ".json"), folder)),
  );

  test(`${name} is read, in pieces of any size`, () => {
    for (const size of [1, 7, 38, bytes.length]) {
      const [decoder, got] = [new StreamDecoder(), []];
      const read = () => {
        for (let at = 0; at < bytes.length; at += size)
          for (const record of decoder.push(bytes.subarray(at, at + size))) got.push(record);
      };
      const error = records.find(({ type }) => type === "error");
      if (error)
        assert.throws(read, { name: JSON.parse(error.body).type, message: JSON.parse(error.body).summary });
      else if (problem in PROBLEMS) assert.throws(read, PROBLEMS[problem]);
      else read();
      assert.deepEqual(got, records.flatMap(expected));
      assert.equal(decoder.ended, !problem && !error);
    }
  });

  // Only the service writes the other kinds of record.
  if (canonical && records.every(({ type }) => type === "frame" || type === "end")) {
    test(`${name} is written byte for byte`, () =>
      assert.deepEqual(Buffer.concat([OPENING, ...records.map(written)]), bytes));
  }
}

test("the browsers' CRC is the native one, at any length and alignment", () => {
  const data = noise(1, 300);
  for (let start = 0; start < 9; start++) {
    for (let end = start; end < 300; end++)
      assert.equal(portableCrc(data.subarray(start, end)), platform.crc32c(data.subarray(start, end)));
  }
});

test("the CRCs of two pieces combine into the whole's", () => {
  const whole = Uint8Array.from({ length: 70_001 }, (_, at) => at * at + (at >> 8));
  for (const cut of [0, 1, 4465, 70_000, 70_001]) {
    const [first, second] = [whole.subarray(0, cut), whole.subarray(cut)];
    assert.equal(combineCrcs(portableCrc(first), portableCrc(second), second.length), portableCrc(whole));
  }
});

test("a pack knows the CRC of any range, with frames of any size", () => {
  const pack = new Pack(new Uint8Array(20 << 20));
  for (const [n, size] of [0, 100_000, 9, 100_000, 17 << 20, 20_000].entries()) {
    pack.add({ timestamp: BigInt(n), duration: 1n, keyframe: true }, noise(n, size));
  }
  const body = pack.finish();
  const cuts = [0, 46, 150_000, 8 << 20, 16 << 20, body.length];
  for (const [at, from] of cuts.entries()) {
    for (const to of cuts.slice(at))
      assert.equal(pack.crcOf(from, to), platform.crc32c(body.subarray(from, to)));
  }
});
