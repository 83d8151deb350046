// What tests/js/test_flipped_bits.py has the SDK do. Its relays flip the byte after each `marker`.
import * as sdk from "framewell";
import { all, filled, noise, refused, same, sameBytes } from "./scenarios.js";

const TIME = 7_000_000_000n;

function marked(marker, size) {
  const data = noise(size, size);
  data.set(new TextEncoder().encode(marker), size - 100);
  return data;
}

const writes = {
  put: (flow, data) => flow.put(TIME, data),
  async writer(flow, data) {
    const writer = flow.writer();
    await writer.write(TIME, data);
    await writer.close();
  },
};

const reads = {
  get: (flow) => flow.get(TIME),
  read: async (flow) => (await all(flow.read()))[0],
  decodable: async (flow) => (await all(flow.read("_", { decodable: true })))[0],
  async follow(flow) {
    for await (const frame of flow.follow("_")) return frame;
  },
};

export const scenarios = {
  async roundTrip(client, marker, size, write, read) {
    const [flow, data] = [await client.createFlow(), marked(marker, size)];
    await writes[write](flow, data);
    const frame = await reads[read](flow);
    same([frame.timestamp, (await flow.summary()).frames], [TIME, 1]);
    sameBytes(frame.data, data);
  },

  async neverSent(client, marker) {
    const flow = await client.createFlow();
    for (const write of Object.values(writes)) {
      await refused(() => write(flow, marked(marker, 1000)), sdk.DigestMismatch);
    }
    same((await flow.summary()).frames, 0);
  },

  async neverRead(client, marker) {
    const flow = await client.createFlow();
    await flow.put(TIME, marked(marker, 1000));
    const ways = marker.includes("proxy") ? Object.values(reads) : [reads.get, reads.read];
    for (const read of ways) same((await refused(() => read(flow), sdk.Damaged, /CRC/)).name, "Damaged");
  },

  async recording(client) {
    const sizeOf = (n) => (n < 40 ? 60_000 : n < 46 ? 500 : 9 << 20);
    const flow = await filled(client, 40, sizeOf(0));
    for (let n = 40; n < 47; n++) await flow.put(flow.timestampOf(n), noise(n, sizeOf(n)));
    const frames = await all(flow.read());
    same(frames.length, 47);
    frames.forEach(({ timestamp, data }, n) => {
      same(timestamp, flow.timestampOf(n));
      sameBytes(data, noise(n, sizeOf(n)));
    });
  },
};
