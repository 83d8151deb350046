// The scenarios in Chromium, from a page on another origin than the service's.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { openScenarios } from "./chromium.js";
import { given } from "./given.js";
import { scenarios } from "./scenarios.js";

const browser = await openScenarios("./scenarios.js");
const { page } = browser;
after(browser.close);

const run = (name, transfer) => browser.run(name, { transfer, token: given.token });

for (const transfer of ["proxy", "auto"]) {
  for (const name of Object.keys(scenarios)) test(`${transfer}: ${name}`, () => run(name, transfer));
}

test("an ordinary read does not tell the service to drop its cache", async () => {
  const reading = page.waitForResponse(
    (reply) => reply.request().method() === "GET" && reply.url().includes("/frames/"),
  );
  await run("a frame comes back with its bytes and timing", "proxy");
  assert.equal(await (await reading).request().headerValue("cache-control"), "no-store");
});

test("large frames go straight to the bucket, or through the service if the page may not", async () => {
  const methods = [];
  page.on(
    "response",
    (reply) => reply.ok() && !reply.url().startsWith(given.url) && methods.push(reply.request().method()),
  );
  await run("a frame of several parts round-trips", "auto");
  assert.deepEqual(
    methods.filter((method) => method !== "OPTIONS"),
    ["PUT", "PUT", "GET", "GET"],
  );
  methods.length = 0;
  await page.route(
    (url) => url.origin !== given.url,
    (route) => route.abort(),
  );
  await run("a frame of several parts round-trips", "auto");
  assert.deepEqual(methods, []);
});
