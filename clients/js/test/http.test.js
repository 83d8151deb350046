// The Node transport, against Node's own server and against replies that proxies send.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { readInto, readText, sinkInto } from "../dist/connection.js";
import { platform } from "../dist/platform/node.js";
import { proxyFor } from "../dist/platform/proxy.js";
import { Store } from "../dist/store.js";
import { given } from "./given.js";
import { noise } from "./scenarios.js";

async function listening(context, handler, scheme = "http", pem = given.pem) {
  const server = { http, https }[scheme].createServer(
    { key: readFileSync(pem), cert: readFileSync(pem) },
    handler,
  );
  server.sockets = [];
  server.on("connection", (socket) => server.sockets.push(socket));
  await once(server.listen(0, "127.0.0.1"), "listening");
  context.after(() => server.close() && server.sockets.forEach((socket) => socket.destroy()));
  return Object.assign(server, { url: `${scheme}://127.0.0.1:${server.address().port}/` });
}

const send = (url, more) => platform.send({ method: "GET", url, headers: {}, timeout: 60_000, ...more });

async function downloaded(url, size, more) {
  const data = new Uint8Array(size);
  const sink = sinkInto(size, [{ at: 0, data }]);
  const reply = await send(url, { sink, ...more });
  await readInto(reply, sink);
  return { data: Buffer.from(data.buffer), inSink: reply.inSink ?? false };
}

function setVariables(context, variables) {
  const before = process.env;
  process.env = variables;
  context.after(() => (process.env = before));
}

for (const scheme of ["http", "https"]) {
  test(`${scheme}: slow readers side by side each get their own bytes, on connections that are kept`, async (context) => {
    const server = await listening(
      context,
      async (request, reply) => {
        for (const piece of await request.toArray()) reply.write(piece);
        reply.end();
      },
      scheme,
    );
    const echo = async (seed, size) => {
      const [body, pieces] = [noise(seed, size), []];
      const reply = await send(server.url, { method: "POST", body });
      for (let piece; (piece = await reply.read()); pieces.push(piece)) await setImmediate();
      assert.ok(Buffer.concat(pieces).equals(body));
    };
    await Promise.all([1, 2, 3, 4].map((seed) => echo(seed, 5 << 20)));
    for (const size of [0, 1, 700_000, 9, 9, 9]) await echo(size, size);
    assert.ok(server.sockets.length <= 6, `${server.sockets.length} connections`);
  });

  test(`${scheme}: downloads side by side each get their own bytes, on connections that are kept`, async (context) => {
    const bodyFor = (size) => noise(size, size);
    const server = await listening(
      context,
      ({ url }, reply) => reply.end(bodyFor(Number(url.slice(1)))),
      scheme,
    );
    const check = async (size) => {
      const { data, inSink } = await downloaded(server.url + size, size);
      assert.ok(inSink && data.equals(bodyFor(size)));
    };
    await Promise.all([1, 2, 3, 4].map((n) => check((5 << 20) + n)));
    for (const size of [1, 700_000, 9]) await check(size);
    assert.equal(server.sockets.length, 4);
  });
}

test("a download's reply may come byte by byte, chunked, cut, too long or not at all", async (context) => {
  let text;
  const server = await listening(context, async ({ socket }) => {
    if (text === undefined) return;
    for (const piece of text) await setImmediate(socket.write(piece));
    socket.end();
  });
  const OK = "HTTP/1.1 206 OK\r\nConnection: close\r\n";
  for (const [reply, inSink] of [
    [`${OK}content-LENGTH:  3 \r\n\r\nabc`, true],
    [`${OK}Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\n\r\n`, false],
    [`${OK}\r\nabc`, false],
  ]) {
    text = reply;
    assert.deepEqual(await downloaded(server.url, 3), { data: Buffer.from("abc"), inSink });
  }
  for (const [reply, message] of [
    [`${OK}Content-Length: 3\r\n\r\nab`, /closed/],
    [`${OK}Content-Length: 4\r\n\r\nabcd`, /3 bytes/],
    [[`${OK}Content-Length: 3\r\n\r\nabcd`], /longer/],
  ]) {
    text = reply;
    await assert.rejects(downloaded(server.url, 3), message);
  }
  text = undefined;
  await assert.rejects(downloaded(server.url, 3, { timeout: 50 }), /no progress/);
  await assert.rejects(send(server.url, { timeout: 50 }), /no progress/);
});

test("a certificate for another name is refused", async (context) => {
  const { url } = await listening(context, undefined, "https", given.other);
  await assert.rejects(send(url), { code: "ERR_TLS_CERT_ALTNAME_INVALID" });
  await assert.rejects(downloaded(url, 1), { code: "ERR_TLS_CERT_ALTNAME_INVALID" });
});

for (const [kind, fetchOne] of Object.entries({
  requests: async (url, more) => readText(await send(url, more)),
  downloads: (url, more) => downloaded(url, 1, more),
})) {
  test(`300 ${kind} share 64 connections, and one that waits its turn can be aborted`, async (context) => {
    const [held, paths] = [[], []];
    let holding = true;
    const server = await listening(
      context,
      ({ url }, reply) => (paths.push(url), holding ? held.push(reply) : reply.end("a")),
    );
    const all = Promise.all(Array.from({ length: 300 }, () => fetchOne(server.url)));
    while (held.length < 64) await setImmediate();
    await assert.rejects(fetchOne(`${server.url}aborted`, { signal: AbortSignal.timeout(20) }));
    holding = false;
    for (const reply of held) reply.end("a");
    await all;
    await fetchOne(server.url);
    // undici replaces the connection that the aborted request was given.
    assert.ok(server.sockets.length <= 65, `${server.sockets.length} connections`);
    assert.ok(!paths.includes("/aborted"));
  });
}

test("the proxy variables apply to every host but loopback and those in NO_PROXY", (context) => {
  const NO_PROXY = "Exempt.invalid, .dot.invalid,port.invalid:81,2001:db8::1";
  setVariables(context, { HTTP_PROXY: "plain.invalid:1", https_proxy: "http://secure.invalid:2", NO_PROXY });
  const proxyOf = (host) => proxyFor(new URL(`http://${host}`));
  assert.equal(proxyFor(new URL("https://a.invalid")), "http://secure.invalid:2");
  for (const host of ["a.invalid", "notexempt.invalid", "port.invalid", "127.0.0.1.invalid"]) {
    assert.equal(proxyOf(host), "http://plain.invalid:1", host);
  }
  const loopback = ["localhost:8080", "127.1.2.3", "[::1]", "[::ffff:127.0.0.1]"];
  for (const host of [
    ...loopback,
    "exempt.invalid",
    "s3.exempt.invalid",
    "a.dot.invalid",
    "port.invalid:81",
    "[2001:db8::1]",
  ]) {
    assert.equal(proxyOf(host), undefined, host);
  }
  process.env.HTTP_PROXY = "socks5://user:secret@plain.invalid";
  assert.throws(() => proxyOf("a.invalid"), /^Error: HTTP_PROXY must be like http:\/\/proxy:3128, or/);
  process.env.NO_PROXY = "*";
  assert.equal(proxyOf("a.invalid"), undefined);
});

test("requests and downloads go through a proxy, with its password, and HTTPS is tunnelled", async (context) => {
  const seen = [];
  const note = ({ method, url, headers }) =>
    seen.push(`${method} ${url} ${atob(headers["proxy-authorization"].slice(6))}`);
  const secure = await listening(context, (_, reply) => reply.end("tls"), "https", given.other);
  const proxy = await listening(context, (request, reply) => (note(request), reply.end("web")));
  proxy.on("connect", (request, socket) => {
    note(request);
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    secure.emit("connection", socket);
  });
  const direct = await listening(context, (_, reply) => reply.end("direct"));
  const address = proxy.url.replace("//", "//user:p%40ss@");
  setVariables(context, { HTTP_PROXY: address, HTTPS_PROXY: address });
  assert.equal(await readText(await send("http://other.invalid/a?b")), "web");
  assert.equal(String((await downloaded("http://other.invalid/c", 3)).data), "web");
  assert.equal(String((await downloaded("https://other.invalid/d", 3)).data), "tls");
  assert.equal(await readText(await send(direct.url)), "direct");
  assert.deepEqual(seen, [
    "GET http://other.invalid/a?b user:p@ss",
    "GET http://other.invalid/c user:p@ss",
    "CONNECT other.invalid:443 user:p@ss",
  ]);
});

test("a bucket that stops answering is left for five minutes", async (context) => {
  let tries = 0;
  const server = await listening(context, (request, reply) =>
    tries++ ? request.socket.destroy() : reply.end("x"),
  );
  const store = new Store({ url: "http://service.invalid", timeout: 60_000, retryFor: 20_000 }, "auto", 1);
  const download = () => store.download({ url: server.url, offset: 0 }, 1, [], { rereading: false });
  await download();
  await download().then(assert.fail, (error) => assert.equal(store.nextStep(error, 1), "proxy"));
  assert.equal(tries, 4);
  assert.equal(store.isDirect("GET", true), false);
  const later = performance.now() + 300_000;
  context.mock.method(performance, "now", () => later);
  assert.equal(store.isDirect("GET", true), true);
});
