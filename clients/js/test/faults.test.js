// The real service, behind a link that misbehaves.
import { Client, Damaged, Unauthorized, Unavailable } from "framewell";
import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { given } from "./given.js";
import { all, filled, noise } from "./scenarios.js";

const { token } = given;
const sound = new Client(given.url, { token });

/** `link.fault` sees each piece of a reply, and may answer "cut" or "stall". */
async function through(context, options = {}) {
  const sockets = new Set();
  const link = {
    fault: () => undefined,
    faults: 0,
    cutAll: () => sockets.forEach((socket) => socket.destroy()),
  };
  const server = createServer((near) => {
    const far = connect(new URL(given.url).port, "127.0.0.1");
    sockets.add(near);
    near.pipe(far);
    for (const socket of [near, far]) socket.on("error", () => {});
    near.on("close", () => far.destroy());
    far.on("close", () => near.end());
    far.on("data", (piece) => {
      const fault = link.fault(piece);
      link.faults += Number(Boolean(fault));
      if (fault === "cut") near.end(piece.subarray(0, piece.length >> 1));
      if (fault === "stall") far.pause();
      else if (fault) far.destroy();
      else near.write(piece);
    });
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  link.close = () => (server.close(), link.cutAll());
  context.after(link.close);
  return [new Client(`http://127.0.0.1:${server.address().port}`, { token, ...options }), link];
}

function afterEvery(bytes, fault, times = 3) {
  let passed = 0;
  return (piece) => ((passed += piece.length) > bytes && times-- > 0 ? ((passed = 0), fault) : undefined);
}

function assertWhole(frames, count, size) {
  assert.equal(frames.length, count);
  frames.forEach((frame, n) => assert.deepEqual(frame.data, noise(n, size)));
}

const long = await filled(sound, 200, 10_000);

for (const [name, transfer, options] of [
  ["proxied", "proxy"],
  ["direct", "direct"],
  ["decodable", "proxy", { decodable: true }],
]) {
  test(`a ${name} read that is cut goes on, with each frame once`, async (context) => {
    const [client, link] = await through(context, { transfer });
    const flow = await client.flow(long.id);
    link.fault = afterEvery(400_000, "cut");
    assertWhole(await all(flow.read("_", options)), 200, 10_000);
    assert.equal(link.faults, 3);
  });
}

test("a read that stalls is tried again", async (context) => {
  const [client, link] = await through(context, { timeout: 700 });
  const flow = await client.flow(long.id);
  link.fault = afterEvery(400_000, "stall", 1);
  assertWhole(await all(flow.read()), 200, 10_000);
  assert.equal(link.faults, 1);
});

for (const transfer of ["proxy", "direct"]) {
  test(`${transfer} writes whose replies are lost are stored once`, async (context) => {
    const [client, link] = await through(context, { transfer });
    await client.request("GET", "/healthz");
    let replies = 0;
    link.fault = (piece) =>
      piece.includes("HTTP/1.1 ") && ++replies % 2 && replies < 16 ? "cut" : undefined;
    const label = `lost ${transfer}`;
    const flow = await filled(client, 60, 10_000, { label });
    assertWhole(await all(flow.read()), 60, 10_000);
    assert.equal((await sound.flows({ label })).length, 1);
    assert.ok(link.faults >= 3);
  });
}

test("a follower that is cut off misses nothing and repeats nothing", async (context) => {
  const [client, link] = await through(context);
  const flow = await filled(sound, 1);
  const following = (await client.flow(flow.id)).follow("_");
  const seen = [(await following.next()).value];
  for (const n of [9, 4, 7]) {
    link.cutAll();
    await flow.put(flow.timestampOf(n), noise(n, 10));
    seen.push((await following.next()).value);
  }
  await following.return();
  assert.deepEqual(
    seen.map((frame) => flow.numberOf(frame.timestamp)),
    [0, 9, 4, 7],
  );
});

test("100 followers leave room for other requests", async () => {
  const flow = await filled(sound, 1);
  const followers = Array.from({ length: 100 }, () => flow.follow("_"));
  await Promise.all(followers.map((follower) => follower.next()));
  await flow.put("1:0", noise(1, 10));
  for (const follower of followers) {
    assert.deepEqual((await follower.next()).value.data, noise(1, 10));
    await follower.return();
  }
});

test("a writer that lost the service never passes for successful", async (context) => {
  const [client, link] = await through(context);
  const flow = await new Client(client.url, { token, retryFor: 0 }).createFlow();
  link.close();
  const writer = flow.writer();
  await writer.write(0n, noise(0, 10));
  await assert.rejects(writer.flush(), Unavailable);
  await assert.rejects(writer.close(), Unavailable);
  await assert.rejects(
    new Client(client.url).flows(),
    /No answer from http:\/\/127.0.0.1:\d+.*Check the URL/,
  );
});

test("a writer holds its caller back while the service is silent", async (context) => {
  const [client, link] = await through(context);
  const flow = await client.createFlow({ rate: 25 });
  const signal = AbortSignal.timeout(300);
  const writer = flow.writer({ packSize: 1000, maxBuffered: 4000, signal });
  link.fault = () => "stall";
  let taken = 0;
  const writing = async () => {
    while (taken < 1000) await writer.write(flow.timestampOf(taken++), noise(0, 900));
  };
  await assert.rejects(writing, { name: "TimeoutError" });
  assert.ok(taken < 10, `it took ${taken} frames`);
});

test("damaged bytes are never returned", async () => {
  for (const size of [5000, 3 << 20]) {
    const flow = await sound.createFlow();
    const data = noise(size, size);
    const writer = (await new Client(given.url, { token, transfer: "direct" }).flow(flow.id)).writer();
    await writer.write(0n, data);
    await writer.close();
    const files = readdirSync(given.store, { recursive: true }).map((name) => join(given.store, name));
    const file = files.find((path) => statSync(path).isFile() && readFileSync(path).includes(data));
    const stored = readFileSync(file);
    stored[stored.length - 100] ^= 1;
    writeFileSync(file, stored);
    for (const transfer of ["proxy", "direct"]) {
      const reader = await new Client(given.url, { token, transfer }).flow(flow.id);
      await assert.rejects(reader.get(0n), Damaged);
      await assert.rejects(all(reader.read()), Damaged);
      await assert.rejects(all(reader.follow("_")), Damaged);
    }
  }
});

test("a wrong token is Unauthorized", () =>
  assert.rejects(new Client(given.url, { token: "wrong" }).flows(), Unauthorized));

test("a multi flow that lost a track is clipped and cut, over lost replies", async (context) => {
  const warn = context.mock.method(console, "warn", () => {});
  const [lost, kept] = [await filled(sound, 5, 100), await filled(sound, 5, 100)];
  const flow_collection = [lost, kept].map(({ id }, n) => ({ id, role: `track ${n}` }));
  const json = { format: "urn:x-nmos:format:multi", flow_collection };
  const { id } = await sound.request("POST", "/flows", { json });
  await lost.destroy();
  const [client, link] = await through(context);
  const flow = await client.flow(id);

  link.fault = (piece) => (!link.faults && piece.includes("HTTP/1.1 201") ? "cut" : undefined);
  const clip = await flow.clip("_");
  assert.deepEqual(
    clip.metadata.flow_collection.map(({ role }) => role),
    ["track 1"],
  );
  assert.ok(warn.mock.calls[0].arguments[0].includes(lost.id));

  // The delete's reply never comes, and a frame is written before it is tried again.
  const [slow, slowLink] = await through(context, { timeout: 1500 });
  let late;
  slowLink.fault = (piece) => {
    if (late || !piece.includes("HTTP/1.1 204")) return undefined;
    late = kept.put(0n, noise(9, 100));
    return "stall";
  };
  await (await slow.flow(id)).delete("_");
  await late;
  assert.deepEqual([link.faults, slowLink.faults, (await kept.summary()).frames], [1, 1, 1]);
});
