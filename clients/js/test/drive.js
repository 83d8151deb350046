// Prints the outcomes of the scenarios in a file: from Chromium if its path is given, or else from Node.
import { readFileSync } from "node:fs";
import { scenarios } from "./driver.js";
import { given } from "./given.js";

const lists = JSON.parse(readFileSync(process.argv[2], "utf8"));
const browser = given.chromium && (await (await import("./chromium.js")).openScenarios("./driver.js"));
try {
  const outcomes = await (browser ? browser.run("all", {}, lists, given) : scenarios.all(null, lists, given));
  console.log(JSON.stringify(outcomes));
} finally {
  await browser?.close();
}
