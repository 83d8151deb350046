import { Client } from "framewell";
import { after, test } from "node:test";
import { openScenarios } from "./chromium.js";
import { scenarios } from "./flips.js";
import { given } from "./given.js";

const browser = given.chromium && (await openScenarios("./flips.js"));
after(() => browser?.close());

for (const { transfer, scenario, arguments: rest } of given.calls) {
  test(`${transfer}: ${scenario} ${rest.join(" ")}`, () =>
    browser
      ? browser.run(scenario, { transfer }, ...rest)
      : scenarios[scenario](new Client(given.url, { transfer }), ...rest));
}
